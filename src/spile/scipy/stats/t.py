"""Student's distribution with `df` degrees of freedom."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile import lax
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._series import in_double
from spile.scipy import special
from spile.scipy.stats import norm
from spile.scipy.stats._family import even_log_density, exp_of, log1p_square

__all__ = ["logpdf", "pdf"]


@even_log_density
def logpdf(x: Value, df: Value) -> Array:
    is_normal = df == math.inf
    df = jnp.where(is_normal, 1, df)
    value = -(df + 1) / 2 * log1p_square(x * lax.rsqrt(df)) - _log_normaliser(df)
    return jnp.where(is_normal, norm.logpdf(x), value)


@in_double
def _log_normaliser(df: Value) -> Value:
    return jnp.log(df) / 2 + special.betaln(df / 2, 0.5)


pdf = exp_of(logpdf)
