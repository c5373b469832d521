"""The generalised normal distribution, whose density falls as `exp(-abs(x) ** beta)`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._series import in_double
from spile.scipy import special
from spile.scipy.special._common import promoting
from spile.scipy.stats._family import are_positive, defined_where, exp_of

__all__ = ["cdf", "logpdf", "pdf"]


@promoting
@defined_where(are_positive)
def logpdf(x: Value, beta: Value) -> Array:
    """The logarithm of the density."""
    return -math.log(2) - special.gammaln(1 + 1 / beta) - abs(x) ** beta


@promoting
@defined_where(are_positive)
@in_double
def cdf(x: Value, beta: Value) -> Array:
    """The probability of a value of at most `x`."""
    # Where the density is flat to rounding, the power may have underflowed.
    is_flat = abs(x) ** beta < 1e-17
    tail = special.gammaincc(1 / beta, abs(jnp.where(is_flat, 1, x)) ** beta) / 2
    flat = 0.5 + jnp.where(is_flat, x, 0) * pdf(0, beta)
    return jnp.where(is_flat, flat, jnp.where(x < 0, tail, 1 - tail))


pdf = exp_of(logpdf)
