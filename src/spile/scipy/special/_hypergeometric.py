"""Hypergeometric functions, by their power series."""

from __future__ import annotations

import functools
import math

import spile.numpy as jnp
from spile import jvp
from spile._impl.api.differentiation.slopes import with_slopes
from spile._impl.ops.elementwise import no_derivative
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._series import in_double, is_pole, one_by_one, reciprocal_gamma, sum_of_terms
from spile.scipy.special._common import Function, promoting, require_real
from spile.scipy.special._gamma import gammaln, gammasgn, poch


def _slope_by_parameter(series: Function, position: int) -> Function:
    @in_double
    def slope(_: Value, *args: Value) -> Value:
        varied = one_by_one(functools.partial(series, varied=True))
        vary = lambda x: varied(*args[:position], x, *args[position + 1 :])
        return jvp(vary, [args[position]], [jnp.ones_like(args[position])])[1]

    return slope


def _confluent(a: Value, b: Value, x: Value, varied: bool = False) -> Value:
    """With `varied` parameters, a series that ends is followed on, as its slope does not end."""
    # Kummer's transformation makes the argument positive, so that the terms do not alternate.
    flips = (x < 0) & (varied | ~is_pole(a))
    top, z = jnp.where(flips, b - a, a), jnp.where(flips, -x, x)
    is_far = (z > 600) & (~is_pole(top) | varied & flips)
    large, order = jnp.where(is_far, z, 1), jnp.where(is_far, top, 1)

    def ratio(k: Value, lift: Function = lambda x: x) -> Value:
        asymptotic = lift(b - top + k - 1) * lift(k - top) / (k * large)
        return jnp.where(is_far, asymptotic, lift(top + k - 1) * z / _nonzero((b + k - 1) * k))

    factor, exponent = reciprocal_gamma(order)
    far = gammaln(b) + exponent + (top - b) * jnp.log(large) + jnp.where(flips, 0, z)
    scale = jnp.where(is_far, gammasgn(b) * factor, 1) * jnp.exp(jnp.where(is_far, far, x * flips))
    bound = functools.partial(ratio, lift=_at_least_one) if varied else None
    value = scale * sum_of_terms(ratio, jnp.ones_like(x), bound)
    value = jnp.where(is_pole(b) & ~(is_pole(a) & (a >= b)), math.inf, value)
    return value + no_derivative(a, is_pole(b)) + no_derivative(b, is_pole(b))


def _nonzero(x: Value) -> Value:
    return jnp.where(x == 0, 1, x)


def _at_least_one(x: Value) -> Value:
    return jnp.maximum(abs(x), 1)


@promoting
@with_slopes(
    *[_slope_by_parameter(_confluent, k) for k in range(2)],
    lambda y, a, b, x: a / b * hyp1f1(a + 1, b + 1, x),  # type: ignore[has-type]
)
@in_double
def hyp1f1(a: Value, b: Value, x: Value) -> Array:
    """Kummer's function: the sum of `poch(a, k) / poch(b, k) * x**k / k!`."""
    require_real("hyp1f1", x)
    return one_by_one(_confluent)(a, b, x)


def _gauss(a: Value, b: Value, c: Value, x: Value, varied: bool = False) -> Value:
    ends = (is_pole(a) | is_pole(b)) & ((x >= 1) | (not varied))
    flips = (x < 0) & ~ends  # Pfaff's transformation takes a negative argument into (0, 1).
    second = jnp.where(flips, c - b, b)
    is_beyond = (x >= 1) & ~ends
    z = jnp.where(flips, x / jnp.where(flips, x - 1, 1), jnp.where(is_beyond, 0, x))

    def ratio(k: Value, lift: Function = lambda x: x) -> Value:
        return lift(a + k - 1) * lift(second + k - 1) * z / _nonzero((c + k - 1) * k)

    bound = (lambda k: jnp.where(ends, ratio(k), ratio(k, _at_least_one))) if varied else None
    value = jnp.where(flips, 1 - x, 1) ** -a * sum_of_terms(ratio, jnp.ones_like(x), bound)
    converges = is_beyond & (x == 1) & (c > a + b)
    p, q, r = (jnp.where(converges, *pair) for pair in [(a, 1), (b, 1), (c, 3)])
    at_one = jnp.where(converges, poch(r - p, p) / poch(r - p - q, p), math.inf)
    ends_first = is_pole(a) & (a >= c) | is_pole(b) & (b >= c)
    value = jnp.where(is_pole(c) & ~ends_first, math.inf, jnp.where(is_beyond, at_one, value))
    # From 1 on, only the series that end have a sum. The same goes for those that pass a pole.
    lost = [no_derivative(top, is_pole(top) & (ends | is_pole(c))) for top in (a, b)]
    return value + sum(lost) + no_derivative(c, is_pole(c))


@promoting
@with_slopes(
    *[_slope_by_parameter(_gauss, k) for k in range(3)],
    lambda y, a, b, c, x: a * b / c * hyp2f1(a + 1, b + 1, c + 1, x),  # type: ignore[has-type]
)
@in_double
def hyp2f1(a: Value, b: Value, c: Value, x: Value) -> Array:
    """Gauss's function: the sum of `poch(a, k) * poch(b, k) / poch(c, k) * x**k / k!`.

    Time grows as `x` nears 1 or minus infinity. Within 1e-5 of 1, or below -1e5, it may give NaN.
    """
    require_real("hyp2f1", x)
    return one_by_one(_gauss)(a, b, c, x)
