"""Gives a thread to each of several long, serial loops that do not depend on one another."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from spile._impl.ir import sizes
from spile._impl.loops.machine import Machine
from spile._impl.loops.scheduling.cluster import cluster
from spile._impl.loops.steps import (
    Block,
    Call,
    Fork,
    Invoke,
    Repeat,
    Scope,
    Step,
    Together,
    all_steps,
    block_cost,
    step_cost,
)


def _can_move(machine: Machine, step: Step) -> bool:
    """Whether the step is a scan that is worth a thread of its own, and could not use several."""
    if not isinstance(step, Repeat) or step.is_ordered or step_cost(step) < 4 * machine.wake_up:
        return False
    (body,) = step.blocks
    is_serial = not any(isinstance(inner, (Call, Fork, Invoke, Scope)) for inner in all_steps(body))
    is_small = all(carry.in_registers for carry in step.consumes)
    # A longer step may be shared among threads by itself.
    return is_serial and is_small and block_cost(body) <= machine.hand_off


class _ConcurrentLoops:
    def __init__(self, machine: Machine, loop: Repeat) -> None:
        self.machine, self.loops = machine, [loop]

    def admit(self, step: Step) -> bool:
        """Take in a loop that is worth a thread, unless it reads a result of those taken so far."""
        made = {tensor for loop in self.loops for tensor in loop.writes}
        if (
            not isinstance(step, Repeat)
            or not _can_move(self.machine, step)
            or not made.isdisjoint(step.reads)
        ):
            return False
        self.loops.append(step)
        return True

    def step(self) -> Step:
        if len(self.loops) == 1:
            return self.loops[0]
        return Together([_alone(loop) for loop in sorted(self.loops, key=step_cost, reverse=True)])


def _alone(loop: Repeat) -> Fork:
    reads, writes = loop.reads, loop.writes
    loop.reads, loop.writes = ([replace(tensor) for tensor in x] for x in (reads, writes))
    block = Block(list(loop.reads), [loop], list(loop.writes))
    return Fork(block, loop, reads, writes, 1, 1, next(sizes.atoms(sizes.variable("only", 0, 0))))


def _start(machine: Machine, step: Step) -> _ConcurrentLoops | None:
    return (
        _ConcurrentLoops(machine, step)
        if isinstance(step, Repeat) and _can_move(machine, step)
        else None
    )


def run_together(machine: Machine, program: Block) -> None:
    """Replace the program's independent serial loops with steps that run them concurrently."""
    if sum(_can_move(machine, step) for step in program.steps) > 1:
        groups = cluster(program.steps, partial(_start, machine))
        program.steps = [x.step() if isinstance(x, _ConcurrentLoops) else x for x in groups]
