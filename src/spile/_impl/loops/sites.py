"""Chooses the steps of a program that report to a meter."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from spile._impl.base.meters import Site
from spile._impl.base.source import Location
from spile._impl.loops.costs import parallelism
from spile._impl.loops.nodes import Tensor
from spile._impl.loops.steps import (
    Block,
    Call,
    ControlFlow,
    Copy,
    Fork,
    Invoke,
    Kernel,
    ParallelMap,
    Repeat,
    Step,
    Together,
    step_cost,
)

_WORTH_TIMING = 10_000  # Instructions. The clock would slow a shorter step that repeats.


class Sites:
    """Site 0 is the whole program."""

    def __init__(
        self, program: Block, sources: Mapping[Tensor, Counter[Location]], times: bool, counts: bool
    ) -> None:
        self.all = [Site("program", (), None, parallelism=parallelism(program))]
        self.timed: dict[Step, int] = {}
        self.counted: dict[Step, int] = {}
        self.times, self._counts, self._sources = times, counts, sources
        self._visit(program, 0, is_repeated=False)

    def _visit(self, block: Block, parent: int, is_repeated: bool) -> None:
        for step in block.steps:
            site, number = self._describe(step, parent), parent
            is_long = not is_repeated or step_cost(step) >= _WORTH_TIMING
            is_timed = self.times and (is_long or (isinstance(step, Call) and step.is_ordered))
            is_counted = (
                self._counts and not is_repeated and isinstance(step, (Repeat, Fork, Together))
            )
            if site and (is_timed or is_counted):
                number = len(self.all)
                self.all.append(site._replace(parallelism=parallelism(Block([], [step], []))))
                self.timed |= {step: number} if is_timed else {}
                self.counted |= {step: number} if is_counted else {}
            for inner in step.blocks if isinstance(step, ControlFlow) else ():
                self._visit(inner, number, is_repeated or isinstance(step, Repeat))

    def _describe(self, step: Step, parent: int) -> Site | None:
        if isinstance(step, Repeat):
            kind = "while" if step.length is None else "recomputed " * step.recomputes + "scan"
            return Site(kind, (step.location,), parent)
        if isinstance(step, ParallelMap):
            return Site("parallel map", (step.loop.location,), parent)
        if isinstance(step, Fork):
            if step.loop.length is None:
                return Site("mapped while", (step.loop.location,), parent, "member")
            kind = "recomputed " * step.loop.recomputes + "mapped scan"
            return Site(kind, (step.loop.location,), parent, "step", step.tiles)
        if isinstance(step, Together):
            return Site("scans side by side", tuple(x.loop.location for x in step.forks), parent)
        if isinstance(step, Call):
            return Site(step.routine, (step.location,), parent)
        if isinstance(step, Invoke):
            return Site("function", (step.location,), parent)
        if isinstance(step, Copy):
            return Site("copy", self._lines([step.source]), parent)
        if isinstance(step, Kernel):
            written = [tensor for schedule in step.body for tensor in schedule.nest.writes]
            return Site("kernel", self._lines(written), parent)
        return None

    def _lines(self, tensors: list[Tensor]) -> tuple[Location, ...]:
        costs = sum((self._sources.get(x, Counter()) for x in dict.fromkeys(tensors)), Counter())
        return tuple(location for location, _ in costs.most_common())
