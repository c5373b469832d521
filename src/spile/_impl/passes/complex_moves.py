"""How primitives that only move complex numbers apply to real arrays with a last axis of 2.

Each takes its complex operands in that form, and gives None if it cannot.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

from collections.abc import Callable

from spile._impl.ops.indexing import gather_p, scatter_p
from spile._impl.ops.shape import concatenate_p, rev_p, slice_p
from spile._impl.trace.basic import reshape_p
from spile._impl.trace.core import Primitive, Value


def _slice(x, *, start_indices, limit_indices, strides):
    starts, limits = (*start_indices, 0), (*limit_indices, 2)
    return slice_p.bind(x, start_indices=starts, limit_indices=limits, strides=(*strides, 1))


def _gather(x, *starts, sizes, mode, **params):
    if mode == "fill":  # Its one value could not fill both parts.
        return None
    return gather_p.bind(x, *starts, sizes=(*sizes, 2), mode=mode, **params | {"fill_value": None})


def _scatter(x, updates, *starts, combine, **params):
    if combine != "set":
        return None
    return scatter_p.bind(x, updates, *starts, combine=combine, **params)


MOVES: dict[Primitive, Callable[..., Value | None]] = {
    concatenate_p: concatenate_p.bind,
    gather_p: _gather,
    reshape_p: lambda x, *, new_sizes: reshape_p.bind(x, new_sizes=(*new_sizes, 2)),
    rev_p: rev_p.bind,
    scatter_p: _scatter,
    slice_p: _slice,
}
