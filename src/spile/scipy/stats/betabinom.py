"""The successes among `n` trials, whose common probability has a beta distribution."""

from __future__ import annotations

import spile.numpy as jnp
from spile import lax
from spile._impl.base.dtypes import DType
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._saddle_point import log_beta_density, log_binomial_mass
from spile.scipy.stats._family import are_positive, defined_where, exp_of, impossible, wide_log_mass

__all__ = ["logpmf", "pmf"]


@wide_log_mass
@defined_where(lambda n, a, b: (n >= 0) & are_positive(a, b))
def logpmf(k: Value, n: Value, a: Value, b: Value, *, dtype: DType) -> Array:
    is_outside = (k < 0) | (jnp.floor(k) > n)
    hits = jnp.where(is_outside, 0, jnp.floor(k))
    misses = n - hits
    # Bayes's rule holds at any probability, and cancels least at the posterior mean.
    p, q = (lax.stop_gradient(x / (a + b + n)) for x in (a + hits, b + misses))
    joint = log_binomial_mass(hits, misses, n, p, q, dtype) + log_beta_density(p, q, a, b, dtype)
    return impossible(is_outside, joint - log_beta_density(p, q, a + hits, b + misses, dtype))


pmf = exp_of(logpmf)
