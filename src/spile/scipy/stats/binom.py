"""The successes among `n` trials, each with probability `p`."""

from __future__ import annotations

from spile._impl.base.dtypes import DType
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._saddle_point import log_binomial_mass
from spile.scipy.stats._family import (
    defined_where,
    exp_of,
    impossible,
    is_probability,
    wide_log_mass,
)

__all__ = ["logpmf", "pmf"]


@wide_log_mass
@defined_where(lambda n, p: (n >= 0) & is_probability(p))
def logpmf(k: Value, n: Value, p: Value, *, dtype: DType) -> Array:
    return impossible((k < 0) | (k > n), log_binomial_mass(k, n - k, n, p, 1 - p, dtype))


pmf = exp_of(logpmf)
