"""Sorting: order-preserving maps to unsigned keys, one argsort primitive, and gathers."""

# mypy: allow-untyped-defs

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from spile._impl.base import dtypes
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.sizes import Size, is_static
from spile._impl.ops.bitwise import (
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    shift_right_arithmetic,
)
from spile._impl.ops.compare import eq, ne, select
from spile._impl.ops.convert import bitcast, convert_element_type, unsigned_like
from spile._impl.ops.elementwise import add, div, imag, mul, real, rem, stop_gradient, sub
from spile._impl.ops.indexing import gather, scatter, take_along
from spile._impl.ops.pointwise import constant_jvp
from spile._impl.ops.reductions import reduce_max, reduce_min
from spile._impl.ops.shape import (
    broadcasted_iota,
    concatenate,
    expand_dims,
    filled,
    pad_in_dim,
    positions_along,
    rev,
    slice_in_dim,
)
from spile._impl.trace import checks
from spile._impl.trace.basic import move_axis, reshape
from spile._impl.trace.core import Value
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.dialect import operation
from spile._impl.trace.lowering import RoutineCall


def ordering_keys(x: Value, merge_zeros: bool = True) -> list[Value]:
    """Unsigned arrays, the most significant first, that order as `x` does. NaN comes last."""
    x, dtype = stop_gradient(x), get_aval(x).dtype
    if dtype in dtypes.COMPLEXES:
        return ordering_keys(real(x)) + ordering_keys(imag(x))
    checks.require_dtype("sort", dtype, dtypes.ALL)
    if dtype.itemsize < 4:
        x = convert_element_type(
            x, dtype := dtypes.float32 if dtype in dtypes.FLOATS else dtypes.int32
        )
    if dtype in dtypes.UNSIGNED:
        return [x]
    top = 8 * dtype.itemsize - 1
    if dtype in dtypes.SIGNED:
        return [bitwise_xor(bitcast(x, unsigned_like(dtype)), 1 << top)]
    bits = bitcast(select(eq(x, 0), 0, x) if merge_zeros else x, unsigned_like(dtype))
    flipped = bitwise_xor(bits, bitwise_or(shift_right_arithmetic(bits, top), 1 << top))
    return [select(ne(x, x), (2 << top) - 1, flipped)]


def stable_order(keys: Sequence[Value], axis: int, descending: bool = False) -> Value:
    """The int32 positions that sort by unsigned `keys`, of which the first matters most."""
    if get_aval(keys[0]).size == 0 or get_aval(keys[0]).shape[axis] == 1:
        return filled(np.int32(0), 0, get_aval(keys[0]).shape)
    last = get_aval(keys[0]).ndim - 1
    order = None
    for key in reversed(keys):
        key = move_axis(bitwise_not(key) if descending else key, axis, last)
        if order is None:
            order = argsort_p.bind(key)
        else:
            order = take_along(order, argsort_p.bind(take_along(key, order, last)), last)
    return move_axis(order, last, axis)


def _one_by_one(key: Value, count: int) -> Value:
    """`largest_first` by two reductions for each position."""
    last = key.ndim - 1
    positions, winners = broadcasted_iota(dtypes.int32, key.shape, last), []
    left = filled(True, True, key.shape)
    for _ in range(count):
        largest = expand_dims(reduce_max(select(left, key, 0), [last]), [last])
        tied = select(bitwise_and(left, eq(key, largest)), positions, key.shape[-1])
        winners.append(expand_dims(reduce_min(tied, [last]), [last]))
        left = bitwise_and(left, ne(positions, winners[-1]))
    return concatenate(winners, last)


