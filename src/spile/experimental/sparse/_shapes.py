"""Operations that move the entries of a BCOO.

Each works on the layout as it is where it can, and otherwise first makes more axes sparse.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from spile import lax
from spile import numpy as jnp
from spile._impl.api.shapes import ShapeDtypeStruct, eval_shape
from spile._impl.api.vmap import vmap
from spile._impl.ops.indexing import wrap_negative
from spile._impl.trace.core import Value
from spile.experimental.sparse._bcoo import (
    BCOO,
    bcoo_sum_duplicates,
    counting,
    entries,
    from_entries,
    masked,
    parts_of_shape,
    ravel,
    unravel,
    with_layout,
)
from spile.experimental.sparse._format import Shape


def dense_shape(function: Callable[..., Value], *operands: Any) -> Shape:
    """The shape that the dense operation would give. It raises the dense one's errors too."""
    return eval_shape(function, *[ShapeDtypeStruct(x.shape, x.dtype) for x in operands]).shape


def _stored_axis(mat: BCOO, axis: int) -> int:
    """Where a batch axis or a dense one is in `data`."""
    return axis if axis < mat.n_batch else axis - mat.n_sparse + 1


def _is_sparse_axis(mat: BCOO, axis: int) -> bool:
    return bool(0 <= axis - mat.n_batch < mat.n_sparse)


def bcoo_transpose(mat: BCOO, *, permutation: Sequence[int]) -> BCOO:
    """The array with its axes permuted."""
    order, ndim = tuple(permutation), mat.ndim
    shape = dense_shape(lambda x: lax.transpose(x, order), mat)
    if order == tuple(range(ndim)):
        return mat
    closed = [k for k in range(ndim + 1) if sorted(order[:k]) == list(range(k))]
    first = max(k for k in closed if k <= mat.n_batch)
    last = min(k for k in closed if k >= ndim - mat.n_dense)
    mat = with_layout(mat, first, ndim - last)
    data = mat.data.transpose(*order[:first], first, *[_stored_axis(mat, k) for k in order[last:]])
    indices = mat.indices.transpose(*order[:first], first, first + 1)
    if order[first:last] != tuple(range(first, last)):
        indices = jnp.stack([indices[..., k - first] for k in order[first:last]], -1)
    return BCOO((data, indices), shape=shape, unique_indices=mat.unique_indices)


def bcoo_reshape(
    mat: BCOO,
    *,
    new_sizes: Sequence[int],
    dimensions: Sequence[int] | None = None,
    sharding: Any = None,
) -> BCOO:
    """The same elements in another shape, read along `dimensions` if that is given."""
    if dimensions is not None:
        mat = bcoo_transpose(mat, permutation=dimensions)
    shape = dense_shape(lambda x: lax.reshape(x, new_sizes), mat)
    if shape == mat.shape:
        return mat
    cuts = [
        (old, new)
        for old in range(mat.ndim + 1)
        for new in range(len(shape) + 1)
        if math.prod(mat.shape[:old]) == math.prod(shape[:new])
        and math.prod(mat.shape[old:]) == math.prod(shape[new:])
    ]
    # Axes of size 1 leave a choice. New leading ones become batch axes, which `vmap` can map.
    old_first, first = max(cut for cut in cuts if cut[0] <= mat.n_batch)
    old_last = min(old for old, new in cuts if old >= mat.ndim - mat.n_dense and new >= first)
    last = max(new for old, new in cuts if old == old_last)
    mat = with_layout(mat, old_first, mat.ndim - old_last)
    data, columns, exists = entries(mat)
    sparse, lists = parts_of_shape(mat)[1], (*shape[:first], mat.nse)
    long_old, long_new = ([n for n in sizes if n != 1] for sizes in (sparse, shape[first:last]))
    if long_old == long_new:  # No position is computed, so a huge array's cannot overflow.
        kept = iter([x for x, n in zip(columns, sparse, strict=True) if n != 1])
        columns = [
            next(kept) if n != 1 else jnp.zeros(exists.shape, int) for n in shape[first:last]
        ]
    else:
        columns = unravel(ravel(columns, sparse, exists), shape[first:last])
    exists, *columns = (x.reshape(lists) for x in (exists, *columns))
    data, unique = data.reshape(lists + shape[last:]), mat.unique_indices
    return from_entries(data, columns, exists, shape, mat.indices, unique_indices=unique)


