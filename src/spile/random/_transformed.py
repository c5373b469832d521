"""Distributions whose samples are simple functions of uniform and normal ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import spile.numpy as jnp
from spile._arrays._operands import promote_inexact
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import as_shape, require_choice, static_size
from spile._impl.trace.core import Value
from spile._native import Array
from spile.random._arguments import float_dtype, parameters, sample_dtype, sample_shape
from spile.random._continuous import exponential, normal, uniform
from spile.random._discrete import bernoulli
from spile.random._keys import split


def _log_uniform(key: Value, shape: Sequence[int], dtype: Any) -> Value:
    """A draw of 0 stands for the middle of its step, and so has a finite logarithm."""
    return jnp.log(jnp.maximum(uniform(key, shape, dtype), float(jnp.finfo(dtype).eps) / 2))


def cauchy(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Standard Cauchy values."""
    dtype = float_dtype("cauchy", dtype)
    return jnp.tan(math.pi * (uniform(key, shape, dtype, jnp.finfo(dtype).eps) - 0.5))


def laplace(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Values with the density `exp(-abs(x)) / 2`."""
    dtype = float_dtype("laplace", dtype)
    u = uniform(key, shape, dtype, float(jnp.finfo(dtype).epsneg) - 1)
    return jnp.sign(u) * jnp.log1p(-abs(u))


def logistic(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Values whose distribution function is the sigmoid."""
    dtype = float_dtype("logistic", dtype)
    u = uniform(key, shape, dtype, jnp.finfo(dtype).tiny)
    return jnp.log(u) - jnp.log1p(-u)


def lognormal(
    key: ArrayLike,
    sigma: ArrayLike = 1.0,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The exponentials of normal values whose standard deviation is `sigma`."""
    shape, dtype, sigma = parameters("lognormal", shape, dtype, sigma)
    return jnp.exp(normal(key, shape, dtype) * sigma)


def pareto(
    key: ArrayLike,
    b: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Values above 1, with the density `b / x ** (b + 1)`."""
    shape, dtype, b = parameters("pareto", shape, dtype, b)
    return jnp.exp(exponential(key, shape, dtype) / jnp.where(b > 0, b, math.nan))


def rayleigh(
    key: ArrayLike,
    scale: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The lengths of normal vectors in a plane, whose parts have the standard deviation `scale`."""
    shape, dtype, scale = parameters("rayleigh", shape, dtype, scale)
    return scale * jnp.sqrt(-2 * _log_uniform(key, shape, dtype))


def maxwell(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The lengths of standard normal vectors in three dimensions."""
    vectors = normal(key, (*as_shape(shape), 3), float_dtype("maxwell", dtype))
    return jnp.sqrt((vectors * vectors).sum(-1))


def double_sided_maxwell(
    key: ArrayLike,
    loc: ArrayLike,
    scale: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> Array:
    """`maxwell` values with random signs, scaled and moved. `shape` precedes the parameters'."""
    own = jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(scale))
    shape, dtype = (as_shape(shape) or own) + own, float_dtype("double_sided_maxwell", dtype)
    for_size, for_sign = split(key)
    return rademacher(for_sign, shape, dtype) * maxwell(for_size, shape, dtype) * scale + loc


def rademacher(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """1 and -1, each as often as the other."""
    dtype = sample_dtype("rademacher", dtype, dtypes.int64, dtypes.NUMBERS)
    return 2 * bernoulli(key, 0.5, as_shape(shape)).astype(dtype) - 1


def weibull_min(
    key: ArrayLike,
    scale: ArrayLike,
    concentration: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> Array:
    """Values that exceed `x` with probability `exp(-(x / scale) ** concentration)`."""
    return exponential(key, shape, float_dtype("weibull_min", dtype)) ** (1 / concentration) * scale


def wald(
    key: ArrayLike,
    mean: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Inverse Gaussian values, with a shape parameter of 1."""
    shape, dtype, mean = parameters("wald", shape, dtype, mean)
    for_roots, for_choice = split(key)
    half = mean * jnp.square(normal(for_roots, shape, dtype)) / 2
    # The two roots are the mean times this, and over it.
    ratio = 1 + half + jnp.sqrt(half) * jnp.sqrt(half + 2)
    return jnp.where(
        uniform(for_choice, shape, dtype) <= ratio / (ratio + 1), mean / ratio, mean * ratio
    )


def triangular(
    key: ArrayLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Values whose density rises straight from `left` to `mode`, and falls straight to `right`."""
    shape, dtype, left, mode, right = parameters("triangular", shape, dtype, left, mode, right)
    u = uniform(key, shape, dtype)
    width = jnp.where((left <= mode) & (mode <= right), right - left, math.nan)
    rising = u < (mode - left) / width
    distance = jnp.sqrt(width * jnp.where(rising, u * (mode - left), (1 - u) * (right - mode)))
    return jnp.where(rising, left + distance, right - distance)


def geometric(
    key: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The number of trials up to the first success, where each succeeds with probability `p`."""
    dtype, (p,) = (
        sample_dtype("geometric", dtype, dtypes.int64, dtypes.INTEGERS),
        promote_inexact("geometric", p),
    )
    logarithm = _log_uniform(key, sample_shape("geometric", shape, p.shape), p.dtype)
    return (jnp.floor(logarithm / jnp.log1p(-p)) + 1).astype(dtype)


def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    method: str = "cholesky",
    *,
    out_sharding: Any = None,
) -> Array:
    """Normal vectors. The `method` "svd" or "eigh" also takes a singular covariance."""
    require_choice("The method of multivariate_normal", method, ("cholesky", "svd", "eigh"))
    mean, cov = promote_inexact("multivariate_normal", mean, cov)
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        problem = f"multivariate_normal got a mean of shape {mean.shape} and a cov of {cov.shape}."
        raise ValueError(explain(problem, "Pass vectors, and square matrices of their size."))
    shape = sample_shape("multivariate_normal", shape, mean.shape[:-1], cov.shape[:-2])
    if method == "cholesky":
        factor = jnp.linalg.cholesky(cov)
    else:
        axes, variances = jnp.linalg.svd(cov)[:2] if method == "svd" else jnp.linalg.eigh(cov)[::-1]
        factor = axes * jnp.sqrt(jnp.maximum(variances, 0))[..., None, :]
    dtype = float_dtype("multivariate_normal", mean.dtype if dtype is None else dtype)
    noise = normal(key, shape + mean.shape[-1:], dtype)
    return mean + jnp.einsum("...ij,...j->...i", factor, noise)


def orthogonal(
    key: ArrayLike,
    n: int,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    m: int | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Uniformly distributed `n` by `m` matrices whose rows or columns are orthonormal."""
    n = static_size(n, "The n of orthogonal")
    m = n if m is None else static_size(m, "The m of orthogonal")
    q, r = jnp.linalg.qr(normal(key, (*as_shape(shape), max(n, m), min(n, m)), dtype))
    q = q * jnp.sign(jnp.linalg.diagonal(r))[..., None, :]
    return q.mT if n < m else q
