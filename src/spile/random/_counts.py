"""Counts of events. Small means are sampled by waiting times, and large ones by rejection.

The rejection methods are Hörmann's PTRS and BTRS, from which their constants come.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import spile.numpy as jnp
from spile import jit, lax
from spile._arrays._operands import promote_inexact
from spile._impl.base import config, dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.dtypes import DType
from spile._impl.ops.convert import convert_element_type
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._saddle_point import log_binomial_mass, log_gamma_density
from spile.lax._series import in_double
from spile.random._arguments import float_dtype, sample_dtype, sample_shape
from spile.random._continuous import uniform
from spile.random._keys import split, typed

_SMALL_MEAN = 10


def _arrivals(
    key: Value,
    is_early: Callable[[Value], Value],
    wait: Callable[[Value], Value],
    like: Value,
    part: int,
) -> Value:
    """How many events come early, if `wait` makes each gap from a uniform value.

    Each step splits the key, and draws from that `part` of it.
    """

    def step(state: Any) -> Any:
        key, count, time = state
        keys = split(key)
        gap = wait(uniform(keys[part], like.shape, like.dtype))
        return keys[1 - part], count + is_early(time), time + gap

    start = key, jnp.zeros_like(like), jnp.zeros_like(like)
    return lax.while_loop(lambda state: is_early(state[2]).any(), step, start)[1] - 1


def _by_rejection(
    key: Value, a: Value, b: Value, centre: Value, accepts: Callable[..., Value]
) -> Value:
    """`accepts(k, margin, v, slope)` judges k, drawn where the transform has that slope."""

    def step(state: Any) -> Any:
        key, *pair = split(state[0], 3)
        u, v = (uniform(part, a.shape, a.dtype) for part in pair)
        margin = 0.5 - abs(u - 0.5)
        k = jnp.floor((2 * a / margin + b) * (u - 0.5) + centre)
        accepted = accepts(k, margin, v, a / (margin * margin) + b)
        return key, jnp.where(accepted, k, state[1]), state[2] | accepted

    start = key, jnp.full_like(a, -1), ~jnp.isfinite(centre)
    return lax.while_loop(lambda state: ~state[2].all(), step, start)[1]


def _sum_in_double(*terms: Value) -> Value:
    with config.enable_x64():
        return functools.reduce(jnp.add, [x.astype(dtypes.float64) for x in terms])


def _log_poisson(origin: Value, k: Value, mean: Value) -> Value:
    with config.enable_x64():
        shape = _sum_in_double(origin, k) + 1
        return log_gamma_density(mean.astype(shape.dtype), shape, k.dtype).astype(k.dtype)


@functools.partial(jit, static_argnums=2)
def _poisson(key: Value, given: Value, dtype: DType) -> Value:
    """The draws are in single precision. Large counts are measured from an origin near the mean."""
    lam = given.astype(dtypes.float32)
    is_small = ~(lam >= _SMALL_MEAN)
    horizon, mean = jnp.where(is_small, lam, 0), jnp.where(is_small, 1e5, lam)
    origin = jnp.where((lam > 2**22) & (lam < math.inf), jnp.floor(given), 0)
    exact = jnp.where(origin > 0, given, mean)
    few = _arrivals(key, lambda time: time < horizon, lambda u: -jnp.log(u), lam, part=1)
    b = 0.931 + 2.53 * jnp.sqrt(mean)

    def accepts(k: Value, margin: Value, v: Value, slope: Value) -> Value:
        surely = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        never = (k < -origin) | (margin < 0.013) & (v > margin)
        return surely | ~never & (
            jnp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / slope) <= _log_poisson(origin, k, exact)
        )

    centre = (exact - origin).astype(lam.dtype) + 0.43
    many = _by_rejection(key, 0.02483 * b - 0.059, b, centre, accepts)
    count = jnp.where(lam == 0, 0, jnp.where(lam == math.inf, lam, jnp.where(is_small, few, many)))
    return convert_element_type(_sum_in_double(origin, count), dtype)


def poisson(
    key: ArrayLike,
    lam: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Counts with the mean `lam`. A negative or NaN mean gives -1."""
    dtype = sample_dtype("poisson", dtype, dtypes.int64, dtypes.NUMBERS - dtypes.COMPLEXES)
    lam = jnp.asarray(lam, dtypes.canonicalize(dtypes.float64))
    lam = jnp.broadcast_to(lam, sample_shape("poisson", shape, lam.shape))
    return _poisson(typed("poisson", key), lax.stop_gradient(lam), dtype)


