"""Gumbel's distribution of maxima, whose long tail is on the right."""

from __future__ import annotations

import spile.numpy as jnp
from spile import nn
from spile._impl.trace.core import Value
from spile.scipy.stats._family import above, exp_of, log_above, log_below, log_density, quantile

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


@log_density
def logpdf(x: Value) -> Value:
    return -x - jnp.exp(-x)


@log_below
def logcdf(x: Value) -> Value:
    return -jnp.exp(-x)


@above
def sf(x: Value) -> Value:
    return -jnp.expm1(-jnp.exp(-x))


@log_above
def logsf(x: Value) -> Value:
    return nn.log1mexp(jnp.exp(-x))


@quantile
def ppf(p: Value) -> Value:
    return -jnp.log(-jnp.log(p))


pdf = exp_of(logpdf)
cdf = exp_of(logcdf)
