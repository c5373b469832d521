"""The successes among `n` trials, each with probability `p`."""

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile.scipy import special
from spile.scipy.stats._family import exp_of, impossible, log_mass

__all__ = ["logpmf", "pmf"]


@log_mass
def logpmf(k: Value, n: Value, p: Value) -> Value:
    ways = -jnp.log1p(n) - special.betaln(k + 1, n - k + 1)
    return impossible((k < 0) | (k > n), ways + special.xlogy(k, p) + special.xlog1py(n - k, -p))


pmf = exp_of(logpmf)
