"""Statistics of samples."""

from __future__ import annotations

import math
from typing import NamedTuple

import spile.numpy as jnp
from spile import lax
from spile._arrays._operands import as_array, promote_inexact
from spile._impl.base.array_types import ArrayLike
from spile._impl.ops.arguments import normalize_axis, require_choice
from spile._impl.trace.core import Value
from spile._native import Array


class ModeResult(NamedTuple):
    mode: Value
    count: Value


def _runs(ordered: Value) -> tuple[Value, Value, Value]:
    """Along the last axis: where runs of equal values begin, and each element's first and last."""
    last, positions = ordered.ndim - 1, jnp.arange(ordered.shape[-1])
    begins = (ordered != jnp.roll(ordered, 1, -1)) | (positions == 0)
    firsts = lax.cummax(jnp.where(begins, positions, 0), last)
    ends = jnp.where(jnp.roll(begins, -1, -1), positions, ordered.shape[-1])
    return begins, firsts, lax.cummin(ends, last, reverse=True)


def mode(
    a: ArrayLike, axis: int | None = 0, nan_policy: str = "propagate", keepdims: bool = False
) -> ModeResult:
    """The least of the commonest values, and its count. NaN counts as a value unless omitted."""
    require_choice("nan_policy", nan_policy, ("propagate", "omit"))
    a = jnp.atleast_1d(as_array("mode", a))
    ordered = jnp.sort(a.ravel() if axis is None else jnp.moveaxis(a, axis, -1))
    if ordered.shape[-1] == 0:
        value, count = jnp.full(ordered.shape[:-1], math.nan), jnp.zeros(ordered.shape[:-1])
    else:
        _, firsts, lasts = _runs(ordered)
        missing = jnp.isnan(ordered)
        counts = jnp.where(
            missing, missing.sum(-1, keepdims=True) * (nan_policy != "omit"), lasts - firsts + 1
        )
        value = jnp.take_along_axis(ordered, counts.argmax(-1, keepdims=True), -1)[..., 0]
        count = counts.max(-1)
    kept = () if not keepdims else range(a.ndim) if axis is None else [normalize_axis(axis, a.ndim)]
    return ModeResult(*[jnp.expand_dims(x, tuple(kept)) for x in (value, count)])


def rankdata(
    a: ArrayLike, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate"
) -> Array:
    """Each element's place in ascending order, from 1, with ties settled by `method`."""
    require_choice("The method", method, ("average", "min", "max", "dense", "ordinal"))
    require_choice("nan_policy", nan_policy, ("propagate", "omit"))
    a = as_array("rankdata", a)
    rows = a.ravel() if axis is None else jnp.moveaxis(a, axis, -1)
    order = jnp.argsort(rows)
    begins, firsts, lasts = _runs(jnp.take_along_axis(rows, order, -1))
    ranks = {
        "average": lambda: (firsts + lasts) / 2 + 1,
        "min": lambda: firsts + 1,
        "max": lambda: lasts + 1,
        "dense": lambda: begins.cumsum(-1),
        "ordinal": lambda: jnp.broadcast_to(jnp.arange(rows.shape[-1]) + 1, rows.shape),
    }[method]()
    ranks, missing = jnp.take_along_axis(ranks, jnp.argsort(order), -1), jnp.isnan(rows)
    missing = missing if nan_policy == "omit" else missing.any(-1, keepdims=True)
    ranks = jnp.where(missing, math.nan, ranks.astype(float))
    return ranks if axis is None else jnp.moveaxis(ranks, -1, axis)


def sem(
    a: ArrayLike,
    axis: int | None = 0,
    ddof: int = 1,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    """The standard error of the mean."""
    require_choice("nan_policy", nan_policy, ("propagate", "omit"))
    (a,) = promote_inexact("sem", a)
    counted = ~jnp.isnan(a) | (nan_policy != "omit")
    deviation = (jnp.nanstd if nan_policy == "omit" else jnp.std)(
        a, axis, ddof=ddof, keepdims=keepdims
    )
    return deviation / jnp.sqrt(counted.sum(axis, deviation.dtype, keepdims=keepdims))
