"""Changing an array's shape and the order of its axes and elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._arrays import _operands
from spile._arrays._conversion import array, asarray
from spile._arrays._operands import as_array
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape
from spile._impl.ir.sizes import Size, is_static
from spile._impl.ops import shape as rearrange
from spile._impl.ops.arguments import as_shape, normalize_axes, normalize_axis, require_choice
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.indexing import gather
from spile._impl.trace import basic
from spile._impl.trace.core import Tracer, Value
from spile._impl.trace.dialect import operation
from spile._native import Array


def shape(a: Any) -> Shape:
    """The shape of an array, or of anything that NumPy can make one of."""
    return np.shape(a.__jax_array__() if hasattr(a, "__jax_array__") else a)


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: Any = None) -> Size:
    """The number of elements, in all or along some axes."""
    sizes = shape(a)
    return math.prod(sizes[d] for d in normalize_axes(axis, len(sizes)))


def reshape(
    a: ArrayLike,
    shape: Any,
    order: str = "C",
    *,
    copy: bool | None = None,
    out_sharding: Any = None,
) -> Array:
    """Arrange the same elements in another shape.

    Args:
        a: The array. A NumPy array gives a NumPy array, as in JAX, so its values stay known while
            tracing.
        shape: The new shape. One size may be -1, and is then worked out from the others.
        order: "C" reads and writes with the last index changing fastest, and "F" with the first.
        copy: Whether the result must have memory of its own.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array of that shape.

    Examples:
        >>> jnp.reshape(jnp.arange(6), (2, -1))
        Array([[0, 1, 2],
               [3, 4, 5]], dtype=int32)
    """
    shape = as_shape(shape)
    is_numpy = type(a) is np.ndarray and a.dtype.kind in "biufc" and is_static(*shape)
    x: Value = a if is_numpy else as_array("reshape", a)
    require_choice("order", order, ("C", "F"))
    if -1 in shape:
        known = -math.prod(shape)
        if shape.count(-1) > 1 or known == 0 or x.size % known != 0:
            problem = f"cannot reshape array of shape {x.shape} into shape {shape}."
            raise TypeError(explain(problem, "Leave one size open, and make the others divide."))
        shape = rearrange.replaced(shape, shape.index(-1), x.size // known)
    if is_numpy and x.size == math.prod(shape) and min(shape, default=0) >= 0:
        return x.reshape(shape, order=order).copy()
    if order == "F":
        out = basic.reshape(x.T, shape[::-1]).T
    elif 1 in shape or 1 in x.shape:
        out = rearrange.reshaped(x, shape=shape)
    else:
        out = basic.reshape(x, shape)
    return array(out) if copy else out


def ravel(a: ArrayLike, order: str = "C", *, out_sharding: Any = None) -> Array:
    """All the elements along one axis."""
    a = as_array("ravel", a)
    return reshape(a, (a.size,), order)


def axis_or_flat(a: Value, axis: Any) -> tuple[Value, int]:
    """An array and one of its axes, where None means that of the flattened array."""
    return (ravel(a), 0) if axis is None else (a, normalize_axis(axis, a.ndim))


def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """Put the axes of an array in another order.

    Args:
        a: The array.
        axes: For each axis of the result, the axis of `a` that it is. By default the order is
            reversed.

    Returns:
        An array with the same elements.

    Examples:
        >>> jnp.transpose(jnp.array([[1, 2], [3, 4]]))
        Array([[1, 3],
               [2, 4]], dtype=int32)
        >>> jnp.transpose(jnp.zeros((2, 3, 4)), (2, 0, 1)).shape
        (4, 2, 3)
    """
    a = as_array("transpose", a)
    axes = range(a.ndim)[::-1] if axes is None else [normalize_axis(d, a.ndim) for d in axes]
    return basic.transpose(a, axes)


def permute_dims(a: ArrayLike, /, axes: Sequence[int]) -> Array:
    """Permute the axes."""
    return transpose(a, axes)


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Exchange two axes."""
    a = as_array("swapaxes", a)
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return basic.transpose(a, order)


def matrix_transpose(x: ArrayLike, /) -> Array:
    """Exchange the last two axes."""
    return moveaxis(x, -1, -2)


