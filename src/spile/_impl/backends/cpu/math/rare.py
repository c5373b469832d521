"""Unusual arguments: one branch that is seldom taken, to code that is shared and out of line."""

from __future__ import annotations

import math
from collections.abc import Callable

from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.math.number import Number, where
from spile._impl.backends.cpu.ssa import POINTER, SsaValue, constant, int64, type_name
from spile._impl.base.dtypes import bool_, float32, uint8


def patch(usual: Number, result: Number, otherwise: Callable[[], Number]) -> Number:
    """`result` in the `usual` lanes and `otherwise()` in the rest, so no lane affects another."""
    b = result.b
    cases = [lambda: [result.value], lambda: [where(usual, result, otherwise()).value]]
    return Number(b, b.branch(b.any((usual ^ True).value), cases, rare=True)[0])


def or_libm(
    usual: Number,
    result: Number,
    name: str,
    *operands: Number,
    is_nan: Callable[[], Number] | None = None,
) -> Number:
    """`result` in the `usual` lanes, and the C library's function in the rest.

    Arguments outside the domain are common behind a `where`, and the library is slowest on them.
    So it is not asked about the lanes that `is_nan()` marks, or by default a NaN first operand.
    """
    b, x = result.b, operands[0]

    def otherwise() -> list[SsaValue]:
        undefined = is_nan() if is_nan else x.compare("ne", x)
        known = where(undefined, math.nan, result)
        return [libm(name, *operands, known=(usual | undefined, known)).value]

    cases = [lambda: [result.value], otherwise]
    return Number(b, b.branch(b.any((usual ^ True).value), cases, rare=True)[0])


def out_of_line(b: Builder, build: Callable[..., SsaValue], *operands: SsaValue) -> SsaValue:
    """Call `build(b, *operands)` as a function, which is defined once for each signature."""
    like, helpers = operands[0], b.module.helpers
    key = (build, *[(x.dtype, x.lanes) for x in operands])
    if key not in helpers:
        helper = Builder(b.module)
        result = build(helper, *[helper.parameter(x.dtype, x.lanes) for x in operands])
        helpers[key] = b.module.define(helper, result)
    text = f"call {like.type} @{helpers[key]}({', '.join(map(str, operands))})"
    return b.pure(text, like.dtype, like.lanes, operands)


def libm(name: str, *operands: Number, known: tuple[Number, Number] | None = None) -> Number:
    """The C library's function, on each lane. `known` is a mask of lanes to skip, and results."""
    b, dtype, values = operands[0].b, operands[0].dtype, [x.value for x in operands]
    symbol, lanes = name + "f" * (dtype == float32), values[0].lanes
    if lanes == 1:
        result = Number(b, b.call(symbol, dtype, 1, *values))
        return where(*known, result) if known else result
    b.declare(symbol, type_name(dtype), [type_name(dtype)] * len(values))
    function = SsaValue(f"@{symbol}", POINTER, 1, 0)
    skips, results = (x.value for x in known) if known else (constant(0, bool_, lanes), values[0])
    return Number(b, out_of_line(b, _each_lane, results, skips, function, *values))


def _each_lane(
    b: Builder, start: SsaValue, skips: SsaValue, function: SsaValue, *vectors: SsaValue
) -> SsaValue:
    dtype, lanes = start.dtype, start.lanes
    flags = b.resize(skips, uint8)

    def step(lane: SsaValue, results: list[SsaValue]) -> list[SsaValue]:
        def call() -> list[SsaValue]:
            taken = ", ".join(str(b.impure(f"extractelement {x}, {lane}", dtype)) for x in vectors)
            one = b.impure(f"call {type_name(dtype)} {function.text}({taken})", dtype)
            return [b.impure(f"insertelement {results[0]}, {one}, {lane}", dtype, lanes)]

        skip = b.impure(f"extractelement {flags}, {lane}", uint8)
        return b.branch(b.compare("ne", skip, 0), [call, lambda: results])

    return b.repeat(int64(lanes), [start], step)[0]
