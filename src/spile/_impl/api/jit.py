"""`jit`. A repeated call is served by the extension; this is what happens on any other."""

from __future__ import annotations

import enum
import functools
import time
import weakref
from collections.abc import Callable, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    NamedTuple,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

import numpy as np

from spile import _native
from spile._impl.api import preload, stages
from spile._impl.api.arguments import (
    Argnames,
    Argnums,
    CallArguments,
    Function,
    Params,
    Result,
    leaf_names,
    resolve_arguments,
    signature_of,
    split_call,
    spread_prefix,
    wraps,
)
from spile._impl.api.placement.transfers import as_sharding
from spile._impl.api.shapes import own_results, plain_type, symbolic_avals, trace_stateful_call
from spile._impl.base import config, events
from spile._impl.base.config import settings
from spile._impl.base.pickling import Wrapper
from spile._impl.base.placement.devices import Device, devices
from spile._impl.base.placement.shardings import Sharding, SingleDeviceSharding, placement
from spile._impl.base.placement.transfer import check_host_to_device
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, refuse_if_long
from spile._impl.ops.calls.call import jit_p
from spile._impl.ops.calls.execution import forget_programs
from spile._impl.ops.calls.large import forget_plans
from spile._impl.ops.placement import device_put_p
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.eager import eager_trace, placement_of
from spile._impl.transforms.forms import Staged, cached_form, call_jaxpr, detached, stage
from spile._impl.transforms.state import State
from spile._impl.transforms.tracing import forget_traces, function_name, require_callable
from spile._native import PyTreeDef

_MISSING: Any = object()
# What the extension can read. A library may register other classes as operands.
_NATIVE_OPERANDS = (_native.Array, np.ndarray, np.generic, int, float, complex)


Shardings = tuple[Sharding | None, ...]


@cached_form
def _constrained(closed: ClosedJaxpr, inputs: Shardings, outputs: Shardings) -> ClosedJaxpr:
    def put(x: Value, target: Sharding | None) -> Value:
        return x if target is None else device_put_p.bind(x, target=target, source=None)

    def constrained(*args: Value) -> list[Value]:
        return list(map(put, call_jaxpr(closed, *map(put, args, inputs)), outputs))

    return stage(constrained, closed.in_avals).jaxpr


def _shardings(
    label: str, given: Any, tree: PyTreeDef, avals: Sequence[ShapedArray], names: Sequence[str]
) -> Shardings:
    shardings = tuple(as_sharding(x, "jit") for x in spread_prefix(given, tree, f"jit {label}"))
    for sharding, aval, name in zip(shardings, avals, names, strict=True):
        if sharding is not None:
            sharding.shard_shape(aval.shape, name)
    return shardings


