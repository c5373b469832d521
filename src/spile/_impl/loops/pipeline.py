"""From a simplified jaxpr to a scheduled program with its memory assigned."""

from __future__ import annotations

from dataclasses import dataclass

from spile._impl.ir.jaxpr import Equation, Jaxpr
from spile._impl.ir.sizes import Size
from spile._impl.loops.lower import Context
from spile._impl.loops.memory import assign_memory
from spile._impl.loops.merge import merge_nests, remove_unread
from spile._impl.loops.outline import outline
from spile._impl.loops.steps import Block, ControlFlow, all_steps
from spile._impl.loops.tiling import Tiler
from spile._impl.trace.lowering import HostCall


@dataclass
class LoopProgram:
    """`block` takes the jaxpr's inputs and then its constants."""

    block: Block
    arena_bytes: Size
    host_calls: list[tuple[HostCall, Equation]]


def to_loops(jaxpr: Jaxpr, vector_bytes: int) -> LoopProgram:
    context = Context(vector_bytes)
    program = context.lower(jaxpr)
    nested = [b for step in all_steps(program) if isinstance(step, ControlFlow) for b in step.blocks]
    for block in (program, *nested):
        remove_unread(block)
        merge_nests(block)
        Tiler(context, block).run()
        outline(block)
    return LoopProgram(program, assign_memory(program), context.host_calls)
