"""The rules that all elementwise primitives share, and the functions that bind them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.dtypes import DType
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.trace import checks
from spile._impl.trace.basic import add_any_p, batch_elementwise, broadcast_to
from spile._impl.trace.core import Primitive, Rule, Value, literal
from spile._impl.trace.declare import primitive
from spile._impl.trace.rules import Zero, zero_tangent
from spile._native import Array

F = TypeVar("F", bound=Callable[..., Any])
Unary = Callable[[ArrayLike], Array]
Binary = Callable[[ArrayLike, ArrayLike], Array]

REALS = dtypes.INTEGERS | dtypes.FLOATS
BITS = dtypes.INTEGERS | {dtypes.bool_}
_HOLDS: dict[type, Collection[DType]] = {
    int: dtypes.NUMBERS,
    float: dtypes.INEXACT,
    complex: dtypes.COMPLEXES,
}


def pointwise(
    name: str,
    accepted: Collection[DType],
    reference: Rule,
    *partials: Rule | None,
    result_dtype: Callable[[DType], DType] | None = None,
    **rules: Any,
) -> Primitive:
    """Declare an elementwise primitive whose operands share one of the `accepted` dtypes.

    `partials[i](t, y, *operands, **params)` is what a tangent `t` of operand i adds to that of the
    result `y`. One that is None or left out adds nothing. `rules` are as in `@primitive`.
    """

    def result_type(x: ShapedArray, *others: ShapedArray, **params: Any) -> ShapedArray:
        if x.dtype not in accepted:
            checks.require_dtype(name, x.dtype, accepted)
        for other in others:
            if other is not x:
                x = _joint_type(name, x, other)
        if result_dtype is None:
            return x
        dtype = result_dtype(x.dtype)
        return ShapedArray(x.shape, dtype, x.weak_type and dtype != dtypes.bool_)

    def jvp(primals: Sequence[Value], tangents: Sequence[Value], **params: Any) -> Any:
        y = declared.bind(*primals, **params)
        total = None
        for partial, tangent in zip(partials, tangents, strict=False):
            if partial is not None and type(tangent) is not Zero:
                term = partial(tangent, y, *primals, **params)
                total = term if total is None else add_any_p.bind(total, term)
        return y, zero_tangent(y) if total is None else broadcast_to(total, y.aval.shape)

    def batch(args: Sequence[Value], axes: Sequence[int | None], **params: Any) -> Any:
        return batch_elementwise(declared, args, axes, **params)

    shared = {"result_type": result_type, "reference": reference, "jvp": jvp, "batch": batch}
    shared["elementwise"] = "expand" not in rules  # type: ignore[assignment]
    declared = primitive(name)(type(name, (), shared | rules))
    return declared


def _joint_type(name: str, x: ShapedArray, y: ShapedArray) -> ShapedArray:
    if x.dtype != y.dtype:
        checks.require_same_dtype(name, x, y)
    weak_type = x.weak_type and y.weak_type
    if not y.ndim and weak_type is x.weak_type:
        return x
    if not x.ndim and weak_type is y.weak_type:
        return y
    return ShapedArray(checks.broadcast_shape(name, x, y), x.dtype, weak_type)


def constant_jvp(declared: Primitive, primals: Sequence[Value], **params: Any) -> Any:
    """The jvp of a primitive whose result does not vary smoothly with its operands."""
    y = declared.bind(*primals, **params)
    return y, zero_tangent(y)


def scalar_like(x: Value, value: Any) -> Value:
    """A literal of the type of `x`'s elements."""
    aval = get_aval(x)
    return literal(value, aval.dtype, aval.weak_type)


def adapt(operand: Value, partner: Value) -> Value:
    """A Python number takes the dtype of the operand that it meets, if that is of no lower kind."""
    holders = _HOLDS.get(type(operand))
    if holders is None:
        return operand
    dtype = get_aval(partner).dtype
    return literal(operand, dtype, True) if dtype in holders else operand


def unary(declared: Primitive, doc: str, name: str | None = None) -> Unary:
    def function(x: ArrayLike) -> Array:
        return declared.bind(x)

    return named(function, name or declared.name, doc)


def binary(declared: Primitive, doc: str, name: str | None = None) -> Binary:
    def function(x: ArrayLike, y: ArrayLike) -> Array:
        if type(y) in _HOLDS:
            y = adapt(y, x)
        if type(x) in _HOLDS:
            x = adapt(x, y)
        return declared.bind(x, y)

    return named(function, name or declared.name, doc)


def named(function: F, name: str, doc: str | None) -> F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function
