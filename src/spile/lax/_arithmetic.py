"""Rounding and products, where `lax` offers more than the primitives do."""

from __future__ import annotations

import enum
from typing import Any

from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ops import dot as products
from spile._impl.ops import elementwise
from spile._impl.ops.compare import eq, select
from spile._impl.ops.dot import DotDimensionNumbers, PrecisionLike
from spile._impl.trace.core import Value, to_array
from spile._native import flatten


class RoundingMethod(enum.IntEnum):
    """Where a half goes."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def round(x: Value, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Value:
    """Round to the nearest integer."""
    x, nearest = to_array(x), elementwise.round_even(x)
    if RoundingMethod(rounding_method) is RoundingMethod.TO_NEAREST_EVEN:
        return nearest
    away = elementwise.stop_gradient(x + 0.5 * elementwise.sign(x))
    return select(eq(abs(x - nearest), 0.5), away, nearest)


def stop_gradient(x: Any) -> Any:
    """The same tree of arrays, which differentiation sees as constant."""
    leaves, tree = flatten(x)
    return tree.unflatten(
        [elementwise.stop_gradient(leaf) if hasattr(leaf, "aval") else leaf for leaf in leaves]
    )


def dot_general(
    lhs: Value,
    rhs: Value,
    dimension_numbers: DotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
    *,
    out_sharding: Any = None,
) -> Value:
    """Multiply, and sum over pairs of axes.

    `dimension_numbers` is `((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch))`. The
    result has the batch axes, then the other axes of `lhs`, then those of `rhs`.
    """
    return products.dot_general(lhs, rhs, dimension_numbers, precision, preferred_element_type)


def dot(
    lhs: Value,
    rhs: Value,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Value:
    """The product of vectors or matrices, or with `dimension_numbers` any `dot_general`."""
    if dimension_numbers is None:
        left, right = get_aval(lhs), get_aval(rhs)
        if not {left.ndim, right.ndim} <= {1, 2}:
            problem = f"Incompatible shapes for dot: got {left.shape} and {right.shape}."
            raise TypeError(explain(problem, "Pass vectors or matrices, or dimension_numbers."))
        dimension_numbers = ((left.ndim - 1,), (0,)), ((), ())
    return products.dot_general(lhs, rhs, dimension_numbers, precision, preferred_element_type)


def batch_matmul(lhs: Value, rhs: Value, precision: PrecisionLike = None) -> Value:
    """The products of two stacks of matrices."""
    left, right = get_aval(lhs), get_aval(rhs)
    if left.ndim < 2 or left.ndim != right.ndim:
        problem = f"batch_matmul got the shapes {left.shape} and {right.shape}."
        raise ValueError(explain(problem, "Pass arrays of one rank, at least 2."))
    batch = range(left.ndim - 2)
    return products.dot_general(
        lhs, rhs, (((left.ndim - 1,), (left.ndim - 2,)), (batch, batch)), precision
    )
