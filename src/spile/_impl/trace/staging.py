"""Recording what a Python function does as a jaxpr. Nothing is folded: constants are staged too."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spile._impl.base.config import settings
from spile._impl.base.source import Location, here
from spile._impl.ir.avals import Description, ShapedArray, get_aval
from spile._impl.ir.jaxpr import Equation, Jaxpr, Literal, Operand, Var, no_effects
from spile._impl.trace.core import (
    PartialArray,
    Primitive,
    Tracer,
    Value,
    leaked_tracer_error,
    provenance,
    to_array,
    using_trace,
)
from spile._impl.trace.eager import eager_trace, is_within
from spile._impl.trace.native import NativeTrace
from spile._impl.trace.varying import vary_alike, varying_of
from spile._native import ArrayImpl, adopt, current_trace


class StagingTracer(Tracer):
    """Stands for a variable of the jaxpr that is being traced. It has a type and no value."""

    __slots__ = ("_location", "_var")

    def __init__(self, trace: StagingTrace, var: Any, location: Location) -> None:
        self._trace, self.aval, self._var, self._location = trace, var.aval, var, location

    def _origin(self) -> Location:
        return self._location


_aval_of = operator.attrgetter("aval")


def new_equation(
    primitive: Primitive, invars: Sequence[Operand], params: dict[str, Any]
) -> Equation:
    """An equation with fresh results, typed by the primitive's rule."""
    avals, effects = primitive.native_abstract_eval(*map(_aval_of, invars), **params)
    outvars = [Var(aval) for aval in avals] if primitive.multiple_results else [Var(avals)]
    effects = frozenset(effects) if effects else no_effects
    location = provenance.location or here()
    return Equation(primitive, invars, outvars, params, effects, location, provenance.scope)


_WATCHED_BYTES = 1 << 20  # Larger NumPy arrays are not copied to see whether they change.


_copies: weakref.WeakValueDictionary[int, ArrayImpl] = weakref.WeakValueDictionary()


def handed_over(x: Value) -> Value:
    """What to stage for a value that the user converts, and is then free to write to.

    A NumPy array that is too large to be watched is copied, but only once while it stays the same.
    """
    if (
        not isinstance(x, np.ndarray)
        or x.nbytes <= _WATCHED_BYTES
        or current_trace() is eager_trace
    ):
        return x
    copy: Value = to_array(x)
    known = _copies.get(id(x))
    if known is not None and known.aval == copy.aval and not known.is_deleted():
        before, now = (y._value.reshape(-1).view(np.uint8) for y in (known, copy))
        if np.array_equal(before, now):
            return known
    _copies[id(x)] = copy
    return copy


class _Capture(NamedTuple):
    value: Value  # Kept alive, so that its id stays its own.
    position: int
    contents: bytes | None


class Span(NamedTuple):
    """One use of a `dialect.operation`. Each of the equations that it was staged as points here."""

    operation: Any
    invars: list[Operand]
    params: dict[str, Any]
    outvars: list[Operand]


