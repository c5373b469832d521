"""The successes among `n` trials, whose common probability has a beta distribution."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile.scipy import special
from spile.scipy.stats._family import exp_of, impossible, log_mass

__all__ = ["logpmf", "pmf"]


@log_mass
def logpmf(k: Value, n: Value, a: Value, b: Value) -> Value:
    k = jnp.floor(k)
    ways = -jnp.log1p(n) - special.betaln(k + 1, n - k + 1)
    value = impossible(
        (k < 0) | (k > n), ways + special.betaln(k + a, n - k + b) - special.betaln(a, b)
    )
    return jnp.where((n < 0) | (a <= 0) | (b <= 0), math.nan, value)


pmf = exp_of(logpmf)
