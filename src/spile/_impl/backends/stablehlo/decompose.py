"""The primitives that StableHLO has no operation for, in terms of those that it has."""

from __future__ import annotations

from typing import Any

from spile._impl.base.dtypes import int32, uint32
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ir.sizes import Size, is_static, minimum
from spile._impl.ops.bitwise import bitwise_or, bitwise_xor, shift_left, shift_right_logical
from spile._impl.ops.compare import lt, select
from spile._impl.ops.control.scan import bind_scan
from spile._impl.ops.control.while_ import bind_while
from spile._impl.ops.convert import convert_element_type, dimension_value
from spile._impl.ops.elementwise import add, mul, sub
from spile._impl.ops.indexing import gather, scatter, take_along
from spile._impl.ops.random import KEY_PARITY, ROTATIONS, join_words, words
from spile._impl.ops.shape import broadcasted_iota, concatenate, expand_dims, filled, slice_in_dim
from spile._impl.ops.sparse import by_scatter
from spile._impl.trace.basic import broadcast_to, move_axis, reshape, transpose, zeros
from spile._impl.trace.core import Value, literal
from spile._impl.trace.declare import builtin_primitives
from spile._impl.transforms.forms import call_jaxpr, stage
from spile._impl.transforms.masks import cut

_MOST_SLICES = 16


def _scan(
    *args: Value, jaxpr: ClosedJaxpr, length: Size, num_consts: int, num_carry: int, **params: Any
) -> list[Value]:
    constants, carry, xs = cut(args, num_consts, num_carry)
    ys = [zeros(aval.update((length, *aval.shape))) for aval in jaxpr.out_avals[num_carry:]]
    if length == 0:
        return [*carry, *ys]
    count = convert_element_type(dimension_value(length), int32)

    def step(i: Value, *state: Value) -> list[Value]:
        at = [sub(sub(count, 1), i) if params["reverse"] else i]
        rows = [reshape(gather(x, at, [0], (1, *x.shape[1:])), x.shape[1:]) for x in xs]
        carried, made = cut(call_jaxpr(jaxpr, *constants, *state[:num_carry], *rows), num_carry)
        pairs = zip(state[num_carry:], made, strict=True)
        stacks = [scatter(y, reshape(row, (1, *y.shape[1:])), at, [0]) for y, row in pairs]
        return [add(i, 1), *carried, *stacks]

    start = [literal(0, int32), *carry, *ys]
    avals = [x.aval for x in start]
    return bind_while(stage(lambda i, *_: [lt(i, count)], avals), stage(step, avals), start)[1:]


def _threefry(key: Value, counter: Value) -> list[Value]:
    keys = [*words(key)]
    keys.append(bitwise_xor(bitwise_xor(*keys), literal(KEY_PARITY, uint32)))
    x, y = map(add, words(counter), keys)
    for group in range(1, 6):
        for bits in ROTATIONS[(group - 1) % 2]:
            x = add(x, y)
            y = bitwise_xor(bitwise_or(shift_left(y, bits), shift_right_logical(y, 32 - bits)), x)
        x, y = add(x, keys[group % 3]), add(y, add(keys[(group + 1) % 3], group))
    return [join_words(x, y)]


def _by_slices(x: Value, axis: int, outer: tuple[int, int], inner: tuple[int, int]) -> Value:
    """Make `axis` two, of these counts and steps. Compilers fuse slices better than a gather."""
    if inner[0] < outer[0]:
        return move_axis(_by_slices(x, axis, inner, outer), axis, axis + 1)
    span = (inner[0] - 1) * inner[1] + 1
    starts = range(0, outer[0] * outer[1], outer[1])
    parts = [slice_in_dim(x, start, start + span, inner[1], axis) for start in starts]
    return concatenate([expand_dims(part, [axis]) for part in parts], axis)


def _lu(a: Value) -> list[Value]:
    """Elimination with partial pivoting, a column at a time."""
    *batch, m, n = a.shape
    last, count = len(batch), minimum(m, n)
    rows, columns = (broadcasted_iota(int32, a.shape, last + k) for k in (0, 1))
    positions = broadcasted_iota(int32, (*batch, m), last)

    def step(a: Value, order: Value, k: Value) -> list[Value]:
        column = a[..., k]
        size = abs(column.real) + abs(column.imag)
        pivot = select(positions >= k, size, -1).argmax(-1).astype(int32)
        source = select(positions == pivot[..., None], k, positions)
        source = select(positions == k, broadcast_to(pivot[..., None], source.shape), source)
        a = take_along(a, broadcast_to(source[..., None], a.shape), last)
        divisor = a[..., k, k][..., None, None]
        factors = broadcast_to(a[..., k, None] / select(divisor == 0, 1, divisor), a.shape)
        below = select(columns == k, factors, a - factors * a[..., k, None, :])
        return [
            select((rows > k) & (columns >= k), below, a),
            take_along(order, source, last),
            pivot,
        ]

    steps = broadcasted_iota(int32, (count,), 0)
    body = stage(step, [a.aval, positions.aval, steps.aval.update(())])
    a, order, pivots = bind_scan(
        body, [a, positions, steps], 0, 2, length=count, reverse=False, unroll=1
    )
    return [a, move_axis(pivots, 0, last), order]


def _windows(x: Value, *, window: Any, strides: Any, dilation: Any) -> list[Value]:
    result = builtin_primitives["windows"].abstract_eval
    shape, rank = result(x.aval, window=window, strides=strides, dilation=dilation)[0].shape, x.ndim
    if 0 in shape:
        return [filled(x, 0, shape)]
    if is_static(*shape) and all(min(shape[d], window[d]) <= _MOST_SLICES for d in range(rank)):
        for d in range(rank):
            x = _by_slices(x, 2 * d, (shape[d], strides[d]), (window[d], dilation[d]))
        return [transpose(x, (*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)))]
    counters = [broadcasted_iota(int32, shape, axis) for axis in range(2 * rank)]
    starts = [
        add(mul(counters[d], strides[d]), mul(counters[rank + d], dilation[d])) for d in range(rank)
    ]
    return [reshape(gather(x, starts, range(rank), [1] * rank), shape)]


def cumulate_by_scan(combine: str, start: Any, x: Value, axis: int, reverse: bool) -> list[Value]:
    """For an axis of symbolic length, which a window cannot have."""
    rows, operation = move_axis(x, axis, 0), builtin_primitives[combine].bind
    first = filled(x, start, rows.shape[1:])
    body = stage(lambda total, row: [operation(total, row)] * 2, [first.aval] * 2)
    _, totals = bind_scan(
        body, [first, rows], 0, 1, length=x.shape[axis], reverse=reverse, unroll=1
    )
    return [move_axis(totals, 0, axis)]


DECOMPOSITIONS: dict[str, Any] = {
    "scan": _scan,
    "lu": _lu,
    "sparse_product": lambda *args, **params: [by_scatter(*args, **params)],
    "threefry2x32": _threefry,
    "windows": _windows,
}
