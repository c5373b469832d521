"""Forward-mode differentiation. A value whose tangent is known to be zero is never wrapped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.trace.basic import instantiate_zeros
from spile._impl.trace.core import Primitive, Trace, Tracer, Value, concrete_value, using_trace
from spile._impl.trace.native import NativeTrace
from spile._impl.trace.rules import Zero, primitive_jvps, zero_tangent
from spile._impl.trace.staging import note_operation
from spile._impl.trace.varying import pvary
from spile._impl.transforms.forms import FlatFunction, Staged, cached_form, call_jaxpr, stage
from spile._impl.transforms.masks import Mask
from spile._native import current_trace, swap_trace


def nonzero_mask(tangents: Iterable[Value]) -> Mask:
    return tuple(type(t) is not Zero for t in tangents)


class JVPTracer(Tracer):
    """A value together with its tangent, in forward mode."""

    __slots__ = ("primal", "tangent")

    def __init__(self, trace: JVPTrace, primal: Value, tangent: Value) -> None:
        self._trace, self.aval, self.primal, self.tangent = trace, get_aval(primal), primal, tangent

    def to_concrete_value(self) -> Value | None:
        return concrete_value(self.primal)


class JVPTrace(NativeTrace):
    """Forward mode: it applies the jvp rule of each primitive."""

    def __init__(self, parent: Trace) -> None:
        self.nest_in(parent)
        self.runs_at_once = parent.runs_at_once
        self.follows_operations = parent.follows_operations and not parent.is_foreign

    process_operation = note_operation

    def staged_values(self, values: Sequence[Value]) -> Any:
        parent: Any = self.parent
        return parent.staged_values([x.primal if self.owns(x) else x for x in values])

    def owns(self, x: Value) -> bool:
        return type(x) is JVPTracer and x._trace is self

    def wrap(self, primal: Value, tangent: Value) -> Value:
        if type(tangent) is Zero:
            return primal
        tracer = JVPTracer(self, primal, tangent)
        if tracer.aval.varying:
            tracer.tangent = pvary(tangent, tracer.aval.varying)
        return tracer if tracer.aval.dtype in dtypes.INEXACT else primal

    def unwrap(self, values: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        primals, tangents = [], []
        for x in values:
            ours = type(x) is JVPTracer and x._trace is self
            primals.append(x.primal if ours else x)
            tangents.append(x.tangent if ours else zero_tangent(x))
        return primals, tangents

    def process_native(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        outer = swap_trace(self.parent)
        try:
            if not any(map(self.owns, args)):
                return self.parent.process_native(primitive, args, params)
            rule = primitive_jvps.get(primitive)
            if rule is None:
                problem = f"Differentiation rule for '{primitive.name}' not implemented."
                fix = "Pass its operands through lax.stop_gradient, or use custom_jvp."
                raise NotImplementedError(explain(problem, fix))
            primals, tangents = self.unwrap(args)
            primal, tangent = rule(tuple(primals), tuple(tangents), **params)
        finally:
            swap_trace(outer)
        if primitive.multiple_results:
            return [self.wrap(*pair) for pair in zip(primal, tangent, strict=True)]
        return self.wrap(primal, tangent)


def jvp_call(
    function: FlatFunction,
    primals: Sequence[Value],
    tangents: Sequence[Value],
    aux: list[Value] | None = None,
) -> tuple[list[Value], list[Value]]:
    """Results and their tangents. What `function` appends to `aux` is replaced by its primal."""
    trace = JVPTrace(current_trace())
    try:
        with using_trace(trace):
            results = function(*[trace.wrap(*pair) for pair in zip(primals, tangents, strict=True)])
    finally:
        trace.ended = True
    if aux:
        aux[:] = [x.primal if trace.owns(x) else x for x in aux]
    return trace.unwrap(results)


# A differentiated jaxpr takes and returns each nonzero tangent right after its primal, so that the
# groups into which a loop divides its operands stay together.


def interleave(
    primals: Iterable[Value], tangents: Iterable[Value], nonzero: Iterable[bool]
) -> list[Value]:
    values = []
    for primal, tangent, present in zip(primals, tangents, nonzero, strict=True):
        values += [primal, instantiate_zeros(tangent)] if present else [primal]
    return values


def deinterleave(
    values: Iterable[Value], nonzero: Iterable[bool]
) -> tuple[list[Value], list[Value]]:
    remaining = iter(values)
    primals, tangents = [], []
    for present in nonzero:
        primals.append(next(remaining))
        tangents.append(next(remaining) if present else zero_tangent(primals[-1]))
    return primals, tangents


@cached_form
def jvp_jaxpr(closed: ClosedJaxpr, nonzero: Mask, instantiate: Mask) -> tuple[Staged, Mask]:
    """The interleaved derivative, and which outputs have a tangent: at least `instantiate`."""
    nonzero_out: list[bool] = []

    def differentiated(*args: Value) -> list[Value]:
        primals, tangents = jvp_call(
            lambda *xs: call_jaxpr(closed, *xs), *deinterleave(args, nonzero)
        )
        nonzero_out.extend(
            type(t) is not Zero or f for t, f in zip(tangents, instantiate, strict=True)
        )
        return interleave(primals, tangents, nonzero_out)

    avals = closed.in_avals
    staged = stage(differentiated, interleave(avals, [a.to_tangent_aval() for a in avals], nonzero))
    return staged, tuple(nonzero_out)
