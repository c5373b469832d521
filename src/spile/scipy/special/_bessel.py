"""Bessel functions and spherical harmonics."""

from __future__ import annotations

import math
from typing import Any

import spile.numpy as jnp
from spile import lax
from spile._arrays._operands import promote_inexact
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import concrete, static_size
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._bessel import bessel_i0, bessel_i1
from spile.scipy.special._common import promoting, require_real


@promoting
def i0e(x: Value) -> Array:
    """`i0(x) * exp(-abs(x))`."""
    return lax.bessel_i0e(x)


@promoting
def i1e(x: Value) -> Array:
    """`i1(x) * exp(-abs(x))`."""
    return lax.bessel_i1e(x)


@promoting
def i0(x: Value) -> Array:
    """The modified Bessel function of the first kind, of order 0."""
    return bessel_i0(x)


@promoting
def i1(x: Value) -> Array:
    """The modified Bessel function of the first kind, of order 1."""
    return bessel_i1(x)


def bessel_jn(z: ArrayLike, *, v: int, n_iter: int = 50) -> Array:
    """The Bessel functions of the first kind of orders 0 to `v`, along a new first axis.

    Miller's recurrence runs down from order `n_iter`, which must be well above `v` and `abs(z)`.
    """
    (z,) = promote_inexact("bessel_jn", z)
    require_real("bessel_jn", z)
    v, n_iter = static_size(v, "The v of bessel_jn"), static_size(n_iter, "The n_iter of bessel_jn")
    orders = jnp.arange(1, max(n_iter, v) + 1, dtype=z.dtype)
    # Ratios of neighbouring orders stay in range, which the functions themselves do not.
    step = lambda above, k: (z / (2 * k - z * above),) * 2
    ratios = lax.scan(step, jnp.zeros_like(z), orders, reverse=True)[1]
    relative = jnp.concatenate([jnp.ones_like(z)[None], jnp.cumprod(ratios, 0)])
    return relative[: v + 1] / (1 + 2 * relative[2::2].sum(0))


def sph_harm_y(
    n: ArrayLike,
    m: ArrayLike,
    theta: ArrayLike,
    phi: ArrayLike,
    diff_n: int | None = None,
    n_max: int | None = None,
) -> Array:
    """The spherical harmonic of degree `n` and order `m`, at polar angle `theta` and azimuth `phi`.

    Under `jit`, `n_max` must bound the degrees.
    """
    if diff_n is not None:
        problem = "sph_harm_y does not return derivatives."
        raise NotImplementedError(explain(problem, "Differentiate it with jax.jvp."))
    if n_max is None:
        n_max = int(jnp.max(jnp.asarray(concrete(n, "sph_harm_y without n_max"))))
    n, m, theta, phi = jnp.broadcast_arrays(*promote_inexact("sph_harm_y", n, m, theta, phi))
    order, cosine, sine = abs(m), jnp.cos(theta), abs(jnp.sin(theta))

    def raise_degree(state: Any, k: Value) -> Any:
        """Up the diagonal to the order, and from there by the three-term recurrence."""
        last, before, last_gain = state
        on_diagonal = k <= order
        gain = jnp.sqrt((4 * k * k - 1) / jnp.where(on_diagonal, 1, k * k - order * order))
        diagonal = -jnp.sqrt(1 + 0.5 / k) * sine * last
        value = jnp.where(on_diagonal, diagonal, gain * (cosine * last - before / last_gain))
        return (jnp.where(k <= n, value, last), jnp.where(on_diagonal, 0, last), gain), None

    start = jnp.full_like(n, 1 / math.sqrt(2 * math.tau)), jnp.zeros_like(n), jnp.ones_like(n)
    legendre = lax.scan(raise_degree, start, jnp.arange(1, n_max + 1, dtype=n.dtype))[0][0]
    sign = jnp.where(order > n, 0, jnp.where(m < 0, 1 - 2 * (order % 2), 1))
    return sign * legendre * lax.complex(jnp.cos(m * phi), jnp.sin(m * phi))
