"""Traces of a program's run, which Perfetto (ui.perfetto.dev) opens."""

from __future__ import annotations

import contextlib as _contextlib
import gzip as _gzip
import json as _json
import os as _os
import time as _time
from collections.abc import Callable as _Callable
from collections.abc import Iterator as _Iterator
from typing import Any as _Any

from spile._impl.base.source import explain as _explain
from spile.watch import _profile

__all__ = [
    "StepTraceAnnotation",
    "TraceAnnotation",
    "annotate_function",
    "start_trace",
    "stop_trace",
    "trace",
]

_active: list[_profile.Profile] = []
_started = _contextlib.ExitStack()


@_contextlib.contextmanager
def trace(
    log_dir: str | _os.PathLike[str],
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: _Any = None,
) -> _Iterator[None]:
    """Profile a block into `log_dir/plugins/profile/<time>/perfetto_trace.json.gz`.

    That is the only format, and no server offers it, so the options change nothing.
    """
    folder = _os.path.join(log_dir, "plugins", "profile")
    _os.makedirs(folder, exist_ok=True)  # A bad path is refused before the work, not after.
    spans = None
    try:
        with _profile.profile() as profile:
            spans = profile._spans
            _active.append(profile)
            yield
    finally:
        if spans is not None:
            _active.clear()
            _write(_os.path.join(folder, _time.strftime("%Y_%m_%d_%H_%M_%S")), spans)


def _write(stem: str, spans: list[_profile.Span]) -> None:
    folder = stem
    while _os.path.exists(folder):
        folder += "_"
    _os.makedirs(folder)
    zero = min((span.start for span in spans), default=0)
    tracks = {name: k for k, name in enumerate(("annotations", "compiler", "compiled code"), 1)}
    events: list[dict[str, _Any]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}
        for name, track in tracks.items()
    ]
    for name, category, start, end in sorted(spans, key=lambda span: span.start):
        times = {"ts": round(1e6 * (start - zero), 3), "dur": round(1e6 * (end - start), 3)}
        events.append({"ph": "X", "name": name, "pid": 1, "tid": tracks[category], **times})
    with _gzip.open(_os.path.join(folder, "perfetto_trace.json.gz"), "wt") as file:
        _json.dump({"traceEvents": events}, file)


def start_trace(
    log_dir: str | _os.PathLike[str],
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: _Any = None,
) -> None:
    """Begin a `trace`, which `stop_trace` ends."""
    _started.enter_context(trace(log_dir))


def stop_trace() -> None:
    """End the trace that `start_trace` began, and write it."""
    if not _active:
        raise RuntimeError(_explain("No profile started.", "Call start_trace first."))
    _started.close()


class TraceAnnotation(_contextlib.ContextDecorator):
    """Shows a block of Python, under a name, in the trace if there is one."""

    def __init__(self, name: str, **details: _Any) -> None:
        self._name = " ".join([name, *[f"{key}={value}" for key, value in details.items()]])
        self._starts: list[float] = []

    def __enter__(self) -> None:
        self._starts.append(_time.monotonic())

    def __exit__(self, *exception: object) -> None:
        span = _profile.Span(self._name, "annotations", self._starts.pop(), _time.monotonic())
        for profile in _active:
            profile._spans.append(span)


class StepTraceAnnotation(TraceAnnotation):
    """A `TraceAnnotation` for one step of a Python loop, usually with `step_num=`."""


def annotate_function(
    func: _Callable[..., _Any], name: str | None = None, **details: _Any
) -> _Callable[..., _Any]:
    """`func`, with each call shown in the trace."""
    return TraceAnnotation(name or getattr(func, "__qualname__", repr(func)), **details)(func)