def bcoo_squeeze(arr: BCOO, *, dimensions: Sequence[int]) -> BCOO:
    """The array without these axes, which have size 1."""
    return bcoo_reshape(arr, new_sizes=dense_shape(lambda x: lax.squeeze(x, dimensions), arr))


def bcoo_broadcast_in_dim(
    mat: BCOO, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], sharding: Any = None
) -> BCOO:
    """Axis k becomes axis `broadcast_dimensions[k]` of `shape`, and is repeated along the rest."""
    axes = tuple(broadcast_dimensions)
    shape = dense_shape(lambda x: lax.broadcast_in_dim(x, shape, axes), mat)
    mat = bcoo_transpose(mat, permutation=sorted(range(mat.ndim), key=axes.__getitem__))
    axes, ends = tuple(sorted(axes)), (*sorted(axes), len(shape))
    if shape == mat.shape:
        return mat
    first, last = ends[mat.n_batch], ends[mat.n_batch + mat.n_sparse]
    data, columns, exists = entries(mat)
    own = dict(zip(axes[mat.n_batch :], zip(columns, mat.shape[mat.n_batch :])))
    repeated = [k for k in range(first, last) if k not in own or own[k][1] != shape[k]]
    grid = (*shape[:first], mat.nse, *[shape[k] for k in repeated])
    lists, kept = (*shape[:first], math.prod(grid[first:])), (*axes[: mat.n_batch], first)

    def spread(x: Value) -> Value:
        return lax.broadcast_in_dim(x, grid, kept).reshape(lists)

    columns = [
        counting(grid, first + 1 + repeated.index(k)).reshape(lists)
        if k in repeated
        else spread(own[k][0])
        for k in range(first, last)
    ]
    dense = [k - last + len(grid) for k in axes[mat.n_batch + mat.n_sparse :]]
    data = lax.broadcast_in_dim(data, grid + shape[last:], (*kept, *dense))
    data, unique = data.reshape(lists + shape[last:]), mat.unique_indices
    return from_entries(data, columns, spread(exists), shape, mat.indices, unique_indices=unique)


def with_common_layout(operands: Sequence[BCOO]) -> list[BCOO]:
    layout = min(x.n_batch for x in operands), min(x.n_dense for x in operands)
    return [with_layout(x, *layout) for x in operands]


def joined(operands: Sequence[BCOO]) -> BCOO:
    """The sum of arrays of one shape, which has all their entries."""
    operands = with_common_layout(operands)
    lists = [(data, exists, *columns) for data, columns, exists in map(entries, operands)]
    data, exists, *columns = (jnp.concatenate(x, operands[0].n_batch) for x in zip(*lists))
    return from_entries(data, columns, exists, operands[0].shape, operands[0].indices)


def _padded(mat: BCOO, nse: int) -> tuple[Value, ...]:
    data, columns, exists = entries(mat)
    widths = [(0, 0)] * mat.n_batch + [(0, nse - mat.nse)] + [(0, 0)] * mat.n_dense
    return tuple(jnp.pad(x, widths[: x.ndim]) for x in (data, exists, *columns))


def bcoo_concatenate(operands: Sequence[BCOO], *, dimension: int) -> BCOO:
    """The arrays end to end along an axis."""
    shape = dense_shape(lambda *xs: lax.concatenate(xs, dimension), *operands)
    operands = with_common_layout(operands)
    if dimension >= len(shape) - operands[0].n_dense:
        operands = [with_layout(x, n_dense=len(shape) - dimension - 1) for x in operands]
    if dimension < operands[0].n_batch:
        lists = [_padded(x, max(x.nse for x in operands)) for x in operands]
        data, exists, *columns = (jnp.concatenate(x, dimension) for x in zip(*lists, strict=True))
        return from_entries(data, columns, exists, shape, operands[0].indices)
    moved, offset = [], 0
    for mat in operands:
        data, columns, exists = entries(mat)
        columns[dimension - mat.n_batch] += offset
        moved.append(from_entries(data, columns, exists, shape, mat.indices))
        offset += mat.shape[dimension]
    return joined(moved)


