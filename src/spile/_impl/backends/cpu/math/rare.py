"""Unusual arguments: one branch that is seldom taken, to code that is shared and out of line."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.math.number import Number, where
from spile._impl.backends.cpu.ssa import POINTER, SsaValue, int64, type_name
from spile._impl.base.dtypes import float32


def patch(usual: Number, result: Number, otherwise: Callable[[], Number]) -> Number:
    """`result` in the `usual` lanes and `otherwise()` in the rest, so no lane affects another."""
    b = result.b
    cases = [lambda: [result.value], lambda: [where(usual, result, otherwise()).value]]
    return Number(b, b.branch(b.any((usual ^ True).value), cases, rare=True)[0])


def or_libm(usual: Number, result: Number, name: str, *operands: Number) -> Number:
    return patch(usual, result, lambda: libm(name, *operands))


def out_of_line(
    b: Builder, key: Hashable, build: Callable[..., SsaValue], *operands: SsaValue
) -> SsaValue:
    """Call `build(b, *operands)` as a function, which the module defines once for each type."""
    like, helpers = operands[0], b.module.helpers
    key = (key, like.dtype, like.lanes)
    if key not in helpers:
        helper = Builder(b.module)
        result = build(helper, *[helper.parameter(x.dtype, x.lanes) for x in operands])
        helpers[key] = b.module.define(helper, result)
    text = f"call {like.type} @{helpers[key]}({', '.join(map(str, operands))})"
    return b.pure(text, like.dtype, like.lanes, operands)


def libm(name: str, *operands: Number) -> Number:
    """The C library's function, on each lane."""
    b, dtype, values = operands[0].b, operands[0].dtype, [x.value for x in operands]
    symbol = name + "f" * (dtype == float32)
    if values[0].lanes == 1:
        return Number(b, b.call(symbol, dtype, 1, *values))
    b.declare(symbol, type_name(dtype), [type_name(dtype)] * len(values))
    function = SsaValue(f"@{symbol}", POINTER, 1, 0)
    return Number(b, out_of_line(b, ("each lane", len(values)), _each_lane, *values, function))


def _each_lane(b: Builder, *parameters: SsaValue) -> SsaValue:
    *vectors, function = parameters
    dtype, lanes = vectors[0].dtype, vectors[0].lanes

    def step(lane: SsaValue, results: list[SsaValue]) -> list[SsaValue]:
        arguments = [str(b.impure(f"extractelement {x}, {lane}", dtype)) for x in vectors]
        one = b.impure(f"call {type_name(dtype)} {function.text}({', '.join(arguments)})", dtype)
        return [b.impure(f"insertelement {results[0]}, {one}, {lane}", dtype, lanes)]

    return b.repeat(int64(lanes), vectors[:1], step)[0]