def _log_binomial_ratio(k: Value, mode: Value, n: Value, p: Value) -> Value:
    @in_double
    def ratio(hits: Value, mode: Value, n: Value, p: Value) -> Value:
        top, bottom = (log_binomial_mass(j, n - j, n, p, 1 - p, k.dtype) for j in (hits, mode))
        return top - bottom

    return ratio(k, mode, n, p)


@jit
def _binomial(key: Value, n: Value, p: Value) -> Value:
    rarer, is_valid = jnp.minimum(p, 1 - p), (n >= 0) & (p >= 0) & (p <= 1)
    rarer = jnp.where(is_valid, rarer, 0.01)
    is_endless = n == math.inf
    is_small = ~is_valid | is_endless | (n * rarer <= _SMALL_MEAN)
    horizon = jnp.where(is_small & is_valid & ~is_endless, jnp.floor(n), 0)
    gap = lambda u: jnp.ceil(jnp.log(u) / -abs(jnp.log1p(-rarer)))
    few = _arrivals(key, lambda time: time <= horizon, gap, n, part=0)
    trials, q = jnp.where(is_small, 1e4, jnp.floor(n)), jnp.where(is_small, 0.5, rarer)
    deviation = jnp.sqrt(trials * q * (1 - q))
    b = 1.15 + 2.53 * deviation

    def accepts(k: Value, margin: Value, v: Value, slope: Value) -> Value:
        surely = (margin >= 0.07) & (v <= 0.92 - 4.2 / b)
        bound = _log_binomial_ratio(k, jnp.floor((trials + 1) * q), trials, q)
        return surely | (k >= 0) & (k <= trials) & (
            jnp.log(v * (2.83 + 5.1 / b) * deviation / slope) <= bound
        )

    many = _by_rejection(key, 0.0248 * b - 0.0873 + 0.01 * q, b, trials * q + 0.5, accepts)
    count = jnp.where(is_small, few, many)
    count = jnp.where(is_endless, n, jnp.where(p < 0.5, count, jnp.floor(n) - count))
    return jnp.where(is_valid, count, math.nan)


def binomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """The successes among `n` trials with probability `p`, as floats. Bad parameters give NaN."""
    dtype, (p,) = float_dtype("binomial", dtype), promote_inexact("binomial", p)
    shape = sample_shape("binomial", shape, jnp.shape(n), p.shape)
    n, p = (jnp.broadcast_to(lax.stop_gradient(jnp.asarray(x, p.dtype)), shape) for x in (n, p))
    return _binomial(typed("binomial", key), n, p).astype(dtype)


def multinomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    unroll: int | bool = 1,
) -> Array:
    """How `n` trials fall on the outcomes along the last axis of `p`. `shape` includes it."""
    n, p = promote_inexact("multinomial", n, p)
    dtype = sample_dtype("multinomial", dtype, dtypes.float64, dtypes.NUMBERS - dtypes.COMPLEXES)
    shape = sample_shape("multinomial", shape, p.shape, (*n.shape, 1))
    p = jnp.moveaxis(jnp.broadcast_to(p, shape), -1, 0)
    later = lax.cumsum(p, 0, reverse=True)
    shares = jnp.clip(p / jnp.where(later == 0, 1, later), 0, 1)

    def take_share(left: Value, step: Any) -> tuple[Value, Value]:
        count = binomial(step[0], left, step[1], dtype=left.dtype)
        return left - count, count

    steps = split(key, len(p)), shares
    counts = lax.scan(take_share, jnp.broadcast_to(n, shape[:-1]), steps, unroll=unroll)[1]
    return jnp.moveaxis(counts, 0, -1).astype(dtype)
