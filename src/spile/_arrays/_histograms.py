"""Histograms, of any number of dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._arrays._conversion import asarray
from spile._arrays._creation import linspace, zeros
from spile._arrays._joining import stack
from spile._arrays._operands import (
    TO_INEXACT,
    as_array,
    lifted,
    promote,
    strong,
)
from spile._arrays._selection import where
from spile._arrays._shapes import expand_dims
from spile._arrays._sorting import searchsorted
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import static_size
from spile._impl.trace.core import Value
from spile._native import Array


def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None
) -> Array:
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
    columns: Sequence[Value],
    edges: Sequence[Value],
    weights: ArrayLike | None,
    density: bool | None,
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
        counts = (counts / counts.sum()).astype(edges[0].dtype)
        for axis, e in enumerate(edges):
            counts = counts / expand_dims(e[1:] - e[:-1], range(1, len(edges) - axis))
    return counts


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
    *,
    out_sharding: Any = None,
) -> tuple[Array, Array]:
    """How much falls into each bin, and the bins' edges."""
    a = as_array("histogram", a) if weights is None else promote("histogram", a, weights)[0]
    edges = histogram_bin_edges(a, bins, range)
    weights = as_array("histogram", 1 if weights is None else weights).astype(edges.dtype)
    return _count([a], [edges], weights, density), edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, list[Array]]:
    """A histogram of points, which are the rows of `sample`."""
    if weights is not None:
        sample, weights = promote("histogramdd", sample, weights, lift=TO_INEXACT)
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
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array, Array]:
    """A histogram of points in the plane, and the edges along each axis."""
    shared_edges = (isinstance(bins, (list, tuple)) or np.ndim(bins)) and len(bins) > 2
    counts, edges = histogramdd(
        stack([x, y], 1), [bins, bins] if shared_edges else bins, range, weights, density
    )
    return counts, edges[0], edges[1]
