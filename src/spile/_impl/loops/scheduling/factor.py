"""Factors a loop variable that a reshape has made of two, so that no index divides it.

After `x.transpose(...).reshape(...)`, a nest reads `x[i // 8, j, i % 8]`, in which the vectoriser
sees no runs of adjacent elements. With `i = 8*a + b` it reads `x[a, j, b]`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.elements import Elements
from spile._impl.loops.nodes import Size, loop_variable
from spile._impl.loops.rebuild import Rebuilder
from spile._impl.loops.scheduling.vectorise import Tile
from spile._impl.loops.steps import Kind, Nest, variables_of


def factor_variables(elements: Elements, nest: Nest, tile: Tile | None) -> tuple[Nest, Tile | None]:
    """The nest itself, if it has nothing to factor. The tile is then one of the outer factor."""
    while found := _divided_variable(nest, tile):
        variable, divisor = found
        name = variable.partition("<")[0].lstrip("%")
        outer = loop_variable(f"{name}a", variable.limit // divisor)
        inner = loop_variable(f"{name}b", divisor)
        parts = variables_of((outer, inner))
        rebuilder = Rebuilder(elements, {variable: outer * divisor + inner}, lambda *same: same)
        assignments = [
            replace(a, reduced=a.reduced.union(parts) - {variable}) if variable in a.reduced else a
            for a in map(rebuilder.assignment, nest.assignments)
        ]
        at = nest.variables.index(variable)
        variables = (*nest.variables[:at], *parts, *nest.variables[at + 1 :])
        nest = Nest(variables, assignments, outer=nest.outer)
        if tile and tile.variable == variable:
            start, height = (_quotient(x, divisor) for x in (tile.start, tile.height))
            assert start is not None and height is not None
            tile = Tile(parts[0], start, height, tile.outer)
    return nest, tile


def divisors_of(nest: Nest) -> Iterator[tuple[Atom, int]]:
    """Each variable that an index divides by a factor of its extent, with that factor."""
    if nest.blocking or any(a.kind in (Kind.CUMULATE, Kind.UPDATE) for a in nest.assignments):
        return
    for load in nest.loads:
        for atom in sorted(sizes.atoms(load.tensor.offset(load.index))):
            if atom.operation in ("floordiv", "mod"):
                variable, divisor = sizes.as_atom(atom.operands[0]), atom.operands[1]
                if variable is None or variable not in nest.variables:
                    continue
                if sizes.is_static(variable.limit, divisor) and variable.limit % divisor == 0:
                    yield variable, divisor


def _divided_variable(nest: Nest, tile: Tile | None) -> tuple[Atom, int] | None:
    for variable, divisor in divisors_of(nest):
        if not tile or variable != tile.variable:
            return variable, divisor
        is_whole = None not in (_quotient(tile.start, divisor), _quotient(tile.height, divisor))
        if is_whole and divisor < variable.limit:
            return variable, divisor
    return None


def _quotient(size: Size, divisor: int) -> Size | None:
    """Of a tile's start or height, which may be the least of two sizes. None if it is not exact."""
    if (atom := sizes.as_atom(size)) and atom.operation == "min":
        first, second = (_quotient(x, divisor) for x in atom.operands)
        return None if first is None or second is None else sizes.minimum(first, second)
    return size // divisor if sizes.is_multiple(size, divisor) else None
