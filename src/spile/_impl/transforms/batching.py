"""Vectorization. A value that is the same for the whole batch is never wrapped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from spile._impl.base.pickling import Constant
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval, mapped_aval, unmapped_aval
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.trace.basic import batch_at
from spile._impl.trace.core import NamedAxis, Primitive, Rule, Trace, Tracer, Value, using_trace
from spile._impl.trace.native import NativeTrace
from spile._impl.trace.rules import AxisData, fancy_primitive_batchers
from spile._impl.transforms.forms import FlatFunction, Staged, cached_form, call_jaxpr, stage
from spile._impl.transforms.masks import Mask, union
from spile._native import current_trace, swap_trace

Axis = int | None


class _Unnamed(Constant):
    def __repr__(self) -> str:
        return "<unnamed axis>"


no_axis_name = _Unnamed()


def batched_mask(axes: Iterable[Axis]) -> Mask:
    return tuple(axis is not None for axis in axes)


class BatchTracer(Tracer):
    __slots__ = ("batch_dim", "val")
    _trace: BatchTrace

    def __init__(self, trace: BatchTrace, val: Value, batch_dim: int) -> None:
        self._trace, self.val, self.batch_dim = trace, val, batch_dim
        self.aval = mapped_aval(trace.axis_data.size, batch_dim, get_aval(val))

    def _describe(self) -> str:
        return f"a batch of {self._trace.axis_data.size} values of type {self.aval.str_short()}"


class BatchTrace(NativeTrace):
    """Traces with the very same `axis_data` share their tracers, which closures may hold."""

    def __init__(self, parent: Trace, axis_data: AxisData) -> None:
        self.nest_in(parent)
        self.runs_at_once = parent.runs_at_once
        self.axis_data = axis_data
        if axis_data.name is not no_axis_name:
            self.axes = (*self.axes, NamedAxis(axis_data.name, axis_data.size))

    def wrap(self, x: Value, axis: Axis) -> Value:
        return x if axis is None else BatchTracer(self, x, axis)

    def unwrap(self, args: Sequence[Value]) -> tuple[list[Value], list[Axis]]:
        values, axes = [], []
        for x in args:
            ours = type(x) is BatchTracer and x._trace.axis_data is self.axis_data
            values.append(x.val if ours else x)
            axes.append(x.batch_dim if ours else None)
        return values, axes

    def process_native(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        values, axes = self.unwrap(args)
        rule = fancy_primitive_batchers.get(primitive)
        outer = swap_trace(self.parent)
        try:
            if rule is not None:
                out, axis = rule(self.axis_data, tuple(values), tuple(axes), **params)
            elif any(batched_mask(axes)):
                problem = f"Batching rule for '{primitive.name}' not implemented."
                raise NotImplementedError(explain(problem, "Use lax.map, or register a rule."))
            else:
                return self.parent.process_native(primitive, args, params)
        finally:
            swap_trace(outer)
        if primitive.multiple_results:
            return [self.wrap(*pair) for pair in zip(out, axis, strict=True)]
        return self.wrap(out, axis)


def batch_call(
    function: FlatFunction, axis_data: AxisData, args: Sequence[Value], axes: Sequence[Axis]
) -> tuple[list[Value], list[Axis]]:
    """The results for the whole batch, and where each has its batch axis."""
    trace = BatchTrace(current_trace(), axis_data)
    try:
        with using_trace(trace):
            results = function(*[trace.wrap(*pair) for pair in zip(args, axes, strict=True)])
    finally:
        trace.ended = True
    return trace.unwrap(results)


def align_batch(
    axis_data: AxisData,
    values: Sequence[Value],
    axes: Sequence[Axis],
    batched: Sequence[bool],
    destination: int = 0,
) -> list[Value]:
    """Give each value in `batched` a batch axis at `destination`."""
    return [
        batch_at(x, axis, axis_data.size, destination) if flag else x
        for x, axis, flag in zip(values, axes, batched, strict=True)
    ]


def axes_at(batched: Iterable[bool], destination: int = 0) -> tuple[Axis, ...]:
    return tuple(destination if flag else None for flag in batched)


@cached_form
def batch_jaxpr(
    closed: ClosedJaxpr,
    axis_data: AxisData,
    axes: tuple[Axis, ...],
    instantiate: Mask | None = None,
    destination: int = 0,
) -> tuple[Staged, tuple[Axis, ...]]:
    """The vectorized jaxpr, and the batch axes of its outputs.

    Given `instantiate`, at least those outputs are batched, and all that are at `destination`.
    """
    out_axes: list[Axis] = []

    def batched(*args: Value) -> list[Value]:
        results, found = batch_call(lambda *xs: call_jaxpr(closed, *xs), axis_data, args, axes)
        if instantiate is None:
            out_axes.extend(found)
            return results
        mask = union(batched_mask(found), instantiate)
        out_axes.extend(axes_at(mask, destination))
        return align_batch(axis_data, results, found, mask, destination)

    pairs = zip(axes, closed.in_avals, strict=True)
    staged = stage(batched, [unmapped_aval(axis_data.size, axis, aval) for axis, aval in pairs])
    return staged, tuple(out_axes)


def register_nested_batcher(primitive: Primitive, rule: Rule) -> None:
    """Register the rule of a higher-order primitive, whose jaxprs may refer to a named axis."""

    def fancy_rule(axis_data: AxisData, args: Any, axes: Any, /, **params: Any) -> Any:
        if axis_data.name is not no_axis_name or any(batched_mask(axes)):
            return rule(axis_data, args, axes, **params)
        results = primitive.bind(*args, **params)
        return results, [None] * len(results)

    fancy_primitive_batchers[primitive] = fancy_rule
