"""Inverses of distribution functions."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile import lax
from spile._impl.api.differentiation.derivatives import jvp
from spile._impl.api.differentiation.slopes import with_slopes
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy.special._common import Function, promoting
from spile.scipy.special._error import log_ndtr, ndtri
from spile.scipy.special._gamma import betainc, gammainc, gammaincc


@promoting
def erfcinv(y: Value) -> Array:
    """The x for which `erfc(x)` is y."""
    return ndtri(y / 2) / -math.sqrt(2)


@promoting
def ndtri_exp(y: Value) -> Array:
    """The x for which `log_ndtr(x)` is y, even where `exp(y)` would underflow or round to 1."""
    return _ndtri_exp(y)


def _slope_of_log_ndtr(x: Value) -> Value:
    return jvp(log_ndtr, (x,), (jnp.ones_like(x),))[1]


@with_slopes(lambda x, y: 1 / _slope_of_log_ndtr(x))
def _ndtri_exp(y: Value) -> Value:
    # In the far tail y is about -x**2 / 2. Newton's method does the rest.
    far = -math.sqrt(2) * jnp.sqrt(-y)
    for _ in range(5):
        step = (log_ndtr(far) - y) / _slope_of_log_ndtr(far)
        far = jnp.where(jnp.isfinite(step), far - step, far)
    near = jnp.where(y > -math.log(2), -ndtri(-jnp.expm1(y)), ndtri(jnp.exp(y)))
    return jnp.where(y < -20, far, near)


def _inverse(function: Function, end: float, increases: bool) -> Function:
    """The inverse, in its last argument, of a function that maps [0, end] onto [0, 1]."""

    def bisect(*args: Value) -> Value:
        # Positive floats are in the order of their bits, so a step for each bit finds the root.
        *parameters, y = jnp.broadcast_arrays(*args)
        bits = jnp.dtype(f"i{y.dtype.itemsize}")

        def halve(_: Value, bounds: tuple[Value, Value]) -> tuple[Value, Value]:
            low, high = bounds
            middle = low + (high - low) // 2
            found = function(*parameters, middle.view(y.dtype))
            is_short = found < y if increases else found > y
            return jnp.where(is_short, middle, low), jnp.where(is_short, high, middle)

        start = jnp.zeros(y.shape, bits), jnp.full(y.shape, end, y.dtype).view(bits)
        x = lax.fori_loop(0, 8 * bits.itemsize - 1, halve, start)[1].view(y.dtype)
        x = jnp.where(y == int(increases), end, jnp.where(y == 1 - increases, 0, x))
        is_valid = (y >= 0) & (y <= 1) & jnp.stack([a > 0 for a in parameters]).all(0)
        return jnp.where(is_valid, x, math.nan)

    def partial(position: int, *args: Value) -> Value:
        along = lambda value: function(*args[:position], value, *args[position + 1 :])
        return jvp(along, (args[position],), (jnp.ones_like(args[position]),))[1]

    def slope(position: int, count: int) -> Function:
        def of(x: Value, *args: Value) -> Value:
            moved = 1 if position == count - 1 else -partial(position, *args[:-1], x)
            return moved / partial(count - 1, *args[:-1], x)

        return of

    return lambda *args: with_slopes(*(slope(i, len(args)) for i in range(len(args))))(bisect)(
        *args
    )


@promoting
def gammaincinv(a: Value, y: Value) -> Array:
    """The x for which `gammainc(a, x)` is y."""
    return _inverse(gammainc, math.inf, True)(a, y)


@promoting
def gammainccinv(a: Value, y: Value) -> Array:
    """The x for which `gammaincc(a, x)` is y."""
    return _inverse(gammaincc, math.inf, False)(a, y)


@promoting
def betaincinv(a: Value, b: Value, y: Value) -> Array:
    """The x for which `betainc(a, b, x)` is y."""
    return _inverse(betainc, 1, True)(a, b, y)