def moveaxis(a: ArrayLike, source: Any, destination: Any) -> Array:
    """Move axes to new places. The others keep their order."""
    a = as_array("moveaxis", a)
    source, destination = normalize_axes(source, a.ndim), normalize_axes(destination, a.ndim)
    if len(source) != len(destination):
        problem = f"moveaxis got {len(source)} sources and {len(destination)} destinations."
        raise ValueError(explain(problem, "Give one destination for each source."))
    order = list(basic.without(range(a.ndim), source))
    for place, axis in sorted(zip(destination, source, strict=True)):
        order.insert(place, axis)
    return basic.transpose(a, order)


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """Move `axis` to just before the axis that is now at `start`."""
    a = as_array("rollaxis", a)
    axis = normalize_axis(axis, a.ndim)
    start = start if start == a.ndim else normalize_axis(start, a.ndim)
    return moveaxis(a, axis, start - (start > axis))


def squeeze(a: ArrayLike, axis: Any = None) -> Array:
    """Remove axes of size 1.

    Args:
        a: The array.
        axis: The axis or axes to remove, which must have size 1. By default all such axes go.

    Returns:
        An array with the same elements and fewer axes.

    Examples:
        >>> jnp.squeeze(jnp.zeros((1, 3, 1))).shape
        (3,)
    """
    a = as_array("squeeze", a)
    return rearrange.squeeze(
        a, [d for d, n in enumerate(a.shape) if n == 1] if axis is None else axis
    )


def expand_dims(a: ArrayLike, axis: Any) -> Array:
    """Insert axes of size 1.

    Args:
        a: The array.
        axis: The position of the new axis in the result, or a tuple of positions.

    Returns:
        An array with the same elements and more axes.

    Examples:
        >>> jnp.expand_dims(jnp.zeros(3), (0, -1)).shape
        (1, 3, 1)
    """
    return rearrange.expand_dims(as_array("expand_dims", a), as_shape(axis))


def _reshape_each(arrays: Sequence[ArrayLike], new_shapes: Any) -> Any:
    results = [asarray(x) for x in arrays]
    results = [basic.reshape(x, new_shapes(*x.shape)) for x in results]
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: ArrayLike) -> Any:
    """Make scalars into vectors."""
    return _reshape_each(arys, lambda *sizes: sizes or (1,))


def atleast_2d(*arys: ArrayLike) -> Any:
    """Make scalars and vectors into rows."""
    return _reshape_each(arys, lambda *sizes: (1,) * (2 - len(sizes)) + sizes)


