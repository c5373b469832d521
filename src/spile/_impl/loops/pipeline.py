"""From a simplified jaxpr to a scheduled program with its memory assigned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from spile._impl.base.config import settings
from spile._impl.base.source import Location
from spile._impl.ir.jaxpr import Equation, Jaxpr
from spile._impl.loops.costs import block_cost
from spile._impl.loops.lowering.context import Context
from spile._impl.loops.lowering.lower import lower
from spile._impl.loops.memory import assign_memory
from spile._impl.loops.nodes import Size, Tensor
from spile._impl.loops.scheduling.interchange import interchange_loops
from spile._impl.loops.scheduling.merge import merge_nests, remove_unread
from spile._impl.loops.scheduling.order import order_as_in_memory
from spile._impl.loops.scheduling.outline import outline
from spile._impl.loops.scheduling.repack import repack_operands
from spile._impl.loops.scheduling.reuse import propose_reuse
from spile._impl.loops.scheduling.structure_of_arrays import use_structure_of_arrays
from spile._impl.loops.scheduling.tasks import make_tasks
from spile._impl.loops.scheduling.tiling import Tiler
from spile._impl.loops.scheduling.time_tiles import tile_in_time
from spile._impl.loops.steps import Block, nested_blocks
from spile._impl.model.machine import Machine
from spile._impl.trace.lowering import HostCall

Observer = Callable[[str, Block], None]


@dataclass(eq=False, repr=False)
class LoopProgram:
    """`block` takes the jaxpr's inputs, its constants, and then one more for each of `packings`."""

    block: Block
    machine: Machine
    arena_bytes: Size
    host_calls: list[tuple[HostCall, Equation]]
    sources: dict[Tensor, Counter[Location]]
    packings: tuple[tuple[int, ...], ...]


def to_loops(jaxpr: Jaxpr, machine: Machine, observe: Observer) -> LoopProgram:
    context = Context(machine)
    context.origins = {} if settings().spile_profile else None
    program = lower(context, jaxpr)
    for block, _, _ in nested_blocks(program):
        remove_unread(block)
    observe("lower", program)
    for block in (program, *[function.block for function in context.functions.values()]):
        interchange_loops(context, block)
    observe("interchange", program)
    # Each takes a block, about how often that runs in a call, and whether it is within a task.
    block_passes: dict[str, Callable[[Block, int, bool], None]] = {
        "structure_of_arrays": lambda block, runs, is_in_task: use_structure_of_arrays(
            context, block
        ),
        "order": lambda block, runs, is_in_task: order_as_in_memory(context, block),
        "repack": lambda block, runs, is_in_task: repack_operands(context, block, runs),
        "merge": lambda block, runs, is_in_task: merge_nests(machine, block),
        "time_tiles": lambda block, runs, is_in_task: (
            None if is_in_task else tile_in_time(context, block, runs)
        ),
        "reuse": lambda block, runs, is_in_task: propose_reuse(machine, block),
        "tile": lambda block, runs, is_in_task: Tiler(context, block, runs).run(is_in_task),
        "outline": lambda block, runs, is_in_task: outline(block),
    }
    blocks = nested_blocks(program)
    for name, run in block_passes.items():
        for found in blocks:
            run(*found)
        observe(name, program)
    make_tasks(machine, program)
    observe("tasks", program)
    arena_bytes = assign_memory(program)
    for function in context.functions.values():  # Each comes after those that it calls.
        function.cost = block_cost(machine, function.block)
    observe("memory", program)
    packings = tuple(context.packings.values())
    return LoopProgram(program, machine, arena_bytes, context.host_calls, context.sources, packings)
