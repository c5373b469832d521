"""Shares the steps of a scan that carries nothing, such as `lax.map`, among threads.

Its body has been scheduled already and stays as it is, so no bit changes. The body's own kernels
go on offering their chunks to the pool, where idle threads find them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from spile._impl.ir import sizes
from spile._impl.loops.machine import Machine
from spile._impl.loops.nodes import estimate
from spile._impl.loops.steps import (
    Block,
    Call,
    ParallelMap,
    Repeat,
    Scope,
    Step,
    all_steps,
    nested_blocks,
    step_cost,
)
from spile._impl.ops.routines import IN_BLAS


def parallelise_maps(machine: Machine, program: Block) -> None:
    numbers = itertools.count()
    for block, _, is_forked in nested_blocks(program):
        if not is_forked:
            block.steps = [new for x in block.steps for new in _shared_out(machine, x, numbers)]


def _shared_out(machine: Machine, step: Step, numbers: Iterator[int]) -> list[Step]:
    if not (isinstance(step, Repeat) and _is_worth_sharing(machine, step)):
        return [step]
    # Only the thread that made the call may load a library.
    routines = {x.routine for x in all_steps(*step.blocks) if isinstance(x, Call)}
    loading = [] if IN_BLAS.isdisjoint(routines) else [Call("load_blas", (), (), (), (), 0)]
    count, reads, writes = step.length, step.reads, step.writes
    assert type(count) is int
    # Steps may differ in length, so there are several tiles for each core.
    tiles = min(max(step_cost(step) // machine.hand_off, 2), 4 * machine.cores)
    tile = -(-count // tiles)
    step.first = sizes.variable(f"map{next(numbers)}", 0, (count - 1) // tile * tile)
    step.length = tile if count % tile == 0 else sizes.minimum(tile, count - step.first)
    step.planned_length, step.reverse = tile, False
    step.reads = [replace(tensor) for tensor in reads]
    step.writes = [replace(tensor, in_registers=False) for tensor in writes]
    block = Block(list(step.reads), [step], list(step.writes))
    (first,) = sizes.atoms(step.first)
    return [*loading, ParallelMap(block, step, reads, writes, count, tile, first)]


def _is_worth_sharing(machine: Machine, loop: Repeat) -> bool:
    """Whether its steps are independent, outweigh a hand-off, and may all hold memory at once.

    Users write a map to bound memory, so each thread may take only what its own cache holds.
    """
    if loop.carries or loop.has_effects or type(loop.length) is not int or loop.length < 2:
        return False
    steps = all_steps(*loop.blocks)
    # Callbacks, foreign calls and the arenas of scopes belong to the thread that made the call.
    if any(isinstance(x, Scope) or (isinstance(x, Call) and x.is_ordered) for x in steps):
        return False
    held = {x for step in steps for x in step.writes} - set(loop.blocks[0].results)
    is_small = all(estimate(x.nbytes) <= machine.l2_bytes for x in held)
    return step_cost(loop) >= machine.parallel_work and (is_small or loop.is_over_devices)
