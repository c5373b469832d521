"""The trials up to the first success, where each succeeds with probability `p`."""

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy import special
from spile.scipy.stats._family import defined_where, exp_of, impossible, log_mass

__all__ = ["logpmf", "pmf"]


@log_mass
@defined_where(lambda p: (p > 0) & (p <= 1))
def logpmf(k: Value, p: Value) -> Array:
    return impossible(k <= 0, special.xlog1py(k - 1, -p) + jnp.log(p))


pmf = exp_of(logpmf)
