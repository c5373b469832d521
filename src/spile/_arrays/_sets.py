"""Arrays as sets. While tracing, a result whose length depends on the data needs a `size`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from spile._arrays._conversion import asarray
from spile._arrays._creation import arange, zeros_like
from spile._arrays._joining import concatenate
from spile._arrays._operands import as_array, promote, strong
from spile._arrays._selection import bincount, flatnonzero, where
from spile._arrays._shapes import axis_or_flat, moveaxis, ravel
from spile._arrays._sorting import argsort, lexsort, searchsorted, sort
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.ir.sizes import is_static
from spile._impl.ops.arguments import require_choice
from spile._impl.ops.shape import filled, pad_in_dim
from spile._impl.trace.basic import reshape
from spile._impl.trace.core import Value
from spile._native import Array


def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: str = "auto",
) -> Array:
    """Whether each element is among `test_elements`."""
    require_choice("method", method, ("auto", "compare_all", "binary_search", "sort"))
    element, known = promote("isin", element, ravel(test_elements))
    is_short = not is_static(known.size) or known.size <= 32
    if method == "compare_all" or is_short or known.dtype == dtypes.key:  # Keys have no order.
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
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Any:
    """Find the distinct values of an array, in ascending order.

    Args:
        ar: The array.
        return_index: Whether to return the position at which each value first occurs.
        return_inverse: Whether to return, for each element, the position of its value in the
            result.
        return_counts: Whether to return how often each value occurs.
        axis: If given, whole slices along this axis are compared. Otherwise the array is flattened.
        equal_nan: Whether all NaNs count as one value.
        size: The length to which the result is cut or padded. It is needed under `jit` and `vmap`,
            where shapes cannot depend on values.
        fill_value: What the result is padded with, by default the smallest value.
        sorted: Ignored. The result is always sorted.

    Returns:
        The values, or a tuple of them and of the other arrays that were asked for, in the order
        above.

    Examples:
        >>> jnp.unique(jnp.array([7, 5, 7, 7]), return_counts=True)
        (Array([5, 7], dtype=int32), Array([1, 3], dtype=int32))
    """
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


class UniqueAllResult(NamedTuple):
    values: Value
    indices: Value
    inverse_indices: Value
    counts: Value


class UniqueCountsResult(NamedTuple):
    values: Value
    counts: Value


class UniqueInverseResult(NamedTuple):
    values: Value
    inverse_indices: Value


def unique_all(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueAllResult:
    """All the results of `unique`, with every NaN distinct."""
    return UniqueAllResult(
        *unique(x, True, True, True, equal_nan=False, size=size, fill_value=fill_value)
    )


def unique_counts(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueCountsResult:
    """The distinct values, and how often each occurs."""
    return UniqueCountsResult(
        *unique(x, return_counts=True, equal_nan=False, size=size, fill_value=fill_value)
    )


def unique_inverse(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueInverseResult:
    """The distinct values, and which of them each element is."""
    return UniqueInverseResult(
        *unique(x, return_inverse=True, equal_nan=False, size=size, fill_value=fill_value)
    )


def unique_values(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> Array:
    """The distinct values, with every NaN distinct."""
    return unique(x, equal_nan=False, size=size, fill_value=fill_value)


def union1d(
    ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> Array:
    """The values that are in either array, in order."""
    return unique(concatenate([ar1, ar2], None), size=size, fill_value=fill_value)


def _distinct(
    values: Value, keep: Value, size: int | None, fill_value: ArrayLike | None
) -> tuple[Value, Value]:
    """The distinct `values` for which `keep` holds, in order, and where each first occurs."""
    if values.size == 0:
        return filled(values, fill_value or 0, [size or 0]), zeros_like(values, int, size or 0)
    order = argsort(values)
    ordered = values[order]
    later, earlier = ordered[1:], ordered[:-1]
    is_first = pad_in_dim((later != earlier) & (earlier == earlier), True, 0, (1, 0, 0))
    found = flatnonzero(is_first & keep[order], size=size, fill_value=values.size)
    return _padded(ordered, found, fill_value), _padded(order, found, values.size)


def _padded(values: Value, positions: Value, fill_value: ArrayLike | None) -> Value:
    """`values[positions]`, with `fill_value`, or else the first result, for those out of range."""
    taken = values[positions]
    filler = taken[:1] if fill_value is None else asarray(fill_value).astype(values.dtype)
    return where(positions < values.size, taken, filler)


def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Any:
    """The values that are in both arrays, in order, and perhaps where each first has them."""
    ar1, ar2 = promote("intersect1d", ravel(ar1), ravel(ar2))
    ar1 = ar1 if size is None else strong(ar1)
    values, first = _distinct(ar1, isin(ar1, ar2), size, fill_value)
    if not return_indices:
        return values
    return values, first, _distinct(ar2, isin(ar2, ar1), size, fill_value)[1]


def setdiff1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The values of `ar1` that are not in `ar2`. They are sorted, unless `assume_unique`."""
    ar1, fill_value = ravel(ar1), 0 if fill_value is None else fill_value
    keep = isin(ar1, ar2, invert=True)
    if assume_unique and ar1.size:
        return _padded(ar1, flatnonzero(keep, size=size, fill_value=ar1.size), fill_value)
    return _distinct(ar1, keep, size, fill_value)[0]


def setxor1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The values that are in exactly one of the arrays, in order."""
    shared = concatenate([isin(ar1, ar2), isin(ar2, ar1)], None)
    return _distinct(concatenate([ar1, ar2], None), ~shared, size, fill_value)[0]
