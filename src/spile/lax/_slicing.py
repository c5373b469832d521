"""One window, at a position that is data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape, get_aval
from spile._impl.ir.sizes import Size
from spile._impl.ops import indexing
from spile._impl.ops.arguments import as_shape, normalize_axis
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.shape import expand_dims, replaced, squeeze
from spile._impl.trace import checks
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._arrays import unstack


def _window_starts(
    name: str, shape: Shape, sizes: Shape, start_indices: Any, allow_negative: bool | Sequence[bool]
) -> tuple[list[Value], list[int]]:
    """The starts of one window, and their axes. An axis that it spans needs none."""
    if not isinstance(start_indices, (tuple, list)):
        if get_aval(start_indices).ndim != 1:
            problem = f"Slice indices must be a 1D sequence, got {get_aval(start_indices).shape}."
            raise ValueError(explain(problem, "Give one scalar for each axis."))
        start_indices = unstack(start_indices)
    if len(start_indices) != len(shape):
        problem = f"{name} got {len(start_indices)} start indices for the shape {shape}."
        raise ValueError(explain(problem, "Give one for each axis."))
    checks.require_one_per_axis(name, len(shape), sizes=sizes)
    wraps = [allow_negative] * len(shape) if isinstance(allow_negative, bool) else allow_negative
    starts, axes = [], []
    for axis, (start, wrap) in enumerate(zip(start_indices, wraps, strict=True)):
        if hasattr(start, "shape") or isinstance(start, float):
            aval = get_aval(start)
            if aval.ndim or aval.dtype not in dtypes.INTEGERS:
                problem = f"The start indices of {name} must be integer scalars, got {aval}."
                raise TypeError(explain(problem, "Give one integer for each axis."))
        if sizes[axis] != shape[axis]:
            static = not hasattr(start, "aval")
            starts.append(
                indexing.wrap_negative(start, shape[axis] * wrap) if wrap or static else start
            )
            axes.append(axis)
    return starts, axes


def dynamic_slice(
    operand: ArrayLike,
    start_indices: Any,
    slice_sizes: Sequence[Size],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """Read a window of a static size at a position that may be traced.

    Args:
        operand: The array to read.
        start_indices: The first index of the window along each axis. A window that sticks out is
            moved inside.
        slice_sizes: The size of the window along each axis.
        allow_negative_indices: Whether a negative start counts from the end.

    Returns:
        An array of shape `slice_sizes`.

    Examples:
        >>> lax.dynamic_slice(jnp.arange(6), (2,), (3,))
        Array([2, 3, 4], dtype=int32)
        >>> lax.dynamic_slice(jnp.arange(6), (5,), (3,))
        Array([3, 4, 5], dtype=int32)
    """
    shape, sizes = get_aval(operand).shape, as_shape(slice_sizes)
    starts, axes = _window_starts(
        "dynamic_slice", shape, sizes, start_indices, allow_negative_indices
    )
    return indexing.gather(operand, starts, axes, sizes)


def dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: Any,
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """Replace a window of an array, at a position that may be traced.

    Args:
        operand: The array to start from. It is not changed.
        update: The new contents of the window, with the rank and dtype of `operand`.
        start_indices: The first index of the window along each axis. A window that sticks out is
            moved inside.
        allow_negative_indices: Whether a negative start counts from the end.

    Returns:
        An array shaped like `operand`.

    Examples:
        >>> lax.dynamic_update_slice(jnp.zeros(5), jnp.ones(2), (1,))
        Array([0., 1., 1., 0., 0.], dtype=float32)
    """
    name, whole, part = "dynamic_update_slice", get_aval(operand), get_aval(update)
    checks.require_same_dtype(name, whole, part)
    starts, axes = _window_starts(
        name, whole.shape, part.shape, start_indices, allow_negative_indices
    )
    if not axes:
        return convert_element_type(update, part.dtype)
    return indexing.scatter(operand, convert_element_type(update, part.dtype), starts, axes)


def _starts_along(operand: Value, start: Value, axis: int) -> tuple[Value, ...]:
    ndim = get_aval(operand).ndim
    return replaced([0] * ndim, normalize_axis(axis, ndim), start)


def dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: Size,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_slice` along one axis."""
    shape, starts = get_aval(operand).shape, _starts_along(operand, start_index, axis)
    sizes = replaced(shape, axis % len(shape), slice_size)
    return dynamic_slice(operand, starts, sizes, allow_negative_indices=allow_negative_indices)


def dynamic_index_in_dim(
    operand: ArrayLike,
    index: ArrayLike,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """One traced position of one axis."""
    row = dynamic_slice_in_dim(
        operand, index, 1, axis, allow_negative_indices=allow_negative_indices
    )
    return row if keepdims else squeeze(row, [axis])


def dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_update_slice` along one axis."""
    starts = _starts_along(operand, start_index, axis)
    return dynamic_update_slice(
        operand, update, starts, allow_negative_indices=allow_negative_indices
    )


def dynamic_update_index_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """Replace one traced position of one axis. The update may lack that axis."""
    if get_aval(update).ndim != get_aval(operand).ndim:
        update = expand_dims(update, [axis])
    return dynamic_update_slice_in_dim(
        operand, update, index, axis, allow_negative_indices=allow_negative_indices
    )
