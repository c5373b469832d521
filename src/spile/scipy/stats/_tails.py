"""Logarithms of tail probabilities, which stay accurate near 1 and where the tails underflow."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator

import spile.numpy as jnp
from spile import lax
from spile._impl.base.dtypes import float64
from spile._impl.trace.core import Value
from spile.lax._saddle_point import log_beta_density, log_gamma_density
from spile.lax._series import in_double
from spile.scipy.special._common import Function

# A smaller tail is some 35 standard deviations out, where these few levels of a fraction are exact.
_FAR, _LEVELS = 1e-280, range(8)


def log_probability(p: Value, complement: Value) -> Value:
    """`log(p)`, given `1 - p` too."""
    is_large = p > 0.5
    large = jnp.log1p(-jnp.where(is_large, complement, 0))
    return jnp.where(is_large, large, jnp.log(jnp.where(is_large, 1, p)))


def _log_tail(p: Value, complement: Value, is_far: Value, far: Value) -> Value:
    near = log_probability(jnp.where(p < _FAR, 0.5, p), complement)
    return jnp.where(is_far, far, jnp.where(p < _FAR, -math.inf, near))


def _log_fraction(numerators: Iterable[Value]) -> Value:
    """The logarithm of `1 + first / (1 + second / ...)`."""
    return jnp.log(functools.reduce(lambda deeper, x: 1 + x / deeper, [*numerators][::-1], 1))


def _held(is_used: Value, *pairs: tuple[Value, float]) -> list[Value]:
    """Each value, or where a formula is not used a harmless one, which keeps NaN from gradients."""
    return [jnp.where(is_used, value, harmless) for value, harmless in pairs]


def _lower_levels(a: Value, odd: Function, even: Function) -> Iterator[Value]:
    """The fraction of a lower tail. Those of gamma and beta differ by a factor of each level."""
    for m in _LEVELS:
        yield -odd(m) * ((a + m) / (a + 2 * m)) / (a + 2 * m + 1)
        yield even(m + 1) * ((m + 1) / (a + 2 * m + 2)) / (a + 2 * m + 1)


@in_double
def log_gamma_below(x: Value, a: Value) -> Value:
    """`log(gammainc(a, x))`."""
    p, q = lax.igamma(a, x), lax.igammac(a, x)
    is_far = (p < _FAR) & (x > 0) & (a < math.inf)
    x, a = _held(is_far, (x, 1), (a, 2))
    levels = _lower_levels(a, lambda m: x, lambda m: x)
    return _log_tail(p, q, is_far, log_gamma_density(x, a + 1, float64) - _log_fraction(levels))


@in_double
def log_gamma_above(x: Value, a: Value) -> Value:
    """`log(gammaincc(a, x))`."""
    p, q = lax.igamma(a, x), lax.igammac(a, x)
    is_far = (q < _FAR) & (x < math.inf)
    x, a = _held(is_far, (x, 2), (a, 1))
    gaps = [x - a + 2 * m + 1 for m in range(len(_LEVELS) + 1)]
    levels = [(m + 1) * (a - m - 1) / gaps[m] / gaps[m + 1] for m in _LEVELS]
    far = log_gamma_density(x, a, float64) + jnp.log(x / gaps[0]) - _log_fraction(levels)
    return _log_tail(q, p, is_far, far)


def _beta_tails(x: Value, rest: Value, a: Value, b: Value) -> tuple[Value, Value]:
    """The probabilities below and above `x`, where `rest` is `1 - x` and one of them is exact."""
    p, q = lax.betainc(a, b, x), lax.betainc(b, a, rest)
    # Next to 1, a point has lost more digits than the complement of the other tail does.
    return jnp.where(1 - q > 2 * rest, 1 - q, p), jnp.where(1 - p > 2 * x, 1 - p, q)


def _log_beta_tail(x: Value, rest: Value, a: Value, b: Value) -> Value:
    p, q = _beta_tails(x, rest, a, b)
    is_far = (p < _FAR) & (x > 0) & (a < math.inf)
    x, rest, a, b = _held(is_far, (x, 0.25), (rest, 0.75), (a, 1), (b, 1))
    levels = _lower_levels(a, lambda m: (a + b + m) * x, lambda m: (b - m) * x)
    weight = log_beta_density(x, rest, a, b, float64) + jnp.log(x) + jnp.log(rest / a)
    return _log_tail(p, q, is_far, weight - _log_fraction(levels))


@in_double
def log_beta_below(x: Value, a: Value, b: Value) -> Value:
    """`log(betainc(a, b, x))`."""
    return _log_beta_tail(x, 1 - x, a, b)


@in_double
def log_beta_above(x: Value, a: Value, b: Value) -> Value:
    """The logarithm of `beta_above`."""
    return _log_beta_tail(1 - x, x, b, a)


@in_double
def beta_above(x: Value, a: Value, b: Value) -> Value:
    """`1 - betainc(a, b, x)`."""
    return _beta_tails(x, 1 - x, a, b)[1]
