"""Gumbel's distribution of maxima, whose long tail is on the right."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile import nn
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy.stats._family import (
    above,
    exp_of,
    impossible,
    log_above,
    log_below,
    log_density,
    quantile,
)

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


@log_density
def logpdf(x: Value) -> Array:
    return impossible(x == -math.inf, -x - jnp.exp(-x))


@log_below
def logcdf(x: Value) -> Array:
    return -jnp.exp(-x)


@above
def sf(x: Value) -> Array:
    return -jnp.expm1(-jnp.exp(-x))


@log_above
def logsf(x: Value) -> Array:
    # Far out the tail is exp(-x) to rounding, and may underflow.
    return jnp.where(x > 40, -x, nn.log1mexp(jnp.exp(-jnp.minimum(x, 41))))


@quantile
def ppf(p: Value) -> Array:
    return -jnp.log(-jnp.log(p))


pdf = exp_of(logpdf)
cdf = exp_of(logcdf)
