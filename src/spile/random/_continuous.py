"""Random bits, and continuous distributions as functions of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

import spile.numpy as jnp
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.dtypes import DType
from spile._impl.ir.avals import Shape
from spile._impl.ops.arguments import require_choice
from spile._impl.ops.bitwise import bitwise_not, bitwise_or, shift_right_logical
from spile._impl.ops.compare import ge, lt, select
from spile._impl.ops.convert import bitcast, convert_element_type, unsigned_like
from spile._impl.ops.elementwise import (
    add,
    complex,
    div,
    max,
    mul,
    neg,
    sub,
)
from spile._impl.ops.random import random_bits
from spile._impl.ops.transcendental import erf_inv, log, log1p
from spile._impl.trace.core import Value
from spile._native import Array
from spile.random._arguments import float_dtype, sample_dtype, sample_shape
from spile.random._keys import single_key, split

_ROOT_TWO = math.sqrt(2)


def bits(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Uniformly distributed unsigned integers."""
    dtype = sample_dtype("bits", dtype, dtypes.uint64, dtypes.UNSIGNED)
    return random_bits(single_key("bits", key), sample_shape("bits", shape), dtype)


def unit_interval(pair: Value, shape: Shape, dtype: DType) -> Value:
    """Floats in [0, 1): random bits fill the fraction of a number in [1, 2)."""
    fraction, unsigned = ml_dtypes.finfo(dtype).nmant, unsigned_like(dtype)
    drawn = dtypes.uint8 if fraction < 8 else unsigned
    leading = shift_right_logical(random_bits(pair, shape, drawn), 8 * drawn.itemsize - fraction)
    one = int(np.ones((), dtype).view(unsigned))
    return sub(bitcast(bitwise_or(convert_element_type(leading, unsigned), one), dtype), 1)


def stretch(unit: Value, low: Value, high: Value) -> Value:
    """From [0, 1) to [low, high). Single precision rounds once, as a fused multiply-add does."""
    low, high = (jnp.broadcast_to(x, unit.shape) if x.ndim else x for x in (low, high))
    wide = dtypes.float64 if unit.dtype == dtypes.float32 else unit.dtype
    factor, span, offset = (convert_element_type(x, wide) for x in (unit, sub(high, low), low))
    return max(low, convert_element_type(add(mul(factor, span), offset), unit.dtype))


def uniform(
    key: ArrayLike,
    shape: Sequence[int] | None = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
    *,
    out_sharding: Any = None,
) -> Array:
    """Draw floats that are spread evenly over a range.

    Args:
        key: A random key. The same key gives the same result.
        shape: The size of each axis of the result. It must be static under `jit`.
        dtype: The dtype of the result, by default `float32`, or `float64` in 64-bit mode.
        minval: The lower end, which is included. It broadcasts to `shape`.
        maxval: The upper end, which is not included.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array of that shape.

    Examples:
        >>> print(jax.random.uniform(jax.random.key(0), (3,), maxval=10).round(2))
        [9.48 9.79 3.32]
    """
    pair, dtype = single_key("uniform", key), float_dtype("uniform", dtype)
    if type(minval) in (int, float) and type(maxval) in (int, float) and (minval, maxval) == (0, 1):
        return unit_interval(pair, sample_shape("uniform", shape), dtype)
    low, high = (convert_element_type(x, dtype) for x in (minval, maxval))
    if low.size == high.size == 1 and sample_shape("uniform", shape) == ():
        shape = None  # One number, in the shape of the bounds.
    shape = sample_shape("uniform", shape, low.shape, high.shape)
    return stretch(unit_interval(pair, shape, dtype), low, high)


def normal(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Draw from the normal distribution with mean 0 and variance 1.

    Args:
        key: A random key. The same key gives the same result.
        shape: The size of each axis of the result. It must be static under `jit`.
        dtype: A floating-point or complex dtype. Complex values have a variance of one half in each
            part.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array of that shape. For other parameters, compute `mean + std * normal(key, shape)`.

    Examples:
        >>> print(jax.random.normal(jax.random.key(0), (3,)).round(2))
        [ 1.62  2.03 -0.43]
    """
    pair = single_key("normal", key)
    dtype = sample_dtype("normal", dtype, dtypes.float64, dtypes.INEXACT)
    if dtype in dtypes.COMPLEXES:
        parts = [normal(part, shape, dtypes.real_dtype(dtype)) for part in split(key)]
        return complex(*[div(part, _ROOT_TWO) for part in parts])
    unit = unit_interval(pair, sample_shape("normal", shape), dtype)
    just_above_minus_one = float(ml_dtypes.finfo(dtype).epsneg) - 1
    return mul(_ROOT_TWO, erf_inv(add(mul(unit, 2), just_above_minus_one)))


def exponential(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Exponentially distributed values with a mean of 1."""
    pair, dtype = single_key("exponential", key), float_dtype("exponential", dtype)
    return neg(log1p(neg(unit_interval(pair, sample_shape("exponential", shape), dtype))))


def gumbel(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Standard Gumbel values.

    With the `mode` "high" twice as many bits are drawn, so that the upper tail reaches further.
    With "highest" both tails do.
    """
    pair, dtype = single_key("gumbel", key), float_dtype("gumbel", dtype)
    shape, limits = sample_shape("gumbel", shape), ml_dtypes.finfo(dtype)
    require_choice("The mode of gumbel", mode, (None, "low", "high", "highest"))
    if mode == "highest":
        logarithm = _log_of_long_fraction(*random_bits(pair, (2, *shape), unsigned_like(dtype)))
        return convert_element_type(neg(log(neg(logarithm))), dtype)
    if mode == "high":
        coarse, fine = unit_interval(pair, (2, *shape), dtype)
        refined = add(add(coarse, mul(fine, float(limits.eps))), float(limits.tiny))
        return neg(log(neg(log1p(neg(select(ge(coarse, 0.5), coarse, refined))))))
    return neg(log(neg(log(max(unit_interval(pair, shape, dtype), float(limits.tiny))))))


def _log_of_long_fraction(high: Value, low: Value) -> Value:
    """`log(1 - u)` for the fraction u of two words, by its distance from the nearer of 0 and 1."""
    width = 8 * high.dtype.itemsize
    dtype = dtypes.float64 if width == 64 else dtypes.float32
    near_zero = lt(high, 1 << (width - 1))
    high, low = (
        convert_element_type(select(near_zero, word, bitwise_not(word)), dtype)
        for word in (high, low)
    )
    distance = mul(add(high, mul(add(low, 0.5), 2.0**-width)), 2.0**-width)
    return select(near_zero, log1p(neg(distance)), log(distance))