def bcoo_rev(operand: BCOO, dimensions: Sequence[int]) -> BCOO:
    """The array reversed along these axes."""
    shape = dense_shape(lambda x: lax.rev(x, dimensions), operand)
    data, columns, exists = entries(operand)
    for axis in dimensions:
        if _is_sparse_axis(operand, axis):
            columns[axis - operand.n_batch] = shape[axis] - 1 - columns[axis - operand.n_batch]
        else:
            data = jnp.flip(data, _stored_axis(operand, axis))
        if axis < operand.n_batch:
            exists, *columns = (jnp.flip(x, axis) for x in (exists, *columns))
    return from_entries(data, columns, exists, shape, operand.indices)


def _window(mat: BCOO, starts: Sequence[Value], shape: Shape, strides: Sequence[int]) -> BCOO:
    """`shape` elements from `starts` on, all of which are in range."""
    if shape == mat.shape:
        return mat
    data, columns, exists = entries(mat)
    for axis, (start, size, stride) in enumerate(zip(starts, shape, strides, strict=True)):
        if size == mat.shape[axis]:
            continue
        if _is_sparse_axis(mat, axis):
            offset = columns[axis - mat.n_batch] - start
            exists &= (offset >= 0) & (offset < size * stride) & (offset % stride == 0)
            columns[axis - mat.n_batch] = offset // stride
            continue
        span, stored = max((size - 1) * stride + 1, 0), _stored_axis(mat, axis)
        cut = [data, exists, *columns] if axis < mat.n_batch else [data]
        cut = [lax.dynamic_slice_in_dim(x, start, span, stored) for x in cut]
        data, *lists = (lax.slice_in_dim(x, 0, span, stride, stored) for x in cut)
        exists, *columns = lists or (exists, *columns)
    part = from_entries(data, columns, exists, shape, mat.indices)
    room = math.prod(parts_of_shape(part)[1])
    return bcoo_sum_duplicates(part, room) if part.nse > room else part


def bcoo_slice(
    mat: BCOO,
    *,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> BCOO:
    """`lax.slice` of a sparse array."""
    shape = dense_shape(lambda x: lax.slice(x, start_indices, limit_indices, strides), mat)
    return _window(mat, start_indices, shape, strides or [1] * mat.ndim)


def bcoo_dynamic_slice(mat: BCOO, start_indices: Sequence[Any], slice_sizes: Sequence[int]) -> BCOO:
    """`lax.dynamic_slice` of a sparse array."""
    shape = dense_shape(lambda x: lax.dynamic_slice(x, start_indices, slice_sizes), mat)
    starts = list(map(wrap_negative, start_indices, mat.shape))
    return windows(mat, *starts, axes=range(mat.ndim), sizes=shape, mode="clip")


def windows(mat: BCOO, *starts: Value, axes: Sequence[int], sizes: Shape, mode: str) -> BCOO:
    """The native `gather`. Outside the array it clips, or else gives zeros."""
    if starts and starts[0].ndim:
        return vmap(lambda *at: windows(mat, *at, axes=axes, sizes=sizes, mode=mode))(*starts)
    corner: list[Value] = [0] * mat.ndim
    fits = jnp.array(True)
    for axis, start in zip(axes, starts, strict=True):
        corner[axis] = jnp.clip(start, 0, mat.shape[axis] - sizes[axis]).astype(int)
        fits &= corner[axis] == start
    part = _window(mat, corner, sizes, [1] * mat.ndim)
    return part if mode == "clip" else part._replace(data=masked(fits, part.data))


def bcoo_reduce_sum(mat: BCOO, *, axes: Sequence[int]) -> BCOO:
    """The sum over these axes. Entries are kept apart until they are read."""
    shape = dense_shape(lambda x: jnp.sum(x, tuple(axes)), mat)
    axes = [axis % mat.ndim for axis in axes]
    (data, columns, exists), first = entries(mat), mat.n_batch
    dense = [_stored_axis(mat, k) for k in axes if k >= first + mat.n_sparse]
    data = data.sum(tuple(dense), dtype=data.dtype)
    columns = [x for k, x in enumerate(columns, first) if k not in axes]
    summed = sorted(k for k in axes if k < first)
    kept = first - len(summed)
    lists = (*shape[:kept], mat.nse * math.prod(mat.shape[k] for k in summed))
    data, exists, *columns = (
        jnp.moveaxis(x, summed, range(kept, first)).reshape(lists + x.shape[first + 1 :])
        for x in (data, exists, *columns)
    )
    return from_entries(data, columns, exists, shape, mat.indices)
