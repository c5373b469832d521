"""Short formulas that have a name, mostly because the obvious way to write them loses digits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from spile import _arrays as jnp
from spile._impl.base.array_types import ArrayLike
from spile._impl.trace.core import to_array
from spile._native import Array


def log2(x: ArrayLike, *, accuracy: Any = None) -> Array:
    """The logarithm to base 2."""
    return jnp.log2(x)


def log2p1(x: ArrayLike) -> Array:
    """`log2(1 + x)`, accurate near 0."""
    return jnp.log1p(x) / math.log(2)


def exp2m1(x: ArrayLike) -> Array:
    """`2**x - 1`, accurate near 0."""
    is_small = abs(to_array(x)) < 1
    return jnp.where(is_small, jnp.expm1(math.log(2) * jnp.where(is_small, x, 0)), jnp.exp2(x) - 1)


def one_minus_square(x: ArrayLike) -> Array:
    """`1 - x * x`, accurate near 1 and -1."""
    x = to_array(x)
    return jnp.where(abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x))


def fmuladd(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """`a * b + c`, which may be rounded once or twice."""
    return to_array(a) * b + c


def polynomial(x: ArrayLike, coeffs: Sequence[ArrayLike], *, unroll: int | None = None) -> Array:
    """`coeffs[0] + coeffs[1] * x + ...`, by Horner's rule. It is always unrolled."""
    result = jnp.zeros_like(x) + (coeffs[-1] if len(coeffs) else 0)
    for coefficient in reversed(coeffs[:-1]):
        result = result * x + coefficient
    return result
