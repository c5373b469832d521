"""Small nests as straight-line code on registers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from spile._impl.backends.cpu.access import Lanes, next_power_of_two
from spile._impl.backends.cpu.frame import MAX_SCALARS, Frame, pieces
from spile._impl.backends.cpu.points import Number, Point
from spile._impl.backends.cpu.ssa import SsaValue, constant
from spile._impl.ir.sizes import Atom
from spile._impl.loops.nodes import Load
from spile._impl.loops.steps import Assignment, Kind, Nest, identity

_EXPENSIVE = 15  # An operation that costs this much is worth packing even two scalars for.
_CHAIN = 4  # Longer sums are split into chains that run side by side.


def emit_inline(frame: Frame, nest: Nest) -> None:
    (assignment,) = nest.assignments
    width = _choose_width(frame, nest)
    with frame.b.emitting(nest):
        (_reduce if assignment.kind is Kind.REDUCE else _assign)(frame, nest, assignment, width)


def _assign(frame: Frame, nest: Nest, assignment: Assignment, width: int) -> None:
    points = [
        Point(frame, dict(zip(nest.variables, values, strict=True)), lanes)
        for values, lanes in _vectors_of(tuple([v.limit for v in nest.variables]), width)
    ]
    for load in nest.loads:
        if parts := _parts_in_line(frame, load, assignment, width):
            for k, point in enumerate(points):
                point.assume(load, parts[k if load.variables else 0])
    values = [point.value(assignment.value) for point in points]
    if assignment.kind is Kind.STORE and assignment.target.in_registers:
        frame.hold(assignment.target, values, width)
        return
    for point, value in zip(points, values, strict=True):
        point.update(assignment, value)


@functools.lru_cache(1024)
def _vectors_of(extents: tuple[int, ...], width: int) -> list[tuple[list[Number], Lanes]]:
    """The indices in each vector of a domain. Most nests share a few domains."""
    return [(_indices(extents, at), lanes) for at, lanes in pieces(math.prod(extents), width)]


def _parts_in_line(
    frame: Frame, load: Load, assignment: Assignment, width: int
) -> list[SsaValue] | None:
    """The registers of a scalar, or of an operand that is laid out as the result will be.

    Most operands are, and working out each lane's position would be most of the emitter's time.
    """
    source, target = load.tensor, assignment.target
    held = frame.held.get(source)
    if not (held and source.in_registers) or source.value is not None or source.origin:
        return None
    if not source.shape:
        return held.parts if held.width == 1 else None
    is_in_line = (
        assignment.kind is Kind.STORE
        and target.in_registers
        and held.width == width
        and not (source.order or target.order or target.origin)
        and (source.shape, load.index) == (target.shape, assignment.index)
    )
    return held.parts if is_in_line else None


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


def _indices(extents: Sequence[int], numbers: np.ndarray) -> list[Number]:
    """Of the points with these row-major numbers."""
    indices: list[Number] = []
    for extent in reversed(extents):
        numbers, values = np.divmod(numbers, extent)
        indices.insert(0, int(values[0]) if len(values) == 1 else values)
    return indices


def _bind(variables: Sequence[Atom], numbers: np.ndarray) -> dict[Atom, Number]:
    return dict(zip(variables, _indices([v.limit for v in variables], numbers), strict=True))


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
