"""Arrays made from a description: constants, ranges and grids."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np

from spile._arrays._arithmetic import floor, power, sign
from spile._arrays._conversion import asarray, placed
from spile._arrays._dtypes import result_type
from spile._arrays._elementary import log10
from spile._arrays._joining import stack
from spile._arrays._operands import TO_INEXACT, as_array, strong
from spile._arrays._shapes import broadcast_arrays, broadcast_to, moveaxis
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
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
from spile._native import Array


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
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Make an array that holds one value everywhere.

    Args:
        shape: The size of each axis of the result. It must be static under `jit`.
        fill_value: A scalar, or an array that broadcasts to `shape`.
        dtype: The dtype of the result, by default that of `fill_value`.
        device: The device or sharding on which to put the result.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array of this shape.

    Examples:
        >>> jnp.full((2, 2), 7, dtype=float)
        Array([[7., 7.],
               [7., 7.]], dtype=float32)
    """
    if dtype is None:
        return _fill(shape, asarray(fill_value), device)
    return _fill(shape, _value(fill_value, requested_dtype(dtype)), device)


def zeros(
    shape: Any, dtype: DTypeLike | None = None, *, device: Any = None, out_sharding: Any = None
) -> Array:
    """Make an array of zeros. `empty` is the same function.

    Args:
        shape: The size of each axis of the result. It must be static under `jit`.
        dtype: The dtype of the result, by default `float32`, or `float64` in 64-bit mode.
        device: The device or sharding on which to put the result.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array of this shape and dtype.

    Examples:
        >>> jnp.zeros((2, 3))
        Array([[0., 0., 0.],
               [0., 0., 0.]], dtype=float32)
    """
    return _fill(shape, _value(0, requested_dtype(dtype, float)), device)


def ones(
    shape: Any, dtype: DTypeLike | None = None, *, device: Any = None, out_sharding: Any = None
) -> Array:
    """Make an array of ones.

    Args:
        shape: The size of each axis of the result. It must be static under `jit`.
        dtype: The dtype of the result, by default `float32`, or `float64` in 64-bit mode.
        device: The device or sharding on which to put the result.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array of this shape and dtype.

    Examples:
        >>> jnp.ones(3, dtype=int)
        Array([1, 1, 1], dtype=int32)
    """
    return _fill(shape, _value(1, requested_dtype(dtype, float)), device)


def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    shape: Any = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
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
    dtype: DTypeLike | None = None,
    shape: Any = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Make zeros with the shape and the dtype of another array.

    Args:
        a: The array to imitate.
        dtype: A dtype to use in place of that of `a`.
        shape: A shape to use in place of that of `a`.
        device: The device or sharding on which to put the result.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array of zeros.

    Examples:
        >>> jnp.zeros_like(jnp.array([4, 5, 6]))
        Array([0, 0, 0], dtype=int32)
    """
    return full_like(a, 0, dtype, shape, device=device)


@renamed("prototype")
def empty_like(
    a: ArrayLike,
    dtype: DTypeLike | None = None,
    shape: Any = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """`zeros_like`: no result depends on stale memory."""
    return zeros_like(a, dtype, shape, device=device)


def ones_like(
    a: ArrayLike,
    dtype: DTypeLike | None = None,
    shape: Any = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Make ones with the shape and the dtype of another array.

    Args:
        a: The array to imitate.
        dtype: A dtype to use in place of that of `a`.
        shape: A shape to use in place of that of `a`.
        device: The device or sharding on which to put the result.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array of ones.

    Examples:
        >>> jnp.ones_like(jnp.array([4, 5, 6]), dtype=float)
        Array([1., 1., 1.], dtype=float32)
    """
    return full_like(a, 1, dtype, shape, device=device)


def arange(
    start: Any,
    stop: Any = None,
    step: Any = None,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Count from `start` up to `stop`, as `range` does. The numbers must be static under `jit`.

    With a step that is not whole, rounding can change the length, so prefer `linspace`.

    Args:
        start: The first value. If it is given alone, it is `stop`, and counting starts at 0.
        stop: The end, which is not included.
        step: The distance between values, by default 1.
        dtype: The dtype of the result. By default it follows from the three numbers.
        device: The device or sharding on which to put the result.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        A vector.

    Examples:
        >>> jnp.arange(4)
        Array([0, 1, 2, 3], dtype=int32)
        >>> jnp.arange(1, 2, 0.25)
        Array([1.  , 1.25, 1.5 , 1.75], dtype=float32)
    """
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


@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: Literal[False] = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Array: ...
@overload
def linspace(*args: Any, **kwargs: Any) -> Any: ...
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """Make a given number of evenly spaced values.

    Args:
        start: The first value, or an array of them.
        stop: The last value, or an array of them.
        num: How many values to make. It must be static.
        endpoint: Whether `stop` is included. If not, the values end one step before it.
        retstep: Whether to return the spacing too.
        dtype: The dtype of the result, by default `float32`, or `float64` in 64-bit mode.
        axis: Where the new axis goes, if `start` or `stop` is an array.
        device: The device or sharding on which to put the result.

    Returns:
        The values, or with `retstep` the pair `(values, step)`.

    Examples:
        >>> jnp.linspace(0, 1, 5)
        Array([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """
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
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Array:
    """`base ** linspace(start, stop)`."""
    dtype, inexact = _spacing_dtype(dtype, start, stop)
    out = power(base, linspace(start, stop, num, endpoint, dtype=inexact, axis=axis))
    return placed(strong(out, dtype), device)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Array:
    """A geometric progression from `start` to `stop`."""
    dtype, inexact = _spacing_dtype(dtype, start, stop)
    start, stop = asarray(start, inexact), asarray(stop, inexact)
    direction = sign(start)
    out = direction * logspace(log10(start / direction), log10(stop / direction), num, endpoint)
    return placed(strong(moveaxis(out, 0, axis), dtype), device)


def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> list[Array]:
    """Make the coordinates of every point of the grid that some vectors span.

    Args:
        *xi: A vector of positions for each axis of the grid.
        copy: Changes nothing, since arrays are immutable.
        sparse: Whether each result keeps size 1 along the other axes, and is left to broadcast.
        indexing: With "ij", axis `i` belongs to vector `i`. "xy" exchanges the first two axes, so
            that `x` runs along the rows of an image.

    Returns:
        A list with an array for each vector.

    Examples:
        >>> x, y = jnp.meshgrid(jnp.arange(3), jnp.array([10, 20]))
        >>> x + y
        Array([[10, 11, 12],
               [20, 21, 22]], dtype=int32)
    """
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


def indices(dimensions: Sequence[int], dtype: DTypeLike | None = None, sparse: bool = False) -> Any:
    """Each element's position along each axis of a grid."""
    dtype = requested_dtype(dtype, int)
    ranges = [arange(size, dtype=dtype) for size in as_shape(dimensions)]
    grids = meshgrid(*ranges, sparse=sparse, indexing="ij")
    if sparse:
        return tuple(grids)
    return stack(grids) if grids else zeros(0, dtype)


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """Index arrays that together select every combination of the given positions."""
    positions = [
        np.flatnonzero(concrete(x, "ix_ of a mask")) if result_type(x) == dtypes.bool_ else x
        for x in map(functools.partial(as_array, "ix_"), args)
    ]
    return tuple(meshgrid(*positions, sparse=True, indexing="ij"))
