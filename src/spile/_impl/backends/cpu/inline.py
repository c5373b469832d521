"""Small nests as straight-line code on registers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from spile._impl.backends.cpu.access import Lanes, next_power_of_two
from spile._impl.backends.cpu.frame import MAX_SCALARS, Frame, pieces
from spile._impl.backends.cpu.points import Number, Point
from spile._impl.backends.cpu.ssa import SsaValue, constant
from spile._impl.ir.sizes import Atom
from spile._impl.loops.steps import Assignment, Kind, Nest, identity

_EXPENSIVE = 15  # An operation that costs this much is worth packing even two scalars for.
_CHAIN = 4  # Longer sums are split into chains that run side by side.


def emit_inline(frame: Frame, nest: Nest) -> None:
    (assignment,) = nest.assignments
    width = _choose_width(frame, nest)
    with frame.b.emitting(nest):
        (_reduce if assignment.kind is Kind.REDUCE else _assign)(frame, nest, assignment, width)


def _assign(frame: Frame, nest: Nest, assignment: Assignment, width: int) -> None:
    if not nest.variables:
        points = [Point(frame, {})]
    else:
        points = [
            Point(frame, _bind(nest.variables, numbers), lanes)
            for numbers, lanes in pieces(nest.points, width)
        ]
    values = [point.value(assignment.value) for point in points]
    if assignment.kind is Kind.STORE and assignment.target.in_registers:
        frame.hold(assignment.target, values, width)
        return
    for point, value in zip(points, values, strict=True):
        point.update(assignment, value)


def _choose_width(frame: Frame, nest: Nest) -> int:
    if nest.points == 1:
        return 1
    if nest.points <= MAX_SCALARS and nest.cost < _EXPENSIVE:
        sources = [frame.held.get(load.tensor) for load in nest.loads if load.variables]
        widths = [held.width for held in sources if held and held.parts]
        if not widths or min(widths) == 1:
            return 1
    lanes = frame.b.target.vector_bytes // nest.itemsize
    if nest.is_random and nest.points > 2 * lanes:
        return 4 * lanes  # It has no branch, so LLVM drops the registers that are idle.
    if nest.has_long_chain and -(-nest.points // lanes) in (2, 4):
        return 2 * lanes  # Two chains, whose instructions alternate.
    return min(lanes, next_power_of_two(nest.points))


def _bind(variables: Sequence[Atom], numbers: np.ndarray) -> dict[Atom, Number]:
    """The variables' values at the points with these row-major numbers."""
    bindings = {}
    for variable in reversed(variables):
        numbers, values = np.divmod(numbers, variable.limit)
        bindings[variable] = int(values[0]) if len(values) == 1 else values
    return bindings


def _reduce(frame: Frame, nest: Nest, reduction: Assignment, width: int) -> None:
    """Lanes hold as many results as fit, and the rest hold further terms of the same results."""
    kept = [v for v in nest.variables if v not in reduction.reduced]
    reduced = [v for v in nest.variables if v in reduction.reduced]
    results, terms = (math.prod(v.limit for v in group) for group in (kept, reduced))
    result_lanes = min(width, next_power_of_two(results))
    term_lanes = width // result_lanes
    dtype = reduction.target.dtype
    neutral = constant(identity(reduction.combine, dtype), dtype)
    parts = []
    for result_numbers, _ in pieces(results, result_lanes):
        bindings = _bind(kept, np.tile(result_numbers, term_lanes))
        chains: list[SsaValue] = []
        for step, (term_numbers, lanes) in enumerate(pieces(terms, term_lanes)):
            active = None if lanes.active is None else np.repeat(lanes.active, result_lanes)
            term = _bind(reduced, np.repeat(term_numbers, result_lanes))
            point = Point(frame, bindings | term, Lanes(width, active))
            if step % _CHAIN:
                chains[-1] = point.accumulate(reduction, chains[-1])
            else:
                value, counts = point.value(reduction.value), point.lanes.condition(frame.b)
                chains.append(frame.b.select(counts, value, neutral) if counts else value)
        while len(chains) > 1:
            chains = [*chains[2:], point.combine(reduction, *chains[:2])]
        parts.append(point.fold(reduction, chains[0], width, result_lanes))
    frame.hold(reduction.target, parts, result_lanes)
