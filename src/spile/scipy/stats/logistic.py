"""The logistic distribution, whose distribution function is a sigmoid."""

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy import special
from spile.scipy.stats._family import above, below, exp_of, log_density, quantile, upper_quantile

__all__ = ["cdf", "isf", "logpdf", "pdf", "ppf", "sf"]


@log_density
def logpdf(x: Value) -> Array:
    return -2 * jnp.logaddexp(x / 2, -x / 2)


@below
def cdf(x: Value) -> Array:
    return special.expit(x)


@above
def sf(x: Value) -> Array:
    return special.expit(-x)


@quantile
def ppf(x: Value) -> Array:
    return special.logit(x)


@upper_quantile
def isf(x: Value) -> Array:
    return -special.logit(x)


pdf = exp_of(logpdf)
