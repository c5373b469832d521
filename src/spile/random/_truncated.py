"""The truncated normal distribution, sampled by inverting its distribution function."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

import spile.numpy as jnp
from spile import lax
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.pointwise import scalar_like
from spile._impl.trace.core import Tracer, Value
from spile._native import Array
from spile.lax._series import in_double
from spile.random._arguments import float_dtype, sample_shape
from spile.random._continuous import stretch, unit_interval
from spile.random._keys import single_key

_ROOT_TWO = math.sqrt(2)


def _central_quantile(unit: Value, lower: Value, upper: Value) -> Value:
    level = stretch(unit, lax.erf(lower / _ROOT_TWO), lax.erf(upper / _ROOT_TWO))
    below_one = 1 - float(ml_dtypes.finfo(unit.dtype).epsneg)  # The inverse at 1 is infinite.
    return _ROOT_TWO * lax.erf_inv(jnp.clip(level, -below_one, below_one))


def _tail_quantile(unit: Value, lower: Value, upper: Value) -> Value:
    """For doubles, and a `lower` of 1 or more. Newton's method finds the distance from that."""
    from spile.scipy.special import erfcx  # It needs `nn`, which needs this module.

    scaled_tail = lambda distance: erfcx((lower + distance) / _ROOT_TWO)
    whole = scaled_tail(0)

    def log_share_beyond(distance: Value) -> Value:
        return jnp.log(scaled_tail(distance) / whole) - distance * (lower + distance / 2)

    width = jnp.minimum(upper - lower, 40)  # No mass beyond that counts.
    target = jnp.log1p(unit * jnp.expm1(log_share_beyond(width)))
    distance = -2 * target / (lower + jnp.sqrt(lower * lower - 2 * target))
    for _ in range(3):
        slope = -math.sqrt(2 / math.pi) / scaled_tail(distance)
        distance -= (log_share_beyond(distance) - target) / slope
    return lower + distance


def _quantile(unit: Value, lower: Value, upper: Value, edge: float) -> Value:
    """For any bounds, of which those beyond `edge` are in a tail."""
    is_left = upper < -edge
    is_far = is_left | (lower > edge)
    near = jnp.where(is_left, -upper, jnp.where(is_far, lower, edge))
    far = jnp.where(is_left, -lower, jnp.where(is_far, upper, 2 * edge))
    # Mirrored, `unit` must still stay below 1.
    share = jnp.where(is_left, 1 - float(ml_dtypes.finfo(unit.dtype).epsneg) - unit, unit)
    tail = in_double(_tail_quantile)(share, near, far)
    central = _central_quantile(unit, jnp.where(is_far, 0, lower), jnp.where(is_far, 1, upper))
    return jnp.where(is_far, jnp.where(is_left, -tail, tail), central)


def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Standard normal values, given that they lie strictly between `lower` and `upper`."""
    pair, dtype = single_key("truncated_normal", key), float_dtype("truncated_normal", dtype)
    low, high = (convert_element_type(x, dtype) for x in (lower, upper))
    unit = unit_interval(
        pair, sample_shape("truncated_normal", shape, low.shape, high.shape), dtype
    )
    # Beyond the edge, `erf` is too near 1 to tell values apart. Most calls need no code for that.
    edge = 3.0 if dtype.itemsize >= 4 else 1.0
    central, general = _central_quantile, functools.partial(_quantile, edge=edge)
    if isinstance(lower, Tracer) or isinstance(upper, Tracer):
        is_far = ((low > edge) | (high < -edge)).any()
        sample = lax.cond(is_far, general, central, unit, low, high)
    else:
        is_far = (np.asarray(lower) > edge).any() or (np.asarray(upper) < -edge).any()
        sample = (general if is_far else central)(unit, low, high)
    least, greatest = (
        lax.nextafter(lax.stop_gradient(bound), scalar_like(bound, inward))
        for bound, inward in ((low, math.inf), (high, -math.inf))
    )
    return jnp.clip(sample, jnp.where(low <= high, least, math.nan), greatest)
