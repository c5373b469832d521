"""Von Mises's distribution of angles, with concentration `kappa`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile.scipy import special
from spile.scipy.special._common import promoting
from spile.scipy.stats._family import exp_of

__all__ = ["logpdf", "pdf"]


@promoting
def logpdf(x: Value, kappa: Value) -> Value:
    """The logarithm of the density."""
    value = kappa * (jnp.cos(x) - 1) - jnp.log(math.tau * special.i0e(kappa))
    return jnp.where(kappa > 0, value, math.nan)


pdf = exp_of(logpdf)
