"""Functions that look along whole axes: the softmax family, standardising and one-hot codes."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal, overload

import spile.numpy as jnp
from spile import custom_jvp
from spile._arrays._operands import promote_inexact
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import as_shape, normalize_axis
from spile._impl.ops.compare import select
from spile._impl.ops.elementwise import clamp, stop_gradient
from spile._impl.ops.shape import broadcasted_iota, expand_dims
from spile._impl.ops.transcendental import exp, log, rsqrt
from spile._impl.trace.basic import inserted
from spile._impl.trace.core import Value
from spile._native import Array


def _masked(x: Value, where: Value | None, fill: float) -> Value:
    return x if where is None else jnp.where(where, x, fill)


def _peak(x: Value, axis: Any) -> Value:
    """Subtracting it keeps exponentials in range. It cancels, so it needs no derivative."""
    x = stop_gradient(x)
    return x.max(axis, keepdims=True, initial=-math.inf if x.size == 0 else None)


def softmax(x: ArrayLike, axis: Any = -1, where: ArrayLike | None = None) -> Array:
    """Turn scores into probabilities: `exp(x)`, scaled to sum to 1. Large scores do not overflow.

    Args:
        x: The scores.
        axis: The axis or axes over which the result sums to 1.
        where: Booleans that say which elements take part. The others give 0.

    Returns:
        An array shaped like `x`.

    Examples:
        >>> print(jax.nn.softmax(jnp.array([1.0, 2.0, 3.0])).round(3))
        [0.09  0.245 0.665]
    """
    (x,) = promote_inexact("softmax", x)
    return _masked(_softmax(_masked(x, where, -math.inf), axis), where, 0)


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def _softmax(x: Value, axis: Any) -> Value:
    weights = exp(x - _peak(x, axis))
    return weights / weights.sum(axis, keepdims=True)


@_softmax.defjvp
def _softmax_jvp(axis: Any, primals: Value, tangents: Value) -> tuple[Value, Value]:
    y, (t,) = _softmax(*primals, axis), tangents  # The result is all that this needs to keep.
    return y, y * (t - (y * t).sum(axis, keepdims=True))


def log_softmax(x: ArrayLike, axis: Any = -1, where: ArrayLike | None = None) -> Array:
    """Compute the logarithm of `softmax`, accurately even where that would round to 0.

    Args:
        x: The scores.
        axis: The axis or axes over which the probabilities sum to 1.
        where: Booleans that say which elements take part. The others give minus infinity.

    Returns:
        An array shaped like `x`.

    Examples:
        >>> jax.nn.log_softmax(jnp.array([0.0, 200.0]))
        Array([-200.,    0.], dtype=float32)
    """
    x = _masked(promote_inexact("log_softmax", x)[0], where, -math.inf)
    shifted = x - _peak(x, axis)
    return _masked(shifted - log(exp(shifted).sum(axis, keepdims=True)), where, -math.inf)


@overload
def logsumexp(
    a: ArrayLike,
    axis: Any = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: Literal[False] = False,
    where: ArrayLike | None = None,
) -> Array: ...
@overload
def logsumexp(*args: Any, **kwargs: Any) -> Any: ...
def logsumexp(
    a: ArrayLike,
    axis: Any = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """Compute `log(sum(b * exp(a)))`, without overflow.

    Args:
        a: The exponents.
        axis: The axis or axes to reduce, by default all.
        b: Weights that broadcast with `a`, by default 1.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts with the
            input.
        return_sign: Whether to return the sign of the sum too. Without it, a negative sum gives
            NaN.
        where: Booleans that say which elements take part.

    Returns:
        An array without the reduced axes, or with `return_sign` the pair
        `(log(abs(sum)), sign(sum))`.

    Examples:
        >>> print(f"{jax.nn.logsumexp(jnp.array([1000.0, 1000.0])):.2f}")
        1000.69
    """
    if b is None:
        (a,) = promote_inexact("logsumexp", a)
    else:
        a, b = promote_inexact("logsumexp", a, b)
        b = _masked(b, where, 0)
    a = _masked(a, where, -math.inf)
    peak = _peak((a if b is None else _masked(a, b != 0, -math.inf)).real, axis)
    largest = float(jnp.finfo(peak.dtype).max)
    a -= clamp(-largest, peak, largest)
    terms = exp(a) if b is None else _weighted_exp(a, b, peak == -math.inf)
    total = terms.sum(axis, keepdims=keepdims)
    size, peak = abs(total) if return_sign else total, peak.reshape(total.shape)
    # A sum with no terms stays minus infinity as its operands move. Taking that from the peak, and
    # not from log(0), gives it a derivative of 0 in place of NaN. Only a weight can revive it.
    is_empty = peak == -math.inf
    result = log(select(is_empty, 1, size) if b is None else size + is_empty) + peak
    return (result, jnp.sign(total)) if return_sign else result


def _weighted_exp(a: Value, b: Value, is_empty: Value) -> Value:
    """`b * exp(a)`, and 0 where `b` is, whatever `a` holds there.

    A weight of 0 is usually masked, so that its own derivative is 0 too. An infinite slope would
    make their product NaN, so one that overflows is capped, with room left for sums of it.
    """
    slope = exp(stop_gradient(a))
    is_revived = is_empty & (a != -math.inf)
    is_steep = (b == 0) & (is_revived | ~jnp.isfinite(slope))
    slope = jnp.where(is_steep, float(jnp.finfo(a.dtype).max) ** 0.75, jnp.zeros_like(slope))
    slope = jnp.where(is_revived, math.inf, slope)
    return b * exp(jnp.where(is_steep, -math.inf, a)) + _zero(b, slope)


@custom_jvp
def _zero(x: Value, slope: Value) -> Value:
    """0, with this derivative by `x`."""
    return jnp.zeros_like(slope)


@_zero.defjvp
def _zero_jvp(primals: Value, tangents: Value) -> tuple[Value, Value]:
    return _zero(*primals), primals[1] * tangents[0]


def logmeanexp(
    x: ArrayLike, axis: Any = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """`log(mean(exp(x)))` over `axis`, without overflow."""
    total = logsumexp(x, axis, keepdims=keepdims, where=where)
    count = jnp.ones_like(x, total.dtype).sum(axis, keepdims=keepdims, where=where)
    return total - log(count)


def standardize(
    x: ArrayLike,
    axis: Any = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """`(x - mean) / sqrt(variance + epsilon)`, with the moments over `axis` unless given.

    The "fast" algorithm needs one pass, and loses accuracy if the mean is large. "stable" does not.
    """
    if algorithm not in ("fast", "stable"):
        raise ValueError(explain(f"Unknown algorithm {algorithm!r}.", "Use 'fast' or 'stable'."))
    (x,) = promote_inexact("standardize", x)
    average = functools.partial(jnp.mean, axis=axis, keepdims=True, where=where)
    mean = average(x) if mean is None else mean
    if variance is None and algorithm == "fast":
        variance = jnp.maximum(average(x * x) - mean * mean, 0)
    elif variance is None:
        variance = average(jnp.square(x - mean))
    return (x - mean) * rsqrt(jnp.add(variance, epsilon))


def one_hot(
    x: ArrayLike,
    num_classes: int,
    *,
    dtype: DTypeLike | None = None,
    axis: int = -1,
    out_sharding: Any = None,
) -> Array:
    """Turn class numbers into vectors that hold a single 1.

    Args:
        x: Integers. One that is out of range gives only zeros.
        num_classes: The length of each vector. It must be static.
        dtype: The dtype of the result, by default `float32`, or `float64` in 64-bit mode.
        axis: Where the new axis goes.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array with one more axis than `x`.

    Examples:
        >>> jax.nn.one_hot(jnp.array([2, 0]), 3)
        Array([[0., 0., 1.],
               [1., 0., 0.]], dtype=float32)
    """
    x, (size,) = jnp.asarray(x), as_shape(num_classes)
    axis = normalize_axis(axis, x.ndim + 1)
    classes = broadcasted_iota(dtypes.int32, inserted((1,) * x.ndim, axis, size), axis)
    return (expand_dims(x, [axis]) == classes).astype(float if dtype is None else dtype)
