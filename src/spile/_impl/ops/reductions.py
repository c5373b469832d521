"""Reductions over whole axes. The sum, which transformations emit, is in `trace.basic`."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.dtypes import DType
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape, ShapedArray, get_aval
from spile._impl.ir.sizes import assume_nonnegative
from spile._impl.ops.bitwise import bitwise_or
from spile._impl.ops.compare import eq, ne, select
from spile._impl.ops.convert import convert_element_type, position_dtype
from spile._impl.ops.cumulative import cumprod, shifted
from spile._impl.ops.elementwise import div, mul
from spile._impl.ops.pointwise import BITS, named
from spile._impl.ops.shape import broadcasted_iota, expand_dims
from spile._impl.ops.zero_signs import order_zeros
from spile._impl.trace import checks
from spile._impl.trace.basic import (
    Axes,
    accumulator_dtype,
    batch_reduction,
    broadcast_in_dim,
    reduce_sum,
    reduction_type,
    reshape,
    transpose,
    without,
)
from spile._impl.trace.core import Primitive, Rule, Value, to_array
from spile._impl.trace.declare import primitive
from spile._impl.trace.rules import zero_tangent
from spile._native import Array


def lowest(dtype: DType) -> Any:
    """The identity of `max`, as a Python number."""
    if dtype in dtypes.INTEGERS:
        return int(np.iinfo(dtype).min)
    return False if dtype == dtypes.bool_ else -dtypes.infinity(dtype)


def highest(dtype: DType) -> Any:
    """The identity of `min`, as a Python number."""
    if dtype in dtypes.INTEGERS:
        return int(np.iinfo(dtype).max)
    return True if dtype == dtypes.bool_ else dtypes.infinity(dtype)


def require_elements(name: str, shape: Shape, axes: Axes) -> None:
    if not assume_nonnegative(*[shape[axis] - 1 for axis in axes]):
        problem = f"zero-size array to reduction operation {name} which has no identity"
        raise ValueError(explain(problem, "Pass `initial`, or reduce axes that are not empty."))


def _reduction(
    name: str, accepted: Collection[DType], reference: Rule, tangent: Rule | None, **rules: Any
) -> Primitive:
    """`tangent(t, out, x, axes)` is the tangent of the result `out`."""

    def result_type(x: ShapedArray, *, axes: Axes, index_dtype: DType = None) -> ShapedArray:
        checks.require_dtype(name, x.dtype, accepted)
        out = reduction_type(name, x, axes)
        if index_dtype is None:
            return out
        checks.require_dtype(f"The result of {name}", index_dtype, dtypes.INTEGERS)
        require_elements(name, x.shape, axes)
        if index_dtype == dtypes.int32:
            length = math.prod(x.shape[axis] for axis in axes)
            checks.require_int32_positions(name, length, "Turn on jax_enable_x64.")
        return ShapedArray(out.shape, index_dtype)

    def jvp(primals: Sequence[Value], tangents: Sequence[Value], **params: Any) -> Any:
        out = declared.bind(*primals, **params)
        if tangent is None or get_aval(primals[0]).size == 0:
            return out, zero_tangent(out)
        return out, tangent(*tangents, out, *primals, **params)

    def batch(args: Sequence[Value], batch_axes: Sequence[int], **params: Any) -> Any:
        return batch_reduction(declared, args, batch_axes, **params)

    rules |= {"result_type": result_type, "reference": reference, "jvp": jvp, "batch": batch}
    declared = primitive(name)(type(name, (), rules))
    return declared


def _product(x: np.ndarray, *, axes: Axes) -> np.ndarray:
    return np.multiply.reduce(x, axes, accumulator_dtype(x.dtype)).astype(x.dtype)


def _extreme(ufunc: np.ufunc, identity: Callable[[DType], Any]) -> Rule:
    def reference(x: np.ndarray, *, axes: Axes) -> np.ndarray:
        out = ufunc.reduce(x, axes, initial=x.dtype.type(identity(x.dtype)))
        return order_zeros(out, ufunc, lambda marks: marks(x).any(axes))

    return reference


def merge_axes(x: Value, axes: Axes) -> Value:
    """Make `axes` into one, which comes last."""
    shape = get_aval(x).shape
    x = transpose(x, (*without(range(len(shape)), axes), *axes))
    return reshape(x, (*without(shape, axes), math.prod(shape[axis] for axis in axes)))


def _product_tangent(t: Value, out: Value, x: Value, axes: Axes) -> Value:
    x, last = merge_axes(x, axes), out.ndim
    before = shifted(cumprod(x, last), 1, 1, last)
    after = shifted(cumprod(x, last, reverse=True), 1, 1, last, reverse=True)
    return reduce_sum(mul(merge_axes(t, axes), mul(before, after)), [last])


def _shared_tangent(t: Value, out: Value, x: Value, axes: Axes) -> Value:
    """The elements that tie for the extreme share its derivative."""
    tied = convert_element_type(eq(x, expand_dims(out, axes)), out.aval.dtype, out.aval.weak_type)
    return div(reduce_sum(mul(t, tied), axes), reduce_sum(tied, axes))


def _numbering(shape: Shape, axes: Axes, dtype: DType) -> Value:
    """Each element's row-major position within `axes`, which are in order."""
    sizes = [shape[axis] for axis in axes]
    numbers = reshape(broadcasted_iota(dtype, [math.prod(sizes)], 0), sizes)
    return broadcast_in_dim(numbers, shape, axes)


