"""Products in which an operand is sparse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile import lax
from spile import numpy as jnp
from spile._impl.api.vmap import vmap
from spile._impl.base.source import explain
from spile._impl.ops.sparse import sparse_product
from spile._impl.trace.core import Value
from spile.experimental.sparse import _bcoo, _bcsr
from spile.experimental.sparse._bcoo import (
    BCOO,
    added_at,
    bcoo_sum_duplicates,
    counting,
    entries,
    from_entries,
    number_positions,
    ravel,
    sample,
    unravel,
    widened,
    with_layout,
)
from spile.experimental.sparse._bcsr import BCSR, as_bcoo
from spile.experimental.sparse._format import Shape, is_sparse
from spile.experimental.sparse._shapes import (
    bcoo_broadcast_in_dim,
    bcoo_transpose,
    dense_shape,
    with_common_layout,
)

Axes = tuple[int, ...]


def _free(ndim: int, *taken: Axes) -> Axes:
    return tuple(k for k in range(ndim) if not any(k in axes for axes in taken))


def bcoo_dot_general(
    lhs: Any,
    rhs: Any,
    *,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Any:
    """`lax.dot_general`. The result is sparse if both operands are, and otherwise dense."""
    lhs, rhs = (x if is_sparse(x) else jnp.asarray(x) for x in (lhs, rhs))
    dtype = jnp.result_type(lhs.dtype, rhs.dtype)
    result_dtype = jnp.result_type(preferred_element_type or dtype)
    dtype = np.int32 if dtype.kind == "b" else jnp.promote_types(dtype, result_dtype)
    lhs, rhs = (_as_dtype(x, dtype) for x in (lhs, rhs))
    (lc, rc), (lb, rb) = (map(tuple, pair) for pair in dimension_numbers)
    numbers = (lc, rc), (lb, rb)
    shape = dense_shape(lambda x, y: lax.dot_general(x, y, numbers), lhs, rhs)
    result: Any
    if is_sparse(lhs) and is_sparse(rhs):
        result = _sparse_by_sparse(as_bcoo(lhs), as_bcoo(rhs), lc, rc, lb, rb, shape)
    elif is_sparse(lhs):
        result = _sparse_by_dense(lhs, rhs, lc, rc, lb, rb)
    elif is_sparse(rhs):
        count = len(_free(lhs.ndim, lc, lb))
        result = _sparse_by_dense(rhs, lhs, rc, lc, rb, lb)
        result = jnp.moveaxis(result, range(-count, 0), range(len(lb), len(lb) + count))
    else:
        result = lax.dot_general(lhs, rhs, numbers)
    return _as_dtype(result, result_dtype)


def bcsr_dot_general(
    lhs: Any,
    rhs: Any,
    *,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Any:
    """`lax.dot_general` of a BCSR and a dense array."""
    options = {"preferred_element_type": preferred_element_type}
    return bcoo_dot_general(lhs, rhs, dimension_numbers=dimension_numbers, **options)


def _as_dtype(x: Any, dtype: Any) -> Any:
    if x.dtype == dtype:
        return x
    return x._replace(data=x.data.astype(dtype)) if is_sparse(x) else x.astype(dtype)


def _sparse_by_dense(
    mat: Any, x: Value, summed: Axes, x_summed: Axes, paired: Axes, x_paired: Axes
) -> Value:
    """As a batch of matrices, whose rows and columns each stand for several sparse axes."""
    partner = dict(zip(paired + summed, x_paired + x_summed, strict=True))
    first, x_free = mat.n_batch, _free(x.ndim, x_summed, x_paired)
    row_axes = [k for k in range(first, mat.ndim) if k not in summed]
    inner_axes = [k for k in range(first, mat.ndim) if k in partner]
    batch = mat.shape[:first]
    rows, inner = (tuple(mat.shape[k] for k in axes) for axes in (row_axes, inner_axes))
    if mat.n_sparse == 2 and not mat.n_dense and len(rows) == len(inner) == 1:
        (_bcsr if isinstance(mat, BCSR) else _bcoo).check(mat)
        values, *pattern = mat.tree_flatten()[0]
        pattern = list(map(widened, pattern))
        pattern = [y.astype(jnp.result_type(*pattern)) for y in pattern]
        transposed = row_axes[0] > inner_axes[0]
    else:
        values, columns, exists = entries(with_layout(as_bcoo(mat), n_dense=0))
        row, column = (
            ravel([columns[k - first] for k in axes], sizes, exists)
            for axes, sizes in ((row_axes, rows), (inner_axes, inner))
        )
        pattern = [jnp.stack([jnp.where(exists, row, math.prod(rows)), column], -1)]
        transposed = False
    free = tuple(x.shape[k] for k in x_free)
    x = x.transpose(*[partner[k] for k in sorted(partner)], *x_free)
    x_batch = [n if k in partner else 1 for k, n in enumerate(batch)]
    x = x.reshape(*x_batch, math.prod(inner), *free)
    result = sparse_product(values, pattern, x, math.prod(rows), transposed)
    result = jnp.broadcast_to(result, batch + result.shape[first:]).reshape(batch + rows + free)
    if any(k < first for k in summed):
        result = result.sum(tuple(k for k in summed if k < first), dtype=result.dtype)
    kept = _free(mat.ndim, summed)
    return jnp.moveaxis(result, [kept.index(k) for k in paired], range(len(paired)))


def _sparse_by_sparse(
    lhs: BCOO, rhs: BCOO, lc: Axes, rc: Axes, lb: Axes, rb: Axes, shape: Shape
) -> BCOO:
    def without(axes: Axes, axis: int | None) -> Axes:
        return tuple(k - (axis is not None and k > axis) for k in axes if k != axis)

    mapped: tuple[int, int | None] | None = None
    if lb and lb[0] < lhs.n_batch and rb[0] < rhs.n_batch:
        mapped = lb[0], rb[0]
    elif not lb and lhs.n_batch and 0 not in lc:
        mapped = 0, None
    if mapped:
        lc, rc, lb, rb = (without(x, mapped[k % 2]) for k, x in enumerate((lc, rc, lb, rb)))
        return vmap(lambda x, y: _sparse_by_sparse(x, y, lc, rc, lb, rb, shape[1:]), mapped)(
            lhs, rhs
        )
    lhs, rhs = with_layout(lhs, 0, 0), with_layout(rhs, 0, 0)
    if lhs.nse * rhs.nse >= max(math.prod(shape), rhs.size):
        # Any position might be filled, and a dense operand is smaller than the pairs of entries.
        data = _sparse_by_dense(lhs, rhs.todense(), lc, rc, lb, rb).reshape(-1)
        columns, exists = unravel(jnp.arange(data.size), shape), jnp.ones(data.shape, bool)
        return from_entries(data, columns, exists, shape, lhs.indices, unique_indices=True)
    (a, left, a_exists), (b, right, b_exists) = entries(lhs), entries(rhs)
    meet = a_exists[:, None] & b_exists
    for i, j in zip(lb + lc, rb + rc, strict=True):
        meet &= left[i][:, None] == right[j]
    columns = [left[k][:, None] for k in lb + _free(lhs.ndim, lb, lc)]
    columns += [right[k] for k in _free(rhs.ndim, rb, rc)]
    return _from_pairs(a[:, None] * b, columns, meet, shape, lhs.indices)


def _from_pairs(
    data: Value, columns: Sequence[Value], exists: Value, shape: Shape, like: Value
) -> BCOO:
    """With an entry for each pair of the operands' entries, or for each position if fewer."""
    data, exists, *columns = (x.reshape(-1) for x in jnp.broadcast_arrays(data, exists, *columns))
    result = from_entries(data, columns, exists, shape, like)
    return bcoo_sum_duplicates(result, result.size) if result.nse > result.size else result


