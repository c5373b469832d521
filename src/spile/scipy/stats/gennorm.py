"""The generalised normal distribution, whose density falls as `exp(-abs(x) ** beta)`."""

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile.scipy import special
from spile.scipy.special._common import promoting
from spile.scipy.stats._family import exp_of

__all__ = ["cdf", "logpdf", "pdf"]


@promoting
def logpdf(x: Value, beta: Value) -> Value:
    """The logarithm of the density."""
    return jnp.log(beta / 2) - special.gammaln(1 / beta) - abs(x) ** beta


@promoting
def cdf(x: Value, beta: Value) -> Value:
    """The probability of a value of at most `x`."""
    tail = special.gammaincc(1 / beta, abs(x) ** beta) / 2
    return jnp.where(x < 0, tail, 1 - tail)


pdf = exp_of(logpdf)
