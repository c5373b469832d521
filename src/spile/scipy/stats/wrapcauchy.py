"""Cauchy's distribution, wrapped onto the angles from 0 to 2 pi."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile.scipy.special._common import promoting
from spile.scipy.stats._family import exp_of, impossible

__all__ = ["logpdf", "pdf"]


@promoting
def logpdf(x: Value, c: Value) -> Value:
    """The logarithm of the density."""
    value = jnp.log((1 - c * c) / (math.tau * (1 + c * c - 2 * c * jnp.cos(x))))
    return jnp.where((c > 0) & (c < 1), impossible((x < 0) | (x > math.tau), value), math.nan)


pdf = exp_of(logpdf)
