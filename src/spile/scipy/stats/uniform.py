"""The uniform distribution from `loc` to `loc + scale`."""

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy.stats._family import below, bounded_log_density, exp_of, impossible, quantile

__all__ = ["cdf", "logpdf", "pdf", "ppf"]


@bounded_log_density
def logpdf(x: Value) -> Array:
    return impossible((x < 0) | (x > 1), jnp.where(jnp.isnan(x), x, 0))


@below
def cdf(x: Value) -> Array:
    return jnp.clip(x, 0, 1)


@quantile
def ppf(q: Value) -> Array:
    return q


pdf = exp_of(logpdf)
