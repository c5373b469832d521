"""Keeping callbacks quiet for the elements of a batch that did not take a path.

Batching a branch or a loop on a mapped predicate runs its code for every batch element. Before
that, the code is given a boolean `live`, which each primitive's `guard` rule carries down to the
callbacks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spile._impl.base import dtypes
from spile._impl.base.faults import active_checks
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation
from spile._impl.trace.core import Primitive, Trace, Tracer, Value, literal, using_trace
from spile._impl.trace.declare import builtin_primitives
from spile._impl.trace.native import NativeTrace
from spile._impl.transforms.forms import FlatFunction, cached_form, call_jaxpr, jaxpr_has, stage
from spile._native import current_trace

LIVE = ShapedArray((), dtypes.bool_)


class _GuardTrace(NativeTrace):
    def __init__(self, parent: Trace, live: Value) -> None:
        self.nest_in(parent)
        self.live = live

    def process_native(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        with using_trace(self.parent):
            if primitive.guard is None and active_checks():
                return _bind_harmlessly(self.live, primitive, args, params)
            if primitive.guard is None:
                return self.parent.process_native(primitive, args, params)
            return primitive.guard(self.live, *args, **params)


def _bind_harmlessly(
    live: Value, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
) -> Any:
    """An idle batch element computes on values in which no check finds a fault."""

    def replaced(x: Value, filler: float, kinds: frozenset[Any]) -> Value:
        aval = get_aval(x)
        if aval.dtype not in kinds or not isinstance(x, Tracer):
            return x
        idle = literal(filler, aval.dtype, aval.weak_type)
        return builtin_primitives["select_n"].bind(live, idle, x)

    name = primitive.name if primitive.is_builtin else ""
    if name in ("gather", "scatter"):
        first = len(args) - len(params["axes"])
        starts = [replaced(x, 0, dtypes.INTEGERS) for x in args[first:]]
        return primitive.bind(*args[:first], *starts, **params)
    if primitive.element or primitive.multiple_results or primitive.transparent:
        return primitive.bind(*args, **params)
    kinds = dtypes.NUMBERS if name in ("div", "rem") else dtypes.INEXACT
    result = primitive.bind(*[replaced(x, 1, kinds) for x in args], **params)
    return replaced(result, 1, dtypes.INEXACT)


def call_guarded(live: Value, function: FlatFunction, *args: Value) -> Any:
    with using_trace(_GuardTrace(current_trace(), live)):
        return function(*args)


def _is_skippable(eqn: Equation) -> bool:
    return eqn.primitive.guard is not None and not any(eqn.subjaxprs())


def _may_become_skippable(eqn: Equation) -> bool:
    return _is_skippable(eqn) or eqn.primitive.stage is not None


def needs_guard(closed: ClosedJaxpr, differentiated: bool = False) -> bool:
    """Once `differentiated`, any custom derivative rule may turn out to hold a callback."""
    if active_checks():
        return True
    return jaxpr_has(closed, _may_become_skippable if differentiated else _is_skippable)


@cached_form
def guard_jaxpr(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same program, with `live` as a new first input."""

    def guarded(live: Value, *args: Value) -> Any:
        return call_guarded(live, call_jaxpr, closed, *args)

    return stage(guarded, [LIVE, *closed.in_avals]).jaxpr