class StagingTrace(NativeTrace):
    # See `mutable.py`: what the function did with mutable objects, and whether its caller can know.
    frame: Any = None
    threads_state = False

    def __init__(self) -> None:
        self.nest_in(current_trace())
        self.is_checked = any(axis.is_checked for axis in self.axes)
        self._settings = settings()
        self.eqns: list[Equation] = []
        self.constvars: list[Var] = []
        self.consts: list[Value] = []  # In order of first use, one entry per object.
        self._captures: dict[int | tuple[int, bool], _Capture] = {}

    def new_input(self, aval: ShapedArray) -> StagingTracer:
        return StagingTracer(self, Var(aval), None)

    def to_operand(self, x: Value) -> Operand:
        if type(x) is StagingTracer and x._trace is self:
            return x._var
        if type(x) is ArrayImpl and x.is_literal:
            return Literal(x, x.aval)
        # A NumPy array's type depends on the settings, which may be others where it is passed on.
        is_numpy = isinstance(x, np.ndarray)
        key = (id(x), settings().enable_x64) if is_numpy else id(x)
        known = self._captures.get(key)
        if known is not None and not self._settle_if_changed(known):
            return self.constvars[known.position]
        if isinstance(x, Tracer):
            if x._trace.ended or is_within(x._trace, self):
                raise leaked_tracer_error(x)
        elif not isinstance(x, (ArrayImpl, np.ndarray, Description, PartialArray)):
            scalar = to_array(x)
            return self.to_operand(scalar) if scalar.aval.ndim else Literal(scalar, scalar.aval)
        contents = x.tobytes() if is_numpy and x.nbytes <= _WATCHED_BYTES else None
        self._captures[key] = _Capture(x, len(self.consts), contents)
        self.constvars.append(Var(get_aval(x)))
        self.consts.append(to_array(x) if is_numpy and settings() is not self._settings else x)
        return self.constvars[-1]

    def _settle_if_changed(self, capture: _Capture) -> bool:
        """If a NumPy array has been written to since it was used, keep what it held then."""
        x, position, contents = capture
        if contents is None or x.tobytes() == contents:
            return False
        aval = self.constvars[position].aval
        self.consts[position] = adopt(
            aval, np.frombuffer(contents, x.dtype).reshape(aval.shape).astype(aval.dtype)
        )
        return True

    def equation(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> tuple[Equation, Sequence[Value]]:
        """The equation for an operation, not yet recorded, and the values of its operands."""
        if primitive.stage is not None:
            args, params = primitive.stage(args, params)
        common = None
        if self.is_checked and primitive.vary is not None:
            args, params = primitive.vary(args, params)
        elif self.is_checked and (common := varying_of(args)):
            args = vary_alike(args, common)
        eqn = new_equation(primitive, [self.to_operand(x) for x in args], params)
        if common:
            eqn.outvars = [Var(var.aval.update(varying=common)) for var in eqn.outvars]
        return eqn, args

    def process_native(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        if primitive.transparent:
            return StagingTracer(self, self.to_operand(args[0]), here())
        if primitive.stage is None and not self.is_checked:  # Nearly always, so calls are saved.
            invars = []
            for x in args:
                is_own = type(x) is StagingTracer and x._trace is self
                invars.append(x._var if is_own else self.to_operand(x))
            eqn = new_equation(primitive, invars, params)
        else:
            eqn, _ = self.equation(primitive, args, params)
        self.eqns.append(eqn)
        if primitive.multiple_results:
            return [StagingTracer(self, var, eqn.location) for var in eqn.outvars]
        return StagingTracer(self, eqn.outvars[0], eqn.location)

    def staged_values(self, values: Sequence[Value]) -> tuple[StagingTrace, Sequence[Value]] | None:
        return self, values

    def process_operation(self, operation: Any, args: Sequence[Value], params: Any) -> Any:
        return note_operation(self, operation, args, params)

    def to_jaxpr(self, inputs: Sequence[StagingTracer], outputs: Sequence[Value]) -> Jaxpr:
        outvars = [self.to_operand(x) for x in outputs]
        for capture in self._captures.values():
            self._settle_if_changed(capture)
        return Jaxpr(self.constvars, [x._var for x in inputs], outvars, self.eqns)


def note_operation(trace: Any, operation: Any, args: Sequence[Value], params: Any) -> Any:
    """Run an operation under `trace`, and point the equations that are staged meanwhile to a span.

    `trace.staged_values` gives the staging trace, and what stands there for each of some values.
    """
    found = trace.staged_values(args)
    if found is None:
        return operation.compute(*args, **params)
    staging, invars = found[0], [found[0].to_operand(x) for x in found[1]]
    # The operation might convert a NumPy array, and the copy would be a second constant.
    args = [
        StagingTracer(staging, var, None) if isinstance(x, np.ndarray) else x
        for x, var in zip(args, invars, strict=True)
    ]
    start = len(staging.eqns)
    trace.follows_operations = False  # The outermost operation speaks for those inside it.
    try:
        result = operation.compute(*args, **params)
    finally:
        trace.follows_operations = True
    found = trace.staged_values(result if isinstance(result, (list, tuple)) else [result])
    if found and len(staging.eqns) > start:
        span = Span(operation, invars, params, [staging.to_operand(x) for x in found[1]])
        for eqn in staging.eqns[start:]:
            eqn.span = span
    return result


def trace_to_jaxpr(
    function: Callable[..., Sequence[Value]], in_avals: Sequence[ShapedArray]
) -> tuple[Jaxpr, list[Value]]:
    """Stage a function of flat arguments and results. Also returns the values it closed over."""
    trace = StagingTrace()
    trace.follows_operations = not trace.is_checked  # There, operands gain equations of their own.
    inputs = [trace.new_input(aval) for aval in in_avals]
    outer_scope, provenance.scope = provenance.scope, ""
    try:
        with using_trace(trace):
            return trace.to_jaxpr(inputs, function(*inputs)), trace.consts
    finally:
        trace.ended, provenance.scope = True, outer_scope
