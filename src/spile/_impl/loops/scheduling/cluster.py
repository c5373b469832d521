"""Gathers steps into groups that can run as one, moving other steps out of their way."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from spile._impl.loops.nodes import Tensor
from spile._impl.loops.steps import Fence, Step

_PATIENCE = 120  # A group closes after passing this many steps in a row, so the work is linear.


class Cluster(Protocol):
    def admit(self, step: Step) -> bool:
        """Take in the step if it fits. All that it needs is in the group, or runs before it."""


G = TypeVar("G", bound=Cluster)


@dataclass(eq=False, repr=False)
class _Unit(Generic[G]):
    steps: list[Step]
    needs: set[Step]
    group: G | None = None


def _units(steps: Sequence[Step]) -> list[_Unit[G]]:
    writer: dict[Tensor, Step] = {}
    readers: dict[Tensor, list[Step]] = {}
    last_ordered: list[Step] = []
    units: list[_Unit[G]] = []
    for step in steps:
        needs = {writer[tensor] for tensor in step.reads if tensor in writer}
        for tensor in step.consumes:  # Its readers stay ahead, so that it can be overwritten.
            needs.update(readers.pop(tensor, ()))
        if step.is_ordered:
            needs.update(last_ordered)
            last_ordered = [step]
        for tensor in step.reads:
            if not tensor.in_registers:
                readers.setdefault(tensor, []).append(step)
        writer.update(dict.fromkeys(step.writes, step))
        units.append(_Unit([step], needs))
    return units


def cluster(steps: Sequence[Step], start: Callable[[Step], G | None]) -> list[Step | G]:
    """The steps in a valid order, with each group in place of the steps that it took in."""
    pending: deque[_Unit[G]] = deque(_units(steps))
    ordered: list[Step | G] = []
    while pending:
        unit = pending.popleft()
        if unit.group is not None:
            ordered.append(unit.group)
            continue
        unit.group = start(unit.steps[0])
        if unit.group is None:
            ordered.append(unit.steps[0])
        else:
            pending.extendleft(reversed(_grow(unit, unit.group, pending)))
    return ordered


def _grow(seed: _Unit[G], group: G, pending: deque[_Unit[G]]) -> list[_Unit[G]]:
    """Admit what fits from the front of `pending`. Returns all that was looked at, in order."""
    inside, after = set(seed.steps), set[Step]()
    passed: list[_Unit[G]] = []
    misses = 0
    while pending and misses < _PATIENCE and not isinstance(pending[0].steps[0], Fence):
        unit = pending.popleft()
        is_blocked = not unit.needs.isdisjoint(after)
        if not is_blocked and unit.group is None and group.admit(unit.steps[0]):
            inside.update(unit.steps)
            seed.steps += unit.steps
            seed.needs |= unit.needs
            misses = 0
            continue
        if is_blocked or not unit.needs.isdisjoint(inside):
            after.update(unit.steps)
        passed.append(unit)
        misses += 1
    needed = set(seed.needs)
    before, behind = [], []
    for unit in reversed(passed):
        if needed.isdisjoint(unit.steps):
            behind.append(unit)
        else:
            needed |= unit.needs
            before.append(unit)
    return [*reversed(before), seed, *reversed(behind)]
