"""Sums, extremes and moments over axes, and their running forms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from spile._arrays._operands import (
    TO_INEXACT,
    as_array,
    promote,
    reject_out,
    strong,
    truth,
)
from spile._arrays._shapes import axis_or_flat, broadcast_to
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.dtypes import DType
from spile._impl.base.source import explain
from spile._impl.ops import cumulative, elementwise, reductions
from spile._impl.ops.arguments import normalize_axes, requested_dtype
from spile._impl.ops.compare import select
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.shape import expand_dims, pad_in_dim
from spile._impl.ops.transcendental import sqrt
from spile._impl.trace.basic import Axes, reduce_sum, reshape
from spile._impl.trace.core import Value
from spile._native import Array

Axis = int | Sequence[int] | None  # None stands for all axes.


def _accumulator(dtype: DType) -> DType:
    return dtypes.float32 if dtype in dtypes.FLOATS and dtype.itemsize < 4 else dtype


def _mask(name: str, where: ArrayLike, like: Value) -> Value:
    where = as_array(name, where)
    if where.dtype != dtypes.bool_:
        problem = f"jnp.{name}: where must be None or a boolean array; got {where.dtype}."
        raise ValueError(explain(problem, "Compare it with 0."))
    return broadcast_to(where, like.shape)


def reduce_with(
    name: str,
    a: Value,
    reduce: Callable[[Value, Axes], Value],
    combine: Callable[[Value, Value], Value],
    identity: Any,
    axis: Axis,
    keepdims: bool,
    initial: ArrayLike | None,
    where: ArrayLike | None,
) -> Value:
    axes = normalize_axes(axis, a.ndim)
    if where is not None:
        a = select(_mask(name, where, a), a, convert_element_type(identity, a.dtype))
    out = reduce(a, axes if len(axes) < 2 else tuple(sorted(axes)))
    if initial is not None:
        initial = as_array(name, initial)
        if initial.ndim:
            raise ValueError(explain("The initial value must be a scalar.", "Combine it after."))
        out = combine(strong(initial, a.dtype), out)
    return expand_dims(out, axes) if keepdims else out


def _total_dtype(a: Value, dtype: Any, promote_integers: bool) -> DType:
    if dtype is not None:
        return requested_dtype(dtype)
    if a.dtype in dtypes.INEXACT or not promote_integers:
        return a.dtype
    return dtypes.canonicalize(dtypes.uint64 if a.dtype in dtypes.UNSIGNED else dtypes.int64)


def sum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
    *,
    out_sharding: Any = None,
) -> Array:
    """Add up the elements of an array, over all axes or some.

    The rounding error does not grow with the length, and no bit depends on the number of threads.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        dtype: The dtype in which to compute, and that of the result.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts with the
            input.
        initial: A value to add to the sum.
        where: Booleans that say which elements take part.
        promote_integers: Whether narrow integers are widened to the default ones, if no dtype is
            given.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array with the shape of `a`, less the reduced axes.

    Examples:
        >>> x = jnp.array([[1, 2], [3, 4]])
        >>> jnp.sum(x)
        Array(10, dtype=int32)
        >>> jnp.sum(x, axis=0)
        Array([4, 6], dtype=int32)
    """
    reject_out("sum", out)
    a = as_array("sum", a)
    dtype = _total_dtype(a, dtype, promote_integers)
    operations: tuple[Any, Any] = (
        (reductions.reduce_or, elementwise.max)
        if dtype == dtypes.bool_
        else (reduce_sum, elementwise.add)
    )
    a = strong(a, _accumulator(dtype))
    return strong(reduce_with("sum", a, *operations, 0, axis, keepdims, initial, where), dtype)


def prod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """Multiply the elements of an array, over all axes or some.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        dtype: The dtype in which to compute, and that of the result.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts with the
            input.
        initial: A value by which to multiply the product.
        where: Booleans that say which elements take part.
        promote_integers: Whether narrow integers are widened to the default ones, if no dtype is
            given.

    Returns:
        An array with the shape of `a`, less the reduced axes.

    Examples:
        >>> jnp.prod(jnp.array([2, 3, 4]))
        Array(24, dtype=int32)
    """
    reject_out("prod", out)
    a = as_array("prod", a)
    dtype = _total_dtype(a, dtype, promote_integers)
    operations: tuple[Any, Any] = (
        (reductions.reduce_and, elementwise.min)
        if dtype == dtypes.bool_
        else (reductions.reduce_prod, elementwise.mul)
    )
    a = strong(a, _accumulator(dtype))
    return strong(reduce_with("prod", a, *operations, 1, axis, keepdims, initial, where), dtype)


def _extreme_operand(
    name: str, a: ArrayLike, axis: Axis, out: None, initial: Any, where: Any
) -> Value:
    reject_out(name, out)
    a = strong(as_array(name, a))
    if initial is None:
        reductions.require_elements(name, a.shape, normalize_axes(axis, a.ndim))
        if where is not None:
            problem = f"reduction operation {name} does not have an identity."
            raise ValueError(explain(problem, "To use a where mask, pass `initial`."))
    return a


def max(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Find the largest element, over all axes or some. A NaN makes the result NaN.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts with the
            input.
        initial: A value that takes part too. It is needed with `where`, and for an empty axis.
        where: Booleans that say which elements take part.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array with the shape of `a`, less the reduced axes.

    Examples:
        >>> jnp.max(jnp.array([[1, 5], [4, 2]]), axis=1)
        Array([5, 4], dtype=int32)
    """
    a = _extreme_operand("max", a, axis, out, initial, where)
    operations = reductions.reduce_max, elementwise.max, reductions.lowest(a.dtype)
    return reduce_with("max", a, *operations, axis, keepdims, initial, where)


