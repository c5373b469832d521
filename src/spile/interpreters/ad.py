"""Rules for differentiation."""

from __future__ import annotations

import functools
from typing import Any

from spile._impl.api.protocol.tables import primitive_jvps, primitive_transposes
from spile._impl.ir.avals import get_aval
from spile._impl.trace.basic import add_any as add_jaxvals
from spile._impl.trace.basic import add_any_p as add_jaxvals_p
from spile._impl.trace.basic import instantiate_zeros
from spile._impl.trace.basic import zeros as zeros_like_aval
from spile._impl.trace.core import Primitive, Rule, Value
from spile._impl.trace.rules import (
    UndefinedPrimal,
    Zero,
    is_undefined_primal,
)
from spile._impl.transforms.jvp import JVPTrace, JVPTracer

__all__ = [
    "JVPTrace",
    "JVPTracer",
    "UndefinedPrimal",
    "Zero",
    "add_jaxvals",
    "add_jaxvals_p",
    "add_tangents",
    "defbilinear",
    "defjvp",
    "defjvp2",
    "deflinear",
    "deflinear2",
    "get_primitive_transpose",
    "instantiate_zeros",
    "is_undefined_primal",
    "primitive_jvps",
    "primitive_transposes",
    "zeros_like_aval",
]


def get_primitive_transpose(p: Primitive) -> Rule:
    """The transpose rule of a primitive."""
    return primitive_transposes[p]


def add_tangents(x: Value, y: Value) -> Value:
    """The sum of two tangents, either of which may be `Zero`."""
    return y if type(x) is Zero else x if type(y) is Zero else add_jaxvals(x, y)


def _define_sum(primitive: Primitive, terms: tuple[Rule | None, ...], with_result: bool) -> None:
    def jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Value, Value]:
        result = primitive.bind(*primals, **params)
        known = (result, *primals) if with_result else primals
        parts = [
            term(tangent, *known, **params)
            for term, tangent in zip(terms, tangents)
            if term is not None and type(tangent) is not Zero
        ]
        zero = Zero(get_aval(result).to_tangent_aval())
        return result, functools.reduce(add_tangents, parts, zero)

    primitive_jvps[primitive] = jvp


def defjvp(primitive: Primitive, *jvprules: Rule | None) -> None:
    """The derivative as a sum, with `rule(tangent, *operands, **params)` or None per operand."""
    _define_sum(primitive, jvprules, with_result=False)


def defjvp2(primitive: Primitive, *jvprules: Rule | None) -> None:
    """Like `defjvp`, with rules `rule(tangent, result, *operands, **params)`."""
    _define_sum(primitive, jvprules, with_result=True)


def deflinear2(primitive: Primitive, transpose_rule: Rule) -> None:
    """Declare a primitive linear. The rule, `(cotangent, *operands, **params)`, gives a list."""

    def jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Value, Value]:
        filled = map(instantiate_zeros, tangents)
        return primitive.bind(*primals, **params), primitive.bind(*filled, **params)

    primitive_jvps[primitive], primitive_transposes[primitive] = jvp, transpose_rule


def deflinear(primitive: Primitive, transpose_rule: Rule) -> None:
    """Like `deflinear2`, with a rule that takes no operands."""
    deflinear2(primitive, lambda cotangent, *_, **params: transpose_rule(cotangent, **params))


def defbilinear(prim: Primitive, lhs_rule: Rule, rhs_rule: Rule) -> None:
    """Declare a product. Each rule, `(cotangent, x, y, **params)`, gives one factor's cotangent."""

    def transpose(cotangent: Value, x: Value, y: Value, **params: Any) -> list[Value]:
        return [
            rule(cotangent, x, y, **params) if is_undefined_primal(factor) else None
            for rule, factor in ((lhs_rule, x), (rhs_rule, y))
        ]

    defjvp(
        prim,
        lambda tangent, x, y, **params: prim.bind(tangent, y, **params),
        lambda tangent, x, y, **params: prim.bind(x, tangent, **params),
    )
    primitive_transposes[prim] = transpose