def bcoo_dot_general_sampled(
    A: Value, B: Value, indices: Value, *, dimension_numbers: Any
) -> Value:
    """The elements at a BCOO's `indices` of the product of two dense arrays, which is not made."""
    A, B, indices = map(jnp.asarray, (A, B, indices))
    (lc, rc), (lb, rb) = (tuple(map(tuple, pair)) for pair in dimension_numbers)
    A, B = (x.astype(jnp.result_type(A, B)) for x in (A, B))
    shape = dense_shape(lambda x, y: lax.dot_general(x, y, dimension_numbers), A, B)
    data = jnp.zeros(indices.shape[:-1] + shape[indices.ndim - 2 + indices.shape[-1] :], A.dtype)
    pattern = BCOO((data, indices), shape=shape)
    lf, rf = _free(A.ndim, lb, lc), _free(B.ndim, rb, rc)
    A = jnp.expand_dims(A.transpose(lb + lf + lc), range(len(lb + lf), len(shape)))
    B = jnp.expand_dims(B.transpose(rb + rf + rc), range(len(lb), len(lb + lf)))
    terms = A.shape[len(shape) :]
    A, B = (x.reshape(*x.shape[: len(shape)], math.prod(terms)) for x in (A, B))
    products = vmap(lambda a, b: sample(pattern, a) * sample(pattern, b), -1, -1)(A, B)
    return products.sum(-1, dtype=A.dtype)


