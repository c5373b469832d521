"""Merges nests over one domain, so that they share loads and pass values on in registers."""

from __future__ import annotations

import math
from collections import Counter
from functools import partial

from spile._impl.ir import sizes
from spile._impl.loops.nodes import Tensor, estimate
from spile._impl.loops.scheduling.cluster import cluster
from spile._impl.loops.scheduling.vector_axes import cost_per_point
from spile._impl.loops.steps import Assignment, Block, Kind, Nest, Step
from spile._impl.model.machine import Machine, serial

_MOST_TERMS_IN_MEMORY = 1024  # They are added one by one, and more would drift.


class _Merger:
    def __init__(self, machine: Machine, nest: Nest) -> None:
        self.machine, self.variables = machine, nest.variables
        self.nests: list[Nest] = []
        self.assignments: dict[Tensor, Assignment] = {}
        self.streams: set[Tensor] = set()
        self.cost = 0
        self._add(nest)

    def _add(self, nest: Nest) -> None:
        self.nests.append(nest)
        self.assignments.update((a.target, a) for a in nest.assignments)
        self.streams |= _streams(nest)
        self.cost += nest.cost

    def admit(self, step: Step) -> bool:
        """Take in a nest over the same domain that shares a tensor with those taken so far.

        It may read their results only at the point just computed. The merged body must not outgrow
        the registers, or walk through more arrays than the processor can prefetch.
        """
        if not _can_merge(step):
            return False
        assert isinstance(step, Nest)
        if step.variables != self.variables or self.cost + step.cost > self.machine.longest_body:
            return False
        streams = _streams(step)
        if streams.isdisjoint(self.streams):
            return False
        if len((streams | self.streams) - self.assignments.keys()) > self.machine.streams:
            return False
        for load in step.loads:
            made = self.assignments.get(load.tensor)
            if made is not None and (made.kind is Kind.REDUCE or made.index != load.index):
                return False
        combined = [a for a in (*self.assignments.values(), *step.assignments) if a.reduced]
        if len({a.reduced for a in combined}) > 1 and not all(map(self._can_mix, combined)):
            return False
        if not self._vectorise_alike(step):
            return False
        self._add(step)
        return True

    def _vectorise_alike(self, nest: Nest) -> bool:
        """Whether one vector axis suits them all. If not, gathers cost more than sharing saves."""
        if _transposes(nest) == _transposes(self.nests[0]):
            return True
        taken = self.merged()
        both = Nest(self.variables, [*taken.assignments, *nest.assignments])
        machine = self.machine
        together, *apart = (cost_per_point(x, machine) for x in (both, taken, nest))
        again = sum(estimate(x.nbytes) for x in _streams(nest) & self.streams)
        before = serial(sum(apart) * nest.points + machine.spill(again))
        return machine.accepts("merge", before, serial(together * nest.points))

    def _can_mix(self, reduction: Assignment) -> bool:
        """Whether a reduction stays accurate in one nest with reductions along other axes.

        It then accumulates in memory, one term at a time, so a long float sum would drift. Only the
        middle axes count: tiling gives partial sums to an outermost one of known length, and
        vectors to the innermost.
        """
        is_sum = reduction.combine == "add" and reduction.target.dtype.kind == "f"
        first = 1 if sizes.is_static(self.variables[0].limit) else 0
        inner = [v.limit for v in self.variables[first:-1] if v in reduction.reduced]
        is_short = sizes.bounds(math.prod(inner))[1] <= _MOST_TERMS_IN_MEMORY
        return reduction.kind is not Kind.CUMULATE and (is_short or not is_sum)

    def merged(self) -> Nest:
        if len(self.nests) == 1:
            return self.nests[0]
        return Nest(self.variables, list(self.assignments.values()))


def _can_merge(step: Step) -> bool:
    """Whether it is a plain loop: unrolled nests, updates and products have their own schedules."""
    return isinstance(step, Nest) and not (step.is_inline or step.consumes or step.blocking)


def _transposes(nest: Nest) -> bool:
    """Whether it reads some array with the innermost variable along another axis than the last."""
    last = nest.variables[-1:]
    return len(nest.variables) > 1 and any(
        len(load.variables) > 1 and sizes.as_atom(i) in last and load.tensor.shape[-1] != 1
        for load in nest.loads
        for i in load.index[:-1]
    )


def _streams(nest: Nest) -> set[Tensor]:
    """The tensors that a nest walks through, as opposed to the scalars that it uses."""
    return {load.tensor for load in nest.loads if load.variables} | set(nest.writes)


def _start(machine: Machine, step: Step) -> _Merger | None:
    return _Merger(machine, step) if isinstance(step, Nest) and _can_merge(step) else None


def remove_unread(block: Block) -> None:
    """Drop the nests whose results were stored for readers that turned out not to need them."""
    needed, kept = set(block.results), []
    for step in reversed(block.steps):
        if not isinstance(step, Nest) or not needed.isdisjoint(step.writes):
            needed.update(step.reads)
            kept.append(step)
    block.steps = kept[::-1]


def merge_nests(machine: Machine, block: Block) -> None:
    """Merge what can be, and stop storing the results that only the merged nest itself reads."""
    groups = cluster(block.steps, partial(_start, machine))
    block.steps = [x.merged() if isinstance(x, _Merger) else x for x in groups]
    readers = Counter([*block.results, *[t for step in block.steps for t in step.reads]])
    for step in block.steps:
        if isinstance(step, Nest):
            for assignment in step.assignments:
                assignment.is_stored = assignment.target in readers
