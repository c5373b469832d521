"""Which nests can be cut into tiles, along which variable, and which can share their tiles."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.nodes import Size, Tensor, estimate
from spile._impl.loops.scheduling.independence import axis_of
from spile._impl.loops.scheduling.split import find_seams
from spile._impl.loops.scheduling.vectorise import transposed_variables
from spile._impl.loops.steps import (
    Assignment,
    Blocking,
    Kind,
    Nest,
    Step,
)
from spile._impl.model.machine import Machine

_MAX_COPIES = 8  # Of a scatter's result, which are combined in straight-line code.


def _tile_variable(machine: Machine, nest: Nest) -> Atom | None:
    """The outermost variable whose range can be cut into independent pieces."""
    if nest.blocking:
        return _product_tile_variable(machine, nest, nest.blocking)
    if nest.needs_copies:
        return nest.variables[0] if most_chunks(machine, nest) != 1 else None
    if nest.consumes and nest.writes[0].in_registers:
        return None
    if nest.sequential:
        return nest.variables[0] if nest.points >= machine.tile_points else None
    seams = find_seams(machine, nest)
    # Cut between the few columns of a tall operand, each tile would read all of its lines.
    is_tall = bool(nest.variables) and estimate(nest.variables[-1].limit) >= machine.tile_points
    columns = transposed_variables(machine, nest) if is_tall else ()
    for variable in nest.variables:
        if variable in columns and estimate(variable.limit) < 4 * machine.row_piece:
            continue
        is_inner = variable != nest.variables[0]
        if is_inner and seams and variable == seams[0]:
            continue
        least = (
            4 * machine.row_piece
            if is_inner and variable == nest.variables[-1]
            else machine.short_axis
        )
        if estimate(variable.limit) >= least and all(
            _can_cut(machine, nest, a, variable) for a in nest.assignments
        ):
            return variable
    return None


def most_chunks(machine: Machine, nest: Nest) -> int | None:
    """The most chunks that the nest may be shared out in, or None for no limit.

    A scatter, or a product whose sum is split, gives each chunk a copy of its result. Clearing and
    combining the copies must stay cheap beside the work itself.
    """
    if nest.blocking and nest.blocking.splits_sum:  # Each chunk clears a copy of the result.
        return max(nest.points // estimate(nest.writes[0].size) // (4 * machine.product_rows), 4)
    if not nest.needs_copies:
        return None
    (update,) = nest.assignments
    if update.combine is None or nest.points < machine.tile_points:
        return 1
    # Numbers are scattered one at a time, and so cost far more than their share of a copy does.
    updates_per_element = 2 if nest.sequential.issuperset(nest.variables) else 4
    copies = nest.points // (updates_per_element * estimate(update.target.size))
    return max(min(copies - copies % 2, _MAX_COPIES), 1)


def _product_tile_variable(machine: Machine, nest: Nest, blocking: Blocking) -> Atom | None:
    """The variable to cut a blocked product along: the first that holds two blocks or more.

    It is a summed one if threads share out the terms, and otherwise one of the result.
    """
    reduced, across = nest.assignments[0].reduced, blocking.across
    rows = estimate(blocking.down.limit)
    is_wide = rows <= machine.product_rows and 16 * rows <= estimate(across.limit)
    if is_wide and len(nest.variables) == 3 and not blocking.splits_sum:
        return across  # Each tile of rows would read all of the other operand.
    for variable in nest.variables:
        least = {blocking.down: 2 * blocking.rows, across: 2 * blocking.vectors * blocking.width}
        is_long = estimate(variable.limit) >= least.get(variable, machine.short_axis)
        if is_long and (variable in reduced) == blocking.splits_sum:
            return variable
    return None


def _can_cut(machine: Machine, nest: Nest, assignment: Assignment, variable: Atom) -> bool:
    """Whether tiles along `variable` can run apart.

    They can if each writes its own part of the target, or if they reduce into a target so small
    that a partial result for each thread costs little.
    """
    if nest.updates_one_window:
        return True
    if variable not in assignment.reduced:
        return _axis(assignment, variable) is not None
    partials = estimate(assignment.target.size) * min(estimate(variable.limit), machine.cores // 2)
    return assignment.kind is Kind.REDUCE and 4 * partials <= nest.points


def _axis(assignment: Assignment, variable: Atom) -> int | None:
    return None if assignment.base else axis_of(assignment.index, variable)


def _rows_written(assignment: Assignment, variable: Atom) -> set[tuple[int, Size]]:
    """The axis of the target that the variable runs along, with where it starts."""
    starts = [position - sizes.from_terms({(variable,): 1}) for position in assignment.index]
    return {(axis, start) for axis, start in enumerate(starts) if sizes.is_static(start)}


class Halo(NamedTuple):
    """The rows that a stage of a stencil makes beyond its tile, as shifts of the first and last."""

    low: int = 0
    high: int = 0

    @property
    def rows(self) -> int:
        return self.high - self.low


Stage = tuple[Nest, Atom, Halo]  # With the variable that is cut.


class Group:
    """Nests that can run tile by tile, each with the variable that is cut."""

    def __init__(
        self, machine: Machine, nest: Nest, variable: Atom, readers: Counter[Tensor] | None = None
    ) -> None:
        """With the block's `readers`, it can also take in updates of what it makes."""
        self.machine, self.extent, self._readers = machine, variable.limit, readers or Counter()
        self.outer = [v.limit for v in nest.outer]
        self.repeats = math.prod(self.outer)
        # For each tensor, the axes that the outer variables run along.
        self.outer_axes: dict[Tensor, list[int | None]] = defaultdict(list)
        self.nests: dict[Nest, Atom] = {}
        self.axes: dict[Tensor, int | None] = {}  # None for what is whole only after the last tile.
        self.halos: dict[Nest, Halo] = {}  # Of the nests whose tiles overlap.
        self.updated: dict[Tensor, Tensor] = {}  # What later nests change in place, to what.
        self._rows: dict[Tensor, set[tuple[int, Size]]] = {}
        self.least_rows = 0  # Of a tile, so that the halos are a small part of it.
        self.cost = 0
        # A repacked operand is read across tiles: what joined it would be parted from its reader.
        self.is_closed = nest.writes[0].order is not None
        self._add(nest, variable)

    @staticmethod
    def of_stages(machine: Machine, stages: Sequence[Stage], extent: int) -> Group:
        group = Group(machine, *stages[0][:2])
        for nest, variable, _ in stages[1:]:
            group._add(nest, variable)
        group.extent, group.halos = extent, {nest: halo for nest, _, halo in stages}
        return group

    def _add(self, nest: Nest, variable: Atom) -> None:
        self.nests[nest] = variable
        self.axes.update((a.target, _axis(a, variable)) for a in nest.assignments)
        self.cost += nest.cost
        for a in nest.assignments:
            if a.base and a.base in self._rows:
                self.updated[a.base] = a.target
            if a.kind is Kind.STORE or nest.updates_one_window:
                self._rows[a.target] = _rows_written(a, variable)

    def _is_next_update(self, nest: Nest, variable: Atom) -> bool:
        """Whether it changes only rows that its tile has just written, and that nothing else sees.

        `y.at[..., k].set(x)` for each `k` then takes one pass over `y`, and not one for each.
        """
        if not nest.updates_one_window or self._readers[base := nest.consumes[0]] != 1:
            return False
        rows = _rows_written(nest.assignments[0], variable) & self._rows.get(base, set())
        return bool(rows) and all(load.tensor is not base for load in nest.loads)

    def admit(self, step: Step) -> bool:
        """Take in a nest that is cut to the same extent, and reads only its own tile's rows.

        Any other row of what the group makes might not have been computed yet.
        """
        if not isinstance(step, Nest) or step.is_inline:
            return False
        if self.cost + step.cost > self.machine.cached_instructions:
            return False
        variable = None if self.is_closed else _tile_variable(self.machine, step)
        if variable is None or variable.limit != self.extent:
            return False
        if not self._is_next_update(step, variable) and (
            not self.axes.keys().isdisjoint(step.consumes)
            or overwrite_each_other([*self.nests, step])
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
    updates = [nest for nest in nests if nest.updates_own_rows]
    return any(x is not y and x.consumes[0] in y.reads for x in updates for y in nests)


def start_group(
    machine: Machine, step: Step, readers: Counter[Tensor] | None = None
) -> Group | None:
    if not isinstance(step, Nest) or step.is_inline:
        return None
    variable = _tile_variable(machine, step)
    return None if variable is None else Group(machine, step, variable, readers)