def _first_position(x: Value, extreme: Value, axes: Axes, dtype: DType) -> Value:
    """Where `x` first reaches `extreme`. If there is a NaN, that is the extreme."""
    aval = get_aval(x)
    reached = eq(x, expand_dims(extreme, axes))
    if aval.dtype in dtypes.INEXACT:
        reached = bitwise_or(reached, ne(x, x))
    return reduce_min(select(reached, _numbering(aval.shape, axes, dtype), highest(dtype)), axes)


def _first_tangent(t: Value, out: Value, x: Value, axes: Axes) -> Value:
    shape = get_aval(x).shape
    dtype = position_dtype(math.prod(shape[axis] for axis in axes))
    first = expand_dims(_first_position(x, out, axes, dtype), axes)
    return reduce_sum(select(eq(_numbering(shape, axes, dtype), first), t, 0), axes)


def _arg_extreme(name: str, search: Rule, reduce: Rule) -> Primitive:
    def reference(x: np.ndarray, *, axes: Axes, index_dtype: DType) -> np.ndarray:
        return search(x.astype("f4") if x.dtype in dtypes.SHORT_FLOATS else x, *axes).astype(
            index_dtype
        )

    def expand(x: Value, *, axes: Axes, index_dtype: DType) -> Value:
        wide = index_dtype if index_dtype.itemsize >= 4 else dtypes.int32
        return convert_element_type(_first_position(x, reduce(x, axes), axes, wide), index_dtype)

    return _reduction(name, dtypes.ALL - dtypes.COMPLEXES, reference, None, expand=expand)


def _logical(name: str, ufunc: np.ufunc) -> Primitive:
    def reference(x: np.ndarray, *, axes: Axes) -> np.ndarray:
        return ufunc.reduce(x, axes, x.dtype)

    return _reduction(f"reduce_{name}", BITS, reference, None, reduction=name)


def _function(
    declared: Primitive, doc: str, for_booleans: Primitive | None = None
) -> Callable[..., Array]:
    def function(operand: Value, axes: Sequence[int]) -> Array:
        if len(axes) == 0:
            return to_array(operand)
        if for_booleans is not None and get_aval(operand).dtype == dtypes.bool_:
            return for_booleans.bind(operand, axes=tuple(axes))
        return declared.bind(operand, axes=tuple(axes))

    return named(function, declared.name, doc)


_NUMBERS = dtypes.NUMBERS
_largest, _smallest = _extreme(np.maximum, lowest), _extreme(np.minimum, highest)

reduce_prod_p = _reduction("reduce_prod", _NUMBERS, _product, _product_tangent, reduction="mul")
reduce_max_p = _reduction(
    "reduce_max",
    _NUMBERS,
    _largest,
    _shared_tangent,
    reduction="max",
    can_make=(),
    passes_on=("nan",),
)
reduce_min_p = _reduction(
    "reduce_min", _NUMBERS, _smallest, _shared_tangent, reduction="min", can_make=()
)
reduce_and_p = _logical("and", np.bitwise_and)
reduce_or_p = _logical("or", np.bitwise_or)
reduce_xor_p = _logical("xor", np.bitwise_xor)

reduce_prod = _function(reduce_prod_p, "The product over `axes`.")
reduce_max = _function(reduce_max_p, "The maximum over `axes`. NaN wins.", reduce_or_p)
reduce_min = _function(reduce_min_p, "The minimum over `axes`. NaN wins.", reduce_and_p)
reduce_and = _function(reduce_and_p, "The bitwise AND over `axes`.")
reduce_or = _function(reduce_or_p, "The bitwise OR over `axes`.")
reduce_xor = _function(reduce_xor_p, "The bitwise XOR over `axes`.")

argmax_p = _arg_extreme("argmax", np.argmax, reduce_max)
argmin_p = _arg_extreme("argmin", np.argmin, reduce_min)

# Pooling: the same values as reduce_max and reduce_min, but the first of a tie has the derivative.
first_max_p = _reduction("first_max", _NUMBERS, _largest, _first_tangent, expand=reduce_max)
first_min_p = _reduction("first_min", _NUMBERS, _smallest, _first_tangent, expand=reduce_min)
first_max = _function(first_max_p, "The first maximum over `axes`.", reduce_or_p)
first_min = _function(first_min_p, "The first minimum over `axes`.", reduce_and_p)


def argmax(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The position of the first maximum along `axis`."""
    return argmax_p.bind(operand, axes=(axis,), index_dtype=dtypes.as_requested(index_dtype))


def argmin(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The position of the first minimum along `axis`."""
    return argmin_p.bind(operand, axes=(axis,), index_dtype=dtypes.as_requested(index_dtype))
