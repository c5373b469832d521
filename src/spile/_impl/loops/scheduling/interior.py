"""Finds the steps of a vector loop in which all lanes agree on each test, and so need no masks.

An edge is at a place that the compiler knows, and the interior is the steps clear of all edges. A
seam is at a place that comes from data, as in a roll by a traced shift, or has many steps on each
side, as between long pieces of a concatenation. Seams cut the interior into runs as the program
runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.nodes import Choose, Load, Node, Size, estimate, walk
from spile._impl.loops.steps import Kind, Nest, Schedule


class Seam(NamedTuple):
    """A test has the answer `after` for the elements from `position` on, and the other before."""

    position: Size
    after: bool


class Interior(NamedTuple):
    """Steps `start` to `end` are whole, and in them each of these tests has its answer."""

    start: Size
    end: Size
    answers: dict[Size, bool]
    seams: dict[Size, Seam]


def find_interior(schedule: Schedule) -> Interior:
    loop, nest, block = schedule.vector, schedule.nest, schedule.block
    assert loop
    starts, ends, answers = list[Size]([0]), [loop.extent // block], dict[Size, bool]()
    whole = Interior(starts[0], ends[0], {}, {})
    if loop.counter is None:
        return whole
    inner = [*schedule.loops[schedule.loops.index(loop) + 1 :], *schedule.unrolled]
    changing = {loop.counter, schedule.lane, *[x.counter for x in inner]}
    steps, seams = (loop.extent + block - 1) // block, dict[Size, Seam]()
    within = loop.covers.union(*[x.covers for x in inner])
    for test in dict.fromkeys(t for n in nest.nodes if type(n) is Choose for t in n.tests):
        terms = dict(sizes.terms_of(sizes.recombine(sizes.substitute(test, schedule.substitution))))
        slope = terms.pop((schedule.lane,), 0)  # type: ignore[arg-type]
        is_linear = terms.pop((loop.counter,), 0) == slope * block
        rest = sizes.from_terms(terms)
        if not is_linear or not sizes.variables(rest).isdisjoint(changing):
            continue
        sources = [v.payload.node for v in sizes.variables(test) if v.payload]
        if sources or (slope and estimate(steps) > 2 and _has_long_sides(test, 8 * block)):
            if slope and estimate(steps) > 2 and _are_known_before(sources, within, nest):
                position = -(rest // slope) if slope > 0 else rest // -slope + 1
                seams[test] = Seam(position, slope > 0)
            continue
        if not slope and not _is_about_an_edge(test, nest):
            continue
        answers[test] = _holds_at(test, nest, 8)
        if not answers[test]:
            slope, rest = -slope, -rest - 1
        if slope > 0:
            starts.append(-(rest // (slope * block)))
        elif slope < 0:
            ends.append((rest + slope * (block - 1)) // (-slope * block) + 1)
        else:
            ends.append((rest + 1) * steps)
    # Without seams the edges run after the interior, which would break a cumulation's order.
    if not seams and any(a.kind is Kind.CUMULATE for a in nest.assignments):
        return whole
    end = sizes.maximum(_pairwise(sizes.minimum, ends), 0)
    return Interior(sizes.minimum(_pairwise(sizes.maximum, starts), end), end, answers, seams)


def _are_known_before(nodes: list[Node], variables: frozenset[Atom], nest: Nest) -> bool:
    """Whether they can be computed outside the loops over `variables`, and under no guard."""
    loads = [node for node in walk(nodes) if type(node) is Load]
    return all(node.variables.isdisjoint(variables) for node in nodes) and all(
        load.tensor not in nest.writes
        and all(
            sizes.is_nonnegative(i) and sizes.is_nonnegative(n - 1 - i)
            for i, n in zip(load.index, load.tensor.shape, strict=True)
        )
        for load in loads
    )


def _pairwise(combine: Callable[[Size, Size], Size], bounds: list[Size]) -> Size:
    """A balanced tree, since evaluating a size recurses as deep as the size is nested."""
    if len(bounds) == 1:
        return bounds[0]
    half = len(bounds) // 2
    return combine(_pairwise(combine, bounds[:half]), _pairwise(combine, bounds[half:]))


def _holds_at(test: Size, nest: Nest, sixteenths: int) -> bool:
    point = {v: estimate(v.limit) * sixteenths // 16 for v in nest.variables}
    return estimate(sizes.substitute(test, point) + 2) >= 2


def _has_long_sides(test: Size, length: int) -> bool:
    """Whether it is a test of one variable, with so many steps of that on each side."""
    variable, *others = sizes.atoms(test)
    if others or variable.operation or not sizes.is_static(variable.limit):
        return False
    ends = [sizes.substitute(test, {variable: at}) for at in (length, variable.limit - length)]
    return 2 * length < variable.limit and (ends[0] >= 0) != (ends[1] >= 0)


def _is_about_an_edge(test: Size, nest: Nest) -> bool:
    is_linear = not any(atom.operation for atom in sizes.atoms(test))
    return is_linear and _holds_at(test, nest, 1) == _holds_at(test, nest, 14)
