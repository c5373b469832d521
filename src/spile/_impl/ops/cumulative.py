"""Running sums, products and extremes along one axis."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.base.faults import NON_FINITE
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.sizes import is_static
from spile._impl.ops.compare import eq, select
from spile._impl.ops.control.scan import bind_scan
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.elementwise import add, mul
from spile._impl.ops.indexing import take_along
from spile._impl.ops.pointwise import REALS, named
from spile._impl.ops.shape import pad_in_dim, positions_along
from spile._impl.ops.zero_signs import order_zeros
from spile._impl.trace import checks
from spile._impl.trace.basic import accumulator_dtype, move_axis, zeros
from spile._impl.trace.core import Primitive, Rule, Value
from spile._impl.trace.declare import primitive
from spile._impl.transforms.forms import stage
from spile._native import Array

_LONGEST_RUN = 4096  # Terms that are added one by one in their own precision.


def shifted(x: Value, distance: int, fill: int, axis: int, reverse: bool = False) -> Value:
    """Move elements in the direction of accumulation, dropping those that pass the end."""
    step = -distance if reverse else distance
    return pad_in_dim(x, fill, axis, (step, -step, 0))


def _cumulation(
    name: str,
    operation: str,
    accepted: Collection[DType],
    ufunc: np.ufunc,
    tangent: Rule,
    **rules: Any,
) -> Primitive:
    def result_type(x: ShapedArray, *, axis: int, reverse: bool) -> ShapedArray:
        checks.require_dtype(name, x.dtype, accepted)
        checks.require_distinct_axes(name, [axis], x.ndim, ValueError)
        return x

    def reference(x: np.ndarray, *, axis: int, reverse: bool) -> np.ndarray:
        flipped = axis if reverse else ()
        x = np.flip(x, flipped)
        wide = accumulator_dtype(x.dtype)
        if wide == x.dtype and operation == "add" and x.shape[axis] > _LONGEST_RUN:
            wide = np.result_type(wide, np.longdouble) if wide in dtypes.INEXACT else wide
        running = ufunc.accumulate(x, axis, wide)
        running = order_zeros(
            running, ufunc, lambda marks: np.logical_or.accumulate(marks(x), axis)
        )
        return np.flip(running, flipped).astype(x.dtype, copy=False)

    def jvp(primals: Sequence[Value], tangents: Sequence[Value], **params: Any) -> Any:
        out = declared.bind(*primals, **params)
        return out, tangent(*tangents, out, *primals, **params) if out.size != 0 else tangents[0]

    def batch(args: Sequence[Value], axes: Sequence[int], *, axis: int, reverse: bool) -> Any:
        return declared.bind(*args, axis=axis + (axis >= axes[0]), reverse=reverse), axes[0]

    rules |= {"result_type": result_type, "reference": reference, "jvp": jvp, "batch": batch}
    declared = primitive(name)(type(name, (), {"cumulation": operation, **rules}))
    return declared


def _product_tangent(t: Value, out: Value, x: Value, axis: int, reverse: bool) -> Value:
    """Solve `d[i] = x[i] * d[i - 1] + out[i - 1] * t[i]` by doubling, so that nothing divides."""
    total, factor, distance = mul(t, shifted(out, 1, 1, axis, reverse)), x, 1
    if not is_static(get_aval(x).shape[axis]):
        return _recurrence(factor, total, axis, reverse)
    while distance < get_aval(x).shape[axis]:
        total = add(total, mul(factor, shifted(total, distance, 0, axis, reverse)))
        factor = mul(factor, shifted(factor, distance, 1, axis, reverse))
        distance *= 2
    return total


def _recurrence(factors: Value, terms: Value, axis: int, reverse: bool) -> Value:
    """`d[i] = factors[i] * d[i - 1] + terms[i]` step by step, for an axis of symbolic length."""
    factors, terms = (move_axis(x, axis, 0) for x in (factors, terms))
    row = terms.aval.update(terms.shape[1:])
    body = stage(lambda last, factor, term: [add(mul(factor, last), term)] * 2, [row] * 3)
    options = {"length": terms.shape[0], "reverse": reverse, "unroll": 1}
    return move_axis(bind_scan(body, [zeros(row), factors, terms], 0, 1, **options)[1], 0, axis)


def _extreme_tangent(t: Value, out: Value, x: Value, axis: int, reverse: bool) -> Value:
    """The tangent of the latest element that equals the running extreme."""
    shape = get_aval(x).shape
    positions = positions_along(shape, axis)
    start = convert_element_type(shape[axis] - 1 if reverse else 0, positions.dtype)
    records = select(eq(x, out), positions, start)
    return take_along(t, (cummin if reverse else cummax)(records, axis, reverse), axis)


cumsum_p = _cumulation(
    "cumsum",
    "add",
    dtypes.NUMBERS,
    np.add,
    lambda t, out, x, axis, reverse: cumsum(t, axis, reverse),
    transpose=lambda ct, x, *, axis, reverse: [cumsum(ct, axis, not reverse)],
    passes_on=NON_FINITE,
    is_partwise=True,
)
cumprod_p = _cumulation("cumprod", "mul", dtypes.NUMBERS, np.multiply, _product_tangent)
cummax_p = _cumulation("cummax", "max", REALS, np.maximum, _extreme_tangent, can_make=())
cummin_p = _cumulation("cummin", "min", REALS, np.minimum, _extreme_tangent, can_make=())


def _function(declared: Primitive, what: str) -> Callable[..., Array]:
    def function(operand: Value, axis: int = 0, reverse: bool = False) -> Array:
        return declared.bind(operand, axis=int(axis), reverse=bool(reverse))

    return named(function, declared.name, f"The running {what}, from the end if `reverse`.")


cumsum: Callable[..., Array] = _function(cumsum_p, "sum")
cumprod = _function(cumprod_p, "product")
cummax = _function(cummax_p, "maximum")
cummin = _function(cummin_p, "minimum")
