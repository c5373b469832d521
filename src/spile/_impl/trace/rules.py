"""The tables of transformation rules, with JAX's signatures, and the markers they exchange."""

from __future__ import annotations

from typing import Any, NamedTuple

from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.sizes import Size
from spile._impl.trace.core import Primitive, Rule, Value

# rule(primals, tangents, **params) -> (primal_out, tangent_out). Tangents may be `Zero`.
primitive_jvps: dict[Primitive, Rule] = {}
# rule(cotangent, *args, **params) -> a value, `Zero` or None for each argument.
primitive_transposes: dict[Primitive, Rule] = {}
# rule(axis_data, args, axes, **params) -> (out, out_axis). Called even if no argument is batched.
fancy_primitive_batchers: dict[Primitive, Rule] = {}


class Zero:
    """A tangent or cotangent that is known to be zero."""

    __slots__ = ("aval",)

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"Zero({self.aval!r})"


def zero_tangent(primal: Value) -> Zero:
    return Zero(get_aval(primal).to_tangent_aval())


class UndefinedPrimal:
    """In a transpose rule, an argument in which the equation is linear."""

    __slots__ = ("aval",)

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"UndefinedPrimal({self.aval!r})"


def is_undefined_primal(x: Any) -> bool:
    """Whether an operand of a transpose rule is a linear one, whose cotangent is wanted."""
    return type(x) is UndefinedPrimal


class AxisData(NamedTuple):
    name: Any
    size: Size
    spmd_name: Any = None


def register_batcher(primitive: Primitive, rule: Rule) -> None:
    """Register `rule(args, axes, **params)`, which is skipped when no argument is batched."""

    def fancy_rule(axis_data: AxisData, args: Any, axes: Any, /, **params: Any) -> Any:
        if any(axis is not None for axis in axes):
            return rule(args, axes, **params)
        out = primitive.bind(*args, **params)
        return out, [None] * len(out) if primitive.multiple_results else None

    fancy_primitive_batchers[primitive] = fancy_rule
