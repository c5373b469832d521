"""Imports the compiler in the background, so that the first call of a program need not wait for it.

An import holds the GIL, and would slow a program that is busy in Python by as much as it saves
later. So it begins only once the program has applied `jit`, or is seen waiting in native code, as
it does while it reads or generates its data.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import sys
import threading
import traceback

from spile._impl.base import forks
from spile._impl.base.config import settings

_INTERVAL = 0.004  # Seconds between two looks at the program.
_LOOKS = 500

_decided = threading.Event()
_is_cancelled = False


def _place(thread: int) -> object:
    """Where the thread is. Something new each time, if it is importing."""
    frame = sys._current_frames().get(thread)
    callers = [] if frame is None else [x for x, _ in traceback.walk_stack(frame)]
    if frame is None or any(x.f_code.co_filename.startswith("<frozen importlib") for x in callers):
        return object()
    return id(frame), frame.f_code, frame.f_lasti


def _wait_for_a_chance(program: int) -> None:
    previous = None
    for _ in range(_LOOKS):
        if _decided.wait(_INTERVAL) or (place := _place(program)) == previous:
            return
        previous = place
    _decided.wait()


def _load(program: int) -> None:
    _wait_for_a_chance(program)
    if _is_cancelled:
        return
    with contextlib.suppress(Exception):  # The first real use meets it again, and reports it.
        importlib.import_module("spile._impl.backends.compile")
        if not settings().compilation_cache_dir:  # A hit in the cache needs no more.
            importlib.import_module("spile._impl.backends.generate")


def _finish() -> None:
    """Before a fork or the end, neither of which may find a module half imported."""
    global _is_cancelled
    _is_cancelled = True
    _decided.set()
    if _thread.is_alive():
        _thread.join()


_thread = threading.Thread(
    target=_load, args=[threading.get_ident()], name="spile-preload", daemon=True
)


def expect_compilation(function: object) -> None:
    """The library's own functions say nothing of the program, since they are jitted at import."""
    function = function.func if isinstance(function, functools.partial) else function
    if not _decided.is_set() and not str(getattr(function, "__module__", "")).startswith("spile."):
        _decided.set()


def start() -> None:
    forks.waits.append(_finish)
    atexit.register(_finish)
    with contextlib.suppress(RuntimeError):  # No thread is to be had.
        _thread.start()
