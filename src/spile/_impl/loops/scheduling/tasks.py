"""Gives threads whole loops to run: the steps of a map, or steps that need not wait for each other.

Their bodies have been scheduled already and stay as they are, so no bit changes. The kernels
within them go on offering their chunks to the pool, where idle threads find them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from spile._impl.ir import sizes
from spile._impl.loops.costs import concurrent, step_cost
from spile._impl.loops.nodes import estimate
from spile._impl.loops.scheduling.cluster import cluster
from spile._impl.loops.steps import (
    Block,
    Call,
    Parallel,
    Repeat,
    Scope,
    Step,
    Task,
    all_steps,
    nested_blocks,
    tasks_of,
)
from spile._impl.model.machine import Cost, Machine, serial
from spile._impl.ops.routines import IN_BLAS


def make_tasks(machine: Machine, program: Block) -> None:
    numbers = itertools.count()
    for block, runs, is_in_task in nested_blocks(program):
        if not (is_in_task or block.is_rare):
            block.steps = [_as_parallel_map(machine, x, numbers) or x for x in block.steps]
            _run_together(machine, block, runs)
    for block, _, is_in_task in nested_blocks(program):
        if not is_in_task:
            block.steps = [new for step in block.steps for new in (*_loading(step), step)]


def _loading(step: Step) -> list[Step]:
    """Only the thread that made the call may load a library, so it does that for its tasks."""
    inner = [x for task in tasks_of(step) for x in all_steps(task.block)]
    needs_blas = any(isinstance(x, Call) and x.routine in IN_BLAS for x in inner)
    return [Call("load_blas", (), (), (), (), Cost())] if needs_blas else []


def _may_leave_its_thread(machine: Machine, step: Repeat | Call) -> bool:
    """Whether any thread can run it, and several such may hold their memory at once.

    Users write a loop to bound memory, so each thread may take only what its own cache holds.
    """
    if isinstance(step, Call):
        return not step.is_ordered
    if step.is_ordered:
        return False
    steps = all_steps(*step.blocks)
    # Callbacks, foreign calls and the arenas of scopes belong to the thread that made the call.
    if any(isinstance(x, Scope) or (isinstance(x, Call) and x.is_ordered) for x in steps):
        return False
    held = {x for inner in steps for x in inner.writes}
    held -= set(step.blocks[0].results[step.carries :])
    return step.is_over_devices or all(estimate(x.nbytes) <= machine.l2_bytes for x in held)


def _as_task(step: Repeat | Call) -> Task:
    reads, writes = list(step.reads), list(step.writes)
    step.reads, step.writes = ([replace(tensor) for tensor in x] for x in (reads, writes))
    return Task(Block(list(step.reads), [step], list(step.writes)), step, reads, writes)


def _as_parallel_map(machine: Machine, loop: Step, numbers: Iterator[int]) -> Parallel | None:
    """A scan that carries nothing, such as `lax.map`, as tasks that each run some of its steps."""
    if not isinstance(loop, Repeat) or loop.carries or type(count := loop.length) is not int:
        return None
    if count < 2 or not _may_leave_its_thread(machine, loop):
        return None
    cost = step_cost(machine, loop)
    tile = -(-count // machine.chunks_for(cost.work))
    chunks = -(-count // tile)
    if not machine.accepts("parallel map", cost, machine.shared(cost, chunks)):
        return None
    loop.first = sizes.variable(f"map{next(numbers)}", 0, (chunks - 1) * tile)
    loop.length = tile if count % tile == 0 else sizes.minimum(tile, count - loop.first)
    loop.planned_length, loop.reverse = tile, False
    task = _as_task(loop)
    for stacked in loop.writes:
        stacked.in_registers = False
    return Parallel([task], chunks, sizes.as_atom(loop.first), tile, count)


class _Together:
    """Loops and routines of which none reads what another makes."""

    def __init__(self, machine: Machine, costs: dict[Step, Cost], runs: int, first: Step) -> None:
        self.machine, self.costs, self.runs, self.steps = machine, costs, runs, [first]

    def admit(self, step: Step) -> bool:
        """Take in a step if that pays. Their results then exist at once, so they must be small."""
        machine, made = self.machine, {tensor for x in self.steps for tensor in x.writes}
        if step not in self.costs or not made.isdisjoint(step.reads):
            return False
        if (
            len(self.steps) >= machine.cores
            or sum(estimate(x.nbytes) for x in made) > machine.l3_bytes
        ):
            return False
        taken, own = [self.costs[x] for x in self.steps], self.costs[step]
        before = concurrent(machine, taken) if len(taken) > 1 else taken[0]
        # A task owns no operand, so it copies the state that a loop could otherwise overwrite.
        copied = [x for x in (*self.steps[-1].consumes, *step.consumes) if not x.in_registers]
        price = serial(machine.spill(sum(estimate(x.nbytes) for x in copied)))
        after = concurrent(machine, [*taken, own]) + price + machine.code(1, self.runs)
        if not machine.accepts("together", before + own, after):
            return False
        self.steps.append(step)
        return True

    def step(self) -> Step:
        if len(self.steps) == 1:
            return self.steps[0]
        longest_first = sorted(self.steps, key=lambda step: -self.costs[step].span)
        tasks = [_as_task(x) for x in longest_first if isinstance(x, (Repeat, Call))]
        return Parallel([*tasks], len(tasks))


def _run_together(machine: Machine, block: Block, runs: int) -> None:
    """Give a thread to each long step that uses few by itself, where several are independent."""
    candidates = [x for x in block.steps if isinstance(x, (Repeat, Call))]
    if len(candidates) < 2:
        return
    costs: dict[Step, Cost] = {
        step: cost
        for step in candidates
        if _may_leave_its_thread(machine, step)
        and (cost := step_cost(machine, step)).span > machine.hand_off
        and cost.work <= 2 * cost.span
    }
    if len(costs) > 1:
        start = partial(_Together, machine, costs, runs)
        groups = cluster(block.steps, lambda step: start(step) if step in costs else None)
        if any(isinstance(x, _Together) and len(x.steps) > 1 for x in groups):
            block.steps = [x.step() if isinstance(x, _Together) else x for x in groups]
