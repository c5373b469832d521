"""The primitives that StableHLO has no operation for, in terms of those that it has."""

from __future__ import annotations

from typing import Any

from spile._impl.base.dtypes import int32, uint32
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ir.sizes import Size
from spile._impl.ops.bitwise import bitwise_or, bitwise_xor, shift_left, shift_right_logical
from spile._impl.ops.compare import lt
from spile._impl.ops.control.scan import bind_scan
from spile._impl.ops.control.while_ import bind_while
from spile._impl.ops.convert import convert_element_type, dimension_value
from spile._impl.ops.elementwise import add, mul, sub
from spile._impl.ops.indexing import gather, scatter
from spile._impl.ops.random import KEY_PARITY, ROTATIONS, join_words, words
from spile._impl.ops.shape import broadcasted_iota, filled
from spile._impl.trace.basic import move_axis, reshape, zeros
from spile._impl.trace.core import Value, literal
from spile._impl.trace.declare import builtin_primitives
from spile._impl.transforms.forms import call_jaxpr, stage
from spile._impl.transforms.masks import cut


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


def _windows(x: Value, *, window: Any, strides: Any, dilation: Any) -> list[Value]:
    result = builtin_primitives["windows"].abstract_eval
    shape, rank = result(x.aval, window=window, strides=strides, dilation=dilation)[0].shape, x.ndim
    if 0 in shape:
        return [filled(x, 0, shape)]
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


DECOMPOSITIONS: dict[str, Any] = {"scan": _scan, "threefry2x32": _threefry, "windows": _windows}
