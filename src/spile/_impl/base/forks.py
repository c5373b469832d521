"""Keeps a fork from finding a background thread in the middle of its work."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple


class Guard(NamedTuple):
    enter: Callable[[], object]
    leave: Callable[[bool], object]  # Told whether this is the child.


# Waiting for a thread that imports modules may add guards, which Python's own hooks would then
# leave without having entered.
waits: list[Callable[[], None]] = []
guards: list[Guard] = []  # The last is entered first.
_entered: list[Guard] = []


def _before() -> None:
    for wait in waits:
        wait()
    for guard in guards[::-1]:
        guard.enter()
        _entered.append(guard)


def _after(is_child: bool) -> None:
    entered = _entered[::-1]
    _entered.clear()  # Before another thread that wants to fork is let in.
    for guard in entered:
        guard.leave(is_child)


os.register_at_fork(
    before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True)
)
