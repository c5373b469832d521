"""Associated Legendre functions, for all orders and degrees up to a bound."""

from __future__ import annotations

import math

import numpy as np

from spile import lax
from spile import numpy as jnp
from spile._impl.api.library import large_from
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import static_size
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy.special._bessel import sph_harm_y


def _arguments(name: str, m: int, n: int, z: Value) -> tuple[int, int, Value]:
    z = jnp.asarray(z)
    if z.dtype not in (jnp.float32, jnp.float64):
        raise TypeError(explain(f"{name} got a z of {z.dtype}.", "Use float32 or float64."))
    if z.ndim != 1:
        raise ValueError(explain(f"{name} got a z of the shape {z.shape}.", "Pass a vector."))
    return static_size(m, f"The m of {name}"), static_size(n, f"The n of {name}"), z


def _legendre_derivatives(m: int, n: int, z: Value) -> Value:
    """`[k, l]` is the k-th derivative of the polynomial of degree l."""
    orders = jnp.arange(m + 1, dtype=z.dtype)[:, None]

    def raise_degree(last: tuple[Value, Value], degree: Value) -> tuple[tuple[Value, Value], Value]:
        on_diagonal = (2 * degree - 1) * jnp.roll(last[0], 1, 0)
        below = (2 * degree - 1) * z * last[0] - (degree + orders - 1) * last[1]
        new = jnp.where(orders == degree, on_diagonal, below / jnp.maximum(degree - orders, 1))
        return (new, last[0]), last[0]

    first = jnp.where(orders == 0, jnp.ones_like(z), 0)
    degrees = jnp.arange(1, n + 2, dtype=z.dtype)
    return lax.scan(raise_degree, (first, jnp.zeros_like(first)), degrees)[1].swapaxes(0, 1)


@large_from(0)  # Its loop is compiled at any size, and the rest may as well go with it.
def lpmn(m: int, n: int, z: ArrayLike) -> tuple[Array, Array]:
    """The functions of the orders 0 to `m` and the degrees 0 to `n`, and their derivatives."""
    m, n, z = _arguments("lpmn", m, n, z)
    parts, orders = _legendre_derivatives(m + 1, n, z), np.arange(m + 1)[:, None, None]
    own, squared_sine = parts[:-1], (1 - z) * (1 + z)
    # As powers of the square, those of the sine keep their derivatives at both ends.
    signs, halves = (1 - 2 * (orders % 2)).astype(z.dtype), (orders / 2).astype(z.dtype)
    squared_sine = jnp.where(squared_sine < 0, jnp.where(orders == 0, 1, math.nan), squared_sine)
    weight = signs * squared_sine**halves
    slope = -orders * z * signs * squared_sine ** jnp.where(orders == 0, 0, halves - 1)
    is_absent = (orders == 0) | (orders > np.arange(n + 1)[:, None])
    return weight * own, weight * parts[1:] + jnp.where(is_absent, 0, slope * own)


@large_from(0)
def lpmn_values(m: int, n: int, z: ArrayLike, is_normalized: bool) -> Array:
    """The functions alone. Normalized, they are the spherical harmonics at an azimuth of 0."""
    m, n, z = _arguments("lpmn_values", m, n, z)
    if not is_normalized:
        return lpmn(m, n, z)[0]
    orders, degrees = (x[..., None].astype(z.dtype) for x in np.ogrid[: m + 1, : n + 1])
    return sph_harm_y(degrees, orders, jnp.arccos(z), 0.0, n_max=n).real
