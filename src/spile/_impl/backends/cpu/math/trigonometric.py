"""Circular functions and their inverses."""

from __future__ import annotations

from spile._impl.backends.cpu.math.coefficients import ASIN, ATAN, COS, SIN, TAN
from spile._impl.backends.cpu.math.floats import HALF_PI, ONE, round_product, words
from spile._impl.backends.cpu.math.number import (
    Number,
    copysign,
    flip_sign,
    fma,
    polynomial,
    sqrt,
    where,
)
from spile._impl.backends.cpu.math.rare import or_libm


def _is_reducible(x: Number) -> Number:
    """Whether three words of pi / 2 leave an accurate remainder."""
    return abs(x) < x.by_width(2.0**17, 2.0**36)


def _is_odd(bits: Number) -> Number:
    return (bits & 1).compare("ne", 0)


def _sine(x: Number, quarter_turns: int) -> Number:
    """sin(x + quarter_turns * pi / 2). The sine and cosine of one value share all but the end."""
    n, count = round_product(x, ONE / HALF_PI)
    r = x
    # Positive words, and the added zero below, keep the sign of sin(-0).
    for word in words(HALF_PI, x.dtype, 3, positive=True):
        r = fma(n, -word, r)
    z = r * r
    sine, cosine = fma(fma(r, z, 0), polynomial(z, SIN), r), fma(z, polynomial(z, COS), 1)
    if quarter_turns:
        size, count = where(_is_odd(count), sine, cosine), count + quarter_turns
    else:
        size = where(_is_odd(count), cosine, sine)
    return flip_sign(size, count << (x.format.bits - 2))


def sin(x: Number) -> Number:
    return or_libm(_is_reducible(x), _sine(x, 0), "sin", x)


def cos(x: Number) -> Number:
    return or_libm(_is_reducible(x), _sine(x, 1), "cos", x)


def tan(x: Number) -> Number:
    n, count = round_product(abs(x), ONE / HALF_PI)
    first, second, third = words(HALF_PI, x.dtype, 3)
    exact, product = fma(n, -first, abs(x)), n * second
    r = exact - product
    r_low = fma(n, -third, (exact - r) - product + fma(n, -second, product))
    z = r * r
    tangent = r + fma(r * z, polynomial(z, TAN), fma(r_low, z, r_low))
    result = flip_sign(where(_is_odd(count), -1 / tangent, tangent), x.bits)
    return or_libm(_is_reducible(x), result, "tan", x)


def _angle(quarter_turns: Number, t: Number, excess: Number) -> Number:
    """quarter_turns * pi / 2 + t * (1 + excess)."""
    high, low = words(HALF_PI, t.dtype, 2)
    return fma(quarter_turns, high, t + fma(t, excess, quarter_turns * low))


def _arctangent(quarter_turns: Number, t: Number) -> Number:
    z = t * t
    return _angle(quarter_turns, t, z * polynomial(z, ATAN))


def atan(x: Number) -> Number:
    a = abs(x)
    steep = a > 1
    return copysign(_arctangent(where(steep, 1, x.like(0)), where(steep, -1 / a, a)), x)


def atan2(y: Number, x: Number) -> Number:
    steep = abs(y) > abs(x)
    t = where(steep, -x, abs(y)) / where(steep, abs(y), x)
    result = _arctangent(where(steep, 1, where(x < 0, 2, x.like(0))), t)
    return or_libm(t.compare("eq", t), copysign(result, y), "atan2", y, x)


def _arcsine_parts(x: Number) -> tuple[Number, Number, Number]:
    """A mask, `t` and `excess`: t (1 + excess) is acos |x| where the mask holds, else asin |x|."""
    a = abs(x)
    near_one = a > 0.5
    z = where(near_one, fma(a, -0.5, 0.5), a * a)
    return near_one, where(near_one, sqrt(fma(a, -2, 2)), a), z * polynomial(z, ASIN)


def asin(x: Number) -> Number:
    near_one, t, excess = _arcsine_parts(x)
    return copysign(_angle(where(near_one, 1, x.like(0)), where(near_one, -t, t), excess), x)


def acos(x: Number) -> Number:
    near_one, t, excess = _arcsine_parts(x)
    quarter_turns = where(near_one, where(x < 0, 2, x.like(0)), 1)
    return _angle(quarter_turns, where(near_one, copysign(t, x), -x), excess)
