"""The normal distribution, cut off at `a` and `b` standard deviations from `loc`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile import nn
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._series import in_double
from spile.scipy import special
from spile.scipy.stats._family import (
    defined_where,
    exp_of,
    impossible,
    log_above,
    log_below,
    log_density,
    quantile,
    upper_quantile,
)

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


_ROOT_HALF = math.sqrt(0.5)
_REACH = 40  # This much further out, the density is too small to count.


def _log_ratio(x: Value, y: Value) -> Value:
    """The logarithm of the normal density at `x` over that at `y`."""
    return (y - x) * (y + x) / 2


def _peak(a: Value, b: Value) -> Value:
    return jnp.where(a > 0, a, jnp.where(b < 0, b, 0))


def _log_width(a: Value, b: Value) -> Value:
    """The logarithm of the normal mass from `a` to `b`, over the density at their `_peak`.

    Far in a tail both have huge logarithms, whose difference would be lost.
    """
    low, high = jnp.where(b < 0, -b, a), jnp.where(b < 0, -a, b)
    peak = _peak(low, high)
    low, high = jnp.maximum(low, -_REACH), jnp.minimum(high, 2 * peak + _REACH)
    beyond = lambda x: special.erfcx(jnp.maximum(x, -1) * _ROOT_HALF)
    in_tail = beyond(low) - beyond(high) * jnp.exp(_log_ratio(high, peak))
    across = special.erf(high * _ROOT_HALF) - special.erf(low * _ROOT_HALF)
    wide = math.sqrt(math.pi / 2) * jnp.where(low > 0, in_tail, across)
    # Those differences cancel for a narrow interval, where a series about its middle does not.
    is_narrow = (high - low) * jnp.maximum(high, 1) < 0.01
    width = jnp.where(is_narrow, high - low, 0)
    middle, square = low + width / 2, width * width
    tilt = jnp.square(width * middle)
    series = 1 + (tilt - square) / 24 + (tilt * (tilt - 6 * square) + 3 * square * square) / 1920
    offset = low - peak + width / 2
    narrow = width * series * jnp.exp(-offset * (middle + peak) / 2)
    return jnp.log(jnp.where(is_narrow, narrow, wide))


@log_density
@defined_where(jnp.less)
def logpdf(x: Value, a: Value, b: Value) -> Array:
    value = _log_ratio(x, _peak(a, b)) - in_double(_log_width)(a, b)
    return impossible((x < a) | (x > b), value)


@log_below
@defined_where(jnp.less)
@in_double
def logcdf(x: Value, a: Value, b: Value) -> Array:
    is_inside = (a < x) & (x < b)
    low, cut, high = (jnp.where(is_inside, value, k) for k, value in enumerate([a, x, b]))
    heights = _log_ratio(_peak(low, cut), _peak(cut, high))
    log_odds = heights + _log_width(low, cut) - _log_width(cut, high)
    return impossible(x <= a, jnp.where(is_inside, nn.log_sigmoid(log_odds), 0))


@log_above
def logsf(x: Value, a: Value, b: Value) -> Array:
    return logcdf(-x, -b, -a)


@in_double
def _quantile(q: Value, a: Value, b: Value) -> Value:
    log_mass = _log_width(a, b) - _peak(a, b) ** 2 / 2 - math.log(2 * math.pi) / 2
    below = jnp.logaddexp(special.log_ndtr(a), jnp.log(q) + log_mass)
    above = jnp.logaddexp(special.log_ndtr(-b), jnp.log1p(-q) + log_mass)
    # From the nearer tail of the normal distribution, whose mass keeps its digits.
    x = jnp.where(below < above, 1, -1) * special.ndtri_exp(jnp.where(below < above, below, above))
    x = jnp.where(q == 0, a, jnp.where(q == 1, b, x))
    return jnp.where((a < b) & (q >= 0) & (q <= 1), x, math.nan)


@quantile
def ppf(q: Value, a: Value, b: Value) -> Array:
    return _quantile(q, a, b)


@upper_quantile
def isf(q: Value, a: Value, b: Value) -> Array:
    return -_quantile(q, -b, -a)


pdf = exp_of(logpdf)
cdf = exp_of(logcdf)
sf = exp_of(logsf)