def min(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """Find the smallest element, over all axes or some. A NaN makes the result NaN.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts with the
            input.
        initial: A value that takes part too. It is needed with `where`, and for an empty axis.
        where: Booleans that say which elements take part.

    Returns:
        An array with the shape of `a`, less the reduced axes.

    Examples:
        >>> jnp.min(jnp.array([[1, 5], [4, 2]]), axis=1)
        Array([1, 2], dtype=int32)
    """
    a = _extreme_operand("min", a, axis, out, initial, where)
    operations = reductions.reduce_min, elementwise.min, reductions.highest(a.dtype)
    return reduce_with("min", a, *operations, axis, keepdims, initial, where)


def all(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Test whether every element is true, or not zero.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts with the
            input.
        where: Booleans that say which elements take part.

    Returns:
        Booleans, with the shape of `a` less the reduced axes. An empty axis gives True.

    Examples:
        >>> jnp.all(jnp.array([[1, 0], [2, 3]]), axis=1)
        Array([False,  True], dtype=bool)
    """
    reject_out("all", out)
    return min(
        truth("all", a), axis, keepdims=keepdims, initial=_needed(True, a, where), where=where
    )


def any(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Test whether some element is true, or not zero.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts with the
            input.
        where: Booleans that say which elements take part.

    Returns:
        Booleans, with the shape of `a` less the reduced axes. An empty axis gives False.

    Examples:
        >>> jnp.any(jnp.array([1, -2, 3]) < 0)
        Array(True, dtype=bool)
    """
    reject_out("any", out)
    return max(
        truth("any", a), axis, keepdims=keepdims, initial=_needed(False, a, where), where=where
    )


def _needed(identity: bool, a: ArrayLike, where: ArrayLike | None) -> bool | None:
    return identity if where is not None or getattr(a, "size", 1) == 0 else None


def ptp(a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False) -> Array:
    """The maximum less the minimum."""
    return max(a, axis, out, keepdims) - min(a, axis, out, keepdims)


def count_nonzero(a: ArrayLike, axis: Axis = None, keepdims: bool = False) -> Array:
    """How many elements are nonzero."""
    return sum(truth("count_nonzero", a), axis, keepdims=keepdims)


def _position(
    name: str, search: Any, a: ArrayLike, axis: Any, out: None, keepdims: bool | None
) -> Value:
    reject_out(name, out)
    a = as_array(name, a)
    position = search(*axis_or_flat(a, axis), int)
    return expand_dims(position, normalize_axes(axis, a.ndim)) if keepdims else position


def argmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """Find the position of the largest element. Of equal ones, the first is taken.

    Args:
        a: The array.
        axis: The axis to search along. With None, the position is in the flattened array.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts with the
            input.

    Returns:
        Integers, with the shape of `a` less that axis.

    Examples:
        >>> jnp.argmax(jnp.array([[1, 5], [4, 2]]), axis=1)
        Array([1, 0], dtype=int32)
    """
    return _position("argmax", reductions.argmax, a, axis, out, keepdims)


def argmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """Find the position of the smallest element. Of equal ones, the first is taken.

    Args:
        a: The array.
        axis: The axis to search along. With None, the position is in the flattened array.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts with the
            input.

    Returns:
        Integers, with the shape of `a` less that axis.

    Examples:
        >>> jnp.argmin(jnp.array([3, 1, 1]))
        Array(1, dtype=int32)
    """
    return _position("argmin", reductions.argmin, a, axis, out, keepdims)


def _count(
    name: str, a: Value, axis: Axis, keepdims: bool, where: ArrayLike | None, dtype: DType
) -> Value:
    if where is not None:
        return sum(_mask(name, where, a), axis, dtype, keepdims=keepdims)
    return convert_element_type(math.prod(a.shape[d] for d in normalize_axes(axis, a.ndim)), dtype)


def mean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Compute the arithmetic mean, over all axes or some.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        dtype: The dtype of the result. By default integers give a float.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts with the
            input.
        where: Booleans that say which elements take part.

    Returns:
        An array with the shape of `a`, less the reduced axes.

    Examples:
        >>> jnp.mean(jnp.array([[1, 2], [3, 4]]), axis=1)
        Array([1.5, 3.5], dtype=float32)
    """
    reject_out("mean", out)
    a = as_array("mean", a)
    dtype = requested_dtype(dtype, TO_INEXACT.get(a.dtype, a.dtype))
    wide = _accumulator(dtype)
    total = sum(a, axis, wide, keepdims=keepdims, where=where)
    return strong(elementwise.div(total, _count("mean", a, axis, keepdims, where, wide)), dtype)


_mean = mean


def _widened(x: ArrayLike) -> Value:
    x = as_array("var", x)
    return strong(x, dtypes.float32) if x.dtype in dtypes.FLOAT8S else x


def var(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: Any = None,
) -> Array:
    """Compute the variance: the mean squared distance from the mean.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        dtype: The dtype of the result. By default integers give a float.
        out: Must be None, since arrays are immutable.
        ddof: The divisor is the number of elements less this. Pass 1 for an estimate from a sample.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts with the
            input.
        where: Booleans that say which elements take part.
        mean: The mean, if it is known already, with the reduced axes kept.
        correction: Another name for `ddof`.

    Returns:
        An array with the shape of `a`, less the reduced axes.

    Examples:
        >>> x = jnp.array([1.0, 5.0])
        >>> print(jnp.var(x), jnp.var(x, ddof=1))
        4.0 8.0
    """
    reject_out("var", out)
    if correction is not None and not (type(ddof) is int and ddof == 0):
        raise ValueError(explain("ddof and correction mean the same.", "Pass only one of them."))
    a = as_array("var", a)
    own = TO_INEXACT.get(a.dtype, a.dtype)
    dtype = requested_dtype(dtype, dtypes.real_dtype(own))
    a = strong(a, _accumulator(dtypes.promote((own, False), (dtype, False))[0]))
    centred = a - (_mean(a, axis, keepdims=True, where=where) if mean is None else _widened(mean))
    squares = (
        (centred * centred.conj()).real
        if a.dtype in dtypes.COMPLEXES
        else elementwise.square(centred)
    )
    total = sum(squares, axis, keepdims=keepdims, where=where)
    ddof = ddof if correction is None else correction
    count = math.prod(a.shape[d] for d in normalize_axes(axis, a.ndim))
    if where is None and type(ddof) is int and type(count) is int:
        return strong(total / (count - ddof if count > ddof else math.nan), dtype)
    freedom = _count("var", a, axis, keepdims, where, total.dtype) - ddof
    return strong(total / select(freedom > 0, freedom, math.nan), dtype)


def std(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: Any = None,
) -> Array:
    """Compute the standard deviation, which is the square root of `var`.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        dtype: The dtype of the result. By default integers give a float.
        out: Must be None, since arrays are immutable.
        ddof: The divisor is the number of elements less this. Pass 1 for an estimate from a sample.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts with the
            input.
        where: Booleans that say which elements take part.
        mean: The mean, if it is known already, with the reduced axes kept.
        correction: Another name for `ddof`.

    Returns:
        An array with the shape of `a`, less the reduced axes.

    Examples:
        >>> jnp.std(jnp.array([1.0, 5.0]))
        Array(2., dtype=float32)
    """
    return sqrt(
        var(a, axis, dtype, out, ddof, keepdims, where=where, mean=mean, correction=correction)
    )


def average(
    a: ArrayLike,
    axis: Axis = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Any:
    """The weighted mean, and with `returned` the sum of the weights too."""
    if weights is None:
        a = as_array("average", a)
        out = mean(a, axis, keepdims=keepdims)
        total = _count("average", a, axis, keepdims, None, out.dtype)
    else:
        a, weights = promote("average", a, weights, lift=TO_INEXACT)
        axes = normalize_axes(axis, a.ndim)
        if weights.shape != a.shape:
            if axis is None or weights.shape != tuple(a.shape[d] for d in axes):
                problem = f"Weights of shape {weights.shape} do not fit axis {axis} of {a.shape}."
                raise ValueError(explain(problem, "Give them the shape of the array or the axes."))
            weights = weights.transpose(sorted(range(len(axes)), key=axes.__getitem__))
            weights = reshape(weights, [n if d in axes else 1 for d, n in enumerate(a.shape)])
        total = sum(weights, axes, keepdims=keepdims)
        out = sum(a * weights, axes, keepdims=keepdims) / total
    return (out, broadcast_to(total, out.shape)) if returned else out


def _running(name: str, accumulate: Any, a: ArrayLike, axis: Any, dtype: Any, out: None) -> Value:
    reject_out(name, out)
    a, axis = axis_or_flat(as_array(name, a), axis)
    if dtype is None and a.dtype != dtypes.bool_:
        return accumulate(strong(a), axis)
    dtype = requested_dtype(dtype, int)
    counting = dtypes.canonicalize(int) if dtype == dtypes.bool_ else dtype
    return strong(accumulate(strong(strong(a, dtype), counting), axis), dtype)


def cumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """Compute the running sum along an axis.

    Args:
        a: The array.
        axis: The axis to run along. With None, the array is flattened first.
        dtype: The dtype in which to compute, and that of the result.
        out: Must be None, since arrays are immutable.

    Returns:
        An array whose element `i` is the sum of the elements up to and including `i`.

    Examples:
        >>> jnp.cumsum(jnp.array([1, 2, 3]))
        Array([1, 3, 6], dtype=int32)
    """
    return _running("cumsum", cumulative.cumsum, a, axis, dtype, out)


def cumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """The running product."""
    return _running("cumprod", cumulative.cumprod, a, axis, dtype, out)


def _from_identity(accumulate: Any, identity: int | None, x: Value, axis: Any, dtype: Any) -> Value:
    if x.ndim == 0 or (axis is None and x.ndim > 1):
        problem = f"Cannot accumulate an array of shape {x.shape} along axis {axis}."
        raise ValueError(explain(problem, "Pass a vector, or name the axis."))
    out, axis = axis_or_flat(accumulate(x, axis, dtype), axis)
    return out if identity is None else pad_in_dim(out, identity, axis, (1, 0, 0))


def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:
    """The running sum, which may start with a 0. Narrow integers are widened."""
    x = as_array("cumulative_sum", x)
    return _from_identity(
        cumsum, 0 if include_initial else None, x, axis, _total_dtype(x, dtype, True)
    )


def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:
    """The running product, which may start with a 1."""
    x = as_array("cumulative_prod", x)
    return _from_identity(cumprod, 1 if include_initial else None, x, axis, dtype)


def minmax(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """The minimum and the maximum. `initial` is one value for both, or a pair."""
    first, second = initial if isinstance(initial, tuple) else (initial, initial)
    return min(a, axis, out, keepdims, first, where), max(a, axis, out, keepdims, second, where)
