"""What a compiled program reports of its loops and kernels, for progress bars and profiles."""

from __future__ import annotations

import enum
import sys
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spile import _native
from spile._impl.base import events
from spile._impl.base.source import Location, describe

MESSAGE_LENGTH = 5  # The int64s action, site, amount, total and elapsed nanoseconds.
_LOG_INTERVAL = 10  # Seconds between two lines in a file, where a bar cannot be redrawn.


class Action(enum.IntEnum):
    """Mirrors native/extension/sinks.cpp."""

    ENTER, LEAVE, BEGIN, ADVANCE, END = range(5)


class Site(NamedTuple):
    """A part of a program that is timed or counted."""

    kind: str
    locations: tuple[Location, ...]  # The most expensive first.
    parent: int | None
    unit: str = "step"
    shares: int = 1  # How many tiles of batch elements each count every step.
    parallelism: float = 1


class Handler:
    """A callback that compiled code offers to a native `sink` first, without the GIL."""

    sink: _native.Recorder | _native.Meter


meters: weakref.WeakSet[Meter] = weakref.WeakSet()
new_meters = events.Channel()


class Meter(Handler):
    """Called only when a progress bar is due to be drawn."""

    sink: _native.Meter

    def __init__(self, name: str, sites: Sequence[Site]) -> None:
        self.name, self.sites, self.sink = name, sites, _native.Meter(len(sites))
        self._bar: Any = None
        self._last = (0, 0)  # The site, and the time since it began, at the last report.
        meters.add(self)
        new_meters.record(name, self)

    def __call__(self, message: np.ndarray) -> None:
        action, number, amount, total, elapsed = message.tolist()
        site = self.sites[number]
        done = min(amount // site.shares, total) if total else amount
        if self._last[0] != number or self._last[1] > elapsed:  # An error ended the run before.
            self.close()
        self._last = number, elapsed
        if self._bar is None:
            self._bar = _new_bar(site, total or None, done, elapsed / 1e9)
        self._bar.update(done - self._bar.n)
        if action == Action.END:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


class _Lines:
    """A file in which each drawing of a bar is a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def _new_bar(site: Site, total: int | None, done: int, seconds: float) -> Any:
    is_notebook = "ipykernel" in sys.modules
    if is_notebook:
        from tqdm.auto import tqdm
    else:
        from tqdm import tqdm
    label = describe(site.locations[0]).partition(":  ")[0]
    options: dict[str, Any] = {"unit": site.unit, "unit_scale": True, "smoothing": 0, "miniters": 0}
    if not is_notebook and not (sys.stderr and sys.stderr.isatty()):
        options |= {"file": _Lines(), "mininterval": _LOG_INTERVAL, "position": 0}
    bar = tqdm(desc=label, total=total, delay=1e-9, **options)
    bar.start_t -= seconds  # The loop ran for a while before it was worth a bar.
    bar.n = done
    bar.refresh()
    return bar
