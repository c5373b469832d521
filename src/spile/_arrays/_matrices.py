"""Diagonals and triangles."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from spile._arrays._at import require_copy
from spile._arrays._conversion import asarray, placed
from spile._arrays._creation import arange, ones
from spile._arrays._operands import as_array, reject_out, strong
from spile._arrays._reductions import sum
from spile._arrays._selection import nonzero
from spile._arrays._shapes import moveaxis, ravel, resize
from spile._impl.api.library import squaring
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ops.arguments import as_shape, requested_dtype, static_size
from spile._impl.ops.compare import select
from spile._impl.ops.cumulative import shifted
from spile._impl.ops.pointwise import scalar_like
from spile._impl.ops.shape import broadcasted_iota, pad_in_dim
from spile._impl.trace.basic import broadcast_in_dim, broadcast_to
from spile._impl.trace.core import Tracer, Value
from spile._impl.trace.eager import eager_trace
from spile._native import LARGE_SIZE, Array, adopt, current_trace


def _rows_and_columns(rows: Any, columns: Any, k: ArrayLike) -> tuple[Value, Value]:
    """Each element's row plus `k`, and its column, as arrays that broadcast together."""
    shape = as_shape([rows, rows if columns is None else columns])
    if False in map(sizes.is_nonnegative, shape):
        raise ValueError(
            explain(f"negative dimensions are not allowed, got {shape}", "Use 0 or more.")
        )
    row = broadcasted_iota(dtypes.int32, (shape[0], 1), 0)
    column = broadcasted_iota(dtypes.int32, (1, shape[1]), 1)
    return row if type(k) is int and k == 0 else row + k, column


def eye(
    N: int,
    M: int | None = None,
    k: ArrayLike = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> Array:
    """Make a matrix with ones on a diagonal, and zeros elsewhere.

    Args:
        N: The number of rows.
        M: The number of columns, by default `N`.
        k: Which diagonal: 0 is the main one, and positive ones lie above it.
        dtype: The dtype of the result, by default `float32`, or `float64` in 64-bit mode.
        device: The device or sharding on which to put the result.

    Returns:
        An array of shape `(N, M)`.

    Examples:
        >>> jnp.eye(2, 3, k=1)
        Array([[0., 1., 0.],
               [0., 0., 1.]], dtype=float32)
    """
    return placed(
        strong(operator.eq(*_rows_and_columns(N, M, k)), requested_dtype(dtype, float)), device
    )


def identity(n: int, dtype: DTypeLike | None = None) -> Array:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: ArrayLike = 0, dtype: DTypeLike | None = None) -> Array:
    """Ones on and below diagonal `k`, and zeros above."""
    return strong(operator.ge(*_rows_and_columns(N, M, k)), requested_dtype(dtype, float))


def _lower_mask(name: str, m: Value, k: ArrayLike) -> Value:
    if m.ndim < 2:
        raise ValueError(
            explain(f"Argument to jax.numpy.{name} must be at least 2D", "Pass a matrix.")
        )
    rows, columns = m.shape[-2:]
    if current_trace() is eager_trace and type(k) is int and rows * columns < LARGE_SIZE:
        mask: Value = adopt(*_small_lower_mask(rows, columns, max(min(k, columns), -rows)))
    else:
        mask = tri(rows, columns, k, bool)
    return broadcast_to(mask, m.shape)


@functools.lru_cache(64)
def _small_lower_mask(rows: int, columns: int, k: int) -> tuple[ShapedArray, np.ndarray]:
    """Outside `jit`, making it would take four times as long as using it."""
    return ShapedArray((rows, columns), dtypes.bool_), np.tri(rows, columns, k, bool)


def tril(m: ArrayLike, k: ArrayLike = 0) -> Array:
    """Zero what is above diagonal `k`."""
    m = as_array("tril", m)
    return select(_lower_mask("tril", m, k), m, scalar_like(m, 0))


