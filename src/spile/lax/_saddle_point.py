"""Log densities that stay accurate for large counts and shapes, by Loader's saddle-point form.

Written with `gammaln`, such a density is a small difference of huge terms. Here the cancelling is
done on paper, once, for the gamma density, and the others are sums of gamma densities.

Operands and results are doubles, so that differences such as `k - n p` are exact enough. The
logarithms, which are most of the cost, need only the precision of the caller's `dtype`.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from spile import _arrays as jnp
from spile import lax
from spile._impl.api.differentiation.custom import SymbolicZero, custom_jvp
from spile._impl.base import config, dtypes
from spile._impl.base.dtypes import DType
from spile._impl.trace.core import Value
from spile.lax import _stirling

_LARGE_COUNT = 10  # From here on, Stirling's series is as accurate as a double.


def _is_outside(x: Value, a: Value) -> Value:
    return (x < 0) | (x == math.inf) | (a <= 0) | (a == math.inf)


def _near_deviance(k: Value, x: Value, dtype: DType) -> Value:
    """`k log(k / x) + x - k`, as a series for `k` and `x` within a factor of 2."""
    difference, mean = (k - x).astype(dtype), ((k + x) / 2).astype(dtype)
    v = difference / mean / 2
    terms = [2 / (2 * j + 3) for j in range(15 if dtype == dtypes.float64 else 6)]
    return v * (difference + k.astype(dtype) * (v * v * _stirling.polynomial(terms, v * v)))


@functools.partial(custom_jvp, nondiff_argnums=(2,))
def log_gamma_density(x: Value, a: Value, dtype: DType) -> Value:
    """`(a - 1) log(x) - x - gammaln(a)`: also Poisson's mass at `a - 1`, for the mean `x`."""
    with config.enable_x64():
        dtype = jnp.promote_types(dtype, dtypes.float32)
        k = a - 1
        log_x, log_k = (jnp.log(value.astype(dtype)).astype(float) for value in (x, k))
        small = jnp.where(k == 0, 0, k * log_x) - x - lax.lgamma(a.astype(dtype))
        is_near = (k < 2 * x) & (x < 2 * k)
        deviance = jnp.where(is_near, _near_deviance(k, x, dtype), k * (log_k - log_x) + x - k)
        remainder = _stirling.stirling_remainder(k.astype(dtype))
        large = -deviance - (log_k + math.log(math.tau)) / 2 - remainder
        return jnp.where(_is_outside(x, a), -math.inf, jnp.where(k < _LARGE_COUNT, small, large))


@functools.partial(log_gamma_density.defjvp, symbolic_zeros=True)
def _log_gamma_density_jvp(dtype: DType, primals: Any, tangents: Any) -> tuple[Value, Value]:
    with config.enable_x64():
        value, (dx, da) = log_gamma_density(*primals, dtype), tangents
        (x, a), narrow = primals, jnp.promote_types(dtype, dtypes.float32)
        is_outside, change = _is_outside(x, a), jnp.zeros_like(value)
        x = jnp.where(is_outside, 1, x)
        if type(dx) is not SymbolicZero:
            point = jnp.where((a == 1) & (x == 0), 1, x)  # There the slope is -1, as it is at 1.
            change += dx * ((a - 1 - point).astype(narrow) / point.astype(narrow))
        if type(da) is not SymbolicZero:
            change += da * (jnp.log(x) - lax.digamma(jnp.where((a <= 0) | (a == math.inf), 1, a)))
        return value, jnp.where(is_outside, 0, change)


def _size(total: Value) -> Value:
    """Independent gamma or Poisson variables, given their sum, have the distributions below.

    That holds whatever the sum is, and the terms cancel least if it is near its mean, `total`.
    """
    return lax.stop_gradient(jnp.maximum(total, 1))


def log_binomial_mass(
    hits: Value, misses: Value, total: Value, p: Value, q: Value, dtype: DType
) -> Value:
    """Of so many outcomes with the probability `p`, and so many with `q`, which is `1 - p`.

    Their `total` is often one number for a whole array, and its term is then computed once.
    """
    size, density = _size(total), functools.partial(log_gamma_density, dtype=dtype)
    return density(size * p, hits + 1) + density(size * q, misses + 1) - density(size, total + 1)


def log_beta_density(x: Value, rest: Value, a: Value, b: Value, dtype: DType) -> Value:
    """At `x`, where `rest` is `1 - x`."""
    size, density = _size(a + b), functools.partial(log_gamma_density, dtype=dtype)
    return density(size * x, a) + density(size * rest, b) - (density(size, a + b) - jnp.log(size))


def _log_shares(shares: Value, shapes: Value, size: Value, dtype: DType) -> Value:
    """The densities of `size`, divided into `shares` along the last axis, all multiplied."""
    # The densities have a factor exp(-size * excess) that the textbook formula lacks. For an excess
    # that is only rounding, that factor undoes its effect, which large counts would magnify.
    excess = shares.sum(-1) - 1
    rounding = jnp.where(abs(excess) <= 4 * float(jnp.finfo(dtype).eps), excess, 0)
    terms = log_gamma_density(size[..., None] * shares, shapes, dtype).sum(-1)
    return terms + size * (excess - lax.stop_gradient(rounding))


def log_multinomial_mass(counts: Value, p: Value, dtype: DType) -> Value:
    """With the outcomes along the last axis."""
    total = counts.sum(-1)
    size = _size(total)
    return _log_shares(p, counts + 1, size, dtype) - log_gamma_density(size, total + 1, dtype)


def log_dirichlet_density(x: Value, alpha: Value, dtype: DType) -> Value:
    """With the parts along the last axis."""
    total = alpha.sum(-1)
    size = _size(total)
    whole = log_gamma_density(size, total, dtype) - (alpha.shape[-1] - 1) * jnp.log(size)
    return _log_shares(x, alpha, size, dtype) - whole
