"""Pareto's distribution, whose tail falls as the power `-b`."""

from __future__ import annotations

import spile.numpy as jnp
from spile import nn
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy.stats._family import (
    are_positive,
    below,
    bounded_log_density,
    defined_where,
    exp_of,
    impossible,
    log_above,
    log_below,
    quantile,
)

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


@bounded_log_density
@defined_where(are_positive)
def logpdf(x: Value, b: Value) -> Array:
    return impossible(x < 1, jnp.log(b) - (b + 1) * jnp.log(jnp.where(x < 1, 1, x)))


@below
def cdf(x: Value, b: Value) -> Array:
    return -jnp.expm1(logsf(x, b))


@log_below
def logcdf(x: Value, b: Value) -> Array:
    return nn.log1mexp(abs(logsf(x, b)))


@log_above
@defined_where(are_positive)
def logsf(x: Value, b: Value) -> Array:
    return -b * jnp.log(jnp.where(x < 1, 1, x))


@quantile
@defined_where(are_positive)
def ppf(q: Value, b: Value) -> Array:
    return jnp.exp(-jnp.log1p(-q) / b)


pdf = exp_of(logpdf)
sf = exp_of(logsf)
