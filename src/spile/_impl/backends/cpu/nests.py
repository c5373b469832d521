"""A scheduled nest as machine loops, with vectors, tails and accumulators."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from spile._impl.backends.cpu.access import Lanes, next_power_of_two, prefetch
from spile._impl.backends.cpu.frame import Frame, pieces
from spile._impl.backends.cpu.points import Indexing, Number, Point
from spile._impl.backends.cpu.ssa import SsaValue, constant, int64
from spile._impl.base import dtypes
from spile._impl.ir import sizes
from spile._impl.ir.sizes import Size, atoms, is_multiple, is_static
from spile._impl.loops.nodes import estimate
from spile._impl.loops.scheduling.interior import Interior, find_interior
from spile._impl.loops.steps import Assignment, Kind, Loop, Schedule, identity

_COPIED_COST = (
    60  # Where masks are free, a costlier body is emitted once, and not again for a tail.
)
_SHORTEST_RUN = 32
_LONGEST_BLOCKED_SUM = 2048

# An accumulator: the reduction, the unrolled counters that it keeps, and which vector of a block.
AccumulatorKey = tuple[Assignment, tuple[Any, ...], int]
Totals = dict[AccumulatorKey, SsaValue]


class Place(NamedTuple):
    """The counters of the loops entered so far, and the vectors of the present block."""

    counters: dict[Any, Number]
    vectors: list[tuple[Number, Lanes]]
    answers: Mapping[Size, bool | SsaValue]
    bases: Totals  # What a cumulative sum had reached when the present run began.


class NestEmitter:
    def __init__(self, frame: Frame, schedule: Schedule) -> None:
        self.frame, self.b, self.schedule = frame, frame.b, schedule
        self.indexing = Indexing(schedule.substitution, schedule.adjacent)
        skipped = schedule.arms.skipped if schedule.arms else ()
        self.assignments = [a for a in schedule.nest.assignments if a.target not in skipped]
        stores = [a for a in self.assignments if a.is_stored and a.kind is not Kind.REDUCE]
        self.interleaved = stores if schedule.components > 1 else []
        self.vector_covers = schedule.vector.covers if schedule.vector else frozenset()
        counters = [loop.counter for loop in schedule.unrolled]
        values = itertools.product(*[range(int(loop.extent)) for loop in schedule.unrolled])
        self.copies = [dict(zip(counters, copy, strict=True)) for copy in values]

    def emit(self, counters: dict[Any, Number]) -> None:
        with self.b.emitting(self.schedule.nest):
            self._level(0, Place(counters, [(0, Lanes(1))], {}, {}), {})

    def _level(self, level: int, place: Place, totals: Totals) -> Totals:
        schedule = self.schedule
        begun = [
            a for a in self.assignments if a.reduced and schedule.accumulation_level(a) == level
        ]
        inner = dict(totals)
        for assignment in begun:
            inner.update(self._start(assignment, place))
        if level == len(schedule.loops):
            inner = self._body(place, inner)
        elif schedule.loops[level] is schedule.vector:
            inner = self._vector_loop(level, place, inner)
        else:
            loop = schedule.loops[level]
            first, count = self._live_range(loop, place, 0, loop.extent)
            enter = lambda i: self._enter(place, loop, self.b.binary("add", i, first))
            inner = self._repeat(level, count, inner, enter)
        for assignment in begun:
            if assignment.kind is Kind.REDUCE and assignment.is_stored:
                self._finish(assignment, place, inner)
        return {key: inner[key] for key in totals}

    def _live_range(
        self, loop: Loop, place: Place, start: Size, end: Size
    ) -> tuple[SsaValue, SsaValue]:
        """The first step and the count of those from `start` to `end` that any lane needs."""
        b, point, (firsts, ends) = (
            self.b,
            self._point(place),
            self.schedule.live.get(loop, ((), ())),
        )
        if not (firsts or ends):
            return point.integer(start), point.integer(end - start)
        points = [self._point(place, x, k) for x in self.copies for k in range(len(place.vectors))]

        def extreme(name: str, size: Size) -> SsaValue:
            values = [b.across_lanes(name, point.integer(size)) for point in points]
            return reduce(partial(b.intrinsic, name), dict.fromkeys(values))

        first, last = point.integer(start), point.integer(end)
        first = reduce(partial(b.intrinsic, "smax"), [extreme("smin", x) for x in firsts], first)
        last = reduce(partial(b.intrinsic, "smin"), [extreme("smax", x) for x in ends], last)
        return first, b.binary("sub", last, first)

    def _enter(self, place: Place, loop: Loop, counter: Number) -> Place:
        if type(counter) is SsaValue and counter.constant is not None:
            counter = int(counter.constant[0])
        return place._replace(counters=place.counters | {loop.counter: counter})

    def _repeat(
        self, level: int, count: SsaValue, totals: Totals, enter: Callable[[SsaValue], Place]
    ) -> Totals:
        """A loop. Long sums of floats are made in runs, which keeps their rounding errors small.

        Where the runs are many too, each starts from what adding the last one rounded away, as in
        Kahan's summation. The error then does not grow with the length.
        """
        b, loop = self.b, self.schedule.loops[level]
        block = self.schedule.block if loop is self.schedule.vector else 1
        steps, most_steps = estimate(loop.extent) // block, sizes.bounds(loop.extent)[1] / block
        if count.constant is not None:
            steps = most_steps = int(count.constant[0])
        is_short = most_steps <= 2 * _SHORTEST_RUN
        summed = [key for key in totals if self._is_rounded_sum(key[0]) and steps > 4]
        running = [key for key in summed if key[0].kind is Kind.CUMULATE]
        summed = [key for key in summed if not (is_short and key in running)]

        def run(first: SsaValue, length: SsaValue, before: Totals, starts: Totals) -> Totals:
            """The totals after these steps, in which the sums in `starts` begin afresh."""

            def step(i: SsaValue, so_far: list[SsaValue]) -> list[SsaValue]:
                place = enter(b.binary("add", i, first))
                place = place._replace(bases={s: before[s] for s in running if s in starts})
                after = self._level(level + 1, place, dict(zip(before, so_far, strict=True)))
                return self._spread(after)

            after = b.repeat(length, self._spread(before | starts), step, length is not count)
            return dict(zip(before, after, strict=True))

        zeros = {key: constant(0, totals[key].dtype) for key in summed}
        if not summed or is_short:
            begun = {key: zeros[key] for key in summed if totals[key].constant is None}
            after = run(int64(0), count, totals, begun)
            return after | {s: b.arithmetic("add", totals[s], after[s]) for s in begun}
        length = max(min(next_power_of_two(math.isqrt(steps)), 2 * _SHORTEST_RUN), _SHORTEST_RUN)
        compensated = zeros if most_steps > (2 * _SHORTEST_RUN) ** 2 else {}

        def one_run(number: SsaValue, state: list[SsaValue]) -> list[SsaValue]:
            before, first = dict(zip(totals, state, strict=False)), b.binary("mul", number, length)
            starts = zeros | dict(zip(compensated, state[len(totals) :], strict=True))
            left = b.intrinsic("smin", b.binary("sub", count, first), length)
            after = run(first, left, before, starts)
            sums = {s: b.arithmetic("add", before[s], after[s]) for s in summed}
            lost = [self._rounded_away(before[s], after[s], sums[s]) for s in compensated]
            return [*(after | sums).values(), *lost]

        def all_runs() -> list[SsaValue]:
            runs = b.binary("udiv", b.binary("add", count, length - 1), length)
            initial = self._spread(totals) + self._spread(compensated)
            return b.repeat(runs, initial, one_run, is_positive=True)[: len(totals)]

        if count.constant is not None:
            return dict(zip(totals, all_runs(), strict=True))
        untouched = self._spread(totals)
        results = b.branch(b.compare("gt", count, 0), [lambda: untouched, all_runs])
        return dict(zip(totals, results, strict=True))

    def _spread(self, totals: Totals) -> list[SsaValue]:
        return [self.b.spread(x, self._accumulator_width(key[0])) for key, x in totals.items()]

    def _rounded_away(self, total: SsaValue, term: SsaValue, rounded_sum: SsaValue) -> SsaValue:
        b = self.b
        error = b.arithmetic("sub", term, b.arithmetic("sub", rounded_sum, total))
        return b.select(b.compare("lt", b.intrinsic("fabs", error), math.inf), error, 0.0)

    def _is_rounded_sum(self, assignment: Assignment) -> bool:
        if assignment.combine != "add" or assignment.target.dtype.kind != "f":
            return False
        # A blocked product has no register to spare, so it makes only long sums in runs.
        extents = [x.extent for x in self.schedule.loops if x.covers <= assignment.reduced]
        is_long = sizes.bounds(math.prod(extents))[1] > _LONGEST_BLOCKED_SUM
        return is_long or not self.schedule.nest.blocking

    def _vector_loop(self, level: int, place: Place, totals: Totals) -> Totals:
        """The interior first, and then the edges in one more copy of the body, under masks."""
        b, schedule, loop = self.b, self.schedule, self.schedule.loops[level]
        block, width, point = schedule.block, schedule.width, self._point(place)
        whole: list[tuple[Number, Lanes]] = list(pieces(block, width))
        start, end, answers, seams = interior = find_interior(schedule)
        if seams:
            return self._runs_between_seams(level, place, totals, interior)
        steps, has_tail = (loop.extent + block - 1) // block, not is_multiple(loop.extent, block)
        is_expensive = (
            schedule.nest.cost * len(self.copies) > _COPIED_COST and not schedule.nest.blocking
        )
        if (
            is_expensive
            and b.target.has_masks
            and has_tail
            and not (answers or schedule.live)
            and end != 0
        ):
            end = 0
        elif answers and (
            (is_static(start, end, steps) and 2 * (end - start) < steps)
            or (has_tail and steps == 2)  # Each step gets a copy, whose masks are constants.
        ):
            start, end, answers = 0, loop.extent // block, {}
        first, inside = point.integer(start), place._replace(vectors=whole, answers=answers)

        first_live, live_count = self._live_range(loop, place, start, end)

        def enter_interior(i: SsaValue) -> Place:
            return self._enter(inside, loop, b.binary("add", i, first_live))

        inner_steps = point.integer(end - start)
        totals = self._repeat(level, live_count, totals, enter_interior)
        if not (has_tail or answers):
            return totals
        if is_static(loop.extent, start, end) and start == 0 and steps - end == 1 and has_tail:
            rest = loop.extent % block
            tail = place._replace(vectors=list(pieces(rest, width)))
            may_reach_back = loop.extent > width and schedule.may_repeat and self._is_linear()
            may_overlap = rest > width or may_reach_back
            if schedule.nest.blocking and may_overlap:
                tail.vectors[-1] = np.arange(rest - width, rest), Lanes(width)
            return self._level(level + 1, self._enter(tail, loop, end), totals)

        def enter_edge(i: SsaValue) -> Place:
            after = b.binary("add", i, inner_steps)
            counter = after if start == 0 else b.select(b.compare("lt", i, first), i, after)
            return self._enter_edge(place, loop, counter)

        return self._repeat(level, point.integer(steps - (end - start)), totals, enter_edge)

    def _enter_edge(self, place: Place, loop: Loop, counter: SsaValue) -> Place:
        """A step in which no test is settled, and whose lanes may pass the end of the loop."""
        b, block, width = self.b, self.schedule.block, self.schedule.width
        vectors: list[tuple[Number, Lanes]] = list(pieces(block, width))
        if not is_multiple(loop.extent, block):
            extent = self._point(place).integer(loop.extent)
            left = b.binary("sub", extent, b.binary("mul", counter, block))
            left = b.resize(b.intrinsic("smin", left, block), dtypes.int32)
            vectors = [
                (lane, Lanes(width, None, b.compare("lt", constant(lane, dtypes.int32), left)))
                for lane, _ in vectors
            ]
        return self._enter(place._replace(vectors=vectors), loop, counter)

    def _runs_between_seams(
        self, level: int, place: Place, totals: Totals, interior: Interior
    ) -> Totals:
        """By turns, a run of steps up to the next seam or edge, and one step under masks.

        One copy of the body serves all runs, since it takes the seams' answers as scalars.
        """
        b, loop, block = self.b, self.schedule.loops[level], self.schedule.block
        point, whole = self._point(place), list(pieces(block, self.schedule.width))
        first, count = self._live_range(loop, place, 0, (loop.extent + block - 1) // block)
        last, start = b.binary("add", first, count), point.integer(interior.start)
        end = b.intrinsic("smin", point.integer(interior.end), last)
        seams = [(test, point.integer(at), after) for test, (at, after) in interior.seams.items()]

        def run(state: list[SsaValue]) -> list[SsaValue]:
            step, answers = state[0], dict[Size, bool | SsaValue](interior.answers)
            stop = b.select(b.compare("lt", step, start), step, b.intrinsic("smax", end, step))
            for test, position, after in seams:
                is_past = b.compare("ge", b.binary("mul", step, block), position)
                answers[test] = is_past if after else b.binary("xor", is_past, True)
                crossing = b.intrinsic("smin", stop, b.binary("udiv", position, block))
                stop = b.select(is_past, stop, crossing)
            inside = place._replace(vectors=list(whole), answers=answers)
            enter = lambda i: self._enter(inside, loop, b.binary("add", i, step))
            so_far = dict(zip(totals, state[1:], strict=True))
            so_far = self._repeat(level, b.binary("sub", stop, step), so_far, enter)
            before = self._spread(so_far)

            def edge() -> list[SsaValue]:
                at_edge = self._enter_edge(place, loop, stop)
                return self._spread(self._level(level + 1, at_edge, so_far))

            after_edge = b.branch(b.compare("lt", stop, last), [lambda: before, edge])
            return [b.binary("add", stop, 1), *after_edge]

        is_unfinished = lambda state: b.compare("lt", state[0], last)
        _, *results = b.while_loop([first, *self._spread(totals)], is_unfinished, run)
        return dict(zip(totals, results, strict=True))

    def _is_linear(self) -> bool:
        """Whether a lane before a block's first names the element before: not so among panels."""
        positions = [position for load in self.schedule.nest.loads for position in load.index]
        derived = [atom for position in positions for atom in atoms(position) if atom.operation]
        return all(atom.variables.isdisjoint(self.vector_covers) for atom in derived)

    def _point(self, place: Place, copy: Any = (), vector: int | None = None) -> Point:
        lane, lanes = (0, Lanes(1)) if vector is None else place.vectors[vector]
        counters = {**place.counters, **dict(copy), self.schedule.lane: lane}
        point = Point(self.frame, counters, lanes, self.indexing)
        point.answers, point.arms = place.answers, self.schedule.arms
        return point

    def _is_across_lanes(self, assignment: Assignment) -> bool:
        return not self.vector_covers.isdisjoint(assignment.reduced)

    def _accumulator_width(self, assignment: Assignment) -> int:
        is_scalar = assignment.kind is Kind.CUMULATE and self._is_across_lanes(assignment)
        return 1 if is_scalar else self.schedule.width

    def _accumulator(
        self, assignment: Assignment, copy: dict[Any, int], vector: int
    ) -> AccumulatorKey:
        loops = [loop for loop in self.schedule.unrolled if not loop.covers <= assignment.reduced]
        kept = tuple((loop.counter, copy[loop.counter]) for loop in loops)
        return assignment, kept, vector if self._accumulator_width(assignment) > 1 else 0

    def _start(self, assignment: Assignment, place: Place) -> Totals:
        dtype, schedule = assignment.target.dtype, self.schedule
        across = self._is_across_lanes(assignment)
        vectors = range(schedule.block // schedule.width if across else len(place.vectors))
        keys = [self._accumulator(assignment, copy, k) for copy in self.copies for k in vectors]
        return dict.fromkeys(keys, constant(identity(assignment.combine, dtype), dtype))

    def _finish(self, reduction: Assignment, place: Place, totals: Totals) -> None:
        across, by_element = self._is_across_lanes(reduction), dict[Any, list[SsaValue]]()
        for (owner, kept, vector), total in totals.items():
            if owner is reduction:
                by_element.setdefault((kept, None if across else vector), []).append(total)
        results = []
        for (kept, vector), parts in by_element.items():
            point = self._point(place, kept, vector)
            total = reduce(partial(point.combine, reduction), parts)
            if across:
                total = point.fold(reduction, total, self.schedule.width)
            if self.schedule.accumulates_in_memory(reduction):
                total = point.combine(reduction, point.held(reduction), total)
            results.append((point, total))
        for point, total in results:  # After all the loads, since two points may be one element.
            point.store(reduction, total)

    def _body(self, place: Place, totals: Totals) -> Totals:
        totals, waiting = dict(totals), list[list[Point]]([] for _ in place.vectors)
        for copy in self.copies:
            for load in self.schedule.prefetched:
                point, block = self._point(place, copy), self.schedule.block
                for ahead in range(
                    block, 2 * block, self.b.target.line_bytes // load.dtype.itemsize
                ):
                    prefetch(self.b, point.address(load.tensor, load.index, ahead))
            for vector in range(len(place.vectors)):
                point = self._point(place, copy, vector)
                for assignment in self.assignments:
                    key = self._accumulator(assignment, copy, vector)
                    self._assign(assignment, point, key, totals, place.bases.get(key))
                waiting[vector].append(point)
                if len(waiting[vector]) == self.schedule.components:
                    for assignment in self.interleaved:
                        point.store_with(assignment, waiting[vector])
                    waiting[vector] = []
        return totals

    def _assign(
        self,
        assignment: Assignment,
        point: Point,
        key: AccumulatorKey,
        totals: Totals,
        base: SsaValue | None,
    ) -> None:
        if assignment.kind is Kind.REDUCE:
            totals[key] = point.accumulate(assignment, totals[key])
            return
        value = point.value(assignment.value)
        if assignment.kind is Kind.UPDATE:
            point.update(assignment, value, may_branch=True)
            return
        if assignment.kind is Kind.CUMULATE and self._is_across_lanes(assignment):
            # The running total takes one operation a vector, off the path of the shuffles.
            prefixes, before = self._prefixes(assignment, point, value), totals[key]
            value = point.combine(assignment, before, prefixes)
            last = self.b.extract(prefixes, self.schedule.width - 1)
            totals[key] = point.combine(assignment, before, last)
        elif assignment.kind is Kind.CUMULATE:
            value = totals[key] = point.combine(assignment, totals[key], value)
        if base:
            value = point.combine(assignment, base, value)
        point.forwarded[assignment.target] = value
        if assignment.is_stored and assignment not in self.interleaved:
            point.store(assignment, value)

    def _prefixes(self, assignment: Assignment, point: Point, vector: SsaValue) -> SsaValue:
        width, dtype = self.schedule.width, vector.dtype
        neutral = constant(identity(assignment.combine, dtype), dtype, width)
        vector, shift = self.b.spread(vector, width), 1
        while shift < width:
            positions = (np.arange(width) + width - shift).tolist()
            vector = point.combine(assignment, self.b.shuffle(neutral, positions, vector), vector)
            shift *= 2
        return vector
