"""One trial that gives 1 with probability `p`, and otherwise 0."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy import special
from spile.scipy.special._common import promoting
from spile.scipy.stats._family import defined_where, exp_of, impossible, is_probability, log_mass

__all__ = ["cdf", "logpmf", "pmf", "ppf"]


@log_mass
@defined_where(is_probability)
def logpmf(k: Value, p: Value) -> Array:
    return impossible((k < 0) | (k > 1), special.xlogy(k, p) + special.xlog1py(1 - k, -p))


@promoting
def cdf(k: Value, p: Value) -> Array:
    """The probability of a value of at most `k`."""
    value = jnp.where(k < 0, 0, jnp.where(k < 1, 1 - p, 1))
    return jnp.where(is_probability(p) & ~jnp.isnan(k), value, math.nan)


@promoting
def ppf(q: Value, p: Value) -> Array:
    """The inverse of `cdf`."""
    is_one = jnp.where(q < 0.5, q > 1 - p, 1 - q < p)  # Whichever difference is exact.
    return jnp.where(is_probability(p) & is_probability(q), is_one.astype(q.dtype), math.nan)


pmf = exp_of(logpmf)
