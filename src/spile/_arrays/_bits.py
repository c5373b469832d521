"""The bits of integers and floats, and divisibility."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from spile._arrays._arithmetic import nextafter
from spile._arrays._dtypes import finfo
from spile._arrays._logic import isfinite
from spile._arrays._operands import TO_INEXACT, as_array, lifted, promote, strong
from spile._arrays._selection import where
from spile._arrays._shapes import axis_or_flat, broadcast_arrays, moveaxis
from spile._impl.api.control_flow.loops import while_loop
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.sizes import is_static
from spile._impl.ops.arguments import require_choice
from spile._impl.ops.calls.identity import optimization_barrier_p
from spile._impl.ops.convert import bitcast
from spile._impl.ops.shape import pad_in_dim
from spile._impl.trace import checks
from spile._impl.trace.core import Value
from spile._native import Array


def _shifts(bitorder: str) -> np.ndarray:
    require_choice("bitorder", bitorder, ("big", "little"))
    return np.arange(8, dtype=np.uint8)[:: -1 if bitorder == "big" else 1]


def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> Array:
    """Pack each eight flags along `axis` into a byte."""
    a, axis = axis_or_flat(as_array("packbits", a), axis)
    checks.require_dtype("packbits", a.dtype, dtypes.ALL - dtypes.INEXACT)
    count = (a.shape[axis] + 7) // 8
    bits = moveaxis(pad_in_dim(a != 0, False, axis, (0, 8 * count - a.shape[axis], 0)), axis, -1)
    bits = bits.reshape(*bits.shape[:-1], count, 8)
    return moveaxis((bits << _shifts(bitorder)).sum(-1, dtypes.uint8), -1, axis)


def unpackbits(
    a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    """The bits of bytes along `axis`: all, `count` of them, or all but `-count`."""
    a, axis = axis_or_flat(as_array("unpackbits", a), axis)
    checks.require_dtype("unpackbits", a.dtype, [dtypes.uint8])
    a = moveaxis(a, axis, -1)
    if count is not None and is_static(count) and count >= 0:
        a = a[..., : -(-count // 8)]
    total = 8 * a.shape[-1]
    bits = ((a[..., None] >> _shifts(bitorder)) & 1).reshape(*a.shape[:-1], total)
    extra = 0 if count is None else count if count < 0 else count - total
    if is_static(extra) and extra % 8:  # A loop over part of a byte would gather every bit.
        (bits,) = optimization_barrier_p.bind(bits)
    return moveaxis(pad_in_dim(bits, 0, a.ndim - 1, (0, extra, 0)), -1, axis)


def _integers(name: str, x1: ArrayLike, x2: ArrayLike) -> list[Value]:
    operands = promote(name, x1, x2)
    if operands[0].dtype not in dtypes.INTEGERS:
        raise ValueError(
            explain(f"Arguments to jax.numpy.{name} must be integers.", "Convert them.")
        )
    return broadcast_arrays(*map(abs, operands))


def gcd(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greatest common divisor."""

    def step(pair: tuple[Value, Value]) -> tuple[Value, Value]:
        a, b = pair
        return where(b != 0, b, a), where(b != 0, a % b, b)

    return while_loop(lambda pair: pair[1].any(), step, tuple(_integers("gcd", x1, x2)))[0]


def lcm(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The least common multiple."""
    x1, x2 = _integers("lcm", x1, x2)
    divisor = gcd(x1, x2)
    return where(divisor == 0, 0, x1 * (x2 // divisor))


def _real(name: str, x: ArrayLike) -> Value:
    x = lifted(name, x, TO_INEXACT)
    checks.require_dtype(name, x.dtype, dtypes.FLOATS)
    return x


def _power_of_two(exponent: Value, dtype: Any) -> Value:
    """Exactly `2 ** exponent`, which must be a normal number."""
    info = finfo(dtype)
    return bitcast(
        strong(exponent + (info.maxexp - 1), np.dtype(f"i{dtype.itemsize}")) << info.nmant, dtype
    )


def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """A mantissa of magnitude from 0.5 up to 1, and the power of two that makes it `x`."""
    x = _real("frexp", x)
    info = finfo(x.dtype)
    lift = where(abs(x) < info.tiny, info.nmant, 0)  # What makes a subnormal number normal.
    bits = bitcast(abs(x) * _power_of_two(lift, x.dtype), np.dtype(f"i{x.dtype.itemsize}"))
    exponent = strong(bits >> info.nmant, dtypes.int32) - (info.maxexp - 2) - lift
    exponent = where(isfinite(x) & (x != 0), exponent, 0)
    return _scaled(x, -exponent), exponent


def _scaled(x: Value, exponent: Value) -> Value:
    """`x * 2 ** exponent`, by factors that are normal numbers."""
    info = finfo(x.dtype)
    # Going down, each factor leaves room for the whole mantissa, so that only the last one rounds.
    stride = max(-info.minexp - info.nmant - 1, 1)
    for _ in range(math.ceil((info.maxexp + info.nmant) / stride)):
        step = where(
            exponent < info.minexp, -stride, where(exponent >= info.maxexp, info.maxexp - 1, 0)
        )
        x, exponent = x * _power_of_two(step, x.dtype), exponent - step
    return x * _power_of_two(exponent.clip(info.minexp, info.maxexp - 1), x.dtype)


def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 * 2 ** x2`, for an integer `x2`."""
    x1, x2 = _real("ldexp", x1), as_array("ldexp", x2)
    if x2.dtype in dtypes.INEXACT:
        raise ValueError(explain(f"ldexp got an exponent of dtype {x2.dtype}.", "Use integers."))
    return _scaled(x1, strong(strong(x2, dtypes.float32), dtypes.int32))


def spacing(x: ArrayLike, /) -> Array:
    """The signed distance to the next float away from zero."""
    x = _real("spacing", x)
    return nextafter(x, where(x < 0, -math.inf, math.inf)) - x
