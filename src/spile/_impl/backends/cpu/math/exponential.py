"""Exponentials and hyperbolic functions, from `x = n ln 2 + r` with a whole `n` and a small `r`."""

from __future__ import annotations

import math

from spile._impl.backends.cpu.math.coefficients import EXP, EXP2, EXPM1
from spile._impl.backends.cpu.math.floats import (
    LN2,
    ONE,
    halves_of_power,
    power_of_two,
    round_product,
    scale,
    words,
)
from spile._impl.backends.cpu.math.number import (
    Number,
    at_most,
    clamp,
    copysign,
    estrin,
    fma,
    polynomial,
    where,
)
from spile._impl.backends.cpu.math.rare import or_libm

_LOG2_E = ONE / LN2


def reduce_by_ln2(x: Number) -> tuple[Number, Number]:
    n, _ = round_product(x, _LOG2_E)
    high, low = words(LN2, x.dtype, 2)
    return n, fma(n, -low, fma(n, -high, x))


def small_expm1(r: Number) -> Number:
    return fma(r * r, polynomial(r, EXPM1), r)


def reduce_by_one(x: Number) -> tuple[Number, Number]:
    """The nearest whole `n`, and `2 ** (x - n)`."""
    n, _ = round_product(x, 1)
    r = x - n
    return n, fma(r, polynomial(r, EXP2), 1)


def _within(x: Number, limit: float) -> Number:
    """`x` in the range that `scale` needs. AVX-512 scales 0 by any power that is not too high."""
    return at_most(x, limit) if x.b.target.has_avx512 else clamp(x, -limit, limit)


def scale_or_zero(mantissa: Number, n: Number, vanishes: Number) -> Number:
    """`scale`, for a mantissa below 2. An underflow can take 100 cycles, and a softmax has many.

    So a subnormal result is rounded on top of the smallest normal number, whose spacing it
    shares, and that is taken off its bits. AVX-512 would lose its one instruction to this, and
    avoids only the results that vanish.
    """
    if n.b.target.has_avx512:
        return scale(where(vanishes, 0, mantissa), n)
    first, second = halves_of_power(n)
    lift = where(n < n.format.minexp, n.like(float(n.format.smallest_normal)), 0)
    return (fma(mantissa * first, second, lift).bits - lift.bits).as_float()


def exp(x: Number) -> Number:
    n, r = reduce_by_ln2(_within(x, x.by_width(110, 750)))
    return scale_or_zero(fma(r * r, polynomial(r, EXP), 1 + r), n, x < x.by_width(-104, -745.2))


def exp2(x: Number) -> Number:
    n, mantissa = reduce_by_one(_within(x, x.by_width(160, 1080)))
    return scale_or_zero(mantissa, n, x < x.by_width(-150, -1075))


def expm1(x: Number) -> Number:
    n, r = reduce_by_ln2(clamp(x, -45, x.by_width(110, 750)))
    offset = 1 - power_of_two(-at_most(n, 64))
    return copysign(scale(fma(r * r, polynomial(r, EXPM1), r + offset), n), x)


def tanh(x: Number) -> Number:
    """(e^2a - 1) / (e^2a + 1). One word of ln 2 is enough: its error grows as its effect fades."""
    a = at_most(abs(x), 20)
    n, _ = round_product(a, 2 * _LOG2_E)
    q, power = small_expm1(fma(n, -LN2 / ONE, a + a)), power_of_two(n)
    growth = fma(power, q, power - 1)
    return copysign(growth / (growth + 2), x)


def _hyperbolic(a: Number, is_sine: bool) -> Number:
    """By the addition theorem: f(n ln 2 + r) = f(n ln 2) cosh r + f'(n ln 2) sinh r."""
    n, r = reduce_by_ln2(a)
    up, down = power_of_two(n, -1), power_of_two(-n, -1)
    value, slope = (up - down, up + down) if is_sine else (up + down, up - down)
    z, coefficients = r * r, EXPM1[a.dtype]
    rest = fma(slope * r, estrin(z, coefficients[1::2]), value * estrin(z, coefficients[::2]))
    return fma(z, rest, fma(slope, r, value)) if is_sine else value + fma(slope, r, z * rest)


def _or_infinite(a: Number, result: Number) -> tuple[Number, Number]:
    """Where the magnitude is known, and what it is. Only the last steps to overflow are not."""
    overflows = a > a.by_width(90, 711)
    return (a < a.by_width(86, 707)) | overflows, where(overflows, math.inf, result)


def sinh(x: Number) -> Number:
    usual, size = _or_infinite(abs(x), _hyperbolic(abs(x), is_sine=True))
    return or_libm(usual, copysign(size, x), "sinh", x)


def cosh(x: Number) -> Number:
    return or_libm(*_or_infinite(abs(x), _hyperbolic(abs(x), is_sine=False)), "cosh", x)
