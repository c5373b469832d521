"""Keys. A typed key is one opaque element, and a raw one is its two words along a last axis."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile import _native
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.config import settings
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops.arguments import as_shape
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.random import (
    cloned,
    folded_in,
    offspring,
    seeded,
    unwrapped,
    wrapped,
)
from spile._impl.trace.core import Value, current_trace, to_array
from spile._impl.trace.eager import eager_trace
from spile._native import Array

_IMPLEMENTATION = "threefry2x32"


def key(seed: ArrayLike, *, impl: Any = None, dtype: DTypeLike | None = None) -> Array:
    """Make a random key from a seed.

    There is no hidden state: the same key always gives the same numbers, which are those of JAX.
    Use `split` to get a fresh key for each draw.

    Args:
        seed: An integer.
        impl: The generator. Unlike in JAX, "threefry2x32" is the only one.
        dtype: The dtype of the key, as another way to name the generator.

    Returns:
        A key, which is an array with no axes and a dtype of its own.

    Examples:
        >>> key = jax.random.key(0)
        >>> print(jax.random.uniform(key) == jax.random.uniform(key))
        True
    """
    _require_threefry(impl, dtype)
    return seeded(_seed("key", seed), is_typed=True)


def PRNGKey(seed: ArrayLike, *, impl: Any = None) -> Array:
    """Make a raw random key from a seed. It gives the same numbers as the newer `key`.

    Args:
        seed: An integer.
        impl: The generator. Unlike in JAX, "threefry2x32" is the only one.

    Returns:
        An array of type `uint32[2]`.

    Examples:
        >>> jax.random.PRNGKey(42)
        Array([ 0, 42], dtype=uint32)
    """
    if settings().enable_custom_prng:
        return key(seed, impl=impl)
    _require_threefry(impl, None)
    return seeded(_seed("PRNGKey", seed), is_typed=False)


def key_data(keys: ArrayLike) -> Array:
    """The words of each key, along a new last axis."""
    _require_keys(keys)
    return unwrapped(keys)


def wrap_key_data(
    key_bits_array: ArrayLike, *, impl: Any = None, dtype: DTypeLike | None = None
) -> Array:
    """The inverse of `key_data`."""
    _require_threefry(impl, dtype)
    _require_raw(key_bits_array)
    return wrapped(key_bits_array)


def key_impl(keys: ArrayLike) -> str:
    """The name of the generator that the keys belong to."""
    _require_keys(keys)
    return _IMPLEMENTATION


def key_dtype(impl_spec: Any = None) -> Any:
    """The dtype of typed keys."""
    _require_threefry(impl_spec, None)
    return dtypes.key


def clone(key: ArrayLike) -> Array:
    """The same key, for a use that is meant to repeat its stream."""
    _require_keys(key)
    return cloned(key)


def split(key: ArrayLike, num: int | Sequence[int] = 2) -> Array:
    """Make independent keys from one key.

    Args:
        key: The key to split. Do not draw from it as well.
        num: How many keys to make, or their shape.

    Returns:
        An array of keys, which can be unpacked, or mapped over with `vmap`.

    Examples:
        >>> key, subkey = jax.random.split(jax.random.key(0))
        >>> jax.vmap(jax.random.normal)(jax.random.split(subkey, 5)).shape
        (5,)
    """
    shape, options = as_shape(num), settings()
    if (
        type(key) is _native.ArrayImpl
        and current_trace() is eager_trace
        and options.threefry_partitionable
    ):
        aval = key.aval
        is_usual = key._placement is None and options.default_device is None
        if is_usual and (
            aval is _ONE_TYPED or (aval is _ONE_RAW and options.legacy_prng_key == "allow")
        ):
            return _native.split_key(ShapedArray(shape + aval.shape, aval.dtype), key)
    return offspring(single_key("split", key), shape=shape)


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """Make a new key from a key and an integer, such as the number of a step.

    Args:
        key: The key to start from. It can be used again with other integers.
        data: A 32-bit integer, which may be traced.

    Returns:
        One key.

    Examples:
        >>> key = jax.random.key(0)
        >>> print(jax.random.fold_in(key, 1) == jax.random.fold_in(key, 2))
        False
    """
    single_key("fold_in", key)
    _require_scalar("fold_in", data)
    word = np.uint32(data) if type(data) is int else convert_element_type(data, dtypes.uint32)
    return folded_in(key, word)


def single_key(name: str, key: Value) -> Value:
    """`key`, which must be one key of either kind."""
    _require_keys(key)
    if get_aval(key).ndim > (get_aval(key).dtype is not dtypes.key):
        problem = f"{name} accepts a single key, and got a key array of shape {key.shape}."
        raise ValueError(explain(problem, "Use jax.vmap for a batch of keys."))
    return key


def typed(name: str, key: Value) -> Value:
    """One key of either kind, as a typed one."""
    return key if single_key(name, key).dtype is dtypes.key else wrapped(key)


_ONE_TYPED = ShapedArray((), dtypes.key)
_ONE_RAW = ShapedArray((2,), dtypes.uint32)


def _require_threefry(impl: Any, dtype: Any) -> None:
    if impl is not None and dtype is not None:
        raise ValueError(explain("A key cannot be given both impl and dtype.", "Pass one."))
    chosen = dtype if impl is None else impl
    chosen = settings().default_prng_impl if chosen is None else chosen
    if chosen not in (_IMPLEMENTATION, dtypes.key):
        problem = f"unrecognized PRNG implementation {chosen!r}."
        raise ValueError(explain(problem, f"Use {_IMPLEMENTATION!r}, which is the default."))


def _require_scalar(name: str, x: Value) -> None:
    if shape := get_aval(x).shape:
        problem = f"{name} accepts a scalar, and got an array of shape {shape}."
        raise TypeError(explain(problem, "Use jax.vmap for a batch."))


def _seed(name: str, seed: Value) -> Value:
    seed = to_array(np.int64(seed) if isinstance(seed, int) else seed)
    _require_scalar(name, seed)
    if seed.dtype not in dtypes.INTEGERS:
        problem = f"PRNG key seed must be an integer, and got dtype {seed.dtype}."
        raise TypeError(explain(problem, "Pass an int. To derive keys from a key, use split."))
    return seed


def _require_keys(keys: Value) -> None:
    if get_aval(keys).dtype is dtypes.key:
        return
    _require_raw(keys)
    if (policy := settings().legacy_prng_key) != "allow":
        problem = f"A legacy uint32 key was used, and jax_legacy_prng_key is {policy!r}."
        message = explain(problem, "Make keys with jax.random.key.")
        if policy == "error":
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)


def _require_raw(raw: Value) -> None:
    aval = get_aval(raw)
    if aval.dtype != dtypes.uint32 or aval.shape[-1:] != (2,):
        problem = f"Expected a PRNG key, or its data as uint32[..., 2], and got {aval.str_short()}."
        raise TypeError(explain(problem, "Make a key with jax.random.key(seed)."))
