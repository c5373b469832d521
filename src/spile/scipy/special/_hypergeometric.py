"""Hypergeometric functions, by their power series."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile import jvp
from spile._impl.trace.core import Value
from spile.lax._series import in_double, is_pole, one_by_one, sum_of_terms
from spile.scipy.special._common import Function, promoting, require_real, with_slopes
from spile.scipy.special._gamma import gammaln, gammasgn, poch


def _slope_by_parameter(series: Function, position: int) -> Function:
    @in_double
    def slope(_: Value, *args: Value) -> Value:
        # At whole numbers a series may end where its derivative does not, so they are avoided.
        nearby = [x + 2.0**-30 * 3**k for k, x in enumerate(args[:-1])]
        directions = [jnp.full_like(x, k == position) for k, x in enumerate(args)]
        return jvp(series, [*nearby, args[-1]], directions)[1]

    return slope


@one_by_one
def _confluent(a: Value, b: Value, x: Value) -> Value:
    # Kummer's transformation makes the argument positive, so that the terms do not alternate.
    flips = (x < 0) & ~is_pole(a)
    top, z = jnp.where(flips, b - a, a), jnp.where(flips, -x, x)
    is_far = (z > 600) & ~is_pole(top)

    def ratio(k: Value) -> Value:
        asymptotic = (b - top + k - 1) * (k - top) / (k * z)
        return jnp.where(is_far, asymptotic, (top + k - 1) * z / _nonzero((b + k - 1) * k))

    far = gammaln(b) - gammaln(top) + (top - b) * jnp.log(z) + jnp.where(flips, 0, z)
    scale = jnp.where(is_far, gammasgn(b) * gammasgn(top) * jnp.exp(far), jnp.exp(x * flips))
    value = scale * sum_of_terms(ratio, jnp.ones_like(x))
    return jnp.where(is_pole(b) & ~(is_pole(a) & (a >= b)), math.inf, value)


def _nonzero(x: Value) -> Value:
    return jnp.where(x == 0, 1, x)


@promoting
@with_slopes(
    *[_slope_by_parameter(_confluent, k) for k in range(2)],
    lambda y, a, b, x: a / b * hyp1f1(a + 1, b + 1, x),
)
@in_double
def hyp1f1(a: Value, b: Value, x: Value) -> Value:
    """Kummer's function: the sum of `poch(a, k) / poch(b, k) * x**k / k!`."""
    require_real("hyp1f1", x)
    return _confluent(a, b, x)


@one_by_one
def _gauss(a: Value, b: Value, c: Value, x: Value) -> Value:
    ends = is_pole(a) | is_pole(b)
    flips = (x < 0) & ~ends  # Pfaff's transformation takes a negative argument into (0, 1).
    second = jnp.where(flips, c - b, b)
    z = jnp.where(flips, x / (x - 1), jnp.where((x >= 1) & ~ends, 0, x))
    ratio = lambda k: (a + k - 1) * (second + k - 1) * z / _nonzero((c + k - 1) * k)
    value = jnp.where(flips, 1 - x, 1) ** -a * sum_of_terms(ratio, jnp.ones_like(x))
    at_one = jnp.where((x == 1) & (c > a + b), poch(c - a, a) / poch(c - a - b, a), math.inf)
    ends_first = is_pole(a) & (a >= c) | is_pole(b) & (b >= c)
    return jnp.where(is_pole(c) & ~ends_first, math.inf, jnp.where((x >= 1) & ~ends, at_one, value))


@promoting
@with_slopes(
    *[_slope_by_parameter(_gauss, k) for k in range(3)],
    lambda y, a, b, c, x: a * b / c * hyp2f1(a + 1, b + 1, c + 1, x),
)
@in_double
def hyp2f1(a: Value, b: Value, c: Value, x: Value) -> Value:
    """Gauss's function: the sum of `poch(a, k) * poch(b, k) / poch(c, k) * x**k / k!`.

    Time grows as `x` nears 1 or minus infinity. Within 1e-5 of 1, or below -1e5, it may give NaN.
    """
    require_real("hyp2f1", x)
    return _gauss(a, b, c, x)
