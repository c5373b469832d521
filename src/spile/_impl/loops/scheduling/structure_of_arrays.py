"""Keeps a loop's state as a structure of arrays, where its last axis holds a few components.

With the components of a lattice's cells side by side, a vector along them is partly idle, and one
along the cells must be gathered. So that axis is made the outermost before the loop, and the state
is copied back after it.
"""

from __future__ import annotations

from dataclasses import replace

from spile._impl.ir import sizes
from spile._impl.loops.lowering.context import Context
from spile._impl.loops.nodes import Tensor, estimate
from spile._impl.loops.steps import Block, Nest, Repeat, Step
from spile._impl.model.machine import Machine, serial


def use_structure_of_arrays(context: Context, block: Block) -> None:
    """Transpose the carries that gain by it, in loops long enough to repay two copies."""
    steps: list[Step] = []
    for step in block.steps:
        after = []
        if isinstance(step, Repeat):
            for k in range(step.carries):
                if tensors := _worth_transposing(context.machine, step, k):
                    rank, position = len(tensors[0].shape), step.first_carry + k
                    start, end = step.reads[position], step.writes[k]
                    step.reads[position], step.writes[k] = replace(end), replace(end)
                    for tensor in (*tensors, step.reads[position], step.writes[k]):
                        tensor.order = (rank - 1, *range(rank - 1))
                    steps.append(context.copy(start, step.reads[position]))
                    after.append(context.copy(step.writes[k], end))
        steps += [step, *after]
    block.steps = steps


def _worth_transposing(machine: Machine, loop: Repeat, k: int) -> list[Tensor]:
    """The tensors that hold carry `k` in the loop, if it should be a structure of arrays.

    It should if some nest picks out single components or reduces over them, which is what would
    need gathers. Only plain nests may touch it, since other steps assume the usual layout.
    """
    body = loop.blocks[-1]
    carry, result = body.parameters[loop.constants + k], body.results[k]
    if carry.in_registers or carry.order or len(carry.shape) < 2:
        return []
    *_, cells, components = carry.shape
    # Fewer components are cheap to shuffle apart, and more fill a line.
    if (
        not sizes.is_static(components)
        or not machine.short_axis < components < machine.line_bytes // 4
    ):
        return []
    if estimate(cells) < 2 * machine.row_piece or result in body.parameters:
        return []
    tested = [x.parameters[loop.test_constants + k] for x in loop.blocks[:-1]]
    tensors = [carry, result, *tested]
    if sum(x in tensors for block in loop.blocks for x in block.results) > 1:
        return []
    users = [
        step
        for block in loop.blocks
        for step in block.steps
        if any(x in tensors for x in (*step.reads, *step.writes))
    ]
    nests = [x for x in users if isinstance(x, Nest) and not (x.blocking or x.consumes)]
    loads = [(nest, load) for nest in nests for load in nest.loads if load.tensor is carry]
    if len(nests) < len(users) or any(load.children for _, load in loads):
        return []  # A row that data picks is best kept together.
    is_taken_apart = any(
        sizes.is_static(load.index[-1]) or sizes.as_atom(load.index[-1]) in assignment.reduced
        for nest, load in loads
        for assignment in nest.assignments
        if load.variables
    )
    size = estimate(carry.size)  # Gathered, each takes a load and an insertion.
    gathered, in_runs = serial(2 * size), serial(2 * machine.vectors(size, carry.dtype.itemsize))
    after = in_runs * loop.trips + gathered * 2
    is_better = is_taken_apart and machine.accepts(
        "structure of arrays", gathered * loop.trips, after
    )
    return tensors if is_better else []
