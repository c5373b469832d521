"""Taking, putting, repeating and leaving out elements by their positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from spile._arrays._arithmetic import clip
from spile._arrays._at import require_copy, update
from spile._arrays._conversion import asarray
from spile._arrays._creation import arange
from spile._arrays._indexing import Selection
from spile._arrays._operands import (
    as_array,
    broadcast_shapes,
    reject_out,
    strong,
)
from spile._arrays._selection import flatnonzero, nonzero, repeated_positions
from spile._arrays._shapes import axis_or_flat, broadcast_to, ravel, resize
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.sizes import is_static
from spile._impl.ops.arguments import (
    as_size,
    concrete,
    require_choice,
)
from spile._impl.ops.indexing import wrap_negative
from spile._impl.ops.shape import concatenate, filled, positions_along, replaced, slice_in_dim
from spile._impl.ops.sorting import sorted_together
from spile._impl.trace.basic import batch_at, inserted, reshape
from spile._impl.trace.core import Tracer, Value
from spile._native import Array

_MOST_RUNS = 4  # Of adjacent elements, which are faster copied than gathered.
_FEW_REMOVED = 8  # Comparing with so many is faster than counting along a mask.


def _positions(name: str, indices: ArrayLike) -> Value:
    """Integer indices. NumPy's stay on the host, where it can be seen whether any is negative."""
    indices = indices if isinstance(indices, np.ndarray) else as_array(name, indices)
    return indices.astype(np.int32) if indices.dtype == dtypes.bool_ else indices


