"""Splits a nest where long pieces of a concatenation meet, so that each runs its own code only."""

from __future__ import annotations

import itertools

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.elements import Elements
from spile._impl.loops.nodes import Choose, loop_variable
from spile._impl.loops.rebuild import Rebuilder
from spile._impl.loops.scheduling.vectorise import Tile
from spile._impl.loops.steps import Assignment, Kind, Nest
from spile._impl.model.machine import Machine

MOST_PIECES = 16  # Of a fused concatenation. Each adds a test, or a copy of the nest's code.


def find_seams(machine: Machine, nest: Nest) -> tuple[Atom, list[int]] | None:
    """The variable to split the nest along and the bounds of its pieces, or None to leave it whole.

    A seam is where a test of that variable alone changes its answer, so each piece needs no test.
    Reductions along the variable and updates are not split.
    """
    cuts: dict[Atom, set[int]] = {}
    for test in [test for node in nest.nodes if type(node) is Choose for test in node.tests]:
        terms = dict(sizes.terms_of(test))
        shift, sign = terms.pop((), 0), -1 if -1 in terms.values() else 1
        variable = sizes.as_atom(sign * sizes.from_terms(terms))
        if variable in nest.variables and sizes.is_static(variable.limit):
            cuts.setdefault(variable, set()).add(-shift if sign == 1 else shift + 1)
    for variable, places in cuts.items():
        if any(variable in a.reduced or a.kind is Kind.UPDATE for a in nest.assignments):
            continue
        bounds = [0]
        # Pieces thinner than a line, such as the edges of a stencil, are left to masks.
        are_components = all(_is_component(a, variable) for a in nest.assignments)
        shortest = 1 if are_components else machine.row_piece
        for place in sorted(places):
            if bounds[-1] + shortest <= place <= variable.limit - shortest:
                bounds.append(place)
        if 1 < len(bounds) <= MOST_PIECES:
            return variable, [*bounds, variable.limit]
    return None


def _is_component(assignment: Assignment, variable: Atom) -> bool:
    """Whether the variable numbers the few components of a structure of arrays.

    Each is contiguous in memory, so even a piece of one step deserves its own code.
    """
    order = assignment.target.order
    is_outermost = order is not None and sizes.as_atom(assignment.index[order[0]]) == variable
    return is_outermost and variable.limit <= MOST_PIECES


def split_nest(
    machine: Machine, elements: Elements, nest: Nest, tile: Tile | None
) -> list[tuple[Nest, Tile | None]]:
    """A nest for each piece, with its part of the tile, which may be empty.

    Where the tiles are rows, a whole row takes one side of a seam between them, so that is left.
    """
    seams = find_seams(machine, nest)
    if seams is None or (tile and seams[0] == tile.variable != nest.variables[-1]):
        return [(nest, tile)]
    (variable, bounds), pieces = seams, []
    for start, end in itertools.pairwise(bounds):
        position = loop_variable("piece", end - start)
        rebuilder = Rebuilder(elements, {variable: start + position}, lambda *access: access)
        kept = [sizes.as_atom(position) if v == variable else v for v in nest.variables]
        variables = [v for v in kept if v is not None]
        assignments = [rebuilder.assignment(a) for a in nest.assignments]
        part = tile
        if tile and tile.variable == variable:
            if end - start == 1:
                return [(nest, tile)]
            first = sizes.maximum(tile.start - start, 0)
            last = sizes.minimum(tile.start + tile.height - start, end - start)
            most = min(end - start, int(sizes.bounds(tile.height)[1]))
            height = sizes.capped(sizes.maximum(last - first, 0), most)
            part = Tile(variables[-1], first, height, tile.outer)
        pieces.append((Nest(tuple(variables), assignments, outer=nest.outer), part))
    return pieces
