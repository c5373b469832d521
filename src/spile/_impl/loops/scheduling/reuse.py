"""Lets an elementwise result take the memory of an operand that nothing reads afterwards.

A step of a simulation then reads and writes the same lines, where it would fetch a second array
only to overwrite it. And where a mask keeps the old value, nothing need be stored at all.
"""

from __future__ import annotations

from spile._impl.ir import sizes
from spile._impl.loops.nodes import Load, Tensor, estimate, walk
from spile._impl.loops.scheduling.masks import masked_operand
from spile._impl.loops.steps import Assignment, Block, Kernel, Kind, Nest, Schedule, Step
from spile._impl.model.machine import Machine


def propose_reuse(machine: Machine, block: Block) -> None:
    """Name, for each large or masked store, an operand that it could overwrite.

    Memory assignment has the last word. This comes before scheduling, since such a nest must not
    compute any element twice, as an overlapping last vector would.
    """
    last_reader: dict[Tensor, Step | None] = {x: step for step in block.steps for x in step.reads}
    last_reader.update(dict.fromkeys(block.results))
    for nest in block.steps:
        if not isinstance(nest, Nest) or nest.is_inline or nest.blocking:
            continue
        spent = [x for x in nest.reads if last_reader[x] is nest and not x.in_registers]
        for store in reversed(nest.assignments):
            if store.kind is not Kind.STORE or not store.is_stored or store.is_shared or not spent:
                continue
            if kept := masked_operand(store):
                candidates = [kept] * (kept in spent)
            elif estimate(store.target.nbytes) >= machine.hot_bytes:
                own = {x.tensor for x in walk(store.roots) if type(x) is Load}
                candidates = [x for x in spent if x in own]
            else:
                continue
            # A loop's state comes after its constants, which cannot be overwritten.
            candidates.sort(
                key=lambda x: -block.parameters.index(x) if x in block.parameters else 1
            )
            store.reuses = next((x for x in candidates if _is_read_in_step(nest, store, x)), None)
            spent = [x for x in spent if x is not store.reuses]


def _is_read_in_step(nest: Nest, store: Assignment, source: Tensor) -> bool:
    """Whether each point reads only the element that it stores, and before it does."""
    if (source.shape, source.dtype) != (store.target.shape, store.target.dtype):
        return False
    later = nest.assignments[nest.assignments.index(store) + 1 :]
    read_later = walk([root for assignment in later for root in assignment.roots])
    if any(type(node) is Load and node.tensor is source for node in read_later):
        return False
    return all(load.index == store.index for load in nest.loads if load.tensor is source)


def may_reuse(kernel: Kernel, target: Tensor, source: Tensor) -> bool:
    """Whether it is safe as the kernel was scheduled, with the other nests of its tiles."""
    if source not in kernel.reads or target not in kernel.writes or source in kernel.consumes:
        return False
    stores = [(x, a) for x in kernel.body for a in x.nest.assignments if a.target is target]
    for schedule, store in stores:
        is_alike = source.offset(store.index) == target.offset(store.index)
        if not is_alike or not _is_read_in_step(schedule.nest, store, source):
            return False
    first, store = stores[0]
    storing, start = [schedule for schedule, _ in stores], kernel.body.index(first)
    return all(
        schedule in storing
        or (schedule in kernel.body[:start] and _is_in_tile(schedule, load, first, store))
        for schedule in (*kernel.prologue, *kernel.body)
        for load in schedule.nest.loads
        if load.tensor is source
    )


def _is_in_tile(earlier: Schedule, load: Load, schedule: Schedule, store: Assignment) -> bool:
    """Whether an earlier nest of the tile reads only what this tile is to overwrite."""
    if earlier.tiled is None or schedule.tiled is None:
        return False
    if (earlier.tile_start, earlier.tile_height) != (schedule.tile_start, schedule.tile_height):
        return False
    read, written = (list(map(sizes.as_atom, index)) for index in (load.index, store.index))
    cut = zip((*earlier.nest.outer, earlier.tiled), (*schedule.nest.outer, schedule.tiled))
    return all(own in written and read[written.index(own)] == other for other, own in cut)
