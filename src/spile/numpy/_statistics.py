"""Quantiles, covariances and histograms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ops.arguments import normalize_axes, requested_dtype, require_choice, static_size
from spile._impl.ops.elementwise import complex_p
from spile._impl.ops.pointwise import named
from spile._impl.ops.reductions import merge_axes
from spile._impl.trace.core import Value
from spile.numpy._arithmetic import ceil, floor
from spile.numpy._conversion import asarray
from spile.numpy._creation import linspace, zeros
from spile.numpy._elementary import sqrt
from spile.numpy._joining import concatenate, stack
from spile.numpy._operands import (
    TO_INEXACT,
    ArrayLike,
    as_array,
    lifted,
    promote,
    reject_out,
    strong,
)
from spile.numpy._reductions import Axis, average
from spile.numpy._selection import take_along_axis, where
from spile.numpy._shapes import atleast_2d, broadcast_to, expand_dims, moveaxis, ravel
from spile.numpy._sorting import argsort, searchsorted, sort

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
    return (
        where(fraction <= 0.5, low, high)
        if method == "nearest"
        else low
        if method == "lower"
        else high
    )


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
    weights: ArrayLike,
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


def _quantile_function(name: str, whole: int, doc: str) -> Callable[..., Value]:
    def function(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axis = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike = None,
        out_sharding: Any = None,
    ) -> Value:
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
) -> Value:
    """The middle value, or the mean of the two."""
    return quantile(a, 0.5, axis, out, method="midpoint", keepdims=keepdims)


def nanmedian(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Value:
    """`median` of what is not NaN."""
    return nanquantile(a, 0.5, axis, out, method="midpoint", keepdims=keepdims)


def _variables(m: Value, rowvar: bool) -> Value:
    if m.ndim > 2:
        raise ValueError(explain(f"cov got an array of shape {m.shape}.", "Pass at most a matrix."))
    return atleast_2d(m) if rowvar or m.ndim < 2 else m.T


def _observation_weights(weights: ArrayLike, count: int) -> Value:
    weights = as_array("cov", weights)
    if weights.shape != (count,):
        problem = f"cov got weights of shape {weights.shape} for {count} observations."
        raise RuntimeError(explain(problem, "Give one weight for each."))
    return abs(weights)


def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    dtype: Any = None,
) -> Value:
    """The covariance matrix of variables, which are rows unless `rowvar` is False."""
    given = promote("cov", *([m] if y is None else [m, y]), lift=TO_INEXACT)
    rows = concatenate([_variables(x, rowvar) for x in given], dtype=requested_dtype(dtype))
    count, ddof = rows.shape[1], int(not bias) if ddof is None else ddof
    if fweights is not None and as_array("cov", fweights).dtype not in dtypes.INTEGERS:
        raise TypeError(explain("fweights must be integer.", "Use aweights for other weights."))
    frequency, accuracy = (
        1 if w is None else _observation_weights(w, count).astype(rows.dtype)
        for w in (fweights, aweights)
    )
    weights = broadcast_to(frequency * accuracy, count)
    centred = rows - average(rows, 1, weights, keepdims=True)
    total = weights.sum()
    freedom = total - ddof * (weights * accuracy).sum() / total
    return ((centred * weights) @ centred.conj().T / freedom).squeeze()


def corrcoef(x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, dtype: Any = None) -> Value:
    """Pearson's correlation coefficients."""
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    deviation = sqrt(c.diagonal().real)
    c = c / deviation[:, None] / deviation
    return (
        complex_p.bind(c.real.clip(-1, 1), c.imag.clip(-1, 1))
        if c.dtype in dtypes.COMPLEXES
        else c.clip(-1, 1)
    )


def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike = None
) -> Value:
    """The edges of `bins` equal bins over `range` or the data, or else `bins` itself."""
    if isinstance(bins, str):
        raise TypeError(explain("The number of bins cannot depend on the data.", "Give a number."))
    a = strong(lifted("histogram", a, TO_INEXACT))
    if np.ndim(bins) == 1:
        return asarray(bins, a.dtype)
    limits = asarray([a.min(), a.max()] if range is None else range, a.dtype)
    if limits.shape != (2,):
        raise ValueError(explain(f"A histogram's range cannot be {range}.", "Give two numbers."))
    margin = where(limits[0] == limits[1], 0.5, 0)
    return linspace(
        limits[0] - margin, limits[1] + margin, static_size(bins, "The number of bins") + 1
    )


def _count(
    columns: Sequence[Value], edges: Sequence[Value], weights: ArrayLike, density: bool | None
) -> Value:
    weights = as_array("histogram", 1 if weights is None else weights)
    if weights.shape not in ((), columns[0].shape):
        raise ValueError(
            explain(
                f"A histogram got weights of shape {weights.shape}.", "Give one for each sample."
            )
        )
    # The last bin includes its upper edge.
    index = tuple(
        where(x == e[-1], e.size - 2, searchsorted(e, x, "right") - 1)
        for x, e in zip(columns, edges, strict=True)
    )
    counts = zeros([e.size - 1 for e in edges], weights.dtype)
    counts = counts.at[index].add(weights, wrap_negative_indices=False)
    if density:
        counts = counts / counts.sum()
        for axis, e in enumerate(edges):
            counts = counts / expand_dims(e[1:] - e[:-1], range(1, len(edges) - axis))
    return counts


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike = None,
    density: bool | None = None,
) -> tuple[Value, Value]:
    """How much falls into each bin, and the bins' edges."""
    a = as_array("histogram", a) if weights is None else promote("histogram", a, weights)[0]
    edges = histogram_bin_edges(a, bins, range)
    weights = as_array("histogram", 1 if weights is None else weights).astype(edges.dtype)
    return _count([a], [edges], weights, density), edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike = None,
    density: bool | None = None,
) -> tuple[Value, list[Value]]:
    """A histogram of points, which are the rows of `sample`."""
    columns = list(as_array("histogramdd", sample).T)
    bins = bins if isinstance(bins, (list, tuple)) or np.ndim(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    if not len(columns) == len(bins) == len(ranges):
        problem = (
            f"histogramdd got {len(bins)} bins and {len(ranges)} ranges for {len(columns)} axes."
        )
        raise ValueError(explain(problem, "Give one of each for each axis."))
    edges = list(map(histogram_bin_edges, columns, bins, ranges))
    return _count(columns, edges, weights, density), edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike = None,
    density: bool | None = None,
) -> tuple[Value, Value, Value]:
    """A histogram of points in the plane, and the edges along each axis."""
    shared_edges = (isinstance(bins, (list, tuple)) or np.ndim(bins)) and len(bins) > 2
    counts, edges = histogramdd(
        stack([x, y], 1), [bins, bins] if shared_edges else bins, range, weights, density
    )
    return counts, edges[0], edges[1]
