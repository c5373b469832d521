"""From a simplified jaxpr to a scheduled program with its memory assigned."""

from __future__ import annotations

from dataclasses import dataclass

from spile._impl.ir.jaxpr import Equation, Jaxpr
from spile._impl.ir.sizes import Size
from spile._impl.loops.inside_out import turn_inside_out
from spile._impl.loops.lower import Context
from spile._impl.loops.memory import assign_memory
from spile._impl.loops.merge import merge_nests, remove_unread
from spile._impl.loops.outline import outline
from spile._impl.loops.steps import Block, ControlFlow, Fork
from spile._impl.loops.tiling import Tiler
from spile._impl.trace.lowering import HostCall


@dataclass(eq=False, repr=False)
class LoopProgram:
    """`block` takes the jaxpr's inputs and then its constants."""

    block: Block
    arena_bytes: Size
    host_calls: list[tuple[HostCall, Equation]]


def to_loops(jaxpr: Jaxpr, vector_bytes: int, vector_registers: int) -> LoopProgram:
    context = Context(vector_bytes, vector_registers)
    program = context.lower(jaxpr)
    for block, _, _ in _blocks(program):
        remove_unread(block)
    turn_inside_out(context, program)
    for block, runs, is_forked in _blocks(program):
        merge_nests(block)
        Tiler(context, block, runs).run(may_cut=not is_forked)
        outline(block)
    return LoopProgram(program, assign_memory(program), context.host_calls)


def _blocks(program: Block) -> list[tuple[Block, int, bool]]:
    """Each block, about how often it runs in a call, and whether it is within a fork."""
    found = [(program, 1, False)]
    for block, runs, is_forked in found:
        for step in block.steps:
            if isinstance(step, ControlFlow):
                found += [(inner, runs * step.trips, is_forked) for inner in step.blocks]
            elif isinstance(step, Fork):
                found.append((step.block, runs * step.tiles, True))
    return found
