"""Arrays made from a description: constants, ranges and grids."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.renaming import renamed
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ops import elementwise
from spile._impl.ops.arguments import (
    as_shape,
    concrete,
    requested_dtype,
    require_choice,
    static_size,
)
from spile._impl.ops.convert import bitcast, convert_element_type, stage
from spile._impl.ops.shape import broadcasted_iota, replaced
from spile._impl.trace.basic import broadcast_in_dim
from spile._impl.trace.core import Value, literal
from spile._impl.trace.eager import placement_of
from spile.numpy._arithmetic import floor, power, sign
from spile.numpy._conversion import asarray, placed
from spile.numpy._dtypes import result_type
from spile.numpy._elementary import log10
from spile.numpy._joining import stack
from spile.numpy._operands import TO_INEXACT, ArrayLike, as_array, strong
from spile.numpy._shapes import broadcast_arrays, broadcast_to, moveaxis


def _fill(shape: Any, value: Value, device: Any) -> Value:
    shape = as_shape(shape)
    if value.dtype == dtypes.float0:
        return np.zeros(shape, dtypes.float0)
    return placed(stage(value) if shape == value.shape else broadcast_to(value, shape), device)


def _value(fill_value: Any, dtype: Any, weak_type: bool = False) -> Value:
    if dtype == dtypes.float0:
        return np.zeros((), dtype)
    if type(fill_value) not in dtypes.PYTHON_SCALARS:
        fill_value = asarray(fill_value)
    if dtype == dtypes.key and getattr(fill_value, "dtype", None) != dtype:
        word = convert_element_type(convert_element_type(fill_value, dtypes.uint32), dtypes.uint64)
        both = elementwise.mul(word, literal(2**32 + 1, dtypes.uint64))  # It fills both halves.
        return bitcast(both, dtype)
    return convert_element_type(fill_value, dtype, weak_type)


def full(
    shape: Any,
    fill_value: ArrayLike,
    dtype: Any = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Value:
    """An array that holds `fill_value`, broadcast."""
    if dtype is None:
        return _fill(shape, asarray(fill_value), device)
    return _fill(shape, _value(fill_value, requested_dtype(dtype)), device)


def zeros(shape: Any, dtype: Any = None, *, device: Any = None, out_sharding: Any = None) -> Value:
    """An array of zeros."""
    return _fill(shape, _value(0, requested_dtype(dtype, float)), device)


def ones(shape: Any, dtype: Any = None, *, device: Any = None, out_sharding: Any = None) -> Value:
    """An array of ones."""
    return _fill(shape, _value(1, requested_dtype(dtype, float)), device)


def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: Any = None,
    shape: Any = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Value:
    """`full`, with the shape and the type of `a` as defaults. `a` need only describe an array."""
    if hasattr(a, "__jax_array__") or not (hasattr(a, "shape") and hasattr(a, "dtype")):
        a = as_array("full_like", a)
    weak_type = dtype is None and getattr(a, "weak_type", False)
    value = _value(fill_value, requested_dtype(dtype, a.dtype), weak_type)
    where = placement_of(a)
    if device is None and shape is None and where and where.committed:
        device = where.sharding
    return _fill(a.shape if shape is None else shape, value, device)


def zeros_like(
    a: ArrayLike,
    dtype: Any = None,
    shape: Any = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Value:
    """Zeros, with the shape and the type of `a` as defaults."""
    return full_like(a, 0, dtype, shape, device=device)


@renamed("prototype")
def empty_like(
    a: ArrayLike,
    dtype: Any = None,
    shape: Any = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Value:
    """`zeros_like`: no result depends on stale memory."""
    return zeros_like(a, dtype, shape, device=device)


def ones_like(
    a: ArrayLike,
    dtype: Any = None,
    shape: Any = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Value:
    """Ones, with the shape and the type of `a` as defaults."""
    return full_like(a, 1, dtype, shape, device=device)


def arange(
    start: Any,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Value:
    """Evenly stepped values from `start` up to, and without, `stop`. All three are static."""
    given = [concrete(x, "jnp.arange") for x in (start, stop, step) if x is not None]
    if any(np.ndim(x) for x in given):
        raise ValueError(explain("The arguments of arange must be scalars.", "Use linspace."))
    dtype = requested_dtype(dtype, result_type(*[x if sizes.is_static(x) else 0 for x in given]))
    numbers = [x.item() if hasattr(x, "item") else x for x in given]
    step = 1 if step is None else numbers.pop()
    start, stop = numbers if len(numbers) == 2 else (0, *numbers)
    if not all(_can_count_with(x) for x in (start, stop, step)):
        return asarray(np.arange(start, stop, step, dtype=dtype), dtype, device=device)
    count = (stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step
    counting = dtype if (start, step) == (0, 1) or dtype in dtypes.INTEGERS else result_type(int)
    out = broadcasted_iota(counting, [sizes.maximum(count, 0)], 0)
    out = out if step == 1 else out * convert_element_type(step, counting)
    out = out if start == 0 else out + convert_element_type(start, counting)
    return placed(strong(out, dtype), device)


def _can_count_with(x: Any) -> bool:
    """Whether a bound or a step is an integer that the default ones hold."""
    return type(x) is sizes.Poly or (
        isinstance(x, int) and abs(x) <= np.iinfo(result_type(int)).max
    )


def _spacing_dtype(dtype: Any, *values: ArrayLike) -> tuple[Any, Any]:
    """The dtype of the result, and the one in which it is computed."""
    common = result_type(*values)
    dtype = requested_dtype(dtype, TO_INEXACT.get(common, common))
    return dtype, TO_INEXACT.get(dtype, dtype)


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`."""
    num = static_size(num, "The number of samples of linspace")
    if num < 0:
        raise ValueError(explain(f"Number of samples, {num}, is negative.", "Use 0 or more."))
    dtype, inexact = _spacing_dtype(dtype, start, stop)
    start, stop = broadcast_arrays(asarray(start, inexact), asarray(stop, inexact))
    intervals = num - 1 if endpoint else num
    counts = broadcasted_iota(dtypes.real_dtype(inexact), (num,) + (1,) * start.ndim, 0)
    if dtype in dtypes.INTEGERS:  # With the division last, what should be whole is.
        out = floor(start + (stop - start) * counts / sizes.maximum(intervals, 1))
    else:
        fraction = counts / sizes.maximum(intervals, 1)
        out = start * (1 - fraction) + stop * fraction
    out = placed(strong(moveaxis(out, 0, axis), dtype), device)
    if not retstep:
        return out
    return out, (stop - start) / intervals if intervals > 0 else full((), np.nan, inexact)


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Value:
    """`base ** linspace(start, stop)`."""
    dtype, inexact = _spacing_dtype(dtype, start, stop)
    out = power(base, linspace(start, stop, num, endpoint, dtype=inexact, axis=axis))
    return placed(strong(out, dtype), device)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Value:
    """A geometric progression from `start` to `stop`."""
    dtype, inexact = _spacing_dtype(dtype, start, stop)
    start, stop = asarray(start, inexact), asarray(stop, inexact)
    direction = sign(start)
    out = direction * logspace(log10(start / direction), log10(stop / direction), num, endpoint)
    return placed(strong(moveaxis(out, 0, axis), dtype), device)