def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: None = None,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Pick elements along one axis by their positions.

    Args:
        a: The array.
        indices: An array of integers. Negative ones count from the end.
        axis: The axis to index. With None, the array is flattened first.
        out: Must be None, since arrays are immutable.
        mode: What a position out of range gives: `fill_value` by default, the nearest element with
            "clip", or the element counted round again with "wrap". It never raises.
        unique_indices: A promise that no position is repeated.
        indices_are_sorted: A hint, which changes nothing.
        fill_value: The value for a position out of range. For floats it is NaN by default.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array in which the axes of `indices` replace `axis`.

    Examples:
        >>> jnp.take(jnp.array([10.0, 20.0, 30.0]), jnp.array([2, 0, 5]))
        Array([30., 10., nan], dtype=float32)
    """
    reject_out("take", out)
    require_choice("The mode of take", mode, (None, "fill", "clip", "wrap"))
    (a, axis), indices = axis_or_flat(as_array("take", a), axis), _positions("take", indices)
    if a.shape[axis] == 0 and indices.size != 0:
        raise IndexError(
            explain("Cannot do a non-empty jnp.take() from an empty axis.", "Check the shape.")
        )
    if mode == "wrap":
        indices, mode = (
            strong(as_array("take", indices), dtypes.canonicalize(int)) % a.shape[axis],
            "clip",
        )
    selection = Selection(a.shape, (slice(None),) * axis + (indices,))
    return selection.read(a, mode, fill_value, wrap=mode != "clip")


def _along_axis(name: str, arr: Value, indices: Value, axis: int, wrap: bool) -> tuple[Value, ...]:
    """The index expression that takes `indices` along `axis`, and all of each other axis."""
    if indices.dtype not in dtypes.INTEGERS:
        raise TypeError(explain(f"{name} got indices of dtype {indices.dtype}.", "Use integers."))
    if indices.ndim != arr.ndim:
        problem = f"{name} got indices of rank {indices.ndim} for an array of rank {arr.ndim}."
        raise ValueError(explain(problem, "Add axes of size 1 to the indices."))
    broadcast_shapes(replaced(arr.shape, axis, 1), indices.shape)
    ones = (1,) * arr.ndim
    index = [positions_along(replaced(ones, d, n), d) for d, n in enumerate(arr.shape) if d != axis]
    return inserted(index, axis, wrap_negative(indices, arr.shape[axis]) if wrap else indices)


def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: Any = None,
    fill_value: Any = None,
    *,
    wrap_negative_indices: bool | None = None,
    out_sharding: Any = None,
) -> Array:
    """Index each line along an axis with the matching line of `indices`.

    Args:
        arr: The array.
        indices: Integers with the rank of `arr`, such as `argsort` gives. The other axes broadcast.
        axis: The axis to index. With None, the array is flattened first.
        mode: What a position out of range gives: `fill_value` by default, or the nearest element
            with "clip".
        fill_value: The value for a position out of range. For floats it is NaN by default.
        wrap_negative_indices: Whether negative positions count from the end, as they do by default.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array with the size of `indices` along `axis`.

    Examples:
        >>> scores = jnp.array([[1, 2, 3], [4, 5, 6]])
        >>> jnp.take_along_axis(scores, jnp.array([[2], [0]]), axis=1)
        Array([[3],
               [4]], dtype=int32)
    """
    arr, axis = axis_or_flat(as_array("take_along_axis", arr), axis)
    indices, wrap = as_array("take_along_axis", indices), wrap_negative_indices is not False
    index = _along_axis("take_along_axis", arr, indices, axis, wrap)
    return Selection(arr.shape, index).read(arr, mode, fill_value, wrap=False)


def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    inplace: bool = True,
    *,
    mode: Any = None,
) -> Array:
    """A copy of `arr` with `values` at the places that `take_along_axis` would read."""
    require_copy("put_along_axis", inplace)
    arr = as_array("put_along_axis", arr)
    lines, axis = axis_or_flat(arr, axis)
    index = _along_axis("put_along_axis", lines, as_array("put_along_axis", indices), axis, True)
    return reshape(update(lines, index, values, "set", mode, wrap=False), arr.shape)


def put(
    a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str | None = None, *, inplace: bool = True
) -> Array:
    """A copy of `a` with `v`, repeated as needed, at the flat positions `ind`."""
    require_copy("put", inplace)
    require_choice("The mode of put", mode, (None, "clip", "wrap"))
    a, ind, v = as_array("put", a), ravel(ind), ravel(v)
    if 0 in (a.size, ind.size, v.size):
        return a
    ind = ind % a.size if mode == "wrap" else clip(ind, 0, a.size - 1) if mode == "clip" else ind
    return reshape(ravel(a).at[ind].set(resize(v, ind.shape)), a.shape)


def repeat(
    a: ArrayLike,
    repeats: ArrayLike,
    axis: int | None = None,
    *,
    total_repeat_length: int | None = None,
    out_sharding: Any = None,
) -> Array:
    """Repeat each element of an array.

    Args:
        a: The array.
        repeats: One count for all elements, or a count for each along `axis`.
        axis: The axis to repeat along. With None, the array is flattened first.
        total_repeat_length: The size of the result along `axis`, to which it is cut or padded. It
            is needed if `repeats` is traced.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array that differs from `a` in the size of that axis.

    Examples:
        >>> jnp.repeat(jnp.array([7, 8]), jnp.array([1, 3]))
        Array([7, 8, 8, 8], dtype=int32)
    """
    a, axis = axis_or_flat(as_array("repeat", a), axis)
    length = a.shape[axis]
    if total_repeat_length is not None:
        owners = repeated_positions(broadcast_to(asarray(repeats), [length]), total_repeat_length)
        if length == 0:
            return filled(a, 0, replaced(a.shape, axis, 0))
        return take(a, owners, axis, mode="clip")
    repeats = concrete(repeats, "repeat without `total_repeat_length`")
    if np.ndim(repeats) == 0:
        count = as_size(repeats)
        return reshape(batch_at(a, None, count, axis + 1), replaced(a.shape, axis, length * count))
    return take(a, np.repeat(np.arange(length), np.asarray(repeats)), axis, mode="clip")


def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: Any = 0,
    out: None = None,
) -> Array:
    """The slices along `axis` for which `condition` holds. While tracing it needs `size`."""
    reject_out("compress", out)
    a, axis = axis_or_flat(as_array("compress", a), axis)
    (kept,) = nonzero(condition, size=size, fill_value=a.shape[axis])
    if size is None and np.ndim(condition) and np.asarray(condition)[a.shape[axis] :].any():
        raise ValueError(
            explain("condition contains entries that are out of bounds", "Shorten it.")
        )
    return take(strong(a), kept, axis, fill_value=fill_value)


def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: Any = 0
) -> Array:
    """The elements for which `condition` holds. While tracing it needs `size`."""
    return compress(ravel(condition), ravel(arr), size=size, fill_value=fill_value)


def _without(removed: Value, length: int) -> Value:
    """The positions up to `length` that are not among these distinct ones."""
    count = length - removed.size
    if not is_static(removed.size) or removed.size > _FEW_REMOVED:
        return flatnonzero(filled(True, True, [length]).at[removed].set(False), size=count)
    kept, removed = arange(count), wrap_negative(removed, length)
    for position in sorted_together(removed, axis=0)[0]:
        kept = kept + ((position >= 0) & (kept >= position))
    return kept


def delete(
    arr: ArrayLike, obj: Any, axis: int | None = None, *, assume_unique_indices: bool = False
) -> Array:
    """Leave out positions along `axis`. Traced ones need `assume_unique_indices`."""
    arr, axis = axis_or_flat(as_array("delete", arr), axis)
    length = arr.shape[axis]
    kept: Value
    if isinstance(obj, Tracer) and assume_unique_indices and obj.dtype in dtypes.INTEGERS:
        kept = _without(obj.ravel(), length)
    else:
        obj = obj if isinstance(obj, slice) else np.asarray(concrete(obj, "delete"))
        kept = np.delete(np.arange(length), obj)
        runs = np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1)
        if kept.size and len(runs) <= _MOST_RUNS:
            pieces = [slice_in_dim(arr, int(x[0]), int(x[-1]) + 1, axis=axis) for x in runs]
            return concatenate(pieces, axis)
    return take(arr, kept, axis, mode="clip")
