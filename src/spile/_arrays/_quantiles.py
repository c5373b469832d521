"""Quantiles and medians."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from spile._arrays._arithmetic import ceil, floor
from spile._arrays._creation import zeros
from spile._arrays._operands import (
    TO_INEXACT,
    as_array,
    lifted,
    reject_out,
    strong,
)
from spile._arrays._reductions import Axis
from spile._arrays._selection import where
from spile._arrays._shapes import broadcast_to, expand_dims, moveaxis, ravel
from spile._arrays._sorting import argsort, sort
from spile._arrays._taking import take_along_axis
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import normalize_axes, require_choice
from spile._impl.ops.pointwise import named
from spile._impl.ops.reductions import merge_axes
from spile._impl.trace.core import Value
from spile._native import Array

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf")


def _interpolated(ordered: Value, q: Value, count: Value, method: str) -> Value:
    """Quantiles of the first `count` elements of each sorted row."""

    def at(position: Value) -> Value:
        position = broadcast_to(position.clip(0, count - 1), (*ordered.shape[:-1], q.size))
        return take_along_axis(ordered, position.astype(int), -1, "clip")

    position = q * (count - 1)
    low, high, fraction = at(floor(position)), at(ceil(position)), position - floor(position)
    if method == "linear":
        return low * (1 - fraction) + high * fraction
    if method == "midpoint":
        return (low + high) * 0.5
    if method == "inverted_cdf":
        return at(ceil(q * count) - 1)
    if method == "nearest":
        return where(fraction <= 0.5, low, high)
    return low if method == "lower" else high


def _weighted(rows: Value, q: Value, weights: Value) -> Value:
    order = argsort(rows)
    totals = take_along_axis(where(rows == rows, weights, 0), order).cumsum(-1)[..., None, :]
    position = (totals < q[:, None] * totals[..., -1:]).sum(-1)
    return take_along_axis(take_along_axis(rows, order), position, -1, "clip")


def _quantile(
    name: str,
    a: ArrayLike,
    q: ArrayLike,
    axis: Axis,
    method: str,
    keepdims: bool,
    weights: ArrayLike | None,
) -> Value:
    require_choice(f"The method of {name}", method, _METHODS)
    a, q = lifted(name, a, TO_INEXACT), lifted(name, q, TO_INEXACT)
    if a.dtype in dtypes.COMPLEXES or q.ndim > 1:
        problem = f"{name} got an array of dtype {a.dtype} and a q of shape {q.shape}."
        raise ValueError(explain(problem, "Pass real values, and a scalar or a vector as q."))
    axes = normalize_axes(axis, a.ndim)
    rows, levels = merge_axes(a, axes), ravel(q)
    levels = strong(levels, dtypes.float32) if q.dtype.itemsize < 4 else levels
    if weights is not None:
        require_choice(f"With weights, the method of {name}", method, ("inverted_cdf",))
        weights = as_array(name, weights)
        weights = merge_axes(weights, axes) if weights.shape == a.shape else ravel(weights)
        out = _weighted(rows, levels, weights)
    elif rows.shape[-1] == 0:
        out = zeros((*rows.shape[:-1], q.size)) + math.nan
    else:
        out = _interpolated(sort(rows), levels, (rows == rows).sum(-1, keepdims=True), method)
    if not name.startswith("nan"):
        out = where((rows != rows).any(-1, keepdims=True), math.nan, out)
    out = moveaxis(strong(out, a.dtype), -1, 0)
    out = out if q.ndim else out[0]
    return expand_dims(out, [d + q.ndim for d in axes]) if keepdims else out


def _quantile_function(name: str, whole: int, doc: str) -> Callable[..., Array]:
    def function(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axis = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
        out_sharding: Any = None,
    ) -> Array:
        reject_out(name, out)
        return _quantile(name, a, as_array(name, q) / whole, axis, method, keepdims, weights)

    return named(function, name, doc)


quantile = _quantile_function("quantile", 1, "The value below which the fraction `q` lies.")
percentile = _quantile_function("percentile", 100, "The value below which `q` percent lie.")
nanquantile = _quantile_function("nanquantile", 1, "`quantile` of what is not NaN.")
nanpercentile = _quantile_function("nanpercentile", 100, "`percentile` of what is not NaN.")


def median(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """The middle value, or the mean of the two."""
    return quantile(a, 0.5, axis, out, method="midpoint", keepdims=keepdims)


def nanmedian(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """`median` of what is not NaN."""
    return nanquantile(a, 0.5, axis, out, method="midpoint", keepdims=keepdims)
