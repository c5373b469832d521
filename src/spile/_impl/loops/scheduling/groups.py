"""Which nests can be cut into tiles, along which variable, and which can share their tiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.nodes import Tensor, estimate
from spile._impl.loops.scheduling.independence import axis_of
from spile._impl.loops.scheduling.split import find_seams
from spile._impl.loops.steps import (
    Assignment,
    Blocking,
    Kind,
    Nest,
    Step,
)

TILE_POINTS = 16 * 1024
MIN_ROWS = 4
ROW_PIECE = 16  # Tiles that cut through rows take whole cache lines of each.
PRODUCT_ROWS = 64  # Enough to pay for bringing the other operand into cache.
_MAX_CHUNKS = 128
MAX_PARTIALS = 32
_MAX_COPIES = 8
MAX_COST = 3000
_PRODUCT_TERMS = 256


def _tile_variable(nest: Nest) -> Atom | None:
    """The outermost variable whose range can be cut into independent pieces."""
    if nest.blocking:
        return _product_tile_variable(nest, nest.blocking)
    if nest.consumes and not nest.updates_one_window:
        return nest.variables[0] if most_chunks(nest) > 1 else None
    if nest.consumes and nest.writes[0].in_registers:
        return None
    seams = find_seams(nest)
    for variable in nest.variables:
        is_inner = variable != nest.variables[0]
        if is_inner and seams and variable == seams[0]:
            continue
        least = 4 * ROW_PIECE if is_inner and variable == nest.variables[-1] else MIN_ROWS
        if estimate(variable.limit) >= least and all(
            _can_cut(nest, a, variable) for a in nest.assignments
        ):
            return variable
    return None


def most_chunks(nest: Nest) -> int:
    """A scatter into a small array runs as a reduction does, on one copy of it for each chunk."""
    if nest.blocking and nest.blocking.splits_sum:  # Each chunk clears a copy of the result.
        return max(nest.points // estimate(nest.writes[0].size) // _PRODUCT_TERMS, 4)
    if not nest.sequential:
        return _MAX_CHUNKS
    (update,) = nest.assignments
    if update.combine is None or nest.points < TILE_POINTS:
        return 1
    # Numbers are scattered one at a time, and so cost far more than their share of a copy does.
    updates_per_element = 2 if nest.sequential.issuperset(nest.variables) else 4
    copies = nest.points // (updates_per_element * estimate(update.target.size))
    return min(copies - copies % 2, _MAX_COPIES)


def _product_tile_variable(nest: Nest, blocking: Blocking) -> Atom | None:
    reduced, across = nest.assignments[0].reduced, blocking.across
    rows = estimate(blocking.down.limit)
    is_wide = rows <= PRODUCT_ROWS and 16 * rows <= estimate(across.limit)
    if is_wide and len(nest.variables) == 3 and not blocking.splits_sum:
        return across  # Each tile of rows would read all of the other operand.
    for variable in nest.variables:
        least = {blocking.down: 2 * blocking.rows, across: 2 * blocking.vectors * blocking.width}
        is_long = estimate(variable.limit) >= least.get(variable, MIN_ROWS)
        if is_long and (variable in reduced) == blocking.splits_sum:
            return variable
    return None


def _can_cut(nest: Nest, assignment: Assignment, variable: Atom) -> bool:
    if nest.updates_one_window:
        return True
    if variable not in assignment.reduced:
        return _axis(assignment, variable) is not None
    partials = estimate(assignment.target.size) * min(estimate(variable.limit), MAX_PARTIALS)
    return assignment.kind is Kind.REDUCE and 4 * partials <= nest.points


def _axis(assignment: Assignment, variable: Atom) -> int | None:
    return None if assignment.base else axis_of(assignment.index, variable)


class Margins(NamedTuple):
    """What a nest adds to the first row of each tile, and to the last."""

    low: int = 0
    high: int = 0

    @property
    def rows(self) -> int:
        return self.high - self.low


class Group:
    def __init__(self, nest: Nest, variable: Atom) -> None:
        self.extent = variable.limit
        self.nests: dict[Nest, Atom] = {}
        self.axes: dict[Tensor, int | None] = {}  # None for what is whole only after the last tile.
        self.margins: dict[Nest, Margins] = {}  # Of the nests whose tiles overlap.
        self.cost = 0
        # A repacked operand is read across tiles: what joined it would be parted from its reader.
        self.is_closed = nest.writes[0].order is not None
        self._add(nest, variable)

    def _add(self, nest: Nest, variable: Atom) -> None:
        self.nests[nest] = variable
        self.axes.update((a.target, _axis(a, variable)) for a in nest.assignments)
        self.cost += nest.cost

    def admit(self, step: Step) -> bool:
        if not isinstance(step, Nest) or step.is_inline or self.cost + step.cost > MAX_COST:
            return False
        variable = None if self.is_closed else _tile_variable(step)
        if variable is None or variable.limit != self.extent:
            return False
        if not self.axes.keys().isdisjoint(step.consumes) or overwrite_each_other(
            [*self.nests, step]
        ):
            return False
        for load in step.loads:
            if load.tensor in self.axes:
                axis = self.axes[load.tensor]
                if axis is None or sizes.as_atom(load.index[axis]) != variable:
                    return False
        self._add(step, variable)
        return True


def overwrite_each_other(nests: Sequence[Nest]) -> bool:
    """Whether one is to update in place what another reads, which sharing tiles would prevent."""
    updates = [nest for nest in nests if nest.updates_one_window]
    return any(x is not y and x.consumes[0] in y.reads for x in updates for y in nests)


def start_group(step: Step) -> Group | None:
    if not isinstance(step, Nest) or step.is_inline:
        return None
    variable = _tile_variable(step)
    return None if variable is None else Group(step, variable)
