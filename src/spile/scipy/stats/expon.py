"""The exponential distribution, from `loc` on, whose mean lies `scale` beyond that."""

from __future__ import annotations

import spile.numpy as jnp
from spile import nn
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy.stats._family import (
    below,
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
    return impossible(x < 0, -x)


@below
def cdf(x: Value) -> Array:
    return -jnp.expm1(logsf(x))


@log_below
def logcdf(x: Value) -> Array:
    return nn.log1mexp(-logsf(x))


@log_above
def logsf(x: Value) -> Array:
    return jnp.where(x < 0, 0, -x)


@quantile
def ppf(q: Value) -> Array:
    return -jnp.log1p(-q)


pdf = exp_of(logpdf)
sf = exp_of(logsf)
