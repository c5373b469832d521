"""Where a program's time goes: tracing, compiling, and the loops and kernels of compiled code."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from spile._impl.api.arguments import CallArguments
from spile._impl.base import config, events
from spile._impl.base.meters import Meter, Site, meters, new_meters
from spile._impl.base.source import describe, explain

_LINES_SHOWN = 3
_LEAST_SHARE = 0.005

_only_one = threading.Lock()


class _Figures(NamedTuple):
    kind: str
    lines: list[str]
    seconds: float
    calls: int
    parts: list[Entry]


class Entry(_Figures):
    """A compiled function, or a loop or kernel within one. Its time includes that of its parts."""

    parallelism: float = 1  # Its work over its longest chain: the most that more cores can gain.


class Compilation(NamedTuple):
    name: str
    trace_seconds: float
    compile_seconds: float
    reason: str


class Span(NamedTuple):
    """In seconds of `time.monotonic`."""

    name: str
    category: str
    start: float
    end: float


class _Signature(NamedTuple):
    identity: int
    arguments: dict[str, str]
    options: dict[str, Any]


class Profile:
    """`print` gives a report. `programs` and `compilations` hold its figures."""

    def __init__(self) -> None:
        self.programs: list[Entry] = []
        self.compilations: list[Compilation] = []
        self._spans: list[Span] = []
        self._meters = list(meters)
        self._signatures: dict[Any, _Signature] = {}
        self._traced: dict[tuple[int, str], tuple[float, Any, _Signature]] = {}

    def _on_trace(
        self, name: str, function: Callable[..., Any], call: CallArguments, seconds: float
    ) -> None:
        arguments = dict(
            zip(call.leaf_names(function), map(str, call.avals(function)), strict=True)
        )
        statics = (*call.statics.positional, *call.statics.keywords)
        arguments |= {f"the static argument {key}": f"{x!r:.60}" for key, _, x in statics}
        signature = _Signature(id(function), arguments, vars(config.settings()))
        origin = getattr(getattr(function, "func", function), "__code__", name)
        self._traced[threading.get_ident(), name] = seconds, origin, signature
        self._add_span(f"trace {name}", seconds)

    def _on_duration(self, event: str, seconds: float, fun_name: str = "", **_: Any) -> None:
        if event != events.COMPILED:
            return
        traced = self._traced.pop((threading.get_ident(), fun_name), None)
        tracing, reason = 0.0, "it ran outside jit, with a body or types that are new"
        if traced:
            tracing, origin, signature = traced
            reason = _reason(self._signatures.get(origin), signature)
            self._signatures[origin] = signature
        self.compilations.append(Compilation(fun_name, tracing, seconds, reason))
        self._add_span(f"compile {fun_name}", seconds)

    def _add_span(self, name: str, seconds: float) -> None:
        self._spans.append(Span(name, "compiler", time.monotonic() - seconds, time.monotonic()))

    def _collect(self) -> None:
        for meter in self._meters:
            totals, spans = (np.frombuffer(data, np.int64) for data in meter.sink.take())
            if totals[0]:
                self.programs.append(_entries(meter, totals.reshape(-1, 2).tolist()))
            names = [" ".join([site.kind, *_lines(meter, site)[:1]]) for site in meter.sites]
            for site, start, end in spans.reshape(-1, 3).tolist():
                self._spans.append(Span(names[site], "compiled code", start / 1e9, end / 1e9))
        self.programs.sort(key=lambda entry: -entry.seconds)
        self._meters.clear()

    def _summary(self) -> str:
        running = sum(entry.seconds for entry in self.programs)
        tracing = sum(x.trace_seconds for x in self.compilations)
        compiling = sum(x.compile_seconds for x in self.compilations)
        return f"Tracing {_ms(tracing)}, compiling {_ms(compiling)}, running {_ms(running)}."

    def _shown(self) -> list[tuple[Entry, int, float]]:
        """The entries that are worth a row, each with its depth and its share of the time."""
        running = sum(entry.seconds for entry in self.programs)

        def walk(entry: Entry, depth: int) -> Iterator[tuple[Entry, int, float]]:
            yield entry, depth, entry.seconds / running
            for part in entry.parts:
                if part.seconds >= _LEAST_SHARE * running:
                    yield from walk(part, depth + 1)

        return [row for program in self.programs for row in walk(program, 0)] if running else []

    def __str__(self) -> str:
        lines = [self._summary()]
        if shown := self._shown():
            lines += ["", f"{'time':>12} {'':4} {'calls':>9} {'cores':>5}  where"]
        for entry, depth, share in shown:
            figures = (
                f"{_ms(entry.seconds):>12} {share:4.0%} {entry.calls:9} {entry.parallelism:5.0f}"
            )
            label = f"{'  ' * depth}{entry.kind} "
            for line in entry.lines[:_LINES_SHOWN] or [""]:
                lines.append(f"{figures:33}  {label}{line:.90}".rstrip())
                figures, label = "", " " * len(label)
        if self.compilations:
            lines += ["", f"{'tracing':>12} {'compiling':>14}  why"]
            for name, *seconds, reason in self.compilations:
                lines.append(f"{_ms(seconds[0]):>12} {_ms(seconds[1]):>14}  {name}: {reason}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from spile.watch._html import Cell, paragraph, table

        times = [
            [
                *[Cell(text, True) for text in (_ms(x.seconds), f"{share:.0%}", str(x.calls))],
                Cell(f"{x.parallelism:.0f}", True),
                Cell(f"{x.kind} " + "\n".join(x.lines[:_LINES_SHOWN]), depth=depth),
            ]
            for x, depth, share in self._shown()
        ]
        compilations = [
            [Cell(_ms(tracing), True), Cell(_ms(compiling), True), Cell(f"{name}: {reason}")]
            for name, tracing, compiling, reason in self.compilations
        ]
        return (
            paragraph(self._summary())
            + table(["time", "share", "calls", "cores", "where"], times)
            + table(["tracing", "compiling", "why"], compilations)
        )


def _ms(seconds: float) -> str:
    return f"{1000 * seconds:.2f} ms"


def _lines(meter: Meter, site: Site) -> list[str]:
    if site.parent is None:
        return [meter.name]
    return list(dict.fromkeys(describe(location) for location in site.locations if location))


def _entries(meter: Meter, totals: list[list[int]]) -> Entry:
    parts: defaultdict[int | None, list[Entry]] = defaultdict(list)
    for number, (site, (calls, nanoseconds)) in enumerate(zip(meter.sites, totals, strict=True)):
        if calls:
            entry = Entry(site.kind, _lines(meter, site), nanoseconds / 1e9, calls, parts[number])
            entry.parallelism = site.parallelism
            parts[site.parent].append(entry)
    return parts[None][0]


def _reason(before: _Signature | None, now: _Signature) -> str:
    if before is None:
        return "its first call in this profile"
    if before.arguments.keys() != now.arguments.keys():
        names = ", ".join(sorted(before.arguments.keys() ^ now.arguments)[:_LINES_SHOWN])
        return f"the structure of the arguments changed, at {names}"
    changes = [
        f"{prefix}{name} changed from {old[name]} to {value}"
        for prefix, old, new in (
            ("", before.arguments, now.arguments),
            ("jax_", before.options, now.options),
        )
        for name, value in new.items()
        if old.get(name, value) != value
    ]
    if changes:
        return "; ".join(changes[:_LINES_SHOWN])
    return "it is a new function object, or the caches were cleared; define and jit it once"


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Time the compilations and the compiled code of all threads within a `with` block.

    Returns:
        A context manager that gives a `Profile`. Once the block has ended, `print` it for a report
        by source line.

    Examples:
        >>> def total(x):
        ...     return jnp.sin(x).sum()
        >>> with jax.watch.profile() as report:
        ...     y = jax.jit(total)(np.ones(100))
        >>> [compilation.name for compilation in report.compilations]
        ['total']
    """
    if not _only_one.acquire(blocking=False):
        raise RuntimeError(explain("A profile is under way already.", "End that one first."))
    result = Profile()
    try:
        for meter in result._meters:
            meter.sink.take()
        with (
            new_meters.listening(lambda _, meter: result._meters.append(meter)),
            events.traces.listening(result._on_trace),
            events.durations.listening(result._on_duration),
        ):
            config.profiling.set(True)
            yield result
    finally:
        config.profiling.set(False)
        _only_one.release()
        result._collect()
