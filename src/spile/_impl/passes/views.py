"""Rewrites of reshapes, transposes, broadcasts and slices. Exact for every dtype."""

from __future__ import annotations

from typing import Any

from spile._impl.ir.sizes import is_static
from spile._impl.ops.linalg import triangular_solve_p
from spile._impl.ops.shape import concatenate_p, replaced, slice, slice_p
from spile._impl.passes.rewrite import Graph, rule
from spile._impl.trace.basic import (
    broadcast_in_dim,
    broadcast_in_dim_p,
    reshape,
    reshape_p,
    transpose,
    transpose_p,
)
from spile._impl.trace.core import Value


@rule(reshape_p)
def merge_reshapes(graph: Graph, x: Value, *, new_sizes: Any) -> Value:
    inner = graph.producer(x, reshape_p)
    return inner and reshape(inner.args[0], new_sizes)


@rule(reshape_p)
def reshape_broadcast(graph: Graph, x: Value, *, new_sizes: Any) -> Value:
    """Adding or dropping axes of size 1, or any reshape of a repeated scalar, stays a broadcast."""
    inner = graph.producer(x, broadcast_in_dim_p)
    if inner is None:
        return None
    (source,), dimensions = inner.args, inner.params["broadcast_dimensions"]
    if source.aval.size == 1:
        return broadcast_in_dim(reshape(source, ()), new_sizes, ())
    old, new = ([a for a, n in enumerate(shape) if n != 1] for shape in (x.aval.shape, new_sizes))
    if [x.aval.shape[a] for a in old] != [new_sizes[a] for a in new]:
        return None
    kept = [(a, n) for a, n in zip(dimensions, source.aval.shape, strict=True) if n != 1]
    squeezed = reshape(source, [n for _, n in kept])
    return broadcast_in_dim(squeezed, new_sizes, [new[old.index(a)] for a, _ in kept])


@rule(transpose_p)
def merge_transposes(graph: Graph, x: Value, *, permutation: Any) -> Value:
    inner = graph.producer(x, transpose_p)
    return inner and transpose(inner.args[0], [inner.params["permutation"][d] for d in permutation])


@rule(broadcast_in_dim_p)
def merge_broadcasts(graph: Graph, x: Value, *, shape: Any, broadcast_dimensions: Any) -> Value:
    inner = graph.producer(x, broadcast_in_dim_p)
    if inner is None:
        return None
    dimensions = [broadcast_dimensions[d] for d in inner.params["broadcast_dimensions"]]
    return broadcast_in_dim(inner.args[0], shape, dimensions)


@rule(slice_p)
def slice_one_part(
    graph: Graph, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any
) -> Value:
    """A slice within the first or the last part of a concatenation does not need the others."""
    inner = graph.producer(x, concatenate_p)
    if inner is None:
        return None
    axis, first, last = inner.params["dimension"], inner.args[0], inner.args[-1]
    start, limit = start_indices[axis], limit_indices[axis]
    offset = x.aval.shape[axis] - last.aval.shape[axis]
    if not is_static(start, limit, offset, first.aval.shape[axis]):
        return None
    if limit <= first.aval.shape[axis]:
        return slice(first, start_indices, limit_indices, strides)
    if start < offset:
        return None
    starts = replaced(start_indices, axis, start - offset)
    return slice(last, starts, replaced(limit_indices, axis, limit - offset), strides)


@rule(triangular_solve_p)
def solve_with_other_triangle(
    graph: Graph, a: Value, b: Value, *, lower: bool, transpose_a: bool, **params: Any
) -> Value:
    """The routine reads a matrix either way, so a transposed one need not be stored."""
    inner, last = graph.producer(a, transpose_p), a.aval.ndim - 1
    if inner is None or tuple(inner.params["permutation"]) != (*range(last - 1), last, last - 1):
        return None
    flipped = {"lower": not lower, "transpose_a": not transpose_a}
    return triangular_solve_p.bind(inner.args[0], b, **flipped, **params)
