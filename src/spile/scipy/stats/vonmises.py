"""Von Mises's distribution of angles, with concentration `kappa`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._series import in_double
from spile.scipy import special
from spile.scipy.special._common import promoting
from spile.scipy.stats._family import defined_where, exp_of

__all__ = ["logpdf", "pdf"]


@promoting
@defined_where(lambda kappa: kappa >= 0)
def logpdf(x: Value, kappa: Value) -> Array:
    """The logarithm of the density."""
    # This is `kappa (cos(x) - 1)`, without the cancellation near 0 that a large kappa magnifies.
    return -2 * kappa * jnp.square(jnp.sin(x / 2)) - _log_normaliser(kappa)


@in_double
def _log_normaliser(kappa: Value) -> Value:
    return jnp.log(math.tau * special.i0e(kappa))


pdf = exp_of(logpdf)
