"""The gamma distribution, and those that are made from it. All can be differentiated."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import spile.numpy as jnp
from spile import custom_jvp, jit, lax, nn, vmap
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import as_shape, static_size
from spile._impl.trace.core import Value
from spile._impl.trace.dialect import Composite
from spile._native import Array
from spile.random._arguments import float_dtype, parameters, sample_shape
from spile.random._continuous import exponential, normal, uniform
from spile.random._keys import split, typed
from spile.random._transformed import rademacher


def _draw_one(key: Value, alpha: Value, logarithm: bool) -> Value:
    """Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the sample scaled back."""
    dtype, is_raised = alpha.dtype, alpha < 1
    d = jnp.where(is_raised, alpha + 1, alpha) - 1 / 3
    d = jnp.where(alpha < 0, math.nan, d)
    c = (1 / 3) / jnp.sqrt(d)

    def draw_normal(state: Any) -> Any:
        key, current = split(state[0])
        x = normal(current, (), dtype)
        return key, x, 1 + x * c

    def propose(state: Any) -> Any:
        key, for_normal, for_test = split(state[0], 3)
        start = for_normal, *[jnp.zeros_like(d)] * 2
        _, x, root = lax.while_loop(lambda s: s[2] <= 0, draw_normal, start)
        cube, u = root**3, uniform(for_test, (), dtype)
        # For a large shape the terms of the bound cancel, and the first of its series is enough.
        bound = x * x / 2 + d * (1 - cube + jnp.log(cube))
        is_outside = jnp.log(u) >= jnp.where(d > 1e4, -(x**4) * (c * c / 12), bound)
        return key, cube, (u >= 1 - 0.0331 * x**4) & is_outside

    key, for_scale = split(key)
    cube = lax.while_loop(lambda s: s[2], propose, (key, jnp.ones_like(d), jnp.asarray(True)))[1]
    log_scale = -exponential(for_scale, (), dtype)
    log_scale = jnp.where(is_raised & (log_scale != 0), log_scale / alpha, 0)
    return jnp.log(d * cube) + log_scale if logarithm else d * cube * jnp.exp(log_scale)


@functools.partial(custom_jvp, nondiff_argnums=(2,))
@functools.partial(jit, static_argnums=2)
def _draw(key: Value, alpha: Value, logarithm: bool) -> Value:
    draw = vmap(functools.partial(_draw_one, logarithm=logarithm))
    return draw(split(key, alpha.size), alpha.ravel()).reshape(alpha.shape)


@_draw.defjvp
def _draw_jvp(logarithm: bool, primals: Any, tangents: Any) -> tuple[Value, Value]:
    result = _draw(*primals, logarithm)
    return result, _slope(primals[1], result, logarithm) * tangents[1]


@functools.partial(jit, static_argnums=2)
def _slope(alpha: Value, result: Value, logarithm: bool) -> Value:
    if not logarithm:
        return lax.random_gamma_grad(alpha, result)
    sample, tiny = jnp.exp(result), jnp.finfo(alpha.dtype).tiny
    limit = (lax.digamma(alpha + 1) - result) / alpha  # Where the sample itself underflows.
    slope = lax.random_gamma_grad(alpha, sample) / jnp.maximum(sample, tiny)
    return jnp.where(sample < tiny, limit, slope)


def _draw_for_each(key: Value, alpha: Value, *, log_space: bool) -> Value:
    if jnp.ndim(key):
        return vmap(functools.partial(_draw_for_each, log_space=log_space))(key, alpha)
    return _draw(key, jnp.asarray(alpha), log_space)


random_gamma_p = Composite("random_gamma", _draw_for_each)


def gamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Values with a density in proportion to `x ** (a - 1) * exp(-x)`."""
    shape, _, a = parameters("gamma", shape, dtype, a)
    return _draw(typed("gamma", key), jnp.broadcast_to(a, shape), False)


def loggamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The logarithms of `gamma` values, which stay in range where a small `a` makes those 0."""
    shape, _, a = parameters("loggamma", shape, dtype, a)
    return _draw(typed("loggamma", key), jnp.broadcast_to(a, shape), True)


def beta(
    key: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Values in [0, 1], with a density in proportion to `x ** (a - 1) * (1 - x) ** (b - 1)`."""
    shape, dtype, a, b = parameters("beta", shape, dtype, a, b)
    for_a, for_b = split(key)
    return lax.logistic(loggamma(for_a, a, shape, dtype) - loggamma(for_b, b, shape, dtype))


def dirichlet(
    key: ArrayLike,
    alpha: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Vectors of probabilities, with the concentrations along the last axis of `alpha`."""
    if not (own := jnp.shape(alpha)):
        raise ValueError(explain("dirichlet requires alpha.ndim >= 1.", "Pass a vector."))
    shape = sample_shape("dirichlet", shape, own[:-1])
    return nn.softmax(loggamma(key, alpha, shape + own[-1:], float_dtype("dirichlet", dtype)))


def chisquare(
    key: ArrayLike,
    df: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sums of `df` squares of standard normal values, for any positive `df`."""
    shape, dtype, df = parameters("chisquare", shape, dtype, df)
    return 2 * gamma(key, df / 2, shape, dtype)


def _log_mean_square(key: Value, df: Value, shape: Sequence[int], dtype: Any) -> Value:
    """The logarithm of `chisquare` over `df`, which for a small `df` would itself underflow."""
    half = jnp.where(df == math.inf, 1, df / 2)
    return jnp.where(df == math.inf, 0, loggamma(key, half, shape, dtype) - jnp.log(half))


def f(
    key: ArrayLike,
    dfnum: ArrayLike,
    dfden: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Ratios of two `chisquare` values, each over its degrees of freedom."""
    shape, dtype, *degrees = parameters("f", shape, dtype, dfnum, dfden)
    bottom, top = (_log_mean_square(*pair, shape, dtype) for pair in zip(split(key), degrees[::-1]))
    return jnp.exp(top - bottom)


def t(
    key: ArrayLike,
    df: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Values of Student's distribution with `df` degrees of freedom."""
    shape, dtype, df = parameters("t", shape, dtype, df)
    for_normal, for_variance = split(key)
    spread = jnp.exp(-_log_mean_square(for_variance, df, shape, dtype) / 2)
    return normal(for_normal, shape, dtype) * spread


def generalized_normal(
    key: ArrayLike,
    p: float,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Values with a density in proportion to `exp(-abs(x) ** p)`."""
    shape, dtype, p = parameters("generalized_normal", as_shape(shape), dtype, p)
    for_size, for_sign = split(key)
    size = jnp.exp(loggamma(for_size, 1 / p, shape, dtype) / p)  # `gamma` underflows for a large p.
    return rademacher(for_sign, shape, dtype) * size


def ball(
    key: ArrayLike,
    d: int,
    p: float = 2,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Points that are uniform in the unit ball of the `p`-norm, in `d` dimensions."""
    for_direction, for_radius = split(key)
    x = generalized_normal(for_direction, p, (*as_shape(shape), static_size(d, "ball")), dtype)
    total = (abs(x) ** p).sum(-1) + exponential(for_radius, shape, dtype)
    return x / total[..., None] ** (1 / p)
