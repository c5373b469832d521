"""Running each primitive at once, with the checks and the placement that options ask for."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from spile import _native
from spile._impl.base import faults
from spile._impl.base.config import settings
from spile._impl.base.pickling import Constant
from spile._impl.base.placement import shardings
from spile._impl.base.placement.devices import default_device
from spile._impl.trace.core import (
    PartialArray,
    Primitive,
    Trace,
    Tracer,
    Value,
    leaked_tracer_error,
    provenance,
    suspension,
    to_array,
    using_trace,
)
from spile._impl.trace.native import NativeTrace
from spile._native import Array, ArrayImpl, current_trace


class EagerTrace(NativeTrace, Constant):
    """Runs each primitive at once."""

    runs_at_once = True

    def process_native(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        options = settings()
        if options.spile_checks or options.debug_nans or options.debug_infs:
            return _run_checked(primitive, args, params)
        is_placed = options.default_device is not None
        for arg in args:
            if type(arg) is ArrayImpl:
                if arg._placement is not None:
                    is_placed = True
            elif isinstance(arg, Array):
                if isinstance(arg, PartialArray):
                    return arg._apply(primitive, args, params)
                raise leaked_tracer_error(arg)  # type: ignore[arg-type]
        if is_placed and primitive.place is None:
            return _run_placed(primitive, args, params)
        return primitive.native_impl(*args, **params)


def _run_checked(primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Any:
    """A loop or a call is checked when it is compiled, and one operation is checked here."""
    if primitive.reference is None and (primitive.multiple_results or not primitive.expand):
        if any(placement_of(x) for x in args) and primitive.place is None:
            return _run_placed(primitive, args, params)
        return primitive.native_impl(*args, **params)
    kinds = faults.active_checks()
    with faults.unchecked():
        result = eager_trace.process_native(primitive, args, params)
        if primitive.multiple_results or faults.is_within_library():
            return result
        operands = [to_array(x)._value for x in args]
    found = [faults.find_refused(kinds, primitive, operands, params)]
    for kind in [kind for kind in faults.NON_FINITE if kind in kinds]:
        found.append(faults.find_made(kind, primitive, operands, to_array(result)._value))
    for fault in filter(None, found):
        context = ", in the backward pass" * (faults.BACKWARD in provenance.scope)
        raise fault.error(provenance.location or _native.user_frame(), context)
    return result


def placement_of(x: Value) -> shardings.Placement | None:
    return x._placement if isinstance(x, (ArrayImpl, PartialArray)) else None


def _run_placed(primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Any:
    """Run where the operands are committed, or else on the default device, and leave the results
    there.
    """
    operands = [(x.aval.shape, x._placement) for x in args if type(x) is ArrayImpl]
    home = shardings.common_home(primitive.name, [where for _, where in operands])
    site = home or shardings.default_placement()
    if site is not None and (accelerator := site.sharding._accelerator):
        results = accelerator.run(primitive, args, params)
    elif home is None or primitive.reference is not None:
        results = primitive.native_impl(*args, **params)
    else:
        with default_device(shardings.first_device(home.sharding)):  # For callbacks to see.
            results = primitive.native_impl(*args, **params)

    def place(x: Value) -> Value:
        if type(x) is not ArrayImpl or (x._placement and x._placement.committed):
            return x
        return shardings.placed(x, shardings.inherited(x.aval.shape, operands) or site)

    return list(map(place, results)) if primitive.multiple_results else place(results)


eager_trace = EagerTrace()
_native.install(eager_trace=eager_trace)
type(suspension).eager = eager_trace


class _ConcreteFirstTrace(NativeTrace):
    """Runs at once what involves no tracer, and hands the rest to its parent."""

    def __init__(self, parent: Trace) -> None:
        self.nest_in(parent)

    def process_native(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        trace = self.parent if any(isinstance(x, Tracer) for x in args) else eager_trace
        with using_trace(trace):
            return trace.process_native(primitive, args, params)


@contextlib.contextmanager
def ensure_compile_time_eval() -> Iterator[None]:
    """Inside this block, operations on concrete values run now even while a function is traced."""
    trace = current_trace()
    with using_trace(trace if trace is eager_trace else _ConcreteFirstTrace(trace)):
        yield


def is_within(trace: Trace, outer: Trace) -> bool:
    """Whether `trace` is `outer`, or is nested in it."""
    while trace is not outer and trace is not eager_trace and not trace.is_foreign:
        trace = trace.parent
    return trace is outer
