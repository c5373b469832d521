"""Reductions that leave NaN out."""

from __future__ import annotations

import math
from typing import Any

from spile._arrays import _reductions
from spile._arrays._operands import as_array
from spile._arrays._reductions import Axis
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.ops.compare import select
from spile._impl.ops.transcendental import sqrt
from spile._impl.trace.core import Value
from spile._native import Array


def _replacing(name: str, a: ArrayLike, value: float) -> Value:
    a = as_array(name, a)
    if a.dtype not in dtypes.INEXACT:
        return a
    limit = dtypes.infinity(a.dtype)
    return select(a != a, min(max(value, -limit), limit), a)


def _present(name: str, a: ArrayLike, where: ArrayLike | None) -> Value:
    a = as_array(name, a)
    return a == a if where is None else (a == a) & where


def nansum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The sum of what is not NaN."""
    return _reductions.sum(_replacing("nansum", a, 0), axis, dtype, out, keepdims, initial, where)


def nanprod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The product of what is not NaN."""
    return _reductions.prod(_replacing("nanprod", a, 1), axis, dtype, out, keepdims, initial, where)


def nancumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """The running sum, in which NaN counts as 0."""
    return _reductions.cumsum(_replacing("nancumsum", a, 0), axis, dtype, out)


def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """The running product, in which NaN counts as 1."""
    return _reductions.cumprod(_replacing("nancumprod", a, 1), axis, dtype, out)


def _unless_all_nan(
    a: ArrayLike, axis: Axis, keepdims: bool | None, result: Value, otherwise: float
) -> Value:
    a = as_array("nanmax", a)
    if a.dtype not in dtypes.INEXACT:
        return result
    return select((a == a).any(axis, keepdims=bool(keepdims)), result, otherwise)


def nanmax(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The maximum of what is not NaN, or NaN if there is nothing else."""
    largest = _reductions.max(
        _replacing("nanmax", a, -math.inf), axis, out, keepdims, initial, where
    )
    return _unless_all_nan(a, axis, keepdims, largest, math.nan) if initial is None else largest


def nanmin(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The minimum of what is not NaN, or NaN if there is nothing else."""
    smallest = _reductions.min(
        _replacing("nanmin", a, math.inf), axis, out, keepdims, initial, where
    )
    return _unless_all_nan(a, axis, keepdims, smallest, math.nan) if initial is None else smallest


def nanargmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The position of the first maximum that is not NaN, or -1."""
    position = _reductions.argmax(_replacing("nanargmax", a, -math.inf), axis, out, keepdims)
    return _unless_all_nan(a, axis, keepdims, position, -1)


def nanargmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The position of the first minimum that is not NaN, or -1."""
    position = _reductions.argmin(_replacing("nanargmin", a, math.inf), axis, out, keepdims)
    return _unless_all_nan(a, axis, keepdims, position, -1)


def nanmean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """The mean of what is not NaN."""
    return _reductions.mean(a, axis, dtype, out, keepdims, where=_present("nanmean", a, where))


def nanvar(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    *,
    correction: Any = None,
) -> Array:
    """The variance of what is not NaN."""
    # A NaN that is only masked would still reach the derivative, times zero.
    numbers, where = _replacing("nanvar", a, 0), _present("nanvar", a, where)
    return _reductions.var(
        numbers, axis, dtype, out, ddof, keepdims, where=where, mean=mean, correction=correction
    )


def nanstd(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    *,
    correction: Any = None,
) -> Array:
    """The square root of `nanvar`."""
    return sqrt(nanvar(a, axis, dtype, out, ddof, keepdims, where, mean, correction=correction))
