"""Sorting, and searching what is sorted. NaN counts as the largest value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.sizes import is_static
from spile._impl.ops.arguments import (
    normalize_axis,
    requested_dtype,
    require_choice,
)
from spile._impl.ops.compare import select
from spile._impl.ops.indexing import gather
from spile._impl.ops.shape import filled, pad_in_dim
from spile._impl.ops.sorting import ordering_keys, permute, stable_order
from spile._impl.trace.basic import reshape
from spile._impl.trace.core import Value
from spile.numpy._conversion import asarray
from spile.numpy._creation import arange, zeros_like
from spile.numpy._operands import ArrayLike, as_array, promote, strong
from spile.numpy._selection import bincount, flatnonzero, take, where
from spile.numpy._shapes import axis_or_flat, moveaxis, ravel


def _order(name: str, a: ArrayLike, axis: Any, kind: Any, order: Any, descending: bool) -> Any:
    if kind is not None or order is not None:
        problem = f"The 'kind' and 'order' arguments of {name} are not supported."
        raise TypeError(explain(problem, "Leave them out: every sort is stable."))
    a, axis = axis_or_flat(as_array(name, a), axis)
    return a, stable_order(ordering_keys(a), axis, descending), axis


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Value:
    """The values in order along `axis`."""
    return permute(*_order("sort", a, axis, kind, order, descending))


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: Any = None,
) -> Value:
    """The positions that sort the array. Equal values keep their order."""
    return strong(
        _order("argsort", a, axis, kind, order, descending)[1], requested_dtype(dtype, int)
    )


def lexsort(keys: Sequence[ArrayLike], axis: int = -1) -> Value:
    """The positions that sort by several keys, of which the last matters most."""
    arrays = [as_array("lexsort", key) for key in keys]
    if not arrays:
        raise TypeError(explain("lexsort got no keys.", "Pass one or more."))
    if len({key.shape for key in arrays}) > 1:
        raise ValueError(explain("all keys need to be the same shape", "Broadcast them first."))
    if arrays[0].ndim == 0:
        return asarray(0, int)
    unsigned = [part for key in reversed(arrays) for part in ordering_keys(key)]
    return strong(
        stable_order(unsigned, normalize_axis(axis, arrays[0].ndim)), dtypes.canonicalize(int)
    )


def partition(a: ArrayLike, kth: int, axis: int = -1) -> Value:
    """Put element `kth` in its sorted place, with none larger before it and none smaller after."""
    return permute(
        a := as_array("partition", a), argpartition(a, kth, axis), normalize_axis(axis, a.ndim)
    )


def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> Value:
    """The positions that `partition` the array."""
    a, order, axis = _order("argpartition", a, axis, None, None, False)
    normalize_axis(kth, a.shape[axis])
    return order


def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: str = "left",
    sorter: ArrayLike = None,
    *,
    method: str = "scan",
) -> Value:
    """Where each of `v` would be inserted into the sorted vector `a`."""
    require_choice("side", side, ("left", "right"))
    require_choice("method", method, ("scan", "scan_unrolled", "sort", "compare_all"))
    a, v = promote("searchsorted", a, v)
    if a.ndim != 1:
        raise ValueError(
            explain(f"searchsorted got an array of shape {a.shape}.", "Pass a vector.")
        )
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
) -> Value:
    """The bin into which each value falls, for edges that rise or fall."""
    bins = as_array("digitize", bins)
    options: dict[str, Any] = {"side": "left" if right else "right", "method": method or "scan"}
    rising = searchsorted(bins, x, **options)
    if bins.size == 0:
        return rising
    return where(bins[-1] >= bins[0], rising, bins.size - searchsorted(bins[::-1], x, **options))


def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: str = "auto",
) -> Value:
    """Whether each element is among `test_elements`."""
    require_choice("method", method, ("auto", "compare_all", "binary_search", "sort"))
    element, known = promote("isin", element, ravel(test_elements))
    if method == "compare_all" or not is_static(known.size) or known.size <= 32:
        found = (element[..., None] == known).any(-1)
    else:
        known = sort(known)
        found = known[searchsorted(known, element)] == element
    return ~found if invert else found


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike = None,
    sorted: bool = True,
) -> Any:
    """The distinct values, or slices along `axis`, in order. While tracing it needs `size`."""
    ar = as_array("unique", ar)
    items, along = axis_or_flat(ar, axis)
    items = moveaxis(items, along, 0)
    count = items.shape[0]
    rows = reshape(items, (count, math.prod(items.shape[1:])))
    order = lexsort(rows.T[::-1]) if rows.size else arange(count)
    later, earlier = rows[order][1:], rows[order][:-1]
    differs = later != earlier
    if equal_nan:
        differs &= (later == later) | (earlier == earlier)
    is_first = pad_in_dim(differs.any(1), True, 0, (min(count, 1), 0, 0))
    starts = flatnonzero(is_first, size=size, fill_value=count)
    index = order[where(starts < count, starts, 0)] if count else zeros_like(starts)
    values = items[index] if count else filled(items, 0, starts.shape + items.shape[1:])
    if size is not None and fill_value is not None:
        present = reshape(starts < count, starts.shape + (1,) * (items.ndim - 1))
        values = where(present, values, asarray(fill_value, values.dtype))
    groups = is_first.cumsum() - 1
    results = [moveaxis(values, 0, along)]
    if return_index:
        results.append(index)
    if return_inverse:
        inverse = zeros_like(groups).at[order].set(groups, unique_indices=True)
        results.append(reshape(inverse, ar.shape) if axis is None else inverse)
    if return_counts:
        results.append(bincount(groups, length=starts.size))
    return results[0] if len(results) == 1 else tuple(results)
