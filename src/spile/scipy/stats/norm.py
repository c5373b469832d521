"""The normal distribution, with mean `loc` and standard deviation `scale`."""

from __future__ import annotations

import math

from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy import special
from spile.scipy.stats._family import (
    above,
    below,
    even_log_density,
    exp_of,
    log_above,
    log_below,
    quantile,
    upper_quantile,
)

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


@even_log_density
def logpdf(x: Value) -> Array:
    return -0.5 * x * x - math.log(math.tau) / 2


@below
def cdf(x: Value) -> Array:
    return special.ndtr(x)


@above
def sf(x: Value) -> Array:
    return special.ndtr(-x)


@log_below
def logcdf(x: Value) -> Array:
    return special.log_ndtr(x)


@log_above
def logsf(x: Value) -> Array:
    return special.log_ndtr(-x)


@quantile
def ppf(q: Value) -> Array:
    return special.ndtri(q)


@upper_quantile
def isf(q: Value) -> Array:
    return -special.ndtri(q)


pdf = exp_of(logpdf)
