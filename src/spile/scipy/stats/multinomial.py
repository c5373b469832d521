"""How `n` trials fall on outcomes with the probabilities `p`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._arrays._operands import promote_inexact
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.dtypes import DType
from spile._impl.base.source import explain
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._saddle_point import log_multinomial_mass
from spile.scipy.stats._family import exp_of, impossible, widening

__all__ = ["logpmf", "pmf"]


# Probabilities whose sum is further than this from 1 are a mistake, and not just written briefly.
_SLACK = 0.02


def logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The logarithm of the probability of the integer counts along the last axis of `x`."""
    if not jnp.issubdtype(jnp.result_type(x, n), jnp.integer):
        raise ValueError(explain("x and n must be of integer type.", "Convert them with astype."))
    (p,) = promote_inexact("multinomial.logpmf", p)
    return _log_mass(jnp.asarray(x), jnp.asarray(n)[..., None], p)


@widening
def _log_mass(x: Value, n: Value, p: Value, *, dtype: DType) -> Value:
    n, p = n[..., 0], jnp.broadcast_to(p, (*p.shape[:-1], x.shape[-1]))
    value = impossible((x.sum(-1) != n) | (x < 0).any(-1), log_multinomial_mass(x, p, dtype))
    is_valid = (n >= 0) & (p >= 0).all(-1) & (abs(p.sum(-1) - 1) <= _SLACK)
    return jnp.where(is_valid, value, math.nan)


pmf = exp_of(logpmf)
