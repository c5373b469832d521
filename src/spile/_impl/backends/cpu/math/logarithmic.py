"""Logarithms and inverse hyperbolic functions, from `x = (1 + f) 2^e` with a small `f`."""

from __future__ import annotations

from spile._impl.backends.cpu.math.coefficients import LOG, LOG_RATIO
from spile._impl.backends.cpu.math.floats import (
    LN2,
    ONE,
    is_positive_normal,
    power_of_two,
    split_positive,
)
from spile._impl.backends.cpu.math.number import Number, copysign, fma, polynomial, sqrt
from spile._impl.backends.cpu.math.rare import or_libm
from spile._impl.base.dtypes import float32

_HUGE = 2.0**60  # Its square is far from overflow, even in float32.


def _from_parts(f: Number, e: Number) -> Number:
    if f.dtype == float32:
        near_one = fma(f * f, polynomial(f, LOG), f)
    else:  # A division saves twelve terms: log(1 + f) = 2 atanh s, and 2 s = f - s f.
        s = f / (2 + f)
        z = s * s
        near_one = fma(s, fma(z, polynomial(z, LOG_RATIO), -f), f)
    return fma(e, LN2 / ONE, near_one)


def log_of_normal(x: Number) -> Number:
    """For positive normal numbers; with AVX-512, for all."""
    m, e = split_positive(x)
    return _from_parts(m - 1, e)


def log(x: Number) -> Number:
    result = log_of_normal(x)
    if x.b.target.has_avx512:
        return result
    return or_libm(is_positive_normal(x), result, "log", x, is_nan=lambda: _is_below(x, 0))


def _is_below(x: Number, limit: float) -> Number:
    """Or NaN."""
    return x.compare("ge", limit) ^ True


def _log1p(x: Number) -> Number:
    """The rounded `1 + x` only chooses the exponent, so none of the digits of `x` are lost."""
    _, e = split_positive(1 + x)
    shrink = power_of_two(-e)
    return _from_parts(fma(x, shrink, shrink - 1), e)


def log1p(x: Number) -> Number:
    usual, result = (x > -1) & (x < _HUGE), copysign(_log1p(x), x)
    return or_libm(usual, result, "log1p", x, is_nan=lambda: _is_below(x, -1))


def asinh(x: Number) -> Number:
    a = abs(x)
    result = _log1p(fma(a, a / (1 + sqrt(fma(a, a, 1))), a))
    return or_libm(a < _HUGE, copysign(result, x), "asinh", x)


def acosh(x: Number) -> Number:
    result = _log1p((x - 1) + sqrt(fma(x, x, -1)))
    usual = x.compare("ge", 1) & (x < _HUGE)
    return or_libm(usual, result, "acosh", x, is_nan=lambda: _is_below(x, 1))


def atanh(x: Number) -> Number:
    a = abs(x)
    twice = a + a
    result = 0.5 * _log1p(fma(twice, a / (1 - a), twice))
    return or_libm(a < 1, copysign(result, x), "atanh", x, is_nan=lambda: _is_below(-a, -1))
