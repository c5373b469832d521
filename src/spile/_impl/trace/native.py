"""The base of spile's own traces, which work on native primitives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spile._impl.trace.core import NamedAxis, Primitive, Trace, Value, using_trace
from spile._native import current_trace


class NativeTrace(Trace):
    """One of spile's own. It defines `process_native`, and the rest leads there."""

    is_foreign = False
    follows_operations = False

    def process_native(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        raise NotImplementedError

    def process_jax(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        assert primitive.accept is not None
        return primitive.accept(*args, **params)

    # A foreign trace may call these on its parent.

    def process_primitive(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        return primitive.bind_with_trace(self, args, None, params)

    def process_call(self, primitive: Primitive, f: Any, tracers: Any, params: Any, /) -> Any:
        return self.process_primitive(primitive, tracers, params | {"subfuns": (f,)})

    def process_custom_jvp_call(
        self, primitive: Primitive, fun: Any, jvp: Any, tracers: Any, /, *, symbolic_zeros: bool
    ) -> Any:
        params = {"subfuns": (fun, jvp), "symbolic_zeros": symbolic_zeros}
        return self.process_primitive(primitive, tracers, params)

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
        params = {"out_trees": out_trees, "symbolic_zeros": symbolic_zeros}
        return self.process_primitive(primitive, tracers, params | {"subfuns": (fun, fwd, bwd)})


def with_axes(axes: tuple[NamedAxis, ...]) -> using_trace:
    """A block in which what is staged has these axes in scope too. Nothing may be bound in it."""
    if not axes:
        return using_trace(current_trace())
    scope = NativeTrace()
    scope.nest_in(current_trace())
    scope.axes += axes
    return using_trace(scope)
