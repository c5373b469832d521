"""`jit`. A repeated call is served by the extension; this is what happens on any other."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from spile import _native
from spile._impl.api import stages
from spile._impl.api.arguments import (
    Argnames,
    Argnums,
    Call,
    Function,
    resolve_arguments,
    split_call,
    wraps,
)
from spile._impl.api.shapes import trace_call, typeof
from spile._impl.base.config import settings
from spile._impl.base.devices import require_cpu
from spile._impl.base.source import explain
from spile._impl.ops.calls.call import jit_p
from spile._impl.ops.calls.execution import forget_programs
from spile._impl.trace.core import eager_trace
from spile._impl.transforms.tracing import forget_traces, function_name, require_callable

_MISSING: Any = object()


class _Jitted:
    """What a jitted function knows. The extension holds it, so it must not hold the function."""

    def __init__(
        self,
        function: Function,
        static: tuple[tuple[int, ...], tuple[str, ...]],
        donated: tuple[tuple[int, ...], tuple[str, ...]],
    ) -> None:
        self.function, self.name = function, function_name(function)
        self.static, self.donated = static, donated

    def donated_leaves(self, call: Call) -> list[int]:
        positions, names = self.donated
        if not positions and not names:
            return []
        args, kwargs = call.tree.unflatten(range(len(call.leaves)))
        count = len(args) + len(call.statics.positional)
        pairs = zip(call.dynamic_positions(), args, strict=True)
        given = [x for i, x in pairs if i in positions or i - count in positions]
        return _native.flatten([given, [kwargs.get(name) for name in names]])[0]

    def miss(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if settings().disable_jit:
            return self.function(*args, **kwargs), None
        call = split_call(args, kwargs, *self.static)
        staged, out_tree = trace_call(self.function, call)
        if _native.current_trace() is not eager_trace:
            results = jit_p.bind(*staged.consts, *call.leaves, jaxpr=staged.jaxpr, name=self.name)
            return out_tree.unflatten(results), None
        stages.require_concrete(call.leaves)
        executable, donated = (
            stages.program_of(staged, self.name).executable,
            self.donated_leaves(call),
        )
        results = executable(*call.leaves)
        stages.delete_donated(call.leaves, donated)
        return out_tree.unflatten(results), (executable, out_tree, donated)


class PjitFunction(_native.PjitFunction):
    """A function that is compiled for each signature with which it is called."""

    def __init__(self, jitted: _Jitted) -> None:
        super().__init__(jitted.miss, *jitted.static)
        wraps(self, jitted.function)
        self._jitted = jitted
        _all_functions.add(self)

    def trace(self, /, *args: Any, **kwargs: Any) -> stages.Traced:
        """Trace for arguments of these types. Anything with a shape and a dtype serves."""
        jitted = self._jitted
        call = split_call(args, kwargs, *jitted.static)
        staged, out_tree = trace_call(jitted.function, call, typeof)
        return stages.Traced(jitted.name, staged, call.tree, out_tree, jitted.donated_leaves(call))

    def lower(self, /, *args: Any, **kwargs: Any) -> stages.Lowered:
        return self.trace(*args, **kwargs).lower()

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.trace(*args, **kwargs).out_info

    def clear_cache(self) -> None:
        self._clear_cache()
        forget_traces(self._jitted.function)

    def __reduce__(self) -> tuple[Any, ...]:
        return PjitFunction, (self._jitted,)

    def __repr__(self) -> str:
        return f"<PjitFunction of {self._jitted.function!r}>"


_all_functions: weakref.WeakSet[PjitFunction] = weakref.WeakSet()


def jit(
    fun: Function = _MISSING,
    /,
    *,
    static_argnums: Argnums | None = None,
    static_argnames: Argnames | None = None,
    donate_argnums: Argnums | None = None,
    donate_argnames: Argnames | None = None,
    keep_unused: bool = False,
    backend: str | None = None,
    inline: bool = False,
) -> Any:
    """Compile `fun` to machine code, once for each signature with which it is called.

    Static arguments are hashable Python values, and each new one is a new signature. Donated
    arrays are deleted by the call. `keep_unused` and `inline` change nothing: an unused argument
    costs nothing, and the compiler inlines as it sees fit. Without `fun`, returns a decorator.
    """
    if fun is _MISSING:
        return functools.partial(jit, **{k: v for k, v in locals().items() if k != "fun"})
    require_callable(fun, "the function of jit")
    require_cpu(backend)
    static = resolve_arguments(fun, "static", static_argnums, static_argnames)
    donated = resolve_arguments(fun, "donate", donate_argnums, donate_argnames)
    if both := {*static[0], *static[1]} & {*donated[0], *donated[1]}:
        problem = f"Static and donated arguments cannot intersect, and both have {both}."
        raise ValueError(explain(problem, "Only arrays can be donated."))
    return PjitFunction(_Jitted(fun, static, donated))


def clear_caches() -> None:
    """Forget every trace and every compiled program."""
    for function in list(_all_functions):
        function._clear_cache()
    forget_traces()
    forget_programs()
