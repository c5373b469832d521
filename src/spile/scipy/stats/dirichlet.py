"""Dirichlet's distribution of probability vectors, with the concentrations `alpha`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._arrays._operands import promote_inexact
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.dtypes import DType
from spile._impl.base.source import explain
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._saddle_point import log_dirichlet_density
from spile.scipy.stats._family import exp_of, impossible, widening

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The logarithm of the density. Vectors lie along axis 0, and may omit their last part."""
    x, alpha = promote_inexact("dirichlet.logpdf", x, alpha)
    if alpha.ndim != 1 or x.shape[:1] not in (alpha.shape, (len(alpha) - 1,)):
        problem = f"dirichlet got x of shape {x.shape} and alpha of shape {alpha.shape}."
        raise ValueError(explain(problem, "Pass one vector alpha, as long as x or one longer."))
    if len(x) < len(alpha):
        x = jnp.concatenate([x, 1 - x.sum(0, keepdims=True)])
    return _log_density(jnp.moveaxis(x, 0, -1), alpha)


@widening
def _log_density(x: Value, alpha: Value, *, dtype: DType) -> Value:
    is_outside = (x < 0).any(-1) | (abs(x.sum(-1) - 1) >= max(1e-6, 4 * jnp.finfo(dtype).eps))
    value = impossible(is_outside, log_dirichlet_density(x, alpha, dtype))
    return jnp.where(((alpha > 0) & ~jnp.isnan(x)).all(-1), value, math.nan)


pdf = exp_of(logpdf)
