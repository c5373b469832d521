"""Discrete distributions, and sampling from arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

import spile.numpy as jnp
from spile._arrays._operands import promote_inexact
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.dtypes import DType
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape, get_aval
from spile._impl.ir.sizes import Poly, Size
from spile._impl.ops.arguments import normalize_axis, require_choice
from spile._impl.ops.compare import eq, select
from spile._impl.ops.convert import bitcast, convert_element_type, dimension_value, unsigned_like
from spile._impl.ops.elementwise import add, mul, rem
from spile._impl.ops.random import random_bits
from spile._impl.ops.shape import expand_dims, slice_in_dim
from spile._impl.ops.sorting import ordering_keys, permute, stable_order
from spile._impl.trace.basic import inserted, move_axis, without
from spile._impl.trace.core import Value, literal, to_array
from spile._native import Array
from spile.random._arguments import sample_dtype, sample_shape
from spile.random._continuous import gumbel, uniform, unit_interval
from spile.random._keys import single_key, split


def bernoulli(
    key: ArrayLike,
    p: ArrayLike = 0.5,
    shape: Sequence[int] | None = None,
    mode: str = "low",
    *,
    out_sharding: Any = None,
) -> Array:
    """Draw booleans that are true with a given probability.

    Args:
        key: A random key. The same key gives the same result.
        p: The probability, or an array of them.
        shape: The shape of the result, by default that of `p`.
        mode: "high" uses more random bits than "low", which suits a very small `p`.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array of booleans.

    Examples:
        >>> jax.random.bernoulli(jax.random.key(0), 0.5, (4,))
        Array([False, False,  True,  True], dtype=bool)
    """
    pair, p = single_key("bernoulli", key), to_array(p)
    require_choice("The mode of bernoulli", mode, ("low", "high"))
    if p.dtype not in dtypes.FLOATS:
        problem = f"bernoulli probability `p` must have a floating dtype, got {p.dtype}."
        raise TypeError(explain(problem, "Convert it with astype."))
    shape = sample_shape("bernoulli", shape, p.shape)
    if mode == "low":
        return unit_interval(pair, shape, p.dtype) < p
    coarse, fine = unit_interval(pair, (2, *shape), p.dtype)
    return fine * float(ml_dtypes.finfo(p.dtype).eps) < p - coarse


def randint(
    key: ArrayLike,
    shape: Sequence[int],
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Draw integers that are spread evenly over a range.

    Args:
        key: A random key. The same key gives the same result.
        shape: The size of each axis of the result. It must be static under `jit`.
        minval: The lowest value. It broadcasts to `shape`.
        maxval: One more than the highest value. An empty range gives `minval`.
        dtype: An integer dtype, by default `int32`, or `int64` in 64-bit mode.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array of that shape.

    Examples:
        >>> jax.random.randint(jax.random.key(0), (5,), 1, 7)
        Array([2, 1, 3, 2, 6], dtype=int32)
    """
    single_key("randint", key)
    dtype = sample_dtype("randint", dtype, dtypes.int64, dtypes.INTEGERS)
    low, _ = _saturate(minval, dtype)
    high, overflowed = _saturate(maxval, dtype)
    shape = sample_shape("randint", shape, low.shape, high.shape)
    unsigned = dtypes.uint64 if dtype.itemsize == 8 else dtypes.uint32
    distance = convert_element_type(bitcast(high - low, unsigned_like(dtype)), unsigned)
    span = jnp.where(high > low, distance + overflowed, 1)
    span = expand_dims(span, range(len(shape) - span.ndim)) if span.ndim else span
    offset = _below(key, shape, span)
    return low + convert_element_type(offset, dtype)


def _saturate(bound: Value, dtype: DType) -> tuple[Value, Value]:
    """The nearest value of `dtype`, and whether the bound lay above all of them."""
    limits = np.iinfo(dtype)
    bound = dimension_value(bound) if type(bound) is Poly else bound
    if type(bound) is int:
        return literal(min(max(bound, limits.min), limits.max), dtype), bound > limits.max
    if get_aval(bound).dtype not in dtypes.INTEGERS:
        bound = convert_element_type(bound, dtypes.canonicalize(int))
    bound = to_array(bound)
    own = np.iinfo(bound.dtype)
    least = literal(max(own.min, limits.min), bound.dtype)
    greatest = literal(min(own.max, limits.max), bound.dtype)
    return convert_element_type(jnp.clip(bound, least, greatest), dtype), bound > greatest


def _below(key: Value, shape: Shape, span: Value) -> Value:
    """A number of two words modulo `span`, where a span of 0 stands for the whole of one word."""
    high, low = (random_bits(single_key("randint", k), shape, span.dtype) for k in split(key))
    half_word = rem(1 << 4 * span.dtype.itemsize, span)
    word = rem(mul(half_word, half_word), span)
    return select(eq(span, 0), low, rem(add(mul(rem(high, span), word), rem(low, span)), span))


