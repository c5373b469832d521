"""The beta distribution with parameters `a` and `b`, from `loc` to `loc + scale`."""

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.base.dtypes import DType
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._saddle_point import log_beta_density
from spile.scipy import special
from spile.scipy.stats._family import (
    above,
    are_positive,
    below,
    defined_where,
    exp_of,
    log_above,
    log_below,
    wide_bounded_log_density,
)
from spile.scipy.stats._tails import beta_above, log_beta_above, log_beta_below

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


@wide_bounded_log_density
@defined_where(are_positive)
def logpdf(x: Value, a: Value, b: Value, *, dtype: DType) -> Array:
    return log_beta_density(x, 1 - x, a, b, dtype)


@below
@defined_where(are_positive)
def cdf(x: Value, a: Value, b: Value) -> Array:
    return special.betainc(a, b, jnp.clip(x, 0, 1))


@above
@defined_where(are_positive)
def sf(x: Value, a: Value, b: Value) -> Array:
    return beta_above(jnp.clip(x, 0, 1), a, b)


@log_below
@defined_where(are_positive)
def logcdf(x: Value, a: Value, b: Value) -> Array:
    return log_beta_below(jnp.clip(x, 0, 1), a, b)


@log_above
@defined_where(are_positive)
def logsf(x: Value, a: Value, b: Value) -> Array:
    return log_beta_above(jnp.clip(x, 0, 1), a, b)


pdf = exp_of(logpdf)
