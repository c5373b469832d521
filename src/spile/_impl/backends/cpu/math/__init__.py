"""Transcendental functions of float32 and float64 values, for any number of lanes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.ssa import Value
from spile._impl.base.dtypes import float32


def call_libm(name: str, b: Builder, *operands: Value) -> Value:
    dtype, lanes = operands[0].dtype, operands[0].lanes
    symbol = name + "f" * (dtype == float32)
    return b.pack(
        [b.call(symbol, dtype, 1, *[b.extract(x, k) for x in operands]) for k in range(lanes)]
    )


FUNCTIONS: dict[str, Callable[..., Value]] = {
    name: partial(call_libm, name)
    for name in "exp expm1 log log1p sin cos tan tanh asin acos atan atan2 sinh cosh asinh acosh "
    "atanh cbrt exp2 erf erfc pow".split()
}