def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> list[Value]:
    """Each coordinate of the grid that some vectors span. "xy" exchanges the first two axes."""
    require_choice("indexing", indexing, ("xy", "ij"))
    vectors = [as_array("meshgrid", x) for x in xi]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(explain("The arguments of meshgrid must be vectors.", "Use ravel."))
    places = list(range(len(vectors)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    shape = [1 if sparse else vectors[d].size for d in places]
    return [
        broadcast_in_dim(x, replaced(shape, d, x.size), [d])
        for x, d in zip(vectors, places, strict=True)
    ]


def indices(dimensions: Sequence[int], dtype: Any = None, sparse: bool = False) -> Any:
    """Each element's position along each axis of a grid."""
    dtype = requested_dtype(dtype, int)
    ranges = [arange(size, dtype=dtype) for size in as_shape(dimensions)]
    grids = meshgrid(*ranges, sparse=sparse, indexing="ij")
    if sparse:
        return tuple(grids)
    return stack(grids) if grids else zeros(0, dtype)


def ix_(*args: ArrayLike) -> tuple[Value, ...]:
    """Index arrays that together select every combination of the given positions."""
    positions = [
        np.flatnonzero(concrete(x, "ix_ of a mask")) if result_type(x) == dtypes.bool_ else x
        for x in map(functools.partial(as_array, "ix_"), args)
    ]
    return tuple(meshgrid(*positions, sparse=True, indexing="ij"))