def aligned(mat: BCOO, v: Value) -> Value:
    """The elements of `v`, which broadcasts to the shape of `mat`, that meet each entry."""
    v = jnp.asarray(v)
    if jnp.broadcast_shapes(v.shape, mat.shape) != mat.shape:
        problem = f"An array of shape {v.shape} does not broadcast to that of {mat}."
        raise ValueError(explain(problem, "Broadcast the sparse array first."))
    return sample(mat, v.reshape((1,) * (mat.ndim - v.ndim) + v.shape)) if v.ndim else v


def bcoo_multiply_dense(sp_mat: BCOO, v: Value) -> Value:
    """The `data` of the elementwise product with a dense array, which has the same indices."""
    return sp_mat.data * aligned(sp_mat, v)


def broadcast_to(mat: BCOO, shape: Shape) -> BCOO:
    axes = range(len(shape) - mat.ndim, len(shape))
    return bcoo_broadcast_in_dim(mat, shape=shape, broadcast_dimensions=axes)


def bcoo_multiply_sparse(lhs: BCOO, rhs: BCOO) -> BCOO:
    """The elementwise product. It has no more entries than either operand has once broadcast."""
    shape = jnp.broadcast_shapes(lhs.shape, rhs.shape)
    pair = with_common_layout([broadcast_to(x, shape) for x in (lhs, rhs)])
    lhs, rhs = sorted(pair, key=lambda x: x.nse)
    (a, left, a_exists), (b, right, b_exists), axis = entries(lhs), entries(rhs), lhs.n_batch
    exists, *columns = (
        jnp.concatenate(x, axis) for x in zip((a_exists, *left), (b_exists, *right), strict=True)
    )
    ranks, _ = number_positions(columns, exists)

    def places(ranks: Value) -> tuple[Value, ...]:
        return *[counting(ranks.shape, k) for k in range(axis)], ranks

    mine, theirs = places(ranks[..., : lhs.nse]), places(ranks[..., lhs.nse :])
    if a.size:
        a *= added_at(ranks.shape + b.shape[axis + 1 :], theirs, b)[mine]
        a_exists &= added_at(ranks.shape, theirs, b_exists)[mine]
    return from_entries(a, left, a_exists, shape, lhs.indices)


def bcoo_conv_general_dilated(
    lhs: Any,
    rhs: Any,
    *,
    window_strides: Sequence[int],
    padding: Any,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> BCOO:
    """`lax.conv_general_dilated` without groups. Its work is that of all pairs of entries."""
    if (feature_group_count, batch_group_count) != (1, 1):
        problem = "A sparse convolution cannot have groups."
        raise NotImplementedError(explain(problem, "Use todense first."))
    options = window_strides, padding, lhs_dilation, rhs_dilation, dimension_numbers
    shape = dense_shape(lambda x, y: lax.conv_general_dilated(x, y, *options), lhs, rhs)
    *orders, out_order = lax.conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    lhs, rhs = (
        bcoo_transpose(_every_axis_sparse(x), permutation=order)
        for x, order in zip((lhs, rhs), orders, strict=True)
    )
    ones = [1] * (lhs.ndim - 2)
    lhs_dilation, rhs_dilation = lhs_dilation or ones, rhs_dilation or ones
    if isinstance(padding, str):
        window = [(n - 1) * d + 1 for n, d in zip(rhs.shape[2:], rhs_dilation, strict=True)]
        padding = lax.padtype_to_pads(lhs.shape[2:], window, window_strides, padding)
    (a, left, a_exists), (b, right, b_exists) = entries(lhs), entries(rhs)
    meet = a_exists[:, None] & b_exists & (left[1][:, None] == right[1])
    columns = [left[0][:, None], right[0]]
    for k, stride in enumerate(window_strides):
        at = left[k + 2][:, None] * lhs_dilation[k] + padding[k][0] - right[k + 2] * rhs_dilation[k]
        meet &= (at >= 0) & (at % stride == 0) & (at // stride < shape[out_order[k + 2]])
        columns.append(at // stride)
    columns = [columns[k] for k in np.argsort(out_order)]
    dtype = preferred_element_type or a.dtype
    return _from_pairs(
        a[:, None].astype(dtype) * b.astype(dtype), columns, meet, shape, lhs.indices
    )


def _every_axis_sparse(x: Any) -> BCOO:
    if not is_sparse(x):
        x = BCOO((jnp.asarray(x)[None], jnp.zeros((1, 0), np.int32)), shape=x.shape)
    return with_layout(as_bcoo(x), 0, 0)