def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Sequence[int] | None = None,
    replace: bool = True,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Draw classes, each with the probability `softmax(logits, axis)`.

    Args:
        key: A random key. The same key gives the same result.
        logits: The logarithms of the probabilities, which need not be normalised.
        axis: The axis of the classes. The other axes hold separate distributions.
        shape: The shape of the result, by default that of `logits` without `axis`.
        replace: Whether a class can be drawn more than once.
        mode: "high" uses more random bits than "low", which suits very unlikely classes.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        Integer positions along `axis`.

    Examples:
        >>> logits = jnp.log(jnp.array([0.1, 0.1, 0.8]))
        >>> jax.random.categorical(jax.random.key(0), logits, shape=(6,))
        Array([1, 2, 2, 1, 2, 2], dtype=int32)
    """
    single_key("categorical", key)
    logits = to_array(logits)
    axis = normalize_axis(axis, logits.ndim)
    batch, categories = without(logits.shape, [axis]), logits.shape[axis]
    shape = sample_shape("categorical", shape, batch)
    draws = shape[: len(shape) - len(batch)]
    if replace:
        axis += len(draws)
        noise = gumbel(key, inserted(shape, axis, categories), logits.dtype, mode)
        return jnp.argmax(noise + logits, axis)
    _require_enough(math.prod(draws), categories)
    best = _largest(logits + gumbel(key, logits.shape, logits.dtype, mode), math.prod(draws), axis)
    return move_axis(best, axis, 0).reshape(shape)


def _require_enough(wanted: Size, population: Size) -> None:
    if wanted > population:
        problem = f"Cannot take a larger sample ({wanted}) than the population ({population})."
        raise ValueError(explain(problem, "Take fewer, or pass replace=True."))


def _largest(scores: Value, count: Size, axis: int) -> Value:
    order = stable_order(ordering_keys(scores), axis, descending=True)
    return slice_in_dim(order, 0, count, axis=axis)


def _count(scalar: Value) -> int:
    """A scalar in place of an array stands for the integers below it."""
    return int(scalar)


def permutation(
    key: ArrayLike,
    x: ArrayLike,
    axis: int = 0,
    independent: bool = False,
    *,
    out_sharding: Any = None,
) -> Array:
    """Shuffle an array along an axis.

    Args:
        key: A random key. The same key gives the same result.
        x: The array. An integer stands for `arange(x)`.
        axis: The axis to shuffle.
        independent: Whether each line along the axis gets an order of its own.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        A shuffled copy.

    Examples:
        >>> jax.random.permutation(jax.random.key(1), 5)
        Array([3, 2, 0, 1, 4], dtype=int32)
    """
    single_key("permutation", key)
    aval = get_aval(x)
    axis = normalize_axis(axis, aval.ndim or 1)
    if not aval.ndim:
        if aval.dtype not in dtypes.INTEGERS:
            problem = "x must be an integer or at least 1-dimensional."
            raise TypeError(explain(problem, "Pass an array to shuffle, or a count."))
        return _shuffle(key, jnp.arange(_count(x)), 0)
    if independent or aval.ndim == 1:
        return _shuffle(key, to_array(x), axis)
    return jnp.take(x, _shuffle(key, jnp.arange(aval.shape[axis]), 0), axis)


def _shuffle(key: Value, x: Value, axis: int) -> Value:
    """Sort by random words, often enough that a tie in all rounds is unlikely."""
    for _ in range(math.ceil(3 * math.log(max(x.size, 1)) / math.log(2**32 - 1))):
        key, current = split(key)
        words = random_bits(single_key("permutation", current), x.shape, dtypes.uint32)
        x = permute(x, stable_order([words], axis), axis)
    return x


def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Draw elements of an array.

    Args:
        key: A random key. The same key gives the same result.
        a: The array to draw from. An integer stands for `arange(a)`.
        shape: The shape of the draws, by default a single one.
        replace: Whether an element can be drawn more than once.
        p: A weight for each element. By default all are equally likely.
        axis: The axis along which the elements lie.
        mode: "high" uses more random bits than "low", for weighted draws without replacement.

    Returns:
        An array in which `shape` replaces that axis.

    Examples:
        >>> jax.random.choice(jax.random.key(0), jnp.array([10, 20, 30, 40]), (2,), replace=False)
        Array([10, 20], dtype=int32)
    """
    single_key("choice", key)
    aval, shape = get_aval(a), sample_shape("choice", shape)
    axis = normalize_axis(axis, aval.ndim) if aval.ndim else 0
    population = aval.shape[axis] if aval.ndim else _count(a)
    if math.prod(shape) == 0:
        return jnp.zeros((*aval.shape[:axis], *shape, *aval.shape[axis + 1 :]), aval.dtype)
    if population <= 0:
        problem = "a must be greater than 0 unless no samples are taken."
        raise ValueError(explain(problem, "Give something to choose from."))
    if p is not None:
        (p,) = promote_inexact("choice", p)
        if p.shape != (population,):
            problem = f"p must be None or a vector of length {population}, and has shape {p.shape}."
            raise ValueError(explain(problem, "Give one weight for each item."))
    positions = _positions(key, population, shape, replace, p, mode)
    return jnp.take(a, positions, axis) if aval.ndim else positions


def _positions(
    key: Value, population: int, shape: Shape, replace: bool, p: Value, mode: str | None
) -> Value:
    if replace and p is None:
        return randint(key, shape, 0, population)
    if replace:
        totals = jnp.cumsum(p)
        points = totals[-1] * (1 - uniform(key, shape, totals.dtype))
        return jnp.searchsorted(totals, points).astype(int)
    count = math.prod(shape)
    _require_enough(count, population)
    if p is None:
        return permutation(key, population)[:count].reshape(shape)
    scores = gumbel(key, p.shape, p.dtype, mode) + jnp.log(p)
    return _largest(scores, count, 0).astype(int).reshape(shape)
