"""Exponential, trigonometric and logarithmic integrals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import spile.numpy as jnp
from spile import lax
from spile._impl.api.differentiation.slopes import with_slopes
from spile._impl.trace.core import Value, to_array
from spile._native import Array
from spile.lax._series import exprel, in_double
from spile.lax._stirling import bernoulli_number, polynomial
from spile.scipy.special._common import promoting, require_real

_DEPTH = 110  # Enough for the continued fraction, from an argument of magnitude 1 on.


def _by_fraction(n: Value, x: Value) -> Value:
    def level(step: Value, deeper: Value) -> Value:
        k = (_DEPTH - step) * 1.0
        return k * (n + k - 1) / (x + n + 2 * k - deeper)

    return jnp.exp(-x) / (x + n - lax.fori_loop(0, _DEPTH, level, jnp.zeros_like(x)))


def _entire_part(x: Value, count: int) -> Value:
    """`expi(x) - log(abs(x))`, by that many terms."""
    return polynomial([jnp.euler_gamma, *[1 / (k * math.factorial(k)) for k in range(1, count)]], x)


def _expn_slope(y: Value, n: Value, x: Value) -> Value:
    """Minus the integral of the order below, which for the order 0 is elementary."""
    first, other = jnp.where(n == 0, x, 1), jnp.where(n == 0, 1, x)
    below = expn(jnp.where(n == 0, 0, n - 1), other)
    return -jnp.where(n == 0, jnp.exp(-first) * (1 + 1 / first) / first, below)


@promoting
@with_slopes(None, _expn_slope)
@in_double
def expn(n: Value, x: Value) -> Array:
    """The integral of `exp(-x t) / t**n` from 1 to infinity, for a whole number `n`."""
    require_real("expn", x)

    def add_term(k: Value, state: Any) -> Any:
        power, total = state
        factor = jnp.where(k == n - 1, logarithmic, 1 / (n - 1 - k))
        return power * -x / (k + 1), total + power * factor

    logarithmic = lax.digamma(jnp.maximum(n, 1)) - jnp.log(x)
    near = lax.fori_loop(0, 22, add_term, (jnp.ones_like(x), jnp.zeros_like(x)))[1]
    value = jnp.where(n == 0, jnp.exp(-x) / x, jnp.where(x > 1, _by_fraction(n, x), near))
    value = jnp.where(x == 0, 1 / jnp.maximum(n - 1, 0), value)
    return jnp.where((n < 0) | (x < 0), math.nan, value)


@promoting
def exp1(x: Value) -> Array:
    """The integral of `exp(-t) / t` from `x` to infinity."""
    return expn(1, x)


@promoting
@with_slopes(lambda y, x: jnp.exp(x) / x)
@in_double
def expi(x: Value) -> Array:
    """The principal value of the integral of `exp(t) / t` from minus infinity to `x`."""
    require_real("expi", x)
    near = jnp.log(abs(x)) + _entire_part(x, 110)
    far = jnp.exp(x) / x * polynomial([float(math.factorial(k)) for k in range(36)], 1 / x)
    value = jnp.where(x < -1, -_by_fraction(1.0, -x), jnp.where(x < 40, near, far))
    return jnp.where(x == math.inf, x, value)


@promoting
@with_slopes(lambda y, x: (jnp.sinc(x / math.pi), jnp.cos(x) / x))
def sici(x: Value) -> tuple[Array, Array]:
    """The integrals of `sin(t) / t` from 0, and of `cos(t) / t` from infinity, to `x`."""
    require_real("sici", x)
    return _sici(x, is_double=x.dtype == jnp.float64)


@in_double
def _sici(x: Value, is_double: bool) -> tuple[Value, Value]:
    # The series loses digits as it goes further, which a result in float32 can spare.
    a, (limit, terms, nodes) = abs(x), (5, 20, 64) if is_double else (10, 23, 8)
    series = lambda first: [
        (-1) ** (k // 2) / (k * math.factorial(k)) for k in range(first, 2 * terms, 2)
    ]
    near_sine = a * polynomial(series(1), a * a)
    near_cosine = polynomial([jnp.euler_gamma, *series(2)], a * a) + jnp.log(a)
    # The two auxiliary functions are integrals over `exp(-t) / (1 + (t / a)**2)`.
    points, weights = (
        to_array(v[:36].reshape(-1, *[1] * x.ndim)) for v in np.polynomial.laguerre.laggauss(nodes)
    )
    ratios = points * (inverse := 1 / a)
    shares = weights / (1 + ratios * ratios)
    f, g = shares.sum(0) * inverse, (shares * ratios).sum(0) * inverse
    angle = jnp.where(jnp.isinf(a), 0, a)
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    sine = jnp.where(a < limit, near_sine, math.pi / 2 - f * cos - g * sin)
    cosine = jnp.where(a < limit, near_cosine, f * sin - g * cos)
    return jnp.sign(x) * sine, jnp.where(x == -math.inf, math.nan, cosine)


@promoting
@with_slopes(lambda y, x: -1 / exprel(jnp.log(x)))
@in_double
def spence(x: Value) -> Array:
    """The integral of `log(t) / (1 - t)` from 1 to `x`: the dilogarithm of `1 - x`."""
    require_real("spence", x)
    series = [float(bernoulli_number(k) / math.factorial(k + 1)) for k in range(20)]
    y = jnp.where(x > 1, 1 / x, x)
    u = -jnp.where(y < 0.5, jnp.log1p(-y), abs(jnp.log(x)) * -1)
    value = u * polynomial(series, u)
    value = jnp.where(y < 0.5, math.pi**2 / 6 + jnp.where(y == 0, 0, u * jnp.log(y)) - value, value)
    return jnp.where(x > 1, -value - jnp.square(jnp.log(x)) / 2, value)
