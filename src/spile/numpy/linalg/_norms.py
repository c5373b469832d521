"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

from spile import _arrays as jnp
from spile._arrays._operands import promote_inexact
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import normalize_axes
from spile._native import Array
from spile.lax.linalg import svd


def norm(x: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """Compute the length of vectors, or a norm of matrices.

    Args:
        x: The array.
        ord: Which norm, by default the root of the sum of squares. For vectors it is any power, or
            an infinity. For matrices it is "fro", "nuc", or 1, 2 or infinity with either sign.
        axis: One axis for a vector norm, or a pair for a matrix norm. By default all elements
            count.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts with the
            input.

    Returns:
        Real numbers, with the shape of `x` less those axes.

    Examples:
        >>> jnp.linalg.norm(jnp.array([[3.0, 4.0], [0.0, 2.0]]), axis=1)
        Array([5., 2.], dtype=float32)
    """
    (x,) = promote_inexact("norm", x)
    if axis is None and ord is None:
        return vector_norm(x, keepdims=keepdims)
    axes = normalize_axes(axis, x.ndim)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        problem = f"Improper number of axes for norm: {axes}."
        raise ValueError(explain(problem, "Name one axis for a vector norm, or two for a matrix."))
    result = matrix_norm(jnp.moveaxis(x, axes, (-2, -1)), ord="fro" if ord is None else ord)
    return jnp.expand_dims(result, axes) if keepdims else result


def vector_norm(
    x: ArrayLike, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Array:
    """`sum(abs(x) ** ord) ** (1 / ord)`, or its limit. Order 0 counts the nonzero elements."""
    (x,) = promote_inexact("vector_norm", x)
    if isinstance(ord, str):
        problem = f"Invalid order {ord!r} for vector norm."
        raise ValueError(explain(problem, "Use a number, such as 2 or jnp.inf."))
    if ord is None or ord == 2:
        squares = x.real * x.real + x.imag * x.imag if x.dtype in dtypes.COMPLEXES else x * x
        return jnp.sqrt(squares.sum(axis, keepdims=keepdims))
    if ord == math.inf:
        return abs(x).max(axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axis, dtypes.real_dtype(x.dtype), keepdims=keepdims)
    if ord == 1:
        return abs(x).sum(axis, keepdims=keepdims)
    return (abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """The Frobenius norm, the nuclear one, or the one induced by a vector norm of order `ord`."""
    (x,) = promote_inexact("matrix_norm", x)
    if ord in ("f", "fro"):
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in (1, -1, math.inf, -math.inf):
        sizes = abs(x).sum(-2 if abs(ord) == 1 else -1)
    elif ord in ("nuc", 2, -2):
        sizes = svd(x, compute_uv=False)
    else:
        problem = f"Invalid order {ord!r} for matrix norm."
        raise ValueError(explain(problem, "Use 'fro', 'nuc', or plus or minus 1, 2 or jnp.inf."))
    result = (
        sizes.sum(-1) if ord == "nuc" else sizes.max(-1, initial=0) if ord > 0 else sizes.min(-1)
    )
    return result[..., None, None] if keepdims else result
