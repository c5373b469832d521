"""Cauchy's distribution, with median `loc` and half-width `scale`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy.stats._family import (
    above,
    below,
    exp_of,
    log1p_square,
    log_above,
    log_below,
    log_density,
    quantile,
    upper_quantile,
)
from spile.scipy.stats._tails import log_probability

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


@log_density
def logpdf(x: Value) -> Array:
    return -log1p_square(x) - math.log(math.pi)


@below
def cdf(x: Value) -> Array:
    return jnp.arctan2(1, -x) / math.pi


@above
def sf(x: Value) -> Array:
    return jnp.arctan2(1, x) / math.pi


@log_below
def logcdf(x: Value) -> Array:
    return log_probability(cdf(x), sf(x))


@log_above
def logsf(x: Value) -> Array:
    return logcdf(-x)


@quantile
def ppf(q: Value) -> Array:
    return (
        jnp.where(q < 0.5, -1, 1)
        * jnp.sin(math.pi * abs(q - 0.5))
        / jnp.sin(math.pi * jnp.minimum(q, 1 - q))
    )


@upper_quantile
def isf(q: Value) -> Array:
    return -ppf(q)


pdf = exp_of(logpdf)