def largest_first(key: Value, count: Size, whole: Size = 0) -> Value:
    """The first `count` positions of the stable descending order along the last axis.

    `whole` is the length of the row that these keys are the best of. Sorting a small enough part
    of that costs little beside reading it, and takes far less code than selecting does.
    """
    *batch, length = key.shape
    last = len(batch)
    checks.require_int32_positions("top_k", length)
    if count == 0:
        return filled(np.int32(0), 0, (*batch, 0))
    can_select = is_static(length, count) and key.size != 0
    if can_select and count <= 4 and length <= 256:
        return _one_by_one(key, count)
    if not can_select or length < 16 * count or 512 * length <= whole:
        return slice_in_dim(stable_order([key], last, descending=True), 0, count, 1, last)
    # The winners lie in the `count` blocks with the largest maxima, so only those are looked into.
    width = min(1 << ((length // count).bit_length() // 2), 64)
    blocks, whole = -(-length // width), whole or length
    key = reshape(
        pad_in_dim(key, 0, last, (0, blocks * width - length, 0)), (*batch, blocks, width)
    )
    best = largest_first(reduce_max(key, [last + 1]), count, whole)
    best = take_along(best, argsort_p.bind(bitcast(best, dtypes.uint32)), last)
    rows = [positions_along(best.shape, axis) for axis in range(last)]
    candidates = gather(key, [*rows, best], range(last + 1), [1] * (last + 1) + [width])
    winners = largest_first(reshape(candidates, (*batch, count * width)), count, whole)
    return add(mul(take_along(best, div(winners, width), last), width), rem(winners, width))


def permute(x: Value, order: Value, axis: int) -> Value:
    """Arrange `x` along `axis` as `order` says."""
    if get_aval(order).size == 0:
        return filled(x, 0, get_aval(order).shape)
    return take_along(x, order, axis)


def _put_along(x: Value, places: Value, updates: Value) -> Value:
    """The inverse of `take_along` on the last axis. Places past its end are skipped."""
    rows = [positions_along(places.shape, axis) for axis in range(places.ndim - 1)]
    windows = reshape(updates, (*updates.shape, *[1] * x.ndim))
    return scatter(x, windows, [*rows, places], range(x.ndim), mode="drop", unique_indices=True)


def _select_largest(key: Value, count: int) -> list[Value]:
    """`largest_first`, and the other positions: in order, but for the few that had to make room."""
    last, chosen = key.ndim - 1, largest_first(key, count)
    vacated = take_along(chosen, argsort_p.bind(bitcast(chosen, dtypes.uint32)), last)
    ones = filled(np.uint32(1), 1, chosen.shape)
    is_displaced = _put_along(ones, chosen, filled(ones, 0, chosen.shape))
    positions = broadcasted_iota(dtypes.int32, key.shape, last)
    rest = _put_along(positions, vacated, argsort_p.bind(is_displaced))
    return [chosen, slice_in_dim(rest, count, key.shape[-1], 1, last)]


def partitioned(x: Value, *, kth: int, axis: int, positions: bool) -> Value:
    """`x`, or its `positions`, with all from `kth` to the nearer end in their sorted places."""
    aval, length = get_aval(x), get_aval(x).shape[axis]
    can_select = is_static(length, kth) and aval.size != 0 and aval.dtype not in dtypes.COMPLEXES
    if not can_select or length < 16 * max(min(kth + 1, length - kth), 16):
        order = sorting_order(x, axis=axis)
        return order if positions else permute(x, order, axis)
    last = aval.ndim - 1
    x = move_axis(x, axis, last)
    (key,) = ordering_keys(x)
    if 2 * kth < length:
        parts = _select_largest(bitwise_not(key), kth + 1)
    else:  # From the far end, so that ties fall as they do in a stable sort.
        mirrored = _select_largest(rev(key, [last]), length - kth)
        parts = [sub(length - 1, rev(part, [last])) for part in reversed(mirrored)]
    # The sides are joined last, so a program that takes the short one never makes the other.
    parts = parts if positions else [take_along(x, part, last) for part in parts]
    return move_axis(concatenate(parts, last), last, axis)


@operation
def sorted_together(
    *arrays: Value, axis: int, num_keys: int = 1, descending: bool = False, is_stable: bool = True
) -> list[Value]:
    """The arrays in the order of the first `num_keys` of them. It is always stable."""
    keys = [key for x in arrays[:num_keys] for key in ordering_keys(x)]
    order = stable_order(keys, axis, descending)
    return [permute(x, order, axis) for x in arrays]


@operation
def sorting_order(*arrays: Value, axis: int, descending: bool = False) -> Value:
    """The int32 positions that sort by the arrays, of which the first matters most."""
    return stable_order([key for x in arrays for key in ordering_keys(x)], axis, descending)


@primitive("argsort")
class argsort_p(Rules):
    """The stable ascending order of unsigned keys, along the last axis."""

    def result_type(keys):
        checks.require_dtype("argsort", keys.dtype, [dtypes.uint32, dtypes.uint64])
        checks.require_distinct_axes("argsort", [keys.ndim - 1], keys.ndim)
        checks.require_int32_positions("Sorting", keys.shape[-1])
        return ShapedArray(keys.shape, dtypes.int32)

    def reference(keys):
        return np.argsort(keys, kind="stable").astype(np.int32)

    def jvp(primals, tangents):
        return constant_jvp(argsort_p, primals)

    def batch(args, axes):
        return argsort_p.bind(move_axis(args[0], axes[0], 0)), 0

    def routine(keys):
        return RoutineCall(
            "argsort", [keys.dtype.itemsize, math.prod(keys.shape[:-1]), keys.shape[-1]]
        )