def atleast_3d(*arys: ArrayLike) -> Any:
    """Make arrays of lower rank into `[rows, columns, 1]`."""
    return _reshape_each(
        arys, lambda *sizes: (1,) * (2 - len(sizes)) + sizes + (1,) * (len(sizes) < 3)
    )


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape to which arrays of all these shapes broadcast."""
    return _operands.broadcast_shapes(*map(as_shape, shapes))


def broadcast_to(array: ArrayLike, shape: Any, *, out_sharding: Any = None) -> Array:
    """Repeat an array along new leading axes, and along those of size 1.

    Args:
        array: The array. Counted from the last, each of its sizes is 1 or that of `shape`.
        shape: The size of each axis of the result. It must be static under `jit`.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array of that shape.

    Examples:
        >>> jnp.broadcast_to(jnp.arange(3), (2, 3))
        Array([[0, 1, 2],
               [0, 1, 2]], dtype=int32)
    """
    array, shape = as_array("broadcast_to", array), as_shape(shape)
    if array.ndim and _operands.broadcast_shapes(array.shape, shape) != shape:
        problem = f"Cannot broadcast an array of shape {array.shape} to shape {shape}."
        raise ValueError(explain(problem, "From the last, its sizes must be the target's or 1."))
    return basic.broadcast_to(array, shape)


def broadcast_arrays(*args: ArrayLike) -> list[Array]:
    """Broadcast arrays to their common shape."""
    arrays = [as_array("broadcast_arrays", x) for x in args]
    common = _operands.broadcast_shapes(*[x.shape for x in arrays])
    return [basic.broadcast_to(x, common) for x in arrays]


def flip(m: ArrayLike, axis: Any = None) -> Array:
    """Reverse the order of the elements along axes.

    Args:
        m: The array.
        axis: The axis or axes to reverse, by default all.

    Returns:
        An array shaped like `m`.

    Examples:
        >>> jnp.flip(jnp.array([[1, 2], [3, 4]]), axis=1)
        Array([[2, 1],
               [4, 3]], dtype=int32)
    """
    m = as_array("flip", m)
    return rearrange.rev(m, normalize_axes(axis, m.ndim))


def fliplr(m: ArrayLike) -> Array:
    """Reverse axis 1."""
    return flip(m, 1)


def flipud(m: ArrayLike) -> Array:
    """Reverse axis 0."""
    return flip(m, 0)


def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """Turn by `k` right angles, from the first of `axes` toward the second."""
    m = as_array("rot90", m)
    first, second = normalize_axes(axes, m.ndim)
    m = flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(m, first, second) if k % 2 else m


def roll(a: ArrayLike, shift: Any, axis: Any = None) -> Array:
    """Shift elements along axes, bringing those that pass the end round to the start.

    Args:
        a: The array.
        shift: How far to move towards higher indices, or a distance for each axis. It may be
            traced.
        axis: The axis or axes to shift along. With None, the array is shifted as if it were flat.

    Returns:
        An array shaped like `a`.

    Examples:
        >>> jnp.roll(jnp.arange(5), 2)
        Array([3, 4, 0, 1, 2], dtype=int32)
    """
    a = as_array("roll", a)
    if axis is None:
        return basic.reshape(roll(ravel(a), shift, 0), a.shape)
    shifts = list(shift) if isinstance(shift, (tuple, list)) or np.ndim(shift) else [shift]
    axes = as_shape(axis)
    (count,) = _operands.broadcast_shapes([len(shifts)], [len(axes)])
    for i in range(count):
        a = _roll_axis(a, shifts[i % len(shifts)], normalize_axis(axes[i % len(axes)], a.ndim))
    return a


def _roll_axis(a: Value, shift: Any, axis: int) -> Value:
    length = a.shape[axis]
    if length == 0:
        return a
    if isinstance(shift, Tracer) or not is_static(length, shift):
        start = length - convert_element_type(shift, dtypes.canonicalize(int)) % length
        return gather(rearrange.concatenate([a, a], axis), [start], [axis], a.shape)
    cut = -int(shift) % length
    pieces = rearrange.split(a, [cut, length - cut], axis)
    return rearrange.concatenate(pieces[::-1], axis) if cut else a


def tile(A: ArrayLike, reps: Any) -> Array:
    """Lay copies of a whole array side by side.

    Args:
        A: The array.
        reps: The number of copies along the last axis, or a tuple with a number for each of the
            last axes.

    Returns:
        An array whose sizes are those of `A` times `reps`.

    Examples:
        >>> jnp.tile(jnp.array([1, 2]), 3)
        Array([1, 2, 1, 2, 1, 2], dtype=int32)
    """
    A, reps = as_array("tile", A), as_shape(reps)
    sizes = (1,) * (len(reps) - A.ndim) + A.shape
    return tiled(basic.reshape(A, sizes), reps=(1,) * (A.ndim - len(reps)) + reps)


@operation
def tiled(x: Value, *, reps: Shape) -> Value:
    pairs = list(zip(reps, x.shape, strict=True))
    interleaved = [n for pair in pairs for n in pair]
    copies = basic.broadcast_in_dim(x, interleaved, range(1, 2 * x.ndim, 2))
    return basic.reshape(copies, [count * n for count, n in pairs])


def resize(a: ArrayLike, new_shape: Any) -> Array:
    """Fill a new shape with the elements of `a`, over and over."""
    a, new_shape = ravel(a), as_shape(new_shape)
    total = math.prod(new_shape)
    if a.size == 0:
        return rearrange.filled(a, 0, new_shape)
    return basic.reshape(
        rearrange.slice(tile(a, (total + a.size - 1) // a.size), [0], [total]), new_shape
    )
