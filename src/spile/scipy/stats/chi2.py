"""The chi-squared distribution with `df` degrees of freedom."""

from __future__ import annotations

from spile._impl.trace.core import Value
from spile.scipy.stats import gamma
from spile.scipy.stats._family import above, below, exp_of, log_density, log_of

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


@log_density
def logpdf(x: Value, df: Value) -> Value:
    return gamma.logpdf(x, df / 2, scale=2)


@below
def cdf(x: Value, df: Value) -> Value:
    return gamma.cdf(x, df / 2, scale=2)


@above
def sf(x: Value, df: Value) -> Value:
    return gamma.sf(x, df / 2, scale=2)


pdf = exp_of(logpdf)
logcdf = log_of(cdf)
logsf = log_of(sf)
