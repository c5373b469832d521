"""Logistic functions, entropies and power transforms."""

from __future__ import annotations

import math
from typing import Any

import spile.numpy as jnp
from spile import lax, nn
from spile._impl.api.differentiation.slopes import with_slopes
from spile._impl.base.array_types import ArrayLike
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._series import exprel
from spile.scipy.special._common import Function, promoting, require_real


@promoting
def expit(x: Value) -> Array:
    """`1 / (1 + exp(-x))`."""
    return lax.logistic(x)


@promoting
@with_slopes(lambda y, x: 1 / (x * (1 - x)))
def logit(x: Value) -> Array:
    """`log(x / (1 - x))`, the inverse of `expit`."""
    # The ratio is near 1 in the middle, where its rounding would cost the logarithm its leading
    # digits. There it is made from its excess over 1, and what that sum loses is put back.
    is_middle = abs(x - 0.5) < 0.25
    quotient = jnp.where(is_middle, 2 * x - 1, x) / (1 - x)
    ratio = jnp.where(is_middle, 1 + quotient, quotient)
    return lax.log(ratio) + jnp.where(is_middle, (quotient - (ratio - 1)) / ratio, 0)


def softmax(x: ArrayLike, /, *, axis: Any = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`, which by default is all of them."""
    return nn.softmax(x, axis)


def log_softmax(x: ArrayLike, /, *, axis: Any = None) -> Array:
    """The logarithm of `softmax`."""
    return nn.log_softmax(x, axis)


def _ratio(x: Value, y: Value) -> Value:
    return x / jnp.where((x == 0) & (y == 0), 1, y)


@promoting
@with_slopes(lambda _, x, y: lax.log(y), lambda _, x, y: _ratio(x, y))
def xlogy(x: Value, y: Value) -> Array:
    """`x * log(y)`, and 0 where `x` is 0 unless `y` is NaN."""
    return jnp.where((x == 0) & (y == y), 0, x * lax.log(y))


@promoting
@with_slopes(lambda _, x, y: lax.log1p(y), lambda _, x, y: _ratio(x, 1 + y))
def xlog1py(x: Value, y: Value) -> Array:
    """`x * log1p(y)`, and 0 where `x` is 0 unless `y` is NaN."""
    return jnp.where((x == 0) & (y == y), 0, x * lax.log1p(y))


@promoting
def entr(x: Value) -> Array:
    """`-x * log(x)`, and minus infinity for a negative `x`."""
    require_real("entr", x)
    return jnp.where(x < 0, -math.inf, -xlogy(x, x))


def _log_ratio(p: Value, q: Value) -> Value:
    is_close = abs(p - q) < q / 2
    close = lax.log1p(jnp.where(is_close, p - q, 0) / q)
    return jnp.where(is_close, close, lax.log(p) - lax.log(q))


def _rel_entr_by_p(_: Value, p: Value, q: Value) -> Value:
    # A probability of 0 has usually underflowed or been masked, and its own derivative is 0. An
    # infinite slope would make their product NaN, so it gets that of the smallest normal number.
    is_inside = (p >= 0) & (q > 0)
    x = jnp.where(is_inside & (p > 0), p, jnp.finfo(p.dtype).tiny)
    return jnp.where(is_inside, _log_ratio(x, jnp.where(is_inside, q, 1)) + 1, 0)


def _rel_entr_by_q(_: Value, p: Value, q: Value) -> Value:
    is_inside = (p >= 0) & (q > 0)
    return -jnp.where(is_inside, p, 0) / jnp.where(is_inside, q, 1)


@promoting
@with_slopes(_rel_entr_by_p, _rel_entr_by_q)
def rel_entr(p: Value, q: Value) -> Array:
    """`p * log(p / q)`. It is 0 where `p` is, and infinite where either is not a probability."""
    require_real("rel_entr", p)
    positive = (p > 0) & (q > 0)
    x, y = jnp.where(positive, p, 1), jnp.where(positive, q, 1)
    return jnp.where(positive | (p == 0) & (q >= 0), x * _log_ratio(x, y), math.inf)


@promoting
def kl_div(p: Value, q: Value) -> Array:
    """`rel_entr(p, q) - p + q`."""
    return rel_entr(p, q) - p + q


def _power_transform(base: Value, logarithm: Function, x: Value, power: Value) -> Value:
    """For `logarithm(x) == log(base)`."""
    at_zero = (base == 0) & (power.real > 0)  # There the logarithm is no way to the derivatives.
    log = logarithm(jnp.where(at_zero, 1, x))
    product = jnp.where((power == 0) & jnp.isinf(log), 0, log) * power
    is_small = abs(product) < 1  # The series gives the derivative by a power of 0 too.
    near = log * exprel(jnp.where(is_small, product, 0))
    edge = jnp.where(at_zero, base, 1) ** power - 1
    rise = jnp.where(at_zero, edge, lax.expm1(product))
    is_small &= ~at_zero
    return jnp.where(is_small, near, rise / jnp.where(is_small, 1, power))


@promoting
def boxcox(x: Value, lmbda: Value) -> Array:
    """`(x ** lmbda - 1) / lmbda`, which is `log(x)` where `lmbda` is 0."""
    return _power_transform(x, lax.log, x, lmbda)


@promoting
def boxcox1p(x: Value, lmbda: Value) -> Array:
    """`boxcox(1 + x, lmbda)`, accurate for small `x`."""
    return _power_transform(1 + x, lax.log1p, x, lmbda)


@promoting
def cosm1(x: Value) -> Array:
    """`cos(x) - 1`, accurate near 0."""
    return -2 * jnp.sin(x / 2) ** 2
