"""Powers and cube roots."""

from __future__ import annotations

import math

from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.math.coefficients import CBRT, EXP2, POW, SHORT_EXP2, SHORT_LOG2
from spile._impl.backends.cpu.math.floats import (
    LN2,
    ONE,
    is_positive_normal,
    power_of_two,
    round_product,
    split_normal,
    split_positive,
    words,
)
from spile._impl.backends.cpu.math.number import Number, copysign, fma, polynomial, where
from spile._impl.backends.cpu.math.rare import or_libm, out_of_line, patch
from spile._impl.backends.cpu.ssa import SsaValue
from spile._impl.base.dtypes import float32, float64


def power(x: Number, y: Number) -> Number:
    formula = _single_power if x.dtype == float32 else _double_power
    result, is_in_range = formula(abs(x), y)

    def otherwise() -> Number:
        size = where(is_in_range & is_positive_normal(abs(x)), result, math.nan)
        return Number(x.b, out_of_line(x.b, _unusual_power, x.value, y.value, size.value))

    return patch(is_in_range & is_positive_normal(x), result, otherwise)


def _unusual_power(b: Builder, *operands: SsaValue) -> SsaValue:
    """Negative bases and 0 stay in vectors. `size` is `|x| ** y`, or NaN if that is not known."""
    x, y, size = (Number(b, value) for value in operands)
    size = where(x.compare("eq", 0) & (y > 0), 0, size)
    is_whole, half = y.compare("eq", y.intrinsic("trunc")), y * 0.5
    is_odd = is_whole & half.compare("ne", half.intrinsic("trunc"))

    def is_nan() -> Number:
        return (x < 0) & (x > -math.inf) & (is_whole ^ True) | x.compare("ne", x) & y.compare(
            "ne", 0
        )

    usual = size.compare("eq", size) & (is_whole | x.compare("ge", 0))
    return or_libm(usual, where(is_odd, copysign(size, x), size), "pow", x, y, is_nan=is_nan).value


def _single_power(x: Number, y: Number) -> tuple[Number, Number]:
    """2 ** (y log2 x) in float64 with short polynomials, so that exact powers come out exact."""
    wide_y = y.astype(float64)
    m, e = split_positive(x.astype(float64))
    s = (m - 1) / (m + 1)
    exponent = fma(wide_y * s, polynomial(s * s, SHORT_LOG2), wide_y * e)
    n, _ = round_product(exponent, 1)
    r, whole = exponent - n, power_of_two(n)
    result = fma(whole * r, polynomial(r, SHORT_EXP2), whole).astype(float32)
    return result, abs(n) < 1000


def _double_power(x: Number, y: Number) -> tuple[Number, Number]:
    """2 ** (y log2 x), where log2 x = e + c s + s^3 P(s^2) and s = (m - 1) / (m + 1).

    `e + c s` is held in two words and the cubic term in one, which is enough while `y s^3` is
    small. That is so for every `|y| < 49`, and for larger ones when `x` is near a power of two.
    """
    m, e = split_normal(x, low=0.5**0.5)
    f = m - 1
    s = f / (m + 1)
    z = s * s
    c, c_low = words(2 * ONE * ONE // LN2, x.dtype, 2)
    high = fma(s, c, e)
    division_error = fma(-s, f, fma(s, -2, f))
    low = fma(division_error, fma(z - s, c / 2, c / 2), fma(s, c_low, fma(s, c, e - high)))

    cubic = (y * s) * z
    n, _ = round_product(fma(cubic, POW[x.dtype][0], y * high), 1)
    r = fma(y, high, -n) + fma(cubic, polynomial(z, POW), y * low)
    whole = power_of_two(n)
    result = fma(whole * r, polynomial(r, EXP2, leading=1), whole)
    # The limit on `n` also keeps `whole * r` clear of the subnormal numbers, where it matters.
    return result, (abs(cubic) < 0.25) & (abs(n) < 1000)


def cbrt(x: Number) -> Number:
    """A rough root of the mantissa, and one step of Halley's method."""
    m, e = split_normal(abs(x))
    third, _ = round_product(e, 1 / 3)
    left = fma(third, -3, e)
    cube = m * power_of_two(left)
    factor = where(left < 0, 2 ** (-1 / 3), where(left > 0, 2 ** (1 / 3), x.like(1)))
    y = polynomial(m - 1, CBRT) * factor
    square = y * y
    root = fma(y, fma(-square, y, cube) / fma(square, y + y, cube), y)
    return or_libm(is_positive_normal(abs(x)), copysign(root * power_of_two(third), x), "cbrt", x)
