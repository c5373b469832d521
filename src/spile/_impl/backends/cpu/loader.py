"""From LLVM IR text to machine code in this process, on spare cores while more text is written."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Iterator

from spile import _native
from spile._impl.backends.cpu import llvm
from spile._impl.backends.cpu.target import Target, current_target
from spile._impl.base import forks

_SEATS = min(_native.thread_count(), 8)
# Has a loop, vectors and a call, so that compiling it brings in the parts of LLVM that those take.
_FIRST_FUNCTION = """define void @f(ptr %x, i64 %n) {
entry: br label %loop
loop: %i = phi i64 [0, %entry], [%next, %loop]
  %at = getelementptr <8 x float>, ptr %x, i64 %i
  %v = load <8 x float>, ptr %at
  %w = shufflevector <8 x float> %v, <8 x float> poison, <8 x i32> zeroinitializer
  %sum = fadd <8 x float> %v, %w
  store <8 x float> %sum, ptr %at
  %next = add i64 %i, 1
  %again = icmp slt i64 %next, %n
  br i1 %again, label %loop, label %done
done: call void @f(ptr %x, i64 0)
  ret void
}"""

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
forks.guards.append(forks.Guard(_take_seats, _free_seats))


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
        # The first real use meets any error again, and reports it.
        with contextlib.suppress(Exception), machine_for(current_target()) as machine:
            machine.compile(_FIRST_FUNCTION)

    _start(threading.Thread(target=load, name="spile-llvm"))


class Build:
    """Compiles the modules of one program. No result depends on which thread took which."""

    def __init__(self, target: Target, verify: bool, prefix: str = "") -> None:
        self.target, self.prefix = target, prefix
        self.texts: list[str] = []
        self._backlog = llvm.new_backlog(verify)
        self._workers: list[threading.Thread] = []

    def add(self, text: str, is_last: bool = False) -> None:
        self.texts.append(text)
        unclaimed = self._backlog.add(text) - is_last  # The caller is about to take one.
        self._workers = [worker for worker in self._workers if worker.is_alive()]
        if unclaimed > 0 and len(self._workers) < _SEATS - 1:
            worker = threading.Thread(target=self._help, name="spile-llvm")
            self._workers += [worker] * _start(worker)

    def _help(self) -> None:
        # `finish` meets any error again, and reports it.
        with contextlib.suppress(Exception), machine_for(self.target) as machine:
            machine.work(self._backlog)

    def finish(self) -> list[bytes]:
        """The object files."""
        self._backlog.close()
        try:
            with machine_for(self.target) as machine:
                while machine.work(self._backlog, only_once=True):  # Ctrl-C can come between two.
                    pass
        except BaseException:
            self._backlog.drop()
            raise
        for worker in self._workers:
            worker.join()
        return llvm.outputs_of(self._backlog)

    def assembly(self) -> str:
        with machine_for(self.target) as machine:
            return "".join(
                [machine.compile(text, as_assembly=True).decode() for text in self.texts]
            )
