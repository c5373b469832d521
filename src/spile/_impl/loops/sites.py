"""Chooses the steps of a program that report to a meter."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from spile._impl.base.meters import Site
from spile._impl.base.source import Location
from spile._impl.loops.costs import parallelism, step_cost
from spile._impl.loops.nodes import Tensor
from spile._impl.loops.steps import (
    Block,
    Call,
    ControlFlow,
    Copy,
    Invoke,
    Kernel,
    Parallel,
    Repeat,
    Step,
    nests_of,
    tasks_of,
)
from spile._impl.model.machine import Machine


class Sites:
    """Site 0 is the whole program."""

    def __init__(
        self,
        machine: Machine,
        program: Block,
        sources: Mapping[Tensor, Counter[Location]],
        times: bool,
        counts: bool,
    ) -> None:
        self._machine = machine
        self.all = [Site("program", (), None, parallelism=parallelism(machine, program))]
        self.timed: dict[Step, int] = {}
        self.counted: dict[Step, int] = {}
        self.times, self._counts, self._sources = times, counts, sources
        self._visit(program, 0, is_repeated=False)

    def _visit(self, block: Block, parent: int, is_repeated: bool) -> None:
        machine = self._machine
        for step in block.steps:
            site, number = self._describe(step, parent), parent
            # Reading the clock is a call, which would slow a short step that repeats.
            is_long = (
                not is_repeated or step_cost(machine, step).work >= machine.minor * machine.call
            )
            is_timed = self.times and (is_long or (isinstance(step, Call) and step.is_ordered))
            is_loop = any(
                isinstance(x, Repeat) for x in (step, *[t.main for t in tasks_of(step)[:1]])
            )
            is_counted = self._counts and not is_repeated and is_loop
            if site and (is_timed or is_counted):
                number = len(self.all)
                self.all.append(
                    site._replace(parallelism=parallelism(machine, Block([], [step], [])))
                )
                self.timed |= {step: number} if is_timed else {}
                self.counted |= {step: number} if is_counted else {}
            for inner in step.blocks if isinstance(step, ControlFlow) else ():
                self._visit(inner, number, is_repeated or isinstance(step, Repeat))

    def _describe(self, step: Step, parent: int) -> Site | None:
        if isinstance(step, Repeat):
            kind = "while" if step.length is None else "recomputed " * step.recomputes + "scan"
            return Site(kind, (step.location,), parent)
        if isinstance(step, Parallel) and (tasks := tasks_of(step)):
            loop, places = tasks[0].main, tuple(task.main.location for task in tasks)
            if len(tasks) > 1:
                are_scans = all(isinstance(task.main, Repeat) for task in tasks)
                return Site(f"{'scans' if are_scans else 'steps'} side by side", places, parent)
            assert isinstance(loop, Repeat)
            if not loop.carries:
                return Site("parallel map", places, parent)
            if loop.length is None:
                return Site("mapped while", places, parent, "member")
            kind = "recomputed " * loop.recomputes + "mapped scan"
            return Site(kind, places, parent, "step", step.chunks)
        if isinstance(step, Call):
            return Site(step.routine, (step.location,), parent)
        if isinstance(step, Invoke):
            return Site("function", (step.location,), parent)
        if isinstance(step, Copy):
            return Site("copy", self._lines([step.source]), parent)
        if isinstance(step, (Kernel, Parallel)):
            written = [tensor for nest in nests_of(step) for tensor in nest.writes]
            return Site("kernel", self._lines(written), parent)
        return None

    def _lines(self, tensors: list[Tensor]) -> tuple[Location, ...]:
        costs = sum((self._sources.get(x, Counter()) for x in dict.fromkeys(tensors)), Counter())
        return tuple(location for location, _ in costs.most_common())
