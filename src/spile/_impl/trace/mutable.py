"""Mutable objects, such as references, which no jaxpr ever holds.

Such an object is a Python cell with arrays or tracers in it. A function that is being staged gets a
*stand-in* for each one from outside that it touches. The stand-in's contents start as new inputs of
the jaxpr, and end as new outputs, which the caller stores back. So `r[0] += 1` inside `scan` is
staged as a scatter into one more carry, and transformations and the compiler see only values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from spile._impl.base.source import explain
from spile._impl.ir.avals import AbstractValue, ShapedArray, type_handlers, value_handlers
from spile._impl.trace.core import Trace, Tracer, Value, provenance, using_trace
from spile._impl.trace.eager import eager_trace
from spile._impl.trace.staging import StagingTrace
from spile._native import current_trace


class StateType(AbstractValue):
    """The type of such an object at one moment, which knows how to take it apart."""

    __slots__ = ()
    owns_memory = False  # Whether nothing else sees its arrays, so that a call may donate them.

    def shown(self) -> Any:
        """What `typeof` gives."""
        return self

    def array_types(self) -> list[ShapedArray]:
        raise NotImplementedError

    def build(self, values: Sequence[Value]) -> Any:
        raise NotImplementedError

    def contents(self, x: Any) -> list[Value]:
        raise NotImplementedError

    def store(self, x: Any, values: Sequence[Value]) -> None:
        raise NotImplementedError


# For each class of such objects, what gives an instance's type.
classes: dict[type, Callable[[Any], StateType]] = {}


def register(cls: type, type_of: Callable[[Any], StateType], fix: str) -> None:
    def refuse(x: Any) -> None:
        raise TypeError(explain(f"An array is needed here, and {cls.__name__} is not one.", fix))

    classes[cls] = type_handlers[cls] = type_of
    value_handlers[cls] = refuse


def any_in(leaves: Iterable[Any]) -> bool:
    return not classes.keys().isdisjoint(map(type, leaves))


def type_of(x: Any) -> StateType:
    return classes[type(x)](x)


class Touched:
    """An object from outside a staged function, and what stands in for it there."""

    def __init__(self, trace: StagingTrace, original: Any, kind: StateType, inputs: Any) -> None:
        self.original, self.kind, self.inputs = original, kind, inputs
        with using_trace(trace):
            self.stand_in = adopt(kind.build(inputs))


class Frame:
    """What one staged function has done with mutable objects. Both tables are by `id`."""

    def __init__(self) -> None:
        self.own: dict[int, Any] = {}
        self.closed: dict[int, Touched] = {}


def _staging_trace(trace: Trace) -> StagingTrace | None:
    while trace is not eager_trace and not trace.is_foreign:
        if type(trace) is StagingTrace:
            return trace
        trace = trace.parent
    return None


def _frame(trace: StagingTrace) -> Frame:
    trace.frame = trace.frame or Frame()
    return trace.frame


def adopt(x: Any) -> Any:
    """Note that the function being staged, if any, has made `x`."""
    if trace := _staging_trace(current_trace()):
        _frame(trace).own[id(x)] = x
    return x


def locate(x: Any, writes: bool = False) -> Any:
    """The object that holds the contents of `x` for the code that is now being traced."""
    trace = _staging_trace(current_trace())
    if trace is None or id(x) in (frame := _frame(trace)).own:
        return x
    # A constructor of hijax does not say that it ran, but it leaves this function's tracers.
    if id(x) not in frame.closed and trace in (_staging_trace(y._trace) for y in _tracers_in(x)):
        return frame.own.setdefault(id(x), x)
    if not trace.threads_state:
        # A location is inherited while a jaxpr is replayed, which is long after the call was made.
        if writes or provenance.location is not None:
            problem = (
                f"A {type(x).__name__} from outside is used in a function that cannot pass it on: "
                "one with a custom rule, or such a rule, inside jit, a loop or a branch."
            )
            raise NotImplementedError(
                explain(problem, "Pass its value in, and return the new one.")
            )
        with using_trace(trace.parent):
            return locate(x)
    if id(x) not in frame.closed:
        with using_trace(trace.parent):
            kind = type_of(x)
        inputs = list(map(trace.new_input, kind.array_types()))
        frame.closed[id(x)] = Touched(trace, x, kind, inputs)
    return frame.closed[id(x)].stand_in


def _tracers_in(x: Any) -> list[Tracer]:
    with using_trace(eager_trace):
        return [value for value in type_of(x).contents(x) if isinstance(value, Tracer)]


def is_traced(x: Any) -> bool:
    """Whether the object itself belongs to a transformation that is running."""
    return bool(_tracers_in(x)) or getattr(x, "_home", eager_trace) is not eager_trace


def cur_qdd(x: Any) -> Any:
    """Of a mutable value of hijax, the part of its type that can change, as it now is."""
    return locate(x).cur_qdd()
