"""The beta distribution with parameters `a` and `b`, from `loc` to `loc + scale`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile.scipy import special
from spile.scipy.stats._family import above, below, bounded_log_density, exp_of, impossible, log_of

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


@bounded_log_density
def logpdf(x: Value, a: Value, b: Value) -> Value:
    value = special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)
    return jnp.where((a <= 0) | (b <= 0), math.nan, impossible((x < 0) | (x > 1), value))


@below
def cdf(x: Value, a: Value, b: Value) -> Value:
    return special.betainc(a, b, jnp.clip(x, 0, 1))


@above
def sf(x: Value, a: Value, b: Value) -> Value:
    return special.betainc(b, a, jnp.clip(1 - x, 0, 1))


pdf = exp_of(logpdf)
logcdf = log_of(cdf)
logsf = log_of(sf)
