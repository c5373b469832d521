"""The error function, its complement and its inverse."""

from __future__ import annotations

import math

from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.math.coefficients import ERF, ERF_INV, ERF_INV_TAIL, ERF_TAIL, ERFC
from spile._impl.backends.cpu.math.exponential import (
    reduce_by_ln2,
    scale_or_zero,
    small_expm1,
)
from spile._impl.backends.cpu.math.logarithmic import log_of_normal
from spile._impl.backends.cpu.math.number import (
    Number,
    at_most,
    copysign,
    fma,
    polynomial,
    sqrt,
    where,
)
from spile._impl.backends.cpu.math.rare import out_of_line, patch
from spile._impl.backends.cpu.ssa import SsaValue

_CENTER_ENDS = math.exp(-6.25)  # Of 1 - x^2. One uniform sample in a thousand lies beyond.


def erf(x: Number) -> Number:
    """A polynomial fits the fourth root of the tail, so two squarings replace an exponential."""
    a = abs(x)
    center = fma(a, polynomial(a * a, ERF, leading=5), a)
    root = polynomial(at_most(a, x.by_width(4, 6)) - 1.125, ERF_TAIL, leading=6)
    square = root * root
    return copysign(where(a < 1.125, center, fma(-square, square, 1)), x)


def erfc(x: Number) -> Number:
    """2^n (1 + q) (1 + p) / (1 + 2 a), with the small `p` and `q` apart from their ones."""
    a = at_most(abs(x), x.by_width(10.2, 27.4))
    square = a * a
    n, r = reduce_by_ln2(-square)
    q = small_expm1(r - fma(a, a, -square))
    inverse = 1 / fma(a, 2, 1)
    division_error = fma(-(a + a), inverse, 1 - inverse)
    t = a / (a + 4)
    p = fma(t, polynomial(t - 0.375, ERFC, leading=2), division_error)
    result = scale_or_zero(fma(inverse, fma(p, q, q) + p, inverse), n, a > x.by_width(10.1, 27.3))
    return where(x < 0, 2 - result, result)


def erf_inv(x: Number) -> Number:
    gap = fma(-x, x, 1)
    w = -log_of_normal(gap)
    center = x * fma(w, polynomial(w - 3, ERF_INV, leading=2), math.sqrt(math.pi) / 2)

    def tail() -> Number:
        return Number(x.b, out_of_line(x.b, _erf_inv_tail, x.value, w.value))

    return patch(gap > _CENTER_ENDS, center, tail)


def _erf_inv_tail(b: Builder, argument: SsaValue, w: SsaValue) -> SsaValue:
    x, v = Number(b, argument), sqrt(Number(b, w))
    inside = fma(x, v, x * polynomial(v - 4, ERF_INV_TAIL))
    outside = where(abs(x) > 1, math.nan, x * math.inf)
    return where(abs(x) < 1, inside, outside).value
