"""The counter-based generator behind every random stream: Threefry-2x32.

A key, a counter and a block of output are each two 32-bit words, held in one uint64 with the first
word in its low half.
"""

from __future__ import annotations

import math

import numpy as np

from spile import _native
from spile._impl.base import config, dtypes
from spile._impl.base.dtypes import DType, uint32, uint64
from spile._impl.ir.avals import Shape, get_aval
from spile._impl.ir.sizes import is_static
from spile._impl.ops.bitcast import bitcast_convert_type
from spile._impl.ops.bitwise import bitwise_or, bitwise_xor, shift_left, shift_right_logical
from spile._impl.ops.convert import bitcast, convert_element_type
from spile._impl.ops.elementwise import add, rem
from spile._impl.ops.pointwise import binary, pointwise
from spile._impl.ops.shape import (
    broadcasted_iota,
    concatenate,
    expand_dims,
    index_in_dim,
    slice_in_dim,
)
from spile._impl.trace.basic import reshape
from spile._impl.trace.core import Value
from spile._impl.trace.dialect import operation

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEY_PARITY = 0x1BD11BDA

threefry2x32_p = pointwise("threefry2x32", [uint64], _native.threefry2x32)
threefry2x32 = binary(threefry2x32_p, "The block of random bits that key `x` gives counter `y`.")


def words(pair: Value) -> tuple[Value, Value]:
    second = shift_right_logical(pair, 32)
    return convert_element_type(pair, uint32), convert_element_type(second, uint32)


def as_second_word(word: Value) -> Value:
    return shift_left(convert_element_type(word, uint64), 32)


def join_words(first: Value, second: Value) -> Value:
    return bitwise_or(convert_element_type(first, uint64), as_second_word(second))


def swap_words(pair: Value) -> Value:
    """Converts between a pair and the number that has its first word as the high half."""
    return join_words(*reversed(words(pair)))


def to_pairs(keys: Value) -> Value:
    """Typed keys, or raw ones, as the uint64 that the generator takes."""
    if get_aval(keys).dtype is dtypes.key:
        return bitcast(keys, uint64)
    return join_words(*[index_in_dim(keys, word, -1, keepdims=False) for word in (0, 1)])


def to_raw(pairs: Value) -> Value:
    return concatenate([expand_dims(word, [-1]) for word in words(pairs)], pairs.ndim)


def blocks(key: Value, shape: Shape) -> Value:
    """One block for each element, with its row-major position as the counter."""
    size = math.prod(shape)
    if is_static(size) and size <= 2**32:
        counters = as_second_word(broadcasted_iota(uint32, (size,), 0))
    else:
        counters = swap_words(broadcasted_iota(uint64, (size,), 0))
    return threefry2x32(key, reshape(counters, shape))


def older_words(key: Value, count: int) -> Value:
    """The stream of JAX before 0.5. A block's counter, and its words, lie half the count apart."""
    half = (count + 1) // 2
    first = broadcasted_iota(uint32, (half,), 0)
    second = rem(add(first, np.uint32(half)), np.uint32(max(count, 1)))
    return slice_in_dim(
        concatenate(words(threefry2x32(key, join_words(first, second))), 0), 0, count
    )


def _older_bits(key: Value, shape: Shape, dtype: DType) -> Value:
    size = math.prod(shape)
    stream = older_words(key, -(-size * dtype.itemsize // 4))
    if dtype == uint64:
        flat = join_words(slice_in_dim(stream, size, 2 * size), slice_in_dim(stream, 0, size))
    else:
        parts = bitcast_convert_type(stream, dtype)
        flat = slice_in_dim(reshape(parts, (parts.size,)), 0, size)
    return reshape(flat, shape)


def random_bits(key: Value, shape: Shape, dtype: DType) -> Value:
    """Uniformly distributed unsigned integers, from a key of either kind."""
    return drawn_bits(key, shape=shape, dtype=dtype)


@operation
def drawn_bits(key: Value, *, shape: Shape, dtype: DType) -> Value:
    key = to_pairs(key)
    if not config.settings().threefry_partitionable:
        return _older_bits(key, shape, dtype)
    if dtype == uint64:
        return swap_words(blocks(key, shape))
    return convert_element_type(bitwise_xor(*words(blocks(key, shape))), dtype)


# Keys of either kind. The callers have checked them.


def _like(key: Value, pairs: Value) -> Value:
    return bitcast(pairs, dtypes.key) if key.dtype is dtypes.key else to_raw(pairs)


@operation
def seeded(seed: Value, *, is_typed: bool) -> Value:
    if get_aval(seed).dtype.itemsize < 8:
        pairs = as_second_word(convert_element_type(seed, uint32))
    else:
        pairs = swap_words(convert_element_type(seed, uint64))
    return bitcast(pairs, dtypes.key) if is_typed else to_raw(pairs)


@operation
def wrapped(raw: Value) -> Value:
    return bitcast(to_pairs(raw), dtypes.key)


@operation
def unwrapped(keys: Value) -> Value:
    return to_raw(to_pairs(keys))


@operation
def cloned(keys: Value) -> Value:
    return _like(keys, to_pairs(keys))


@operation
def offspring(key: Value, *, shape: Shape) -> Value:
    if config.settings().threefry_partitionable:
        return _like(key, blocks(to_pairs(key), shape))
    stream = older_words(to_pairs(key), 2 * math.prod(shape))
    return _like(key, to_pairs(stream.reshape(*shape, 2)))


@operation
def folded_in(key: Value, word: Value) -> Value:
    return _like(key, threefry2x32(to_pairs(key), as_second_word(word)))
