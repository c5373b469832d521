"""Sorting, and searching what is sorted. NaN counts as the largest value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._arrays._conversion import asarray
from spile._arrays._operands import TO_INEXACT, as_array, lifted, promote, strong
from spile._arrays._selection import where
from spile._arrays._shapes import axis_or_flat
from spile._arrays._taking import take, take_along_axis
from spile._impl.api.control_flow.loops import scan
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ir.sizes import is_static
from spile._impl.ops.arguments import (
    normalize_axis,
    requested_dtype,
    require_choice,
)
from spile._impl.ops.compare import select
from spile._impl.ops.indexing import gather
from spile._impl.ops.shape import filled
from spile._impl.ops.sorting import (
    partitioned,
    permute,
    sorted_together,
    sorting_order,
)
from spile._impl.trace.basic import reshape
from spile._impl.trace.checks import require_int32_positions
from spile._impl.trace.core import Value
from spile._native import Array

_MOST_KEYS = 32  # Of a `lexsort`, that each get code of their own.


def _operand(name: str, a: ArrayLike, axis: Any, kind: Any, order: Any) -> Any:
    if kind is not None or order is not None:
        problem = f"The 'kind' and 'order' arguments of {name} are not supported."
        raise TypeError(explain(problem, "Leave them out: every sort is stable."))
    return axis_or_flat(as_array(name, a), axis)


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    """Put the values in order along an axis. NaN counts as the largest.

    Args:
        a: The array.
        axis: The axis to sort along. With None, the array is flattened first.
        kind: Must be None. Use `stable`.
        order: Must be None.
        stable: Whether equal values must keep their order.
        descending: Whether the largest comes first.

    Returns:
        A sorted copy.

    Examples:
        >>> jnp.sort(jnp.array([3, 1, 2]))
        Array([1, 2, 3], dtype=int32)
    """
    a, along = _operand("sort", a, axis, kind, order)
    return sorted_together(a, axis=along, descending=descending, is_stable=stable)[0]


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: DTypeLike | None = None,
) -> Array:
    """Find the positions that put the values in order.

    Args:
        a: The array.
        axis: The axis to sort along. With None, the array is flattened first.
        kind: Must be None. Use `stable`.
        order: Must be None.
        stable: Whether equal values must keep their order.
        descending: Whether the largest comes first.
        dtype: The integer dtype of the result.

    Returns:
        Integers for which `take_along_axis` gives the sorted array.

    Examples:
        >>> jnp.argsort(jnp.array([30, 10, 20]))
        Array([1, 2, 0], dtype=int32)
    """
    a, along = _operand("argsort", a, axis, kind, order)
    return strong(sorting_order(a, axis=along, descending=descending), requested_dtype(dtype, int))


def lexsort(
    keys: Sequence[ArrayLike] | Array | np.ndarray, axis: int = -1, *, batch_size: int = 16
) -> Array:
    """The positions that sort by several keys, of which the last matters most."""
    if getattr(keys, "ndim", 0) > 1 and len(keys) > _MOST_KEYS:
        return strong(_order_by_many(as_array("lexsort", keys), axis), dtypes.canonicalize(int))
    arrays = [as_array("lexsort", key) for key in keys]
    if not arrays:
        raise TypeError(explain("lexsort got no keys.", "Pass one or more."))
    if len({key.shape for key in arrays}) > 1:
        raise ValueError(explain("all keys need to be the same shape", "Broadcast them first."))
    if arrays[0].ndim == 0:
        return asarray(0, int)
    order = sorting_order(*reversed(arrays), axis=normalize_axis(axis, arrays[0].ndim))
    return strong(order, dtypes.canonicalize(int))


def _order_by_many(keys: Value, axis: int) -> Value:
    """A loop of stable sorts, so that the code does not grow with the number of keys."""
    axis = normalize_axis(axis, keys.ndim - 1)

    def step(order: Value, key: Value) -> tuple[Value, None]:
        return permute(order, sorting_order(permute(key, order, axis), axis=axis), axis), None

    return scan(step, sorting_order(keys[0], axis=axis), keys[1:])[0]


def sort_complex(a: ArrayLike) -> Array:
    """Sort along the last axis, and convert to complex numbers."""
    a = lifted("sort_complex", sort(a), TO_INEXACT)
    return strong((strong(a, dtypes.float32) if a.dtype in dtypes.FLOAT8S else a) + 0j)


def partition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """Put element `kth` in its sorted place, with none larger before it and none smaller after."""
    a, axis = _operand("partition", a, axis, None, None)
    return partitioned(a, kth=normalize_axis(kth, a.shape[axis]), axis=axis, positions=False)


def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """The positions that `partition` the array."""
    a, axis = _operand("argpartition", a, axis, None, None)
    return partitioned(a, kth=normalize_axis(kth, a.shape[axis]), axis=axis, positions=True)


def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: str = "left",
    sorter: ArrayLike | None = None,
    *,
    method: str = "scan",
) -> Array:
    """Find where values would be inserted into a sorted vector to keep it sorted.

    Args:
        a: A vector in ascending order.
        v: The values to look for.
        side: Whether a value goes to the "left" or the "right" of those that equal it.
        sorter: The positions that sort `a`, if it is not sorted.
        method: "scan", "scan_unrolled", "sort" or "compare_all". All give the same result.

    Returns:
        Integers from 0 to `len(a)`, shaped like `v`.

    Examples:
        >>> jnp.searchsorted(jnp.array([10, 20, 30]), jnp.array([5, 20, 25]))
        Array([0, 1, 2], dtype=int32)
    """
    require_choice("side", side, ("left", "right"))
    require_choice("method", method, ("scan", "scan_unrolled", "sort", "compare_all"))
    a, v = promote("searchsorted", a, v)
    if a.ndim != 1:
        raise ValueError(
            explain(f"searchsorted got an array of shape {a.shape}.", "Pass a vector.")
        )
    require_int32_positions("searchsorted", a.size)
    a = a if sorter is None else take(a, sorter)

    def precedes(x: Value, value: Value) -> Value:
        before = x < value if side == "left" else x <= value
        if a.dtype not in dtypes.INEXACT:
            return before
        return before | ((value != value) & (x == x) if side == "left" else value != value)

    if method == "compare_all" or not is_static(a.size):
        return precedes(a, v[..., None]).sum(-1, dtypes.int32)
    # The answer lies in low .. low + span, and every step halves the span without a branch.
    low, span = filled(np.int32(0), 0, v.shape), a.size
    while span:
        step = (span + 1) // 2
        probe = reshape(gather(a, [low + (step - 1)], [0], [1]), v.shape)
        low, span = select(precedes(probe, v), low + step, low), span - step
    return low


def digitize(
    x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str | None = None
) -> Array:
    """The bin into which each value falls, for edges that rise or fall."""
    bins = as_array("digitize", bins)
    options: dict[str, Any] = {"side": "left" if right else "right", "method": method or "scan"}
    rising = searchsorted(bins, x, **options)
    if bins.size == 0:
        return rising
    return where(bins[-1] >= bins[0], rising, bins.size - searchsorted(bins[::-1], x, **options))


def top_k(
    a: ArrayLike, k: int, /, *, axis: int = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Array, Array]:
    """The `k` largest or smallest elements along an axis, always in order, and their positions."""
    require_choice("The mode of top_k", mode, ("largest", "smallest"))
    a = as_array("top_k", a)
    axis = normalize_axis(axis, a.ndim)
    if not 0 <= k <= a.shape[axis]:
        problem = f"top_k cannot take {k} elements from an axis of size {a.shape[axis]}."
        raise ValueError(explain(problem, "Give a k from 0 to that size."))
    positions = argsort(a, axis, descending=mode == "largest")[(slice(None),) * axis + (slice(k),)]
    return take_along_axis(a, positions, axis), positions
