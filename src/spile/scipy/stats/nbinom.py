"""The failures before success number `n`, where trials succeed with probability `p`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.base.dtypes import DType
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._saddle_point import log_binomial_mass
from spile.scipy.stats._family import are_positive, defined_where, exp_of, impossible, wide_log_mass

__all__ = ["logpmf", "pmf"]


@wide_log_mass
@defined_where(lambda n, p: are_positive(n, p) & (p <= 1))
def logpmf(k: Value, n: Value, p: Value, *, dtype: DType) -> Array:
    # Of the orders in which the outcomes can come, those count that end with a success.
    is_outside = (k < 0) | (k == math.inf)
    k = jnp.where(is_outside, 0, k)
    return impossible(
        is_outside, log_binomial_mass(n, k, n + k, p, 1 - p, dtype) - jnp.log1p(k / n)
    )


pmf = exp_of(logpmf)