class _Jitted(NamedTuple):
    """What a jitted function knows. The extension holds it, so it must not hold that function."""

    function: Function
    static: tuple[tuple[int, ...], tuple[str, ...]]
    donated: tuple[tuple[int, ...], tuple[str, ...]]
    in_shardings: Any
    out_shardings: Any
    device: Device | None
    symbolic_shapes: Any = None

    def donated_leaves(self, call: CallArguments) -> list[int]:
        positions, names = self.donated
        if not positions and not names:
            return []
        args, kwargs = call.tree.unflatten(range(len(call.leaves)))
        count = len(args) + len(call.statics.positional)
        pairs = zip(call.dynamic_positions(), args, strict=True)
        given = [x for i, x in pairs if i in positions or i - count in positions]
        return _native.flatten([given, [kwargs.get(name) for name in names]])[0]

    def trace(self, call: CallArguments, type_of: Function = get_aval) -> stages.Traced:
        staged, out_tree, state = trace_stateful_call(self.function, call, type_of)
        refuse_if_long(staged.jaxpr.jaxpr)
        inputs: Shardings = (None,) * len(call.leaves)
        outputs: Shardings = ()
        if self.in_shardings is not None or self.out_shardings is not None:
            positional, keywords = call.tree.children()
            if self.in_shardings is not None:
                if keywords.num_leaves and self.device is None:
                    problem = "jit does not support kwargs when in_shardings is specified."
                    raise ValueError(explain(problem, "Pass the arguments by position."))
                names = [f"the argument {name}" for name in call.leaf_names(self.function)]
                tree = call.tree if keywords.num_leaves else positional
                avals = call.avals(self.function, type_of)
                inputs = _shardings("in_shardings", self.in_shardings, tree, avals, names)
            avals = own_results(staged, state)
            names = leaf_names("the result", out_tree.unflatten(avals))
            outputs = _shardings("out_shardings", self.out_shardings, out_tree, avals, names)
        if state is not None:  # A reference stays where it is.
            inputs = tuple(
                state.spread(inputs, lambda k: [None] * len(state.kinds[k].array_types()))
            )
        if self.in_shardings is not None or self.out_shardings is not None:
            jaxpr, consts = staged
            outputs += (None,) * (len(jaxpr.out_avals) - len(outputs))
            staged = Staged(_constrained(jaxpr, (None,) * len(consts) + inputs, outputs), consts)
        home = placement(SingleDeviceSharding(self.device), True) if self.device else None
        moved = tuple(sharding is not None for sharding in inputs)
        return stages.Traced(
            function_name(self.function),
            staged,
            call,
            out_tree,
            self.donated_leaves(call),
            moved,
            home,
            state,
        )

    def trace_symbolic(self, call: CallArguments) -> stages.Traced:
        args, kwargs = call.tree.unflatten(call.avals(self.function))
        avals = symbolic_avals(args, self.symbolic_shapes, {}) + _native.flatten(kwargs)[0]
        traced = self.trace(call._replace(leaves=avals), plain_type)
        given = map(placement_of, traced._operands(call.leaves))
        traced._given = tuple(x if x and x.sharding._accelerator else None for x in given)
        return traced

    def miss(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if settings().disable_jit:
            return self.function(*args, **kwargs), None
        call = split_call(args, kwargs, *self.static)
        start = time.perf_counter()
        is_eager = _native.current_trace() is eager_trace
        traced = (
            self.trace_symbolic(call) if is_eager and self.symbolic_shapes else self.trace(call)
        )
        operands = traced._operands(call.leaves)
        if not is_eager:
            jaxpr, consts = traced._staged
            operands = stages.fill_unread(jaxpr, [*consts, *operands])
            results = jit_p.bind(*operands, jaxpr=jaxpr, name=traced.fun_name)
            return traced._finish(call.leaves, results), None
        stages.require_concrete(operands)
        events.traces.record(traced.fun_name, self.function, call, time.perf_counter() - start)
        from_host = any(not isinstance(x, _native.Array) for x in operands)
        is_logged = from_host and check_host_to_device(explicit=False)
        launch = traced._launch(traced._given)
        if from_host and not all(isinstance(x, _NATIVE_OPERANDS) for x in operands):
            jaxpr, consts = traced._staged
            operands = stages.fill_unread(jaxpr, [*consts, *operands])[len(consts) :]
            return traced._run(launch, call.leaves, list(map(to_array, operands))), None
        plan: Any = (
            launch.program.executable_for(operands),
            traced.out_tree,
            traced._donated,
            launch.placements,
        )
        if launch.on_disk or is_logged or plan[0] is None:
            plan = None
        elif traced._state is not None:
            plan = _with_references(plan, traced._state)
        return traced._run(launch, call.leaves, operands), plan


def _with_references(plan: Any, state: State) -> Any:
    """The extension writes to plain references itself, and gives their memory to the results."""
    executable, out_tree, donated, placements = plan
    if any(placements) or not all(kind.owns_memory for kind in state.kinds):
        return None
    count = len(state.closed)
    places = [*range(count), *[count + k for k in state.positions]]
    donated = [count + k for k in donated if k not in state.positions]
    return executable, out_tree, donated, (), state.closed, [places[k] for k, _ in state.written]


class PjitFunction(_native.PjitFunction, Wrapper):
    """A function that is compiled for each signature with which it is called."""

    def __init__(self, jitted: _Jitted) -> None:
        super().__init__(jitted.miss, *jitted.static)
        wraps(self, jitted.function)
        self._jitted = jitted
        _all_functions.add(self)

    @property
    def __signature__(self) -> Any:
        """For `inspect.getfullargspec`, which does not look through wrappers."""
        return signature_of(self._jitted.function)

    def trace(self, /, *args: Any, **kwargs: Any) -> stages.Traced:
        """Trace for arguments of these types. Anything with a shape and a dtype serves."""
        traced = self._trace_types(args, kwargs)
        traced._staged = Staged(traced._staged.jaxpr, detached(traced._staged.consts))
        return traced

    def _trace_types(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> stages.Traced:
        return self._jitted.trace(split_call(args, kwargs, *self._jitted.static), plain_type)

    def lower(self, /, *args: Any, **kwargs: Any) -> stages.Lowered:
        return self.trace(*args, **kwargs).lower()

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._trace_types(args, kwargs).out_info

    def clear_cache(self) -> None:
        self._clear_cache()
        forget_traces(self._jitted.function)

    def _restore(self, state: dict[str, Any]) -> None:
        PjitFunction.__init__(self, state["_jitted"])
        super()._restore(state)

    def __repr__(self) -> str:
        return f"<PjitFunction of {self._jitted.function!r}>"


Inline = enum.Enum("Inline", "AUTO JAX_EARLY JAX_LATE XLA_EARLY XLA_LATE")
Inline.__doc__ = "When a nested `jit` is to be inlined. It changes nothing here."

_all_functions: weakref.WeakSet[PjitFunction] = weakref.WeakSet()


if TYPE_CHECKING:
    _Out = TypeVar("_Out", covariant=True)

    class Jitted(Protocol[Params, _Out]):
        """A `PjitFunction` as a type checker sees it: with the signature of the function in it."""

        __name__: str

        def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> _Out: ...
        @overload
        def __get__(self, instance: None, owner: type, /) -> Self: ...
        @overload
        def __get__(self, instance: object, owner: type | None = None, /) -> Jitted[..., _Out]: ...
        def trace(self, /, *args: Any, **kwargs: Any) -> stages.Traced: ...
        def lower(self, /, *args: Any, **kwargs: Any) -> stages.Lowered: ...
        def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any: ...
        def clear_cache(self) -> None: ...

    class _Decorator(Protocol):
        def __call__(self, fun: Callable[Params, Result], /) -> Jitted[Params, Result]: ...

    class _Options(TypedDict, total=False):
        in_shardings: Any
        out_shardings: Any
        static_argnums: Argnums | None
        static_argnames: Argnames | None
        donate_argnums: Argnums | None
        donate_argnames: Argnames | None
        keep_unused: bool
        device: Device | None
        backend: str | None
        inline: bool | Inline
        compiler_options: dict[str, Any] | None
        symbolic_shapes: Any


@overload
def jit(
    fun: Callable[Params, Result], /, **options: Unpack[_Options]
) -> Jitted[Params, Result]: ...
@overload
def jit(**options: Unpack[_Options]) -> _Decorator: ...
def jit(
    fun: Function = _MISSING,
    /,
    *,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: Argnums | None = None,
    static_argnames: Argnames | None = None,
    donate_argnums: Argnums | None = None,
    donate_argnames: Argnames | None = None,
    keep_unused: bool = False,
    device: Device | None = None,
    backend: str | None = None,
    inline: bool | Inline = False,
    compiler_options: dict[str, Any] | None = None,
    symbolic_shapes: Any = None,
) -> Any:
    """Compile `fun` to machine code, once for each signature with which it is called.

    The first call traces `fun`: it runs with stand-ins that have a shape and a dtype but no values.
    Later calls with the same shapes and dtypes go straight to the machine code, so Python side
    effects such as `print` happen only while tracing. Unlike in JAX, a call on the CPU has finished
    when it returns.

    Args:
        fun: A pure function of arrays, or of pytrees (nested tuples, lists and dicts) of them.
            Without it, `jit` returns a decorator.
        in_shardings: Where the arguments are to lie, as a pytree prefix of them.
        out_shardings: Where the result is to lie, as a pytree prefix of it.
        static_argnums: The positions of arguments that stay Python values, and so can decide shapes
            and `if` statements. They must be hashable, and each new value compiles again.
        static_argnames: The names of such arguments.
        donate_argnums: The positions of arguments whose memory the result may take over. The call
            always deletes these arrays.
        donate_argnames: The names of such arguments.
        keep_unused: Ignored, since an unused argument costs nothing.
        device: The device to run on, in place of shardings.
        backend: The platform to run on, such as "cpu".
        inline: Ignored. The compiler inlines as it sees fit.
        compiler_options: Ignored, since they are XLA's.
        symbolic_shapes: A pytree prefix of the positional arguments that are not static, with a
            text such as "b, _" or None for each. One compilation then serves every `b`. JAX does
            not have this.

    Returns:
        A function that is called as `fun` is. Its methods `trace` and `lower` give the stages of
        compilation without running anything.

    Examples:
        >>> @jax.jit
        ... def length(x):
        ...     return jnp.sqrt(jnp.sum(x * x))
        >>> length(jnp.array([3.0, 4.0]))
        Array(5., dtype=float32)
        >>> head = jax.jit(lambda x, n: x[:n], static_argnames="n")
        >>> head(jnp.arange(5), n=2)
        Array([0, 1], dtype=int32)
    """
    if fun is _MISSING:
        return functools.partial(jit, **{k: v for k, v in locals().items() if k != "fun"})
    require_callable(fun, "the function of jit")
    preload.expect_compilation(fun)
    if backend not in (None, "cpu"):
        device = device or devices(backend)[0]
    static = resolve_arguments(fun, "static", static_argnums, static_argnames)
    donated = resolve_arguments(fun, "donate", donate_argnums, donate_argnames)
    if both := {*static[0], *static[1]} & {*donated[0], *donated[1]}:
        problem = f"Static and donated arguments cannot intersect, and both have {both}."
        raise ValueError(explain(problem, "Only arrays can be donated."))
    if device is not None:
        if not isinstance(device, Device) or in_shardings is not None or out_shardings is not None:
            problem = (
                f"jit got device={device!r:.200}, which must be a Device, and excludes shardings."
            )
            raise ValueError(explain(problem, "Pass one of jax.devices(), or shardings alone."))
        in_shardings = out_shardings = device
    in_shardings = tuple(in_shardings) if type(in_shardings) is list else in_shardings
    return PjitFunction(
        _Jitted(fun, static, donated, in_shardings, out_shardings, device, symbolic_shapes)
    )


def disable_jit(disable: bool = True) -> Any:
    """In this block or decorated function, `jit`, loops and branches run as plain Python."""
    return config.disable_jit(disable)


def clear_caches() -> None:
    """Forget every trace and every compiled program."""
    for function in list(_all_functions):
        function._clear_cache()
    forget_traces()
    forget_plans()
    forget_programs()
