"""Primitives, and the traces that give them meaning. `bind` asks the current trace alone.

There are two dialects. Spile's own traces and the compiler work on *native* primitives and
parameters. What other packages see and say is in JAX's: see `dialect.py`.
"""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from spile import _native
from spile._impl.base import errors
from spile._impl.base.faults import NON_FINITE
from spile._impl.base.pickling import Constant
from spile._impl.base.renaming import renamed
from spile._impl.base.source import Location, describe, explain
from spile._impl.ir.avals import Description, ShapedArray, get_aval, registered_value
from spile._impl.ir.jaxpr import Effects, Equation, Jaxpr, Literal, Var, no_effects
from spile._native import Array, ArrayImpl, current_trace, swap_trace

Value = Any  # An array, a tracer, a NumPy value or a Python scalar.
Rule = Callable[..., Any]


class NamedAxis(NamedTuple):
    """A mapped axis that collectives can name. One of `vmap` has no mesh."""

    name: Any
    size: Any
    mesh: Any = None
    is_checked: bool = False  # Whether types say if they vary over it.


class Primitive(Constant):
    """An operation. Built-in ones are declared with `@primitive`, which explains the fields."""

    multiple_results = False
    elementwise = False
    speculable = True
    is_call = False
    is_region = False
    transparent = False
    only_transposed = False
    is_control_flow = False
    is_index_arithmetic = False
    is_partwise = False
    right_identity: int | None = None
    can_make: Collection[str] = NON_FINITE
    passes_on: Collection[str] = ()
    preconditions: Rule | None = None
    result_type: Rule | None = None
    reference: Rule | None = None
    element: Rule | None = None
    reduction: str | None = None
    cumulation: str | None = None
    routine: Rule | None = None
    expand: Rule | None = None
    split: Rule | None = None
    prune: Rule | None = None
    stage: Rule | None = None
    guard: Rule | None = None
    vary: Rule | None = None
    place: Rule | None = None
    # JAX's dialect, as `dialect.py` explains.
    translate: Rule | None = None
    spell: Rule | None = None
    accept: Rule | None = None
    unprinted: Collection[str] = ()  # Parameters that a jaxpr's text leaves out if they are None.
    call_primitive = False

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    @property
    def is_builtin(self) -> bool:
        """Other packages may reuse a name, so a name alone says nothing of a primitive."""
        return self.result_type is not None

    def bind(self, *args: Value, **params: Any) -> Any:
        return current_trace().process_native(self, args, params)

    def bind_with_trace(
        self, trace: Trace, args: Sequence[Value], avals: Any, params: dict[str, Any], /
    ) -> Any:
        """`bind`, under a trace other than the current one."""
        with using_trace(trace):
            return self.bind(*args, **params)

    def hand_to(self, trace: Trace, args: Sequence[Value], params: dict[str, Any]) -> Any:
        """Call the method that JAX's protocol has a foreign trace define for this primitive."""
        return trace.process_primitive(self, args, params)

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        return params

    def impl(self, *args: Value, **params: Any) -> Any:
        raise NotImplementedError(f"Evaluation rule for '{self.name}' not implemented")

    def abstract_eval(self, *avals: ShapedArray, **params: Any) -> tuple[Any, Effects]:
        raise NotImplementedError(f"Abstract evaluation for '{self.name}' not implemented")

    # The traces call these two. A built-in primitive's take only native parameters.

    def native_impl(self, /, *args: Value, **params: Any) -> Any:
        return self.impl(*args, **params)

    def native_abstract_eval(self, /, *avals: ShapedArray, **params: Any) -> tuple[Any, Effects]:
        return self.abstract_eval(*avals, **params)

    @renamed("self", "impl")
    def def_impl(self, rule: Rule) -> Rule:
        vars(self).pop("native_impl", None)
        self.impl = rule  # type: ignore[method-assign]
        return rule

    @renamed("self", "abstract_eval")
    def def_abstract_eval(self, rule: Rule) -> Rule:
        self.def_effectful_abstract_eval(lambda *avals, **kw: (rule(*avals, **kw), no_effects))
        return rule

    @renamed("self", "effectful_abstract_eval")
    def def_effectful_abstract_eval(self, rule: Rule) -> Rule:
        vars(self).pop("native_abstract_eval", None)
        self.abstract_eval = rule  # type: ignore[method-assign]
        return rule


def load_dialect() -> None:
    """`lax` declares how primitives are written in JAX's dialect. Many programs never need it."""
    importlib.import_module("spile.lax")


