"""Sums and extremes over long windows along one axis, at a cost that does not grow with them.

The axis is cut into blocks of the window's length, so a window is the end of one block and the
start of the next. Both are running reductions within a block (van Herk, and Gil and Werman).
Nothing is subtracted, so a large or infinite element touches only the windows that hold it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from spile._impl.api.differentiation.custom import custom_jvp
from spile._impl.ops import elementwise, reductions
from spile._impl.ops.bitwise import bitwise_and, bitwise_or
from spile._impl.ops.compare import eq, ne, select
from spile._impl.ops.convert import position_dtype
from spile._impl.ops.convolution import merge_into, split_axis
from spile._impl.ops.cumulative import cummax, cummin, cumsum, shifted
from spile._impl.ops.indexing import take_along
from spile._impl.ops.shape import broadcasted_iota, pad_in_dim, slice_in_dim
from spile._impl.trace.core import Value, to_array


def _halves(x: Value, axis: int, width: int, identity: Any) -> tuple[Value, Value]:
    """Blocks of `x`, and the blocks that follow them, moved one step later. The window at offset j
    of a block holds the first of these from j on, and the second up to j.
    """
    size = x.shape[axis]
    count = size // width
    first, second = (
        split_axis(
            pad_in_dim(x, identity, axis, (-start, start + count * width - size, 0)),
            axis,
            count,
            width,
        )
        for start in (0, width)
    )
    return first, shifted(second, 1, identity, axis + 1)


def _by_position(blocks: Value, axis: int, size: int) -> Value:
    count = size - blocks.shape[axis + 1] + 1
    return slice_in_dim(merge_into(blocks, axis, axis), 0, count, 1, axis)


def moving_sum(x: Value, axis: int, width: int) -> Value:
    first, second = _halves(x, axis, width, 0)
    sums = elementwise.add(cumsum(first, axis + 1, reverse=True), cumsum(second, axis + 1))
    return _by_position(sums, axis, x.shape[axis])


def _moving_extreme(
    combine: Callable[..., Value], running: Callable[..., Value], identity: Callable[..., Any]
) -> Callable[[Value, int, int], Value]:
    @functools.partial(custom_jvp, nondiff_argnums=(1, 2))
    def extreme(x: Value, axis: int, width: int) -> Value:
        first, second = _halves(x, axis, width, identity(x.dtype))
        blocks = combine(running(first, axis + 1, reverse=True), running(second, axis + 1))
        return _by_position(blocks, axis, x.shape[axis])

    @extreme.defjvp
    def _(axis: int, width: int, primals: Any, tangents: Any) -> tuple[Value, Value]:
        """The first element to reach a window's extreme has its derivative. NaN is the extreme."""
        x, along = to_array(*primals), axis + 1
        first, second = _halves(elementwise.stop_gradient(x), axis, width, identity(x.dtype))
        head, tail = running(first, along, reverse=True), running(second, along)
        dtype = position_dtype(x.shape[axis] + width)
        starts, offsets = (broadcasted_iota(dtype, first.shape, d) for d in (axis, along))
        is_reached = bitwise_or(eq(first, head), ne(first, first))
        in_head = cummin(select(is_reached, offsets, width), along, reverse=True)
        before = shifted(tail, 1, identity(x.dtype), along)
        is_record = bitwise_and(ne(tail, before), eq(before, before))
        in_tail = cummax(select(is_record, offsets, 0), along) + (width - 1)
        head_wins = bitwise_or(eq(head, combine(head, tail)), ne(head, head))
        positions = starts * width + select(head_wins, in_head, in_tail)
        positions = _by_position(positions, axis, x.shape[axis])
        return extreme(x, axis, width), take_along(tangents[0], positions, axis)

    return extreme


moving_max = _moving_extreme(elementwise.max, cummax, reductions.lowest)
moving_min = _moving_extreme(elementwise.min, cummin, reductions.highest)
