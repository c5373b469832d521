"""Running one executable on several devices: the first on the calling thread, the rest on their
own.
"""

from __future__ import annotations

import functools
import os
import queue
import threading
from collections.abc import Callable, Mapping
from typing import Any

from spile import _native
from spile._impl.base import config
from spile._impl.base.placement.devices import Device
from spile._impl.ops.placement import spilling
from spile._impl.trace.core import Value

_idle: list[_Worker] = []  # Appending and popping are atomic.
os.register_at_fork(after_in_child=_idle.clear)


class _Worker:
    def __init__(self) -> None:
        self.tasks: queue.SimpleQueue[tuple[Callable[[], None], threading.Lock]] = (
            queue.SimpleQueue()
        )
        threading.Thread(target=self._serve, name="spile device", daemon=True).start()

    def _serve(self) -> None:
        while True:
            task, finished = self.tasks.get()
            task()
            del task  # It holds the program and its arrays.
            _idle.append(self)
            finished.release()


def _start(task: Callable[[], None]) -> threading.Lock:
    """Run `task` on another thread. The lock is held until it is over."""
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _Worker()
    finished = threading.Lock()
    finished.acquire()
    worker.tasks.put((task, finished))
    return finished


def run_on_devices(
    executable: _native.Executable,
    team: _native.Team,
    devices: Mapping[int, Device],
    arguments: Callable[[int], tuple[Value, ...]],
    on_disk: bool,
) -> list[list[Value]]:
    """The results of the `devices` that this process has in the team, which go by their ranks.

    If one fails, the others stop, and its exception is raised.
    """
    (first, *others), options = devices, config.overrides()
    results: dict[int, Any] = dict.fromkeys(devices)
    failures: list[BaseException] = []

    def work(rank: int) -> None:
        try:
            with config.overriding(options | {"default_device": devices[rank]}), spilling(on_disk):
                results[rank] = team.run(rank, executable, arguments(rank))
        except BaseException as error:
            failures.append(error)
            team.abandon()

    running: list[threading.Lock] = []
    try:
        running.extend(_start(functools.partial(work, rank)) for rank in others)
        work(first)
        while running:
            running[-1].acquire()
            running.pop()
    except BaseException:  # Ctrl-C while waiting, or no more threads. Nobody waits for the others.
        team.abandon()
        raise
    if failures:
        try:
            raise next(
                (error for error in failures if not isinstance(error, Exception)), failures[0]
            )
        finally:
            failures.clear()  # Otherwise the traceback and this list hold each other.
    return list(results.values())
