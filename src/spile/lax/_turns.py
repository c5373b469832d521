"""Trigonometric functions of angles in half turns, so that `sinpi(x)` is `sin(pi * x)`."""

from __future__ import annotations

import math

from spile import _arrays as jnp
from spile._impl.api.differentiation.custom import custom_jvp
from spile._impl.base.array_types import ArrayLike
from spile._impl.trace.core import Value, to_array
from spile._native import Array


def _reduced(x: Value) -> tuple[Value, Value]:
    """The distance from the nearest integer, which is exact, and -1 if that is odd or else 1."""
    nearest = jnp.rint(x)
    return x - nearest, 1 - 2 * abs(jnp.fmod(nearest, 2))


@custom_jvp
def _sinpi(x: Value) -> Value:
    rest, sign = _reduced(x)
    return jnp.where(rest == 0, 0 * x, sign * jnp.sin(math.pi * rest))


@custom_jvp
def _cospi(x: Value) -> Value:
    rest, sign = _reduced(x)
    near, far = jnp.cos(math.pi * rest), jnp.sin(math.pi * (0.5 - abs(rest)))
    return jnp.where(abs(rest) == 0.5, 0, sign * jnp.where(abs(rest) < 0.25, near, far))


_sinpi.defjvps(lambda tangent, _, x: tangent * math.pi * _cospi(x))
_cospi.defjvps(lambda tangent, _, x: tangent * -math.pi * _sinpi(x))


def sinpi(x: ArrayLike) -> Array:
    """`sin(pi * x)`, which is exactly 0 at the integers."""
    return _sinpi(to_array(x))


def cospi(x: ArrayLike) -> Array:
    """`cos(pi * x)`, which is exactly 0 half way between the integers."""
    return _cospi(to_array(x))


def tanpi(x: ArrayLike) -> Array:
    """`tan(pi * x)`."""
    return sinpi(x) / cospi(x)


def asinpi(x: ArrayLike) -> Array:
    """`asin(x) / pi`."""
    return jnp.arcsin(x) / math.pi


def acospi(x: ArrayLike) -> Array:
    """`acos(x) / pi`."""
    return jnp.arccos(x) / math.pi


def atanpi(x: ArrayLike) -> Array:
    """`atan(x) / pi`."""
    return jnp.arctan(x) / math.pi


def atan2pi(x: ArrayLike, y: ArrayLike) -> Array:
    """`atan2(x, y) / pi`."""
    return jnp.arctan2(x, y) / math.pi
