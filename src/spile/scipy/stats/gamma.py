"""The gamma distribution of shape `a`."""

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.base.dtypes import DType
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._saddle_point import log_gamma_density
from spile.scipy import special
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
from spile.scipy.stats._tails import log_gamma_above, log_gamma_below

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


@wide_log_density
@defined_where(are_positive)
def logpdf(x: Value, a: Value, *, dtype: DType) -> Array:
    return log_gamma_density(x, a, dtype)


@below
@defined_where(are_positive)
def cdf(x: Value, a: Value) -> Array:
    return special.gammainc(a, jnp.maximum(x, 0))


@above
@defined_where(are_positive)
def sf(x: Value, a: Value) -> Array:
    return special.gammaincc(a, jnp.maximum(x, 0))


@log_below
@defined_where(are_positive)
def logcdf(x: Value, a: Value) -> Array:
    return log_gamma_below(jnp.maximum(x, 0), a)


@log_above
@defined_where(are_positive)
def logsf(x: Value, a: Value) -> Array:
    return log_gamma_above(jnp.maximum(x, 0), a)


pdf = exp_of(logpdf)
