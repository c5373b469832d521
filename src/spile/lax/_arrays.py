"""Making arrays, and changing their shape or dtype, with no implicit promotion."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._arrays import _conversion, _creation, _dtypes, _shapes
from spile._arrays._operands import as_array
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.dtypes import DType
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape, get_aval
from spile._impl.ir.sizes import Size
from spile._impl.ops import bitcast, compare, convert
from spile._impl.ops import shape as rearrange
from spile._impl.ops.arguments import as_shape, normalize_axis, requested_dtype
from spile._impl.trace import basic
from spile._impl.trace.core import Value
from spile._impl.trace.dialect import operation
from spile._native import Array


def dtype(x: Any) -> DType:
    """The canonical dtype of a value."""
    return _dtypes.result_type(x)


def convert_element_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """Convert each element. Floats round toward zero and saturate on their way to integers."""
    if new_dtype is None:
        new_dtype = dtype(operand)
    if type(operand) in dtypes.PYTHON_SCALARS:
        return convert.stage(convert.convert_element_type(operand, requested_dtype(new_dtype)))
    return _conversion.astype(operand, new_dtype)


def bitcast_convert_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """The same bits as another dtype. A narrower one adds a last axis; a wider one consumes it."""
    return bitcast.bitcast_convert_type(operand, dtypes.as_requested(new_dtype))


def full(
    shape: Any, fill_value: ArrayLike, dtype: DTypeLike | None = None, *, sharding: Any = None
) -> Array:
    """An array that holds a scalar everywhere."""
    if np.ndim(fill_value):
        problem = f"full must be called with scalar fill_value, got shape {np.shape(fill_value)}."
        raise TypeError(explain(problem, "Use jnp.full to broadcast an array."))
    return _creation.full(shape, fill_value, dtype, device=sharding)


def full_like(
    x: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    shape: Any = None,
    sharding: Any = None,
) -> Array:
    """`full`, with the shape and the type of `x` as defaults."""
    return _creation.full_like(x, fill_value, dtype, shape, device=sharding)


def empty(shape: Any, dtype: DTypeLike, *, out_sharding: Any = None) -> Array:
    """An array whose contents are of no interest. They are zeros."""
    return _creation.zeros(shape, dtype)


def broadcasted_iota(
    dtype: DTypeLike, shape: Sequence[Size], dimension: int, *, out_sharding: Any = None
) -> Array:
    """An array in which each element is its own position along `dimension`."""
    return rearrange.broadcasted_iota(
        requested_dtype(dtype), as_shape(shape), operator.index(dimension)
    )


def iota(dtype: DTypeLike, size: Size) -> Array:
    """The numbers from 0 up to, and without, `size`."""
    return broadcasted_iota(dtype, (size,), 0)


def shape_as_value(shape: Sequence[Size]) -> Array:
    """A shape, which may be symbolic, as a vector of integers."""
    return _conversion.array(list(shape), int)


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    """The shape to which arrays of all these shapes broadcast."""
    return _shapes.broadcast_shapes(*shapes)


def broadcast_in_dim(
    operand: ArrayLike,
    shape: Sequence[Size],
    broadcast_dimensions: Sequence[int],
    *,
    out_sharding: Any = None,
) -> Array:
    """An array of `shape`, whose axis `broadcast_dimensions[i]` is axis i of the operand."""
    return basic.broadcast_in_dim(operand, as_shape(shape), as_shape(broadcast_dimensions))


def broadcast(operand: ArrayLike, sizes: Sequence[Size], *, out_sharding: Any = None) -> Array:
    """Add leading axes of the given sizes."""
    return _shapes.broadcast_to(operand, as_shape(sizes) + get_aval(operand).shape)


def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """Add leading axes of size 1 until there are `rank` axes."""
    return broadcast(x, (1,) * (rank - get_aval(x).ndim))


def broadcast_like(arr: ArrayLike, like_arr: ArrayLike) -> Array:
    """Broadcast to the shape of another array."""
    return _shapes.broadcast_to(arr, get_aval(like_arr).shape)


def reshape(
    operand: ArrayLike,
    new_sizes: Sequence[Size],
    dimensions: Sequence[int] | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The same elements in another shape, read with the axes in the order `dimensions`."""
    if dimensions is None:
        return rearrange.reshaped(operand, shape=as_shape(new_sizes))
    return reordered(operand, new_sizes=as_shape(new_sizes), dimensions=as_shape(dimensions))


@operation
def reordered(operand: Value, *, new_sizes: Shape, dimensions: Sequence[int]) -> Value:
    return basic.reshape(basic.transpose(operand, dimensions), new_sizes)


def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """Axis i of the result is axis `permutation[i]` of the operand."""
    return basic.transpose(operand, permutation)


def collapse(operand: ArrayLike, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merge the axes `start_dimension:stop_dimension` into one."""
    shape = get_aval(operand).shape
    start, stop, _ = slice(start_dimension, stop_dimension).indices(len(shape))
    if stop < start:
        problem = f"Cannot collapse the axes {start_dimension}:{stop_dimension} of {shape}."
        raise ValueError(explain(problem, "Make the range run forwards."))
    return basic.reshape(operand, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def stack(operands: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Join arrays of one shape and dtype along a new axis."""
    rank = get_aval(operands[0]).ndim + 1 if len(operands) else None
    return rearrange.stacked(*operands, axis=normalize_axis(axis, rank) if rank else 0)


def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    """The slices along `axis`."""
    x = as_array("unstack", x)
    return tuple(rearrange.unstacked(x, axis=normalize_axis(axis, x.ndim)))


def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """Repeat the whole array `reps[i]` times along axis i."""
    return _shapes.tile(operand, reps)


def reduce_sum(operand: ArrayLike, axes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """The sum over `axes`, in the operand's own dtype."""
    return basic.reduce_sum(operand, axes)


def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """Choose each element from one of two arrays. `jnp.where` does so with broadcasting.

    Args:
        pred: Booleans with the shape of the choices, or one for all. An integer counts as true if
            it is positive.
        on_true: The elements to take where `pred` is true.
        on_false: The elements to take elsewhere, with the same shape and dtype.

    Returns:
        An array shaped like `on_true`.

    Examples:
        >>> lax.select(jnp.array([True, False]), jnp.array([1, 2]), jnp.array([10, 20]))
        Array([ 1, 20], dtype=int32)
    """
    is_integer = get_aval(pred).dtype in dtypes.INTEGERS
    return compare.select(compare.gt(pred, 0) if is_integer else pred, on_true, on_false)
