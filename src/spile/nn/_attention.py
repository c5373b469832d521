"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import spile.numpy as jnp
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import require_choice
from spile._impl.ops.elementwise import stop_gradient
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax import scaled_dot
from spile.nn._normalization import logsumexp, softmax


def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """`softmax(query @ key.T * scale + bias) @ value`, for each head.

    The operands are `[batch, position, head, feature]`, with or without the batch. Keys and values
    may have fewer heads, each for a group of the queries'. `bias` and `mask` broadcast to
    `[batch, head, query, key]`. The residual is the logarithm of each softmax's denominator.
    """
    require_choice("The implementation of attention on a CPU", implementation, (None, "xla"))
    shape = jnp.shape(query)
    q, k, v = (_with_four_axes(x) for x in (query, key, value))
    _check_operands(q, k, v, mask)
    (batch, queries, heads, features), (keys, groups) = q.shape, k.shape[1:3]
    grouped = q.reshape(batch, queries, groups, heads // groups, features)
    wide = jnp.promote_types(q.dtype, dtypes.float32)
    scores = jnp.einsum("btkgh,bskh->bkgts", grouped, k, preferred_element_type=wide)
    scale = 1 / math.sqrt(features) if scale is None else scale
    scores = scores.reshape(batch, heads, queries, keys) * jnp.asarray(scale, wide)
    if bias is not None:
        scores = (scores + bias).astype(wide)

    row, column = jnp.arange(queries)[:, None], jnp.arange(keys)
    conditions = [] if mask is None else [mask]
    if is_causal:
        conditions.append(column <= row)
    if local_window_size is not None:
        window = local_window_size
        before, after = (window, window) if isinstance(window, int) else window
        conditions.append((column >= row - before) & (column <= row + after))
    for position, lengths in ((row, query_seq_lengths), (column, key_value_seq_lengths)):
        if lengths is not None:
            conditions.append(position < jnp.reshape(lengths, (batch, 1, 1, 1)))
    for allowed in conditions:  # A finite penalty, so that a row with nothing allowed is no NaN.
        scores = jnp.where(allowed, scores, -0.7 * float(jnp.finfo(wide).max))

    weights = softmax(scores).astype(v.dtype).reshape(batch, groups, heads // groups, queries, keys)
    result = jnp.einsum("bkgts,bskh->btkgh", weights, v).reshape(q.shape)
    if query_seq_lengths is not None:
        result = jnp.where(
            row[..., None] < jnp.reshape(query_seq_lengths, (batch, 1, 1, 1)), result, 0
        )
    if not return_residual:
        return result.reshape(shape)
    residual = stop_gradient(logsumexp(scores, -1)).mT.astype(q.dtype)
    return result.reshape(shape), residual.reshape(shape[:-1])


def _with_four_axes(x: Value) -> Value:
    x = jnp.asarray(x)
    return x.reshape((1,) * (4 - x.ndim) + x.shape)


def _check_operands(q: Value, k: Value, v: Value, mask: Value | None) -> None:
    fits = q.ndim == k.ndim == 4 and k.shape == v.shape and q.shape[::3] == k.shape[::3]
    if not fits or q.shape[2] % k.shape[2] or not q.dtype == k.dtype == v.dtype:
        types = ", ".join(x.aval.str_short() for x in (q, k, v))
        fix = (
            "Give them one dtype, batch and feature size. "
            "The number of query heads must be a multiple of the number of key heads."
        )
        raise ValueError(explain(f"Attention got a query, a key and a value of {types}.", fix))
    if mask is not None and jnp.result_type(mask) != dtypes.bool_:
        raise ValueError(explain("The mask of attention must be boolean.", "Pass floats as bias."))


def scaled_matmul(
    lhs: ArrayLike,
    rhs: ArrayLike,
    lhs_scales: ArrayLike,
    rhs_scales: ArrayLike,
    preferred_element_type: DTypeLike = jnp.float32,
) -> Array:
    """`lhs @ rhs.mT` for stacks of matrices whose rows have a scale for each block."""
    return scaled_dot(
        lhs,
        rhs,
        lhs_scale=lhs_scales,
        rhs_scale=rhs_scales,
        dimension_numbers=(((2,), (2,)), ((0,), (0,))),
        preferred_element_type=preferred_element_type,
    )
