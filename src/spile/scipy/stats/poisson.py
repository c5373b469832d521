"""Poisson's distribution of counts with the mean `mu`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.base.dtypes import DType
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._saddle_point import log_gamma_density
from spile.lax._series import in_double
from spile.lax._stirling import polynomial
from spile.scipy import special
from spile.scipy.special._common import promoting
from spile.scipy.stats._family import at_most, defined_where, exp_of, impossible, wide_log_mass

__all__ = ["cdf", "entropy", "logpmf", "pmf"]


@wide_log_mass
@defined_where(lambda mu: mu >= 0)
def logpmf(k: Value, mu: Value, *, dtype: DType) -> Array:
    return impossible(k != jnp.round(k), log_gamma_density(mu, k + 1, dtype))


@at_most
@defined_where(lambda mu: mu >= 0)
@in_double
def cdf(k: Value, mu: Value) -> Array:
    return jnp.where(k < 0, 0, special.gammaincc(jnp.floor(jnp.maximum(k, 0)) + 1, mu))


@promoting
@in_double
def entropy(mu: Value, loc: Value = 0) -> Array:
    """The entropy in nats, which `loc` does not change."""
    logarithms = logpmf(jnp.arange(200.0), jnp.where(mu == 0, 1, mu)[..., None])
    summed = -(jnp.exp(logarithms) * logarithms).sum(-1)
    series = polynomial([0, 1 / 12, 1 / 24, 19 / 360, 9 / 80, 863 / 2520], 1 / jnp.maximum(mu, 1))
    asymptotic = jnp.log(math.tau * math.e * jnp.maximum(mu, 1)) / 2 - series
    value = jnp.where(mu == 0, 0, jnp.where(mu < 100, summed, asymptotic))
    return jnp.where(jnp.isnan(loc), math.nan, value)


pmf = exp_of(logpmf)
