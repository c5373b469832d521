"""The gamma distribution of shape `a`."""

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile.scipy import special
from spile.scipy.stats._family import above, below, exp_of, impossible, log_density, log_of

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


@log_density
def logpdf(x: Value, a: Value) -> Value:
    inside = jnp.where(x < 0, 1, x)
    return impossible(x < 0, special.xlogy(a - 1, inside) - inside - special.gammaln(a))


@below
def cdf(x: Value, a: Value) -> Value:
    return special.gammainc(a, jnp.maximum(x, 0))


@above
def sf(x: Value, a: Value) -> Value:
    return special.gammaincc(a, jnp.maximum(x, 0))


pdf = exp_of(logpdf)
logcdf = log_of(cdf)
logsf = log_of(sf)
