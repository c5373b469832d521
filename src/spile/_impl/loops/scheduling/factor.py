"""Factors a loop variable that a reshape has made of two, so that no index divides it.

After `x.transpose(...).reshape(...)`, a nest reads `x[i // 8, j, i % 8]`, in which the vectoriser
sees no runs of adjacent elements. With `i = 8*a + b` it reads `x[a, j, b]`.
"""

from __future__ import annotations

from dataclasses import replace

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.elements import Elements
from spile._impl.loops.nodes import loop_variable
from spile._impl.loops.rebuild import Rebuilder
from spile._impl.loops.steps import Kind, Nest, variables_of


def factor_variables(elements: Elements, nest: Nest, tiled: Atom | None) -> Nest:
    """The nest itself, if it has nothing to factor."""
    if nest.blocking or any(a.kind in (Kind.CUMULATE, Kind.UPDATE) for a in nest.assignments):
        return nest
    while found := _divided_variable(nest, tiled):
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
    return nest


def _divided_variable(nest: Nest, tiled: Atom | None) -> tuple[Atom, int] | None:
    for load in nest.loads:
        for atom in sorted(sizes.atoms(load.tensor.offset(load.index))):
            if atom.operation in ("floordiv", "mod"):
                variable, divisor = sizes.as_atom(atom.operands[0]), atom.operands[1]
                if variable is None or variable == tiled or variable not in nest.variables:
                    continue
                if sizes.is_static(variable.limit, divisor) and variable.limit % divisor == 0:
                    return variable, divisor
    return None
