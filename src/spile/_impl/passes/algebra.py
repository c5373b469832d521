"""Rewrites of arithmetic. Exact unless they say so, but for NaN payloads and zero tangents."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.config import settings
from spile._impl.ops.compare import eq, select, select_n_p
from spile._impl.ops.convert import convert_element_type_p
from spile._impl.ops.elementwise import (
    abs,
    abs_p,
    add,
    add_p,
    div,
    div_p,
    mul,
    mul_p,
    neg,
    neg_p,
    sub,
    sub_p,
)
from spile._impl.ops.transcendental import exp2, pow_p, sqrt
from spile._impl.passes.rewrite import ELEMENTWISE, Graph, rule
from spile._impl.trace.basic import add_any_p, broadcast_in_dim_p, broadcast_to, reshape
from spile._impl.trace.core import Primitive, Value, literal


def joint_shape(*operands: Value) -> tuple[Any, ...]:
    shapes = [x.aval.shape for x in operands if x.aval.ndim]
    return tuple(next((n for n in axis if n != 1), 1) for axis in zip(*shapes, strict=True))


def equals(graph: Graph, x: Value, number: float) -> bool:
    """Whether `x` is real and known to be exactly `number`, with the same sign if that is zero."""
    value = graph.scalar(x)
    if value is None or x.aval.dtype not in dtypes.FLOATS | dtypes.INTEGERS or value != number:
        return False
    return x.aval.dtype in dtypes.INTEGERS or math.copysign(1, value) == math.copysign(1, number)


def is_zero(graph: Graph, x: Value) -> bool:
    value = graph.scalar(x)
    return value is not None and x.aval.dtype in dtypes.NUMBERS and bool(value == 0)


@rule(ELEMENTWISE)
def compute_before_broadcast(
    graph: Graph, primitive: Primitive, *args: Value, **params: Any
) -> Value:
    """Elementwise primitives broadcast by themselves, and then do no more work than is needed."""
    spreads = [graph.producer(x, broadcast_in_dim_p) for x in args]
    if not any(spreads):
        return None
    narrow = list(args)
    for k, spread in enumerate(spreads):
        if spread:
            (source,), dimensions = spread.args, spread.params["broadcast_dimensions"]
            extents = dict(zip(dimensions, source.aval.shape, strict=True))
            shape = [extents.get(axis, 1) for axis in range(args[k].aval.ndim)]
            narrow[k] = reshape(source, shape if source.aval.size != 1 else ())
    return broadcast_to(primitive.bind(*narrow, **params), joint_shape(*args))


@rule(mul_p)
def multiply_by_one(graph: Graph, x: Value, y: Value) -> Value:
    for factor, other in ((x, y), (y, x)):
        if equals(graph, factor, 1):
            return other
        if equals(graph, factor, -1):
            return neg(other)
    return None


@rule(div_p)
def divide_by_power_of_two(graph: Graph, x: Value, y: Value) -> Value:
    value = graph.scalar(y)
    if value is None or y.aval.dtype not in (dtypes.float32, dtypes.float64):
        return None
    mantissa, exponent = math.frexp(value)
    if mantissa not in (0.5, -0.5) or not -100 <= exponent <= 100:
        return None
    return mul(x, literal(1 / value, y.aval.dtype))


@rule(div_p)
def divide_by_reciprocal(graph: Graph, x: Value, y: Value) -> Value:
    """Inexact, so only with fast math: one division for a divisor that many elements share."""
    if not settings().spile_fast_math or x.aval.dtype not in dtypes.FLOATS:
        return None
    is_shared = y.aval.size == 1 and (x.aval.size != 1 or graph.scalar(y) is not None)
    if equals(graph, x, 1) or not (is_shared or (y.aval.shape != joint_shape(x, y))):
        return None
    return mul(x, div(literal(1, y.aval.dtype), y))


@rule(pow_p)
def power_by_arithmetic(graph: Graph, x: Value, y: Value) -> Value:
    """The powers that need no logarithm. They may round otherwise, and within the same bound."""
    if x.aval.dtype not in dtypes.FLOATS:
        return None
    if equals(graph, x, 2):
        return broadcast_to(exp2(y), joint_shape(x, y))
    if equals(graph, y, 0.5):  # At -0 and at minus infinity, a power is not a square root.
        return select(eq(x, -math.inf), math.inf, abs(sqrt(x)))
    return mul(x, x) if equals(graph, y, 2) else div(1, x) if equals(graph, y, -1) else None


@rule(add_p)
def add_zero(graph: Graph, x: Value, y: Value) -> Value:
    """Adding 0.0 would turn -0.0 into 0.0, so among floats only -0.0 can be dropped."""
    return x if equals(graph, y, -0.0) else y if equals(graph, x, -0.0) else None


@rule(sub_p)
def subtract_zero(graph: Graph, x: Value, y: Value) -> Value:
    return x if equals(graph, y, 0.0) else None


@rule(add_any_p)
def add_zero_tangent(graph: Graph, x: Value, y: Value) -> Value:
    return x if is_zero(graph, y) else y if is_zero(graph, x) else None


@rule(add_any_p)
def double_tangent(graph: Graph, x: Value, y: Value) -> Value:
    """The two halves of a square's derivative. Exact, unless each half is subnormal."""
    first, second = _scaling(graph, x), _scaling(graph, y)
    if first is None or second is None or x.aval.dtype not in dtypes.FLOATS:
        return None
    (scaled, factor), (other, other_factor) = first, second
    is_twice = graph.same(scaled, other) and factor == other_factor and 0 < np.abs(factor) <= 1
    return mul(scaled, literal(2 * factor, x.aval.dtype)) if is_twice else None


def _scaling(graph: Graph, x: Value) -> tuple[Value, np.ndarray] | None:
    """The array and the known number that `x` is the product of."""
    product = graph.producer(x, mul_p)
    for factor, other in (product.args, product.args[::-1]) if product else ():
        if (value := graph.scalar(factor)) is not None and other.aval.shape == x.aval.shape:
            return other, value
    return None


@rule(add_p, add_any_p)
def add_negated(graph: Graph, x: Value, y: Value) -> Value:
    for term, other in ((y, x), (x, y)):
        if negated := graph.producer(term, neg_p):
            return sub(other, *negated.args)
    return None


@rule(sub_p)
def subtract_negated(graph: Graph, x: Value, y: Value) -> Value:
    negated = graph.producer(y, neg_p)
    return negated and add(x, *negated.args)


@rule(neg_p)
def negate_twice(graph: Graph, x: Value) -> Value:
    negated = graph.producer(x, neg_p)
    return negated and negated.args[0]


@rule(abs_p)
def magnitude_of_negated(graph: Graph, x: Value) -> Value:
    negated = graph.producer(x, neg_p)
    return negated and abs(*negated.args)


@rule(convert_element_type_p)
def convert_to_same(graph: Graph, x: Value, *, new_dtype: Any, weak_type: bool) -> Value:
    """Weak types have done their work once the program is traced."""
    return x if x.aval.dtype == new_dtype else None


@rule(select_n_p)
def select_known(graph: Graph, which: Value, *cases: Value) -> Value:
    value = graph.scalar(which)
    if value is None:
        return None
    return broadcast_to(cases[min(max(int(value), 0), len(cases) - 1)], joint_shape(which, *cases))


@rule(select_n_p)
def select_same(graph: Graph, which: Value, *cases: Value) -> Value:
    if all(graph.same(case, cases[0]) for case in cases):
        return broadcast_to(cases[0], joint_shape(which, *cases))
    return None
