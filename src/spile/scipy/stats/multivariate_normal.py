"""The normal distribution of vectors."""

from __future__ import annotations

import spile.numpy as jnp
from spile._arrays._operands import promote_inexact
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._native import Array
from spile.scipy import linalg
from spile.scipy.stats import norm

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: None = None) -> Array:
    """The logarithm of the density. A scalar `cov` stands for that multiple of the identity."""
    if allow_singular is not None:
        problem = "multivariate_normal has no density for a singular covariance."
        raise NotImplementedError(explain(problem, "Leave out allow_singular."))
    x, mean, cov = promote_inexact("multivariate_normal.logpdf", x, mean, cov)
    if not mean.ndim or not cov.ndim:
        each = norm.logpdf(x, mean, jnp.sqrt(cov))
        return each.sum(-1) if mean.ndim else each
    if cov.shape[-2:] != mean.shape[-1:] * 2:
        problem = f"multivariate_normal got a mean of shape {mean.shape} and a cov of {cov.shape}."
        raise ValueError(explain(problem, "Pass vectors, and square matrices of their size."))
    factor = jnp.linalg.cholesky(cov)
    offsets = (x - mean).reshape((1,) * (cov.ndim - 1 - (x - mean).ndim) + (x - mean).shape)
    whitened = linalg.solve_triangular(factor, offsets[..., None], lower=True)[..., 0]
    return norm.logpdf(whitened).sum(-1) - jnp.log(jnp.linalg.diagonal(factor)).sum(-1)


def pdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> Array:
    """The density."""
    return jnp.exp(logpdf(x, mean, cov))