def triu(m: ArrayLike, k: ArrayLike = 0) -> Array:
    """Zero what is below diagonal `k`."""
    m = as_array("triu", m)
    return select(_lower_mask("triu", m, k - 1), scalar_like(m, 0), m)


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A diagonal of two axes, which becomes the last axis."""
    a, offset = as_array("diagonal", a), static_size(offset, "The offset of diagonal")
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    *batch, rows, columns = a.shape
    row, column = max(-offset, 0), max(offset, 0)
    count = sizes.maximum(sizes.minimum(rows - row, columns - column), 0)
    if sizes.is_static(columns):
        start = row * columns + column
        return a.reshape(*batch, rows * columns)[
            ..., start : start + count * (columns + 1) : columns + 1
        ]
    return a[..., arange(count) + row, arange(count) + column]


@squaring
def diag(v: ArrayLike, k: int = 0) -> Array:
    """Read a diagonal of a matrix, or make a matrix from its diagonal.

    Args:
        v: A matrix to read, or a vector to lay along the diagonal.
        k: Which diagonal: 0 is the main one, and positive ones lie above it.

    Returns:
        A vector if `v` is a matrix. Otherwise a square matrix, with zeros elsewhere.

    Examples:
        >>> jnp.diag(jnp.array([1, 2]))
        Array([[1, 0],
               [0, 2]], dtype=int32)
        >>> jnp.diag(jnp.array([[1, 2], [3, 4]]))
        Array([1, 4], dtype=int32)
    """
    v, k = as_array("diag", v), static_size(k, "The offset of diag")
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(explain("diag input must be 1d or 2d", "Use diagonal or diagflat."))
    size = v.size + abs(k)
    by_column = broadcast_in_dim(pad_in_dim(v, 0, 0, (max(k, 0), max(-k, 0), 0)), (size, size), [1])
    return select(eye(size, k=k, dtype=bool), by_column, scalar_like(v, 0))


@squaring
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """The matrix that has the flattened array as diagonal `k`."""
    return strong(diag(ravel(v), k))


def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: None = None,
) -> Array:
    """Add up a diagonal.

    Args:
        a: An array with at least two axes.
        offset: Which diagonal: 0 is the main one, and positive ones lie above it.
        axis1: The axis of the rows. For a batch of matrices, pass -2.
        axis2: The axis of the columns. For a batch of matrices, pass -1.
        dtype: The dtype in which to compute, and that of the result.
        out: Must be None, since arrays are immutable.

    Returns:
        An array without those two axes.

    Examples:
        >>> jnp.trace(jnp.array([[1, 2], [3, 4]]))
        Array(5, dtype=int32)
    """
    reject_out("trace", out)
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    if isinstance(offset, Tracer):
        return sum(a, (-2, -1), dtype, where=eye(a.shape[-2], a.shape[-1], offset, bool))
    return sum(diagonal(a, offset, -2, -1), -1, dtype)


def _static_positions(find: Any, *arguments: Any) -> tuple[Value, ...]:
    static = [x if x is None else static_size(x, find.__name__) for x in arguments]
    return tuple(map(asarray, find(*static)))


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and columns of the elements on and below diagonal `k`."""
    return _static_positions(np.tril_indices, n, k, m)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and columns of the elements on and above diagonal `k`."""
    return _static_positions(np.triu_indices, n, k, m)


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`tril_indices` for the shape of a matrix."""
    rows, columns = np.shape(arr)
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`triu_indices` for the shape of a matrix."""
    rows, columns = np.shape(arr)
    return triu_indices(rows, k, columns)


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index of the main diagonal of a cube."""
    return (arange(n),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """`diag_indices` for the shape of a cube."""
    shape = np.shape(arr)
    if len(shape) < 2 or len(set(shape)) != 1:
        raise ValueError(
            explain(f"An array of shape {shape} has no main diagonal.", "Pass a square one.")
        )
    return diag_indices(shape[0], len(shape))


def mask_indices(
    n: int, mask_func: Any, k: int = 0, *, size: int | None = None
) -> tuple[Array, ...]:
    """The positions in a square matrix that a function such as `triu` keeps."""
    return nonzero(mask_func(ones((n, n)), k), size=size)


def fill_diagonal(
    a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True
) -> Array:
    """A copy of `a` with `val`, repeated as needed, on the main diagonal."""
    require_copy("fill_diagonal", inplace, NotImplementedError)
    a = as_array("fill_diagonal", a)
    places: tuple[Value, ...]
    if wrap and a.ndim == 2:
        places = np.unravel_index(np.arange(0, a.size, a.shape[1] + 1), a.shape)
    else:
        places = diag_indices(min(a.shape)) if a.ndim == 2 else diag_indices_from(a)
    return a.at[places].set(resize(val, places[0].shape))


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The matrix whose columns are the first `N` powers of a vector."""
    x = as_array("vander", x)
    count = x.size if N is None else static_size(N, "The columns of vander")
    if x.ndim != 1 or count < 0:
        problem = f"vander got an array of shape {x.shape} and N = {N}."
        raise ValueError(explain(problem, "Pass a vector, and a nonnegative N."))
    powers = shifted(broadcast_in_dim(x, (x.size, count), [0]), min(count, 1), 1, 1).cumprod(1)
    return powers if increasing else powers[:, ::-1]
