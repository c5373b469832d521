"""The logistic distribution, whose distribution function is a sigmoid."""

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile.scipy import special
from spile.scipy.stats._family import above, below, exp_of, log_density, quantile, upper_quantile

__all__ = ["cdf", "isf", "logpdf", "pdf", "ppf", "sf"]


@log_density
def logpdf(x: Value) -> Value:
    return -2 * jnp.logaddexp(x / 2, -x / 2)


@below
def cdf(x: Value) -> Value:
    return special.expit(x)


@above
def sf(x: Value) -> Value:
    return special.expit(-x)


@quantile
def ppf(x: Value) -> Value:
    return special.logit(x)


@upper_quantile
def isf(x: Value) -> Value:
    return -special.logit(x)


pdf = exp_of(logpdf)
