"""Making symbolic shapes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from spile._impl.api.shapes import ShapeDtypeStruct, symbolic_avals
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import Shape
from spile._impl.ir.dimensions import Bounds, parse_constraints, parse_shape
from spile._impl.ir.sizes import Poly
from spile._native import flatten


class SymbolicScope:
    """Bounds on dimensions, such as "b >= 4", that several shapes share."""

    def __init__(self, constraints_str: Sequence[str] = ()) -> None:
        if isinstance(constraints_str, str):
            problem = f"The constraints should be a sequence of strings: got {constraints_str!r}."
            raise ValueError(explain(problem, "Put it in a list."))
        self._bounds = parse_constraints(constraints_str)


def _bounds(constraints: Sequence[str], scope: SymbolicScope | None) -> Bounds:
    if constraints and scope is not None:
        problem = "Cannot specify both `constraints` and `scope`."
        raise ValueError(explain(problem, "Give the constraints to the scope."))
    return (scope or SymbolicScope(constraints))._bounds


def symbolic_shape(
    shape_spec: str | None,
    *,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
    like: Sequence[int | None] | None = None,
) -> Shape:
    """The shape that a text such as "b, 2*n + 1" describes. Each name is at least 1.

    `_` takes one size from `like`, and a last `...` the rest.
    """
    return parse_shape(shape_spec, _bounds(constraints, scope), like)


def symbolic_args_specs(
    args: Any,
    shapes_specs: Any,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
) -> Any:
    """The types of `args`, with the shapes that a prefix of them gives as text. None keeps one."""
    avals = symbolic_avals(args, shapes_specs, _bounds(constraints, scope))
    return flatten(args)[1].unflatten([ShapeDtypeStruct(a.shape, a.dtype) for a in avals])


def is_symbolic_dim(p: Any) -> bool:
    """Whether a size is known only when the function is called."""
    return type(p) is Poly


def symbolic_dim_bounds(dimension: Any) -> tuple[float, float]:
    """The least and the greatest value of a size, as far as they can be proved."""
    return sizes.bounds(dimension if type(dimension) is sizes.Poly else operator.index(dimension))
