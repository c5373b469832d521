"""The normal distribution, cut off at `a` and `b` standard deviations from `loc`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile import nn
from spile._impl.trace.core import Value
from spile.scipy import special
from spile.scipy.stats import norm
from spile.scipy.stats._family import exp_of, impossible, log_above, log_below, log_density

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def _log_mass(a: Value, b: Value) -> Value:
    # Mirrored into the lower tail, where the distribution function keeps its digits.
    low, high = jnp.where(a > 0, -b, a), jnp.where(a > 0, -a, b)
    is_open = low == -math.inf
    upper = special.log_ndtr(jnp.where(high == math.inf, 40, high))
    gap = jnp.where(is_open, 1, upper - special.log_ndtr(jnp.where(is_open, 0, low)))
    return impossible(a >= b, upper + jnp.where(is_open, 0, nn.log1mexp(jnp.where(a >= b, 1, gap))))


@log_density
def logpdf(x: Value, a: Value, b: Value) -> Value:
    return jnp.where(
        a >= b, math.nan, impossible((x < a) | (x > b), norm.logpdf(x) - _log_mass(a, b))
    )


@log_below
def logcdf(x: Value, a: Value, b: Value) -> Value:
    return jnp.where(a >= b, math.nan, _log_mass(a, jnp.minimum(x, b)) - _log_mass(a, b))


@log_above
def logsf(x: Value, a: Value, b: Value) -> Value:
    return logcdf(-x, -b, -a)


pdf = exp_of(logpdf)
cdf = exp_of(logcdf)
sf = exp_of(logsf)
