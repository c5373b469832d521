"""Cauchy's distribution, wrapped onto the angles from 0 to 2 pi."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy.special._common import promoting
from spile.scipy.stats._family import defined_where, exp_of, impossible

__all__ = ["logpdf", "pdf"]


@promoting
@defined_where(lambda c: (c > 0) & (c < 1))
def logpdf(x: Value, c: Value) -> Array:
    """The logarithm of the density."""
    # This is `1 + c**2 - 2 c cos(x)`, without the cancellation for c near 1.
    distance = jnp.square(1 - c) + 4 * c * jnp.square(jnp.sin(x / 2))
    return impossible((x < 0) | (x > math.tau), jnp.log((1 - c) * (1 + c) / (math.tau * distance)))


pdf = exp_of(logpdf)