class Trace:
    """An interpretation of primitives. Its tracers are invalid once `ended` is set.

    A subclass in another package is *foreign*. It defines `process_primitive`, and is handed JAX's
    primitives and parameters. While that runs, operations run at once unless it sets a trace.
    """

    ended = False
    is_foreign = True
    follows_operations = True  # See `dialect.operation`.
    runs_at_once = False  # Whether no more than derivatives and maps lie between it and eager mode.
    requires_low = True
    parent: Trace  # What was current when a native trace began.
    axes: tuple[NamedAxis, ...] = ()

    def __class_getitem__(cls, tracer_type: Any) -> type[Trace]:
        return cls

    @property
    def main(self) -> Trace:
        """Libraries compare traces by this, since JAX once had several to a level."""
        return self

    def nest_in(self, parent: Trace) -> None:
        self.parent, self.axes = parent, parent.axes

    def invalidate(self) -> None:
        self.ended = True

    def is_valid(self) -> bool:
        return not self.ended

    def full_raise(self, x: Value) -> Value:
        return x

    def stage_value(self, val: Value) -> Value:
        """What a constant becomes when the program converts it to an array."""
        return to_array(val)

    def process_primitive(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        raise self._lacks("process_primitive", primitive)

    def process_call(self, primitive: Primitive, f: Any, tracers: Any, params: Any, /) -> Any:
        raise self._lacks("process_call", primitive)

    def process_custom_jvp_call(
        self, primitive: Primitive, fun: Any, jvp: Any, tracers: Any, /, *, symbolic_zeros: bool
    ) -> Any:
        raise self._lacks("process_custom_jvp_call", primitive)

    def process_custom_vjp_call(
        self,
        primitive: Primitive,
        fun: Any,
        fwd: Any,
        bwd: Any,
        tracers: Any,
        /,
        *,
        out_trees: Any,
        symbolic_zeros: bool,
    ) -> Any:
        raise self._lacks("process_custom_vjp_call", primitive)

    def _lacks(self, method: str, primitive: Primitive) -> Exception:
        problem = f"{type(self)} must override {method} to handle '{primitive}'."
        return NotImplementedError(explain(problem, "Define that method."))

    def process_native(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        """Apply a primitive that has native parameters."""
        load_dialect()
        if primitive.transparent:
            with suspended(self):
                return self.stage_value(*args)
        if primitive.spell is not None:
            with using_trace(self):
                result = primitive.spell(*args, **params)
            if result is not NotImplemented:
                return result
        if primitive.translate is not None:
            params = primitive.get_bind_params(primitive.translate(len(args), **params))
        return self.process_jax(primitive, args, params)

    def process_jax(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        """Apply a primitive that has JAX's parameters."""
        with suspended(self):
            return primitive.hand_to(self, [_as_number(x) for x in args], params)

    def process_operation(self, operation: Any, args: Sequence[Value], params: Any) -> Any:
        """Apply a function that is several native primitives, and something else in JAX."""
        load_dialect()
        result = operation.spelling(*args, **params)
        return operation.compute(*args, **params) if result is NotImplemented else result


def _as_number(x: Value) -> Value:
    """A literal as the Python number that it was, which is how JAX hands it to a trace."""
    if type(x) is ArrayImpl and x.is_literal and x.aval.weak_type:
        number = x._value.item()
        return number if get_aval(number) == x.aval else x
    return x


class PartialArray(Array):
    """A concrete array of which this process holds only a part. It runs primitives itself."""

    __slots__ = ()

    def _apply(self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Any:
        raise NotImplementedError


class using_trace:
    """Make a trace current for a block."""

    __slots__ = ("outer", "trace")

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    def __enter__(self) -> None:
        self.outer = swap_trace(self.trace)

    def __exit__(self, *exception: object) -> None:
        swap_trace(self.outer)


class _Suspension(threading.local):
    eager: Trace  # Set on the class by `eager.py`.
    axes: tuple[NamedAxis, ...] = ()  # Those of the innermost trace that is suspended.


suspension = _Suspension()


class suspended:
    """A block in which operations run at once. It gives the trace that it interrupts."""

    __slots__ = ("outer", "outer_axes", "trace")

    def __init__(self, trace: Trace | None = None) -> None:
        self.trace = trace

    def __enter__(self) -> Trace:
        self.outer, self.outer_axes = swap_trace(suspension.eager), suspension.axes
        suspension.axes = (self.trace or self.outer).axes
        return self.outer

    def __exit__(self, *exception: object) -> None:
        suspension.axes = self.outer_axes
        swap_trace(self.outer)


class _Provenance(threading.local):
    """What new equations are attributed to."""

    location: Location = None  # Set while an equation is replayed, whose line is then inherited.
    scope = ""


provenance = _Provenance()


class Tracer(Array):
    """Stands for an array inside a transformation. Subclasses set `_trace` and `aval`."""

    __slots__ = ("_trace", "aval")
    _trace: Trace
    aval: ShapedArray

    def __init__(self, trace: Trace | None = None, aval: ShapedArray | None = None) -> None:
        if trace is not None:
            self._trace = trace
        if aval is not None and not isinstance(type(self).aval, property):
            self.aval = aval

    def full_lower(self) -> Value:
        return self

    def get_referent(self) -> Value:
        return self

    def to_concrete_value(self) -> Value | None:
        """The value, if the transformation knows it."""
        return None

    def _origin(self) -> Location:
        return None

    def _describe(self) -> str:
        origin = self._origin()
        made = f", made at {describe(origin)}" if origin else ""
        return f"a traced {self.aval.str_short()}{made}"

    def _concrete(self, error: type[Exception], use: str, fix: str) -> Value:
        value = self.to_concrete_value()
        if value is None:
            raise error(explain(f"{use} needs a concrete value, and got {self._describe()}", fix))
        return value

    def __bool__(self) -> bool:
        fix = "Use jnp.where, lax.cond or lax.while_loop, or make the argument static."
        return bool(self._concrete(errors.TracerBoolConversionError, "Python control flow", fix))

    def __int__(self) -> int:
        return int(self._concrete(errors.ConcretizationTypeError, "int()", STATIC_FIX))

    def __index__(self) -> int:
        value = self._concrete(errors.TracerIntegerConversionError, "__index__()", STATIC_FIX)
        return value.__index__()

    # Even a known value is refused here: as a Python float it would silently lose its derivative.
    def __float__(self) -> float:
        raise self._not_a_number("float()")

    def __complex__(self) -> complex:
        raise self._not_a_number("complex()")

    def _not_a_number(self, use: str) -> Exception:
        problem = f"{use} needs a concrete value, and got {self._describe()}"
        return errors.ConcretizationTypeError(explain(problem, "Use x.astype(...) instead."))

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        problem = f"NumPy cannot convert {self._describe()}"
        fix = "Use the jax.numpy function, or jnp.asarray on the NumPy array being indexed."
        raise errors.TracerArrayConversionError(explain(problem, fix))

    def __repr__(self) -> str:
        return f"{type(self).__name__}<{self.aval}>"


STATIC_FIX = "Use NumPy rather than jax.numpy for shape arithmetic, or make the argument static."


def concrete_value(x: Value) -> Value | None:
    """The value of `x` if it is known while tracing."""
    return x.to_concrete_value() if isinstance(x, Tracer) else x


def leaked_tracer_error(tracer: Tracer) -> Exception:
    if not tracer._trace.ended:
        problem = f"A function closed over a value that it cannot see: {tracer._describe()}"
        fix = "Custom derivatives and callbacks need such a value as an explicit argument."
        return errors.UnexpectedTracerError(explain(problem, fix))
    problem = f"A value escaped from the transformation that traced it: {tracer._describe()}"
    fix = "Return it from the transformed function, rather than storing it outside."
    return errors.UnexpectedTracerError(explain(problem, fix))


def literal(value: Any, dtype: Any, weak_type: bool = False) -> ArrayImpl:
    """A typed scalar that costs no equation and no constant when it is staged."""
    return _native.make_literal(ShapedArray((), dtype, weak_type), value)


def to_array(x: Value) -> Array:
    """An array or tracer as it is, and a copy of anything else."""
    if isinstance(x, Array):
        return x
    aval = get_aval(x)
    if isinstance(x, np.ndarray):
        return _native.adopt(aval, x.astype(aval.dtype, order="C", subok=False))
    if isinstance(x, Description):
        problem = f"{x} has no value, so it is not a valid JAX type here."
        raise TypeError(explain(problem, "Pass an array, or use eval_shape or jit(f).lower."))
    if not isinstance(x, (int, float, complex, np.generic)):
        return to_array(np.asarray(registered_value(x), aval.dtype))
    return _native.make_literal(aval, x)


def on_behalf_of(eqn: Equation, function: Rule, args: Any, params: dict[str, Any]) -> Any:
    """Call `function`, attributing the equations that it makes to the source of `eqn`."""
    outer_location, outer_scope = provenance.location, provenance.scope
    provenance.location, provenance.scope = eqn.location, outer_scope + eqn.scope
    try:
        return function(*args, **params)
    finally:
        provenance.location, provenance.scope = outer_location, outer_scope


def eval_jaxpr(jaxpr: Jaxpr, consts: Sequence[Value], *args: Value) -> list[Value]:
    """Replay a native jaxpr under the current trace. Equations keep their source locations."""
    env: dict[Var, Value] = dict(zip(jaxpr.constvars, consts, strict=True))
    env.update(zip(jaxpr.invars, args, strict=True))

    def read(operand: Any) -> Value:
        return operand.val if type(operand) is Literal else env[operand]

    last_use = {operand: eqn for eqn in jaxpr.eqns for operand in eqn.invars}
    for operand in jaxpr.outvars:
        last_use.pop(operand, None)
    for eqn in jaxpr.eqns:
        primitive = eqn.primitive
        results = on_behalf_of(eqn, primitive.bind, map(read, eqn.invars), eqn.params)
        if primitive.multiple_results:
            env.update(zip(eqn.outvars, results, strict=True))
        else:
            env[eqn.outvars[0]] = results
        for operand in eqn.invars:
            if last_use.get(operand) is eqn:
                env.pop(operand, None)  # type: ignore[arg-type]
    return [read(operand) for operand in jaxpr.outvars]
