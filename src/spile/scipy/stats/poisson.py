"""Poisson's distribution of counts with the mean `mu`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile.lax._series import in_double, polynomial
from spile.scipy import special
from spile.scipy.special._common import promoting
from spile.scipy.stats._family import at_most, exp_of, impossible, log_mass

__all__ = ["cdf", "entropy", "logpmf", "pmf"]


@log_mass
def logpmf(k: Value, mu: Value) -> Value:
    return impossible(
        (k < 0) | (k != jnp.round(k)), special.xlogy(k, mu) - special.gammaln(k + 1) - mu
    )


@at_most
def cdf(k: Value, mu: Value) -> Value:
    return jnp.where(k < 0, 0, special.gammaincc(jnp.floor(jnp.maximum(k, 0)) + 1, mu))


@promoting
@in_double
def entropy(mu: Value, loc: Value = 0) -> Value:
    """The entropy in nats, which `loc` does not change."""
    logarithms = logpmf(jnp.arange(200.0), jnp.where(mu == 0, 1, mu)[..., None])
    summed = -(jnp.exp(logarithms) * logarithms).sum(-1)
    series = polynomial([0, 1 / 12, 1 / 24, 19 / 360, 9 / 80, 863 / 2520], 1 / jnp.maximum(mu, 1))
    asymptotic = jnp.log(math.tau * math.e * jnp.maximum(mu, 1)) / 2 - series
    return jnp.where(mu == 0, 0, jnp.where(mu < 100, summed, asymptotic))


pmf = exp_of(logpmf)
