"""Tracing the user's functions, which take and return pytrees, once per signature."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from spile._impl.base.config import settings
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.verify import verify_jaxpr
from spile._impl.trace import mutable
from spile._impl.trace.core import Tracer, Value
from spile._impl.transforms.diagnostics import report_miss
from spile._impl.transforms.forms import Staged
from spile._impl.transforms.state import State, flatten_returned, stage_with_state
from spile._native import PyTreeDef, current_trace, flatten

Traced = tuple[Staged, PyTreeDef]
Stateful = tuple[Staged, PyTreeDef, State | None]

_MAX_FUNCTIONS = 4096
_MAX_SIGNATURES = 2048
# By the function's id: it need not be hashable, and equal functions may close over other values.
_traces: dict[int, tuple[weakref.ref[Any], dict[Any, Stateful]]] = {}


def require_callable(function: Any, role: str) -> None:
    if not callable(function):
        problem = f"Expected a callable value as {role}, got {function!r:.200}."
        raise TypeError(explain(problem, "Pass the function itself, without calling it."))


def function_name(function: Any) -> str:
    while not hasattr(function, "__name__") and hasattr(function, "func"):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def flatten_results(results: Any, function: Any) -> tuple[list[Value], PyTreeDef]:
    leaves, tree = flatten(results)
    for leaf in leaves:
        try:
            get_aval(leaf)
        except TypeError:
            name = function_name(function)
            problem = f"{name} returned {leaf!r:.200}, which is not a valid JAX type."
            raise TypeError(explain(problem, "Return arrays, or pytrees of them.")) from None
    return leaves, tree


def make_room(cache: dict[Any, Any], limit: int) -> None:
    """Drop the oldest entries of a full cache. Other threads may be using it."""
    if len(cache) >= limit:
        for key in list(cache)[: limit // 8]:
            cache.pop(key, None)


def _signatures_of(function: Callable[..., Any]) -> dict[Any, Stateful]:
    key, traces = id(function), _traces
    entry = traces.get(key)
    if entry is None:
        try:
            entry = weakref.ref(function, lambda _: traces.pop(key, None)), {}
        except TypeError:
            return {}
        make_room(traces, _MAX_FUNCTIONS)
        traces[key] = entry
    return entry[1]


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def trace_function(
    function: Callable[..., Any],
    in_tree: PyTreeDef,
    avals: Sequence[ShapedArray],
    caller: Callable[..., Any] = _call,
) -> Traced:
    """`trace_with_state`, for a function that at most reads references that it closed over."""
    staged, out_tree, state = trace_with_state(function, in_tree, avals, caller)
    if state is None:
        return staged, out_tree
    if state.positions or state.written:
        problem = f"{function_name(function)} cannot take a reference here, or write to one."
        raise NotImplementedError(explain(problem, "Pass its value in, and return the new one."))
    return Staged(staged.jaxpr, staged.consts + state.operands(())), out_tree


def trace_with_state(
    function: Callable[..., Any],
    in_tree: PyTreeDef,
    avals: Sequence[ShapedArray],
    caller: Callable[..., Any] = _call,
) -> Stateful:
    """Stage `caller(function, *args)`, where `in_tree` is the structure of `args`.

    `caller` is part of the cache key. It lets a fresh wrapper find the trace of the same function.
    """
    signatures = _signatures_of(function)
    key = (caller, in_tree, settings(), current_trace().axes, *avals)
    traced = signatures.get(key)
    if traced is not None and (traced[2] is None or traced[2].is_current()):
        return traced
    report_miss(function_name(function), key, signatures)
    out_trees = []

    def flat_function(*leaves: Value) -> list[Value]:
        results, tree = flatten_results(caller(function, *in_tree.unflatten(leaves)), function)
        if mutable.any_in(results):
            results, tree = flatten_returned(results, tree)
        out_trees.append(tree)
        return results

    staged, state = stage_with_state(flat_function, avals)
    if settings().enable_checks:
        verify_jaxpr(staged.jaxpr)
    traced = staged, out_trees[0], state
    is_lasting = state is None or not any(map(mutable.is_traced, state.closed))
    if is_lasting and not any(isinstance(const, Tracer) for const in staged.consts):
        make_room(signatures, _MAX_SIGNATURES)
        signatures[key] = traced
    return traced


def forget_traces(function: Callable[..., Any] | None = None) -> None:
    """Forget the traces of one function, or of all."""
    if function is None:
        _traces.clear()
    else:
        _traces.pop(id(function), None)
