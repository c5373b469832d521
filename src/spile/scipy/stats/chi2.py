"""The chi-squared distribution with `df` degrees of freedom."""

from __future__ import annotations

import math

from spile._impl.base.dtypes import DType
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._saddle_point import log_gamma_density
from spile.scipy.stats import gamma
from spile.scipy.stats._family import (
    above,
    are_positive,
    below,
    defined_where,
    exp_of,
    log_above,
    log_below,
    wide_log_density,
)

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


@wide_log_density
@defined_where(are_positive)
def logpdf(x: Value, df: Value, *, dtype: DType) -> Array:
    return log_gamma_density(x / 2, df / 2, dtype) - math.log(2)


@below
def cdf(x: Value, df: Value) -> Array:
    return gamma.cdf(x, df / 2, scale=2)


@above
def sf(x: Value, df: Value) -> Array:
    return gamma.sf(x, df / 2, scale=2)


@log_below
def logcdf(x: Value, df: Value) -> Array:
    return gamma.logcdf(x, df / 2, scale=2)


@log_above
def logsf(x: Value, df: Value) -> Array:
    return gamma.logsf(x, df / 2, scale=2)


pdf = exp_of(logpdf)
