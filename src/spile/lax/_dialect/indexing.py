"""Windows at positions that are data.

A native gather or scatter has one array of starts for each axis. JAX's have one array of index
vectors, and other primitives for a single window.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

import functools

import numpy as np

from spile._arrays._indexing import read_windows, write_windows
from spile._impl.api.protocol.showing import show
from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops import elementwise
from spile._impl.ops.arguments import GatherScatterMode
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.indexing import gather_p, scatter_p
from spile._impl.ops.pointwise import scalar_like
from spile._impl.ops.shape import concatenate, expand_dims, positions_along, replaced
from spile._impl.ops.windows import window_positions, windows_p
from spile._impl.trace.basic import reshape, transpose, without
from spile._impl.trace.core import suspended, to_array
from spile._impl.trace.dialect import accepts, spelling_of, spells
from spile._impl.transforms.forms import stage
from spile.lax import _composites, _gathering
from spile.lax._gathering import GatherDimensionNumbers, ScatterDimensionNumbers

_SCATTERS = {"set": scatter_p} | {
    name: getattr(_composites, f"scatter_{name}_p") for name in ("add", "sub", "mul", "min", "max")
}


def _of_one_dtype(starts):
    kinds = {get_aval(x).dtype for x in starts}
    if len(kinds) == 1:
        return list(starts)
    common = np.result_type(*kinds)
    if common.kind in "iu":
        return [convert_element_type(x, common) for x in starts]
    # No signed dtype holds a uint64, but one that is too large for it is out of range anyway.
    largest = np.iinfo(np.int64).max
    capped = [elementwise.min(x, largest) if x.dtype == dtypes.uint64 else x for x in starts]
    return [convert_element_type(x, dtypes.int64) for x in capped]


def _index_vectors(starts):
    rank = get_aval(starts[0]).ndim
    return concatenate([expand_dims(x, [rank]) for x in _of_one_dtype(starts)], rank)


def _on_every_axis(starts, axes, rank):
    given = dict(zip(axes, _of_one_dtype(starts), strict=True))
    return [given.get(axis, scalar_like(given[axes[0]], 0)) for axis in range(rank)]


def _dimension_numbers(grid, axes, sizes):
    """Those of gather and of scatter, which leave out each indexed axis that is one wide."""
    dropped = tuple(sorted(axis for axis in axes if sizes[axis] == 1))
    return tuple(range(len(grid), len(grid) + len(sizes) - len(dropped))), dropped, tuple(axes)


accepts(gather_p, "dimension_numbers")(_gathering.gathered)


@spelling_of(read_windows)
def _read(x, *starts, axes, sizes, mode, fill_value, shape):
    grid, sizes = get_aval(starts[0]).shape, tuple(sizes)
    if mode == "fill" and get_aval(x).dtype is dtypes.key:
        return NotImplemented  # The value that fills is the bits of a key, which is no scalar.
    if not grid and mode == "clip":
        starts = _on_every_axis(starts, axes, len(sizes))
        return reshape(_composites.dynamic_slice_p.bind(x, *starts, slice_sizes=sizes), shape)
    numbers = GatherDimensionNumbers(*_dimension_numbers(grid, axes, sizes))
    out = _gathering.gather(
        x, _index_vectors(starts), numbers, sizes, mode=mode, fill_value=fill_value
    )
    return reshape(out, shape)


@spells(gather_p)
def _gather(x, *starts, sizes, **params):
    return _read(x, *starts, sizes=sizes, shape=get_aval(starts[0]).shape + sizes, **params)


@functools.cache
def _update_jaxpr(combine, dtype):
    if combine == "set":
        return None
    with suspended():
        function = getattr(elementwise, combine)
        return show(stage(lambda x, y: [function(x, y)], [ShapedArray((), dtype)] * 2).jaxpr.jaxpr)


@accepts(scatter_p, "dimension_numbers")
def _replace(operand, indices, updates, *, update_jaxpr=None, update_consts=(), **params):
    if update_jaxpr is not None:
        problem = "scatter_p cannot combine by an update_jaxpr."
        raise NotImplementedError(explain(problem, "Use lax.scatter_apply, or another scatter."))
    return _gathering.scatter(operand, indices, updates, **params)


@spelling_of(_gathering.scattered)
def _combine(operand, indices, updates, *, combine, **params):
    update_jaxpr = _update_jaxpr(combine, get_aval(operand).dtype)
    return _SCATTERS[combine].bind(
        operand, indices, updates, update_jaxpr=update_jaxpr, update_consts=(), **params
    )


@spelling_of(write_windows)
def _write(x, values, *starts, axes, sizes, combine, mode, unique_indices):
    grid = get_aval(starts[0]).shape
    numbers = ScatterDimensionNumbers(*_dimension_numbers(grid, axes, sizes))
    return _combine(
        x,
        _index_vectors(starts),
        reshape(values, (*grid, *without(sizes, numbers.inserted_window_dims))),
        combine=combine,
        dimension_numbers=numbers,
        indices_are_sorted=not grid,
        unique_indices=bool(unique_indices),
        mode=GatherScatterMode.from_any(mode),
    )


@spells(scatter_p)
def _scatter(x, updates, *starts, axes, **params):
    rank, sizes = get_aval(starts[0]).ndim, get_aval(updates).shape
    if not rank and (params["combine"], params["mode"]) == ("set", "clip"):
        starts = _on_every_axis(starts, axes, len(sizes))
        return _composites.dynamic_update_slice_p.bind(x, updates, *starts)
    return _write(x, updates, *starts, axes=axes, sizes=sizes[rank:], **params)


@spells(windows_p)
def _windows(x, *, window, strides, dilation):
    """One gather for each axis, from the last, puts its positions and offsets in its place."""
    x, rank = to_array(x), len(window)
    positions = window_positions(x.shape, window, strides, dilation)
    for axis in reversed(range(rank)):
        grid = (positions[axis], window[axis])
        if window[axis] == strides[axis] == 1 or (
            grid == (1, x.shape[axis]) and dilation[axis] == 1
        ):
            x = reshape(x, (*x.shape[:axis], *grid, *x.shape[axis + 1 :]))
            continue
        starts = (
            positions_along(grid, 0) * strides[axis] + positions_along(grid, 1) * dilation[axis]
        )
        kept = without(range(x.ndim + 1), [axis, axis + 1])
        numbers = GatherDimensionNumbers(kept, (axis,), (axis,))
        x = _gathering.gather(x, expand_dims(starts, [2]), numbers, replaced(x.shape, axis, 1))
    return transpose(x, (*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)))
