"""Gumbel's distribution of minima, whose long tail is on the left."""

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy.stats import gumbel_r
from spile.scipy.stats._family import below, exp_of, log_above, log_below, log_density, quantile

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


@log_density
def logpdf(x: Value) -> Array:
    return gumbel_r.logpdf(-x)


@below
def cdf(x: Value) -> Array:
    return gumbel_r.sf(-x)


@log_below
def logcdf(x: Value) -> Array:
    return gumbel_r.logsf(-x)


@log_above
def logsf(x: Value) -> Array:
    return gumbel_r.logcdf(-x)


@quantile
def ppf(p: Value) -> Array:
    return jnp.log(-jnp.log1p(-p))


pdf = exp_of(logpdf)
sf = exp_of(logsf)
