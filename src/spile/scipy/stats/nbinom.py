"""The failures before success number `n`, where trials succeed with probability `p`."""

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile.scipy import special
from spile.scipy.stats._family import exp_of, impossible, log_mass

__all__ = ["logpmf", "pmf"]


@log_mass
def logpmf(k: Value, n: Value, p: Value) -> Value:
    ways = -jnp.log(k + n) - special.betaln(k + 1, n)
    return impossible(k < 0, ways + special.xlogy(n, p) + special.xlog1py(k, -p))


pmf = exp_of(logpmf)
