"""From LLVM IR text to machine code in this process, on spare cores while more text is written."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
from collections import deque
from collections.abc import Iterator

from spile._impl.backends.cpu import llvm
from spile._impl.backends.cpu.target import Target, current_target

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_SEATS = min(_CORES, 8)
_FIRST_FUNCTION = "define float @f(float %x) { %y = fadd float %x, %x ret float %y }"

# A thread takes a seat to generate code. A fork takes them all, so that none is in the middle.
_seats: queue.LifoQueue[dict[Target, llvm.Machine]] = queue.LifoQueue()
_taken: list[dict[Target, llvm.Machine]] = [{} for _ in range(_SEATS)]
_forking = threading.Lock()


def _take_seats() -> None:
    _forking.acquire()
    _taken.extend([_seats.get() for _ in range(_SEATS)])


def _free_seats(is_new: bool) -> None:
    global _seats
    if is_new:  # A child must not wake the parent's waiting threads in place of its own.
        _seats = queue.LifoQueue()
    while _taken:
        _seats.put(_taken.pop())
    if _forking.locked():
        _forking.release()


_free_seats(is_new=True)
os.register_at_fork(
    before=_take_seats,
    after_in_parent=lambda: _free_seats(is_new=False),
    after_in_child=lambda: _free_seats(is_new=True),
)


@contextlib.contextmanager
def machine_for(target: Target) -> Iterator[llvm.Machine]:
    machines = _seats.get()
    try:
        if target not in machines:
            machines[target] = llvm.Machine(target.triple, target.cpu, target.features)
        yield machines[target]
    finally:
        _seats.put(machines)


def _start(thread: threading.Thread) -> bool:
    try:
        thread.start()
    except RuntimeError:  # No thread is to be had, and the caller does the work.
        return False
    return True


def warm_up() -> None:
    """Load LLVM, and have it build its tables, while the caller gets on with the passes."""

    def load() -> None:
        with contextlib.suppress(Exception):  # The first real use meets it again, and reports it.
            with machine_for(current_target()) as machine:
                machine.compile(_FIRST_FUNCTION)

    _start(threading.Thread(target=load, name="spile-llvm"))


class Build:
    """Compiles the modules of one program. No result depends on which thread took which."""

    def __init__(self, target: Target, verify: bool, prefix: str = "") -> None:
        self.target, self._verify, self.prefix = target, verify, prefix
        self.texts: list[str] = []
        self._pending: deque[int] = deque()
        self._objects: dict[int, bytes] = {}
        self._workers: list[threading.Thread] = []

    def add(self, text: str, is_last: bool = False) -> None:
        self.texts.append(text)
        self._pending.append(len(self.texts) - 1)
        self._workers = [worker for worker in self._workers if worker.is_alive()]
        if len(self._workers) < min(_SEATS - 1, len(self._pending) - is_last):
            worker = threading.Thread(target=self._help, name="spile-llvm")
            self._workers += [worker] * _start(worker)

    def _compile(self, number: int) -> None:
        with machine_for(self.target) as machine:
            self._objects[number] = machine.compile(self.texts[number], self._verify)

    def _help(self) -> None:
        with contextlib.suppress(
            Exception
        ):  # Ends when none is pending. `finish` redoes a failure.
            while True:
                self._compile(self._pending.popleft())

    def finish(self) -> list[bytes]:
        """The object files."""
        try:
            with contextlib.suppress(IndexError):
                while True:
                    self._compile(self._pending.pop())
        finally:
            self._pending.clear()
        for worker in self._workers:
            worker.join()
        for number in set(range(len(self.texts))) - self._objects.keys():
            self._compile(number)
        return [code for _, code in sorted(self._objects.items())]

    def assembly(self) -> str:
        with machine_for(self.target) as machine:
            return "".join(
                [machine.compile(text, as_assembly=True).decode() for text in self.texts]
            )
