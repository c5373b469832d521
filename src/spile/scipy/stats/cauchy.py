"""Cauchy's distribution, with median `loc` and half-width `scale`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile.scipy.stats._family import (
    above,
    below,
    exp_of,
    log_density,
    log_of,
    quantile,
    upper_quantile,
)

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


@log_density
def logpdf(x: Value) -> Value:
    return -jnp.log1p(x * x) - math.log(math.pi)


@below
def cdf(x: Value) -> Value:
    return jnp.arctan2(1, -x) / math.pi


@above
def sf(x: Value) -> Value:
    return jnp.arctan2(1, x) / math.pi


@quantile
def ppf(q: Value) -> Value:
    return (
        jnp.where(q < 0.5, -1, 1)
        * jnp.sin(math.pi * abs(q - 0.5))
        / jnp.sin(math.pi * jnp.minimum(q, 1 - q))
    )


@upper_quantile
def isf(q: Value) -> Value:
    return -ppf(q)


pdf = exp_of(logpdf)
logcdf = log_of(cdf)
logsf = log_of(sf)
