"""Options that watch tracing: for tracers that leak, and for functions that are traced again."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from spile._impl.base import config, events
from spile._impl.base.source import describe, explain, here
from spile._impl.trace.core import Trace, Tracer
from spile._native import current_trace

T = TypeVar("T")

check_tracer_leaks = config.define_flag("check_tracer_leaks", False).described(
    "Whether a tracer that outlives its transformation is an error. Tracing gets slow."
)
explain_cache_misses = config.define_switch("explain_cache_misses").described(
    "Whether to log each tracing, with what differs from the nearest earlier one."
)
no_tracing = config.define_switch("no_tracing").described(
    "Whether it is an error for a jitted function to be traced."
)


def without_leaks(transform: Callable[..., T], function: Callable[..., Any], *args: Any) -> T:
    """`transform(function, *args)`. If asked, raises when a tracer outlives that."""
    if not config.settings().check_tracer_leaks:
        return transform(function, *args)
    traces: list[Trace] = []

    def watched(*args: Any) -> Any:
        traces.append(current_trace())
        return function(*args)

    result = transform(watched, *args)
    if _survivors(traces[0]):
        gc.collect()
        held = _held_by(traces[0])
        if leaked := [x._describe() for x in _survivors(traces[0]) if id(x) not in held]:
            problem = f"Leaked trace {type(traces[0]).__name__}. Still alive: {'; '.join(leaked)}"
            raise Exception(explain(problem, "Return each value, rather than storing it outside."))
    return result


def _survivors(trace: Trace) -> list[Tracer]:
    return [x for x in gc.get_referrers(trace) if isinstance(x, Tracer) and x._trace is trace]


def _held_by(trace: Trace) -> set[int]:
    """What the staged equations keep, as in the closure of a derivative rule, is no leak."""
    seen, pending = {id(trace)}, list[Any]([trace])
    while pending:
        x = pending.pop()
        is_function = type(x) is FunctionType
        for inner in (x.__closure__, x.__defaults__) if is_function else gc.get_referents(x):
            if id(inner) not in seen and not isinstance(inner, (type, ModuleType)):
                seen.add(id(inner))
                pending.append(inner)
    return seen


def report_miss(name: str, key: tuple[Any, ...], known: Collection[tuple[Any, ...]]) -> None:
    """A function is about to be traced. The keys are those of `trace_function`."""
    if no_tracing.value:
        problem = f"re-tracing function {name}, but 'no_tracing' is set: {_reason(key, known)}."
        raise RuntimeError(explain(problem, "Call it with these arguments before the block."))
    if explain_cache_misses.value:
        events.log(f"TRACING CACHE MISS for {name} at {describe(here())}\n  {_reason(key, known)}")


def _reason(key: tuple[Any, ...], known: Collection[tuple[Any, ...]]) -> str:
    if not known:
        return "never seen function"
    nearest = min([_differences(old, key) for old in list(known)], key=len)
    return "; ".join(nearest)


def _differences(old: tuple[Any, ...], new: tuple[Any, ...]) -> list[str]:
    labels = ["the static arguments", "the structure of the arguments", "the options", "the axes"]
    if old[1] == new[1]:
        labels += [f"the type of leaf {k}" for k in range(len(new) - len(labels))]
    found = []
    for label, before, now in zip(labels, old, new):
        if before != now and isinstance(now, config.Settings):
            changed = [name for name, x in vars(now).items() if vars(before).get(name) != x]
            before, now = ({k: vars(x).get(k) for k in changed} for x in (before, now))
        if before != now:
            found.append(f"{label} changed from {before} to {now}")
    return found
