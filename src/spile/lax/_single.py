"""Special functions in float32 arithmetic, within a few ulps, from fitted polynomials.

They are many times faster than the series that double precision needs. Their derivatives are never
taken: those of a fit are far less accurate than the fit.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from spile import _arrays as jnp
from spile._impl.base.dtypes import SHORT_FLOATS, float32
from spile._impl.base.pytrees.leaves import tree_map
from spile._impl.ops.convert import convert_element_type
from spile._impl.trace.core import Value, to_array
from spile.lax import _coefficients as fits
from spile.lax._arithmetic import reduce_precision

Unary = Callable[[Value], Any]


def unless_single(single: Unary) -> Callable[[Unary], Unary]:
    """The decorated function, with `single` in its place for floats of up to 32 bits."""

    def decorate(double: Unary) -> Unary:
        @functools.wraps(double)
        def function(x: Value) -> Value:
            x = to_array(x)
            if x.dtype != float32 and x.dtype not in SHORT_FLOATS:
                return double(x)
            result = single(convert_element_type(x, float32))
            return tree_map(lambda y: convert_element_type(y, x.dtype, x.aval.weak_type), result)

        return function

    return decorate


def _polynomial(fit: Any, x: Value) -> Value:
    return functools.reduce(lambda total, c: total * x + c, reversed(fit[float32]))


def _on_half_line(fit: Any, a: Value, knee: float) -> Value:
    a = jnp.minimum(a, 1e30)
    return _polynomial(fit, a / (a + knee) - 0.5)


def _exp_of_square(a: Value, factor: float) -> Value:
    """`exp(factor * a * a)`, for a power of two. Rounding the square would cost `a * a` ulps."""
    a = jnp.minimum(a, 15.9)
    head = jnp.floor(a * 256) / 256  # It has 12 bits, so its square is exact.
    return jnp.exp(factor * head * head) * jnp.exp(factor * (a - head) * (a + head))


def _positive_erfcx(a: Value) -> Value:
    return _on_half_line(fits.ERFCX, a, 3) / (a + 0.5)


def erfcx(x: Value) -> Value:
    value = _positive_erfcx(abs(x))
    value = jnp.where(x < 0, 2 * _exp_of_square(abs(x), 1) - value, value)
    return jnp.where(x == 0, 1, value)


def erfcx_slope(x: Value) -> Value:
    a = abs(x)
    inverse = 1 / (a + 1)
    value = _on_half_line(fits.ERFCX_SLOPE, a, 3) * inverse * inverse
    return jnp.where(x < 0, value - 4 * a * _exp_of_square(a, 1), value)


def _normal_tail(x: Value) -> tuple[Value, Value]:
    """Two factors of the smaller of `ndtr(x)` and `ndtr(-x)`. The second is `exp(-x * x / 2)`."""
    return _positive_erfcx(abs(x) * math.sqrt(0.5)) / 2, _exp_of_square(abs(x), -0.5)


def ndtr(x: Value) -> Value:
    """One division and one exponential, since networks apply it to every activation."""
    t = 3 / (abs(x) + 3)
    u = 1 - t
    tail = (_polynomial(fits.NDTR, u) * u + 0.5) * (t * jnp.exp(-0.5 * x * x))
    return jnp.where(x < 0, tail, 1 - tail)


def log_ndtr(x: Value) -> Value:
    scaled, bell = _normal_tail(x)
    return jnp.where(x > 0, jnp.log1p(-scaled * bell), jnp.log(scaled) - 0.5 * x * x)


def log_ndtr_slope(x: Value) -> Value:
    scaled, bell = _normal_tail(x)
    density = jnp.where(x > 0, bell, 1) * (1 / math.sqrt(math.tau))
    return density / jnp.where(x > 0, 1 - scaled * bell, scaled)


def ndtri(p: Value) -> Value:
    w = -jnp.log(4 * p * (1 - p))
    v = jnp.sqrt(w)
    tail = v * _polynomial(fits.NDTRI_TAIL, 1 / jnp.minimum(v, 10.2) - 0.25)
    return (2 * p - 1) * jnp.where(w < 4, _polynomial(fits.NDTRI, w - 2), tail)


def i0e(x: Value) -> Value:
    a = abs(x)
    return jnp.where(a < 2**-25, 1, _on_half_line(fits.I0E, a, 3) / jnp.sqrt(a + 3))


def i1e(x: Value) -> Value:
    a, capped = abs(x), jnp.clip(x, -1e9, 1e9)
    return capped * (_on_half_line(fits.I1E, a, 3) / (jnp.sqrt(a + 3) * (abs(capped) + 1)))


def dawsn(x: Value) -> Value:
    square, is_huge = x * x, abs(x) > 1e9
    numerator = jnp.where(is_huge, 0.5, x * _on_half_line(fits.DAWSN, square, 6))
    return numerator / jnp.where(is_huge, x, 1 + 2 * square)


def _quarter_turns(a: Value) -> Value:
    """`a * a` less a multiple of 4, in [-2, 2]. Products of halves of its digits are exact."""
    head = reduce_precision(a, 8, 11)
    tail = a - head

    def wrapped(turns: Value) -> Value:
        return turns - 4 * jnp.round(turns / 4)

    return wrapped(wrapped(wrapped(head * head) + wrapped(2 * head * tail)) + wrapped(tail * tail))


def fresnel(x: Value) -> tuple[Value, Value]:
    a, square = jnp.minimum(abs(x), 2.0**30), x * x
    inverse, phase = 1 / a, math.pi / 2 * _quarter_turns(a)
    f, g = (inverse * _polynomial(fit, inverse - 0.5) for fit in (fits.FRESNEL_F, fits.FRESNEL_G))
    sine, cosine, sign = jnp.sin(phase), jnp.cos(phase), jnp.sign(x)
    near_s = x * square * _polynomial(fits.FRESNEL_S, square * square)
    near_c = x * _polynomial(fits.FRESNEL_C, square * square)
    return (
        jnp.where(a < 1, near_s, sign * (0.5 - (f * cosine + g * sine))),
        jnp.where(a < 1, near_c, sign * (0.5 + (f * sine - g * cosine))),
    )
