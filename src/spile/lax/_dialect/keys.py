"""Keys and the generator in JAX's dialect, whose primitives take arrays of typed keys."""

# mypy: allow-untyped-defs

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from spile._arrays._operands import broadcast_shapes
from spile._impl.api.vmap import vmap
from spile._impl.base import dtypes
from spile._impl.ir.avals import get_aval
from spile._impl.ops import random as generator
from spile._impl.ops.convert import bitcast, bitcast_convert_type_p, convert_element_type
from spile._impl.trace.basic import broadcast_to
from spile._impl.trace.dialect import Composite, spelling_of, spells


class PRNGImpl(NamedTuple):
    """What an equation says of the generator. There is only one."""

    key_shape: tuple[int, ...]
    name: str
    tag: str


_IMPLEMENTATION = PRNGImpl((2,), "threefry2x32", "fry")


def _for_each(function, keys):
    for _ in range(get_aval(keys).ndim):
        function = vmap(function)
    return function(keys)


def _bits(keys, *, bit_width, shape):
    dtype = np.dtype(f"uint{bit_width}")
    return _for_each(functools.partial(generator.drawn_bits, shape=shape, dtype=dtype), keys)


def _split(keys, *, shape):
    return _for_each(functools.partial(generator.offspring, shape=shape), keys)


def _fold_in(keys, data):
    return generator.folded_in(keys, convert_element_type(data, dtypes.uint32))


def _hash_words(*words):
    return generator.words(
        generator.threefry2x32(generator.join_words(*words[:2]), generator.join_words(*words[2:]))
    )


random_bits_p = Composite("random_bits", _bits)
random_clone_p = Composite("random_clone", lambda keys: generator.cloned(keys))
random_fold_in_p = Composite("random_fold_in", _fold_in)
random_seed_p = Composite(
    "random_seed", functools.partial(generator.seeded, is_typed=True), ignored="impl"
)
random_split_p = Composite("random_split", _split)
random_unwrap_p = Composite("random_unwrap", lambda keys: generator.unwrapped(keys))
random_wrap_p = Composite("random_wrap", generator.wrapped, ignored="impl")
threefry2x32_p = Composite("threefry2x32", _hash_words, multiple_results=True)


@spelling_of(generator.wrapped)
def _typed(keys):
    is_typed = get_aval(keys).dtype is dtypes.key
    return keys if is_typed else random_wrap_p.bind(keys, impl=_IMPLEMENTATION)


def _like(keys, typed):
    return typed if get_aval(keys).dtype is dtypes.key else random_unwrap_p.bind(typed)


spelling_of(generator.unwrapped)(lambda keys: random_unwrap_p.bind(_typed(keys)))
spelling_of(generator.cloned)(lambda keys: _like(keys, random_clone_p.bind(_typed(keys))))
spelling_of(generator.folded_in)(
    lambda key, word: _like(key, random_fold_in_p.bind(_typed(key), word))
)


@spelling_of(generator.offspring)
def _spell_split(key, *, shape):
    return _like(key, random_split_p.bind(_typed(key), shape=shape))


@spelling_of(generator.seeded)
def _spell_seed(seed, *, is_typed):
    key = random_seed_p.bind(seed, impl=_IMPLEMENTATION)
    return key if is_typed else random_unwrap_p.bind(key)


@spelling_of(generator.drawn_bits)
def _spell_bits(key, *, shape, dtype):
    return random_bits_p.bind(_typed(key), bit_width=8 * dtype.itemsize, shape=tuple(shape))


# Under `vmap` the operations come apart, and these two are left.


@spells(generator.threefry2x32_p)
def _spell_hash(key, counter):
    shape = broadcast_shapes(get_aval(key).shape, get_aval(counter).shape)
    words = [broadcast_to(word, shape) for x in (key, counter) for word in generator.words(x)]
    return generator.join_words(*threefry2x32_p.bind(*words))


@spells(bitcast_convert_type_p)
def _spell_key_bits(x, *, new_dtype):
    if new_dtype is dtypes.key:
        return _typed(generator.to_raw(bitcast(x, dtypes.uint64)))
    if get_aval(x).dtype is dtypes.key:
        return bitcast(generator.to_pairs(random_unwrap_p.bind(x)), new_dtype)
    return NotImplemented
