"""Fitting a nested jaxpr to operands that vary over more mesh axes than it was traced for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from spile._impl.ir.avals import ShapedArray, Varying, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.trace.core import Value
from spile._impl.trace.varying import pvary
from spile._impl.transforms.forms import cached_form, call_jaxpr, stage

Types = tuple[Varying, ...]


def varying(avals: Iterable[ShapedArray]) -> Types:
    return tuple(aval.varying for aval in avals)


def joined(*types: Iterable[Varying]) -> Types:
    return tuple(frozenset().union(*each) for each in zip(*types, strict=True))


def operand_types(args: Sequence[Value], declared: Iterable[ShapedArray]) -> Types:
    return joined(varying(map(get_aval, args)), varying(declared))


def raise_operands(args: Sequence[Value], types: Types) -> list[Value]:
    return [pvary(x, axes) for x, axes in zip(args, types, strict=True)]


@cached_form
def retype(closed: ClosedJaxpr, inputs: Types, leading_outputs: Types = ()) -> ClosedJaxpr:
    """The same program with these inputs, whose first outputs vary over at least these axes."""
    count = len(leading_outputs)
    outputs = varying(closed.out_avals[:count])
    if varying(closed.in_avals) == inputs and joined(outputs, leading_outputs) == outputs:
        return closed

    def retyped(*args: Value) -> list[Value]:
        results = call_jaxpr(closed, *args)
        return raise_operands(results[:count], leading_outputs) + results[count:]

    avals = [aval.update(varying=axes) for aval, axes in zip(closed.in_avals, inputs, strict=True)]
    return stage(retyped, avals).jaxpr


def vary_call(args: Sequence[Value], params: dict[str, Any], key: str = "jaxpr") -> Any:
    """The `vary` rule of a primitive that passes all its operands to the jaxpr `params[key]`."""
    types = operand_types(args, params[key].in_avals)
    return raise_operands(args, types), params | {key: retype(params[key], types)}


def retype_body(
    body: ClosedJaxpr, consts: Types, carry: Types, rows: Types = ()
) -> tuple[ClosedJaxpr, Types]:
    """A loop's body whose carry comes out as it went in, and the type of that carry."""
    while True:
        retyped = retype(body, consts + carry + rows, carry)
        returned = varying(retyped.out_avals[: len(carry)])
        if returned == carry:
            return retyped, carry
        carry = returned
