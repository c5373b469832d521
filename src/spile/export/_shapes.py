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
    """Make a shape whose sizes are known only when a function is called.

    Args:
        shape_spec: A text such as "b, 2*n + 1". Each name stands for a size of at least 1.
        constraints: Bounds on the names, such as "b >= 4".
        scope: A `SymbolicScope` that holds such bounds, in place of `constraints`.
        like: A shape from which `_` takes one size, and a last `...` the rest.

    Returns:
        A tuple of integers and symbolic sizes, for a `ShapeDtypeStruct`.

    Examples:
        >>> jax.export.symbolic_shape("b, _", like=(8, 3))
        (b, 3)
    """
    return parse_shape(shape_spec, _bounds(constraints, scope), like)


def symbolic_args_specs(
    args: Any,
    shapes_specs: Any,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
) -> Any:
    """Describe example arguments, with some of their sizes made symbolic.

    Args:
        args: A pytree of arrays, which gives the dtypes and the remaining sizes.
        shapes_specs: A pytree prefix of `args` with a text for `symbolic_shape` at each leaf. None
            keeps a shape as it is.
        constraints: Bounds on the names, such as "b >= 4".
        scope: A `SymbolicScope` that holds such bounds, in place of `constraints`.

    Returns:
        `args`, with a `ShapeDtypeStruct` in place of each array.

    Examples:
        >>> specs = jax.export.symbolic_args_specs((np.ones((8, 3)), np.ones(3)), ("b, _", None))
        >>> [spec.shape for spec in specs]
        [(b, 3), (3,)]
    """
    avals = symbolic_avals(args, shapes_specs, _bounds(constraints, scope))
    return flatten(args)[1].unflatten([ShapeDtypeStruct(a.shape, a.dtype) for a in avals])


def is_symbolic_dim(p: Any) -> bool:
    """Tell whether a size is known only when the function is called.

    Args:
        p: An element of a shape.

    Returns:
        True for a symbolic size, and False for an integer.

    Examples:
        >>> [jax.export.is_symbolic_dim(size) for size in jax.export.symbolic_shape("b, 3")]
        [True, False]
    """
    return type(p) is Poly


def symbolic_dim_bounds(dimension: Any) -> tuple[float, float]:
    """Find the least and the greatest value of a size, as far as they can be proved.

    Args:
        dimension: A symbolic size, or an integer.

    Returns:
        `(least, greatest)`, with an infinity where there is no bound.

    Examples:
        >>> (n,) = jax.export.symbolic_shape("n", constraints=["n <= 10"])
        >>> jax.export.symbolic_dim_bounds(2 * n)
        (2, 20)
    """
    return sizes.bounds(dimension if type(dimension) is sizes.Poly else operator.index(dimension))
