"""Pausing Python's cycle collector."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator

_is_paused = False


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For work whose many small objects live until its end. A collection walks every library."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    _is_paused = True
    gc.disable()
    try:
        yield
    finally:
        _resume()


@contextlib.contextmanager
def collector_skipped() -> Iterator[None]:
    """For work whose objects all stay alive, such as an import. They start out as old ones."""
    with collector_paused():
        yield
        if not gc.get_freeze_count():  # What the program has frozen stays so.
            gc.freeze()
            gc.unfreeze()  # This puts them in the oldest generation, and looks at none.


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


os.register_at_fork(after_in_child=_resume)  # The thread that paused it is not there.
