"""The few things that we ask of the LLVM inside llvmlite: to generate code, and to load it."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from spile import _native
from spile._impl.backends.cpu import llvm_direct
from spile._impl.base import config, forks
from spile._impl.base.pickling import Resource
from spile._impl.base.source import explain

if TYPE_CHECKING:
    from spile._impl.backends.cpu.llvm_public import Public, SerialBacklog

    Binding = llvm_direct.Direct | Public
    Backlog = _native.Backlog | SerialBacklog

_OLDEST = (0, 48)  # Before it, LLVM has other masked loads and stores, and aborts on ours.
_FORCE_PUBLIC = "SPILE_PUBLIC_LLVMLITE"

# Guards loading and linking. Held across a fork, so that a child never finds them half done.
_lock = threading.RLock()
forks.guards.append(forks.Guard(_lock.acquire, lambda is_child: _lock.release()))
_binding: Binding | None = None
_library_numbers = itertools.count()
_to_free: collections.deque[Callable[[], None]] = collections.deque()


def binding() -> Binding:
    global _binding
    if _binding is None:
        with _lock:
            _binding = _binding or _choose_binding()
    return _binding


def _choose_binding() -> Binding:
    fix = "Run `pip install --upgrade llvmlite`."
    try:
        import llvmlite
    except ImportError as error:
        raise ImportError(explain("spile needs llvmlite to compile.", fix)) from error
    release = llvmlite.__version__
    numbers = re.match(r"(\d+)\.(\d+)", release)
    if numbers and tuple(map(int, numbers.groups())) < _OLDEST:
        problem = f"spile needs llvmlite {_OLDEST[0]}.{_OLDEST[1]} or later, and found {release}."
        raise ImportError(explain(problem, fix))
    if not config.as_flag(_FORCE_PUBLIC, os.environ.get(_FORCE_PUBLIC, "").strip() or "0"):
        if direct := llvm_direct.open_library(release, os.path.dirname(llvmlite.__file__)):
            return direct
    from spile._impl.backends.cpu.llvm_public import Public  # It is slow to import.

    return Public()


def _refusal(problem: object) -> RuntimeError:
    return RuntimeError(f"LLVM refused generated code, which is a bug in spile: {problem}")


@contextlib.contextmanager
def _calling() -> Iterator[Binding]:
    with _lock:
        chosen = binding()
        try:
            yield chosen
        except RuntimeError as error:
            raise _refusal(error) from None


def _free_soon(free: Callable[[], None]) -> None:
    """A finalizer must not wait for our lock. It may run in a thread that holds llvmlite's, for
    which the holder of ours is waiting. What it cannot free now, the next one does.
    """
    _to_free.append(free)
    if _lock.acquire(blocking=False):
        try:
            while _to_free:
                _to_free.popleft()()
        finally:
            _lock.release()


def new_backlog(verify: bool = False, as_assembly: bool = False) -> Backlog:
    return binding().new_backlog(verify, as_assembly)


def outputs_of(backlog: Backlog) -> list[bytes]:
    results = backlog.results()
    for succeeded, output in results:
        if not succeeded:
            raise _refusal(output.decode(errors="replace")) if output else MemoryError()
    return [output for _, output in results]


def host() -> list[str]:
    """This machine's triple, processor, and features as in "+avx2,-avx512f"."""
    with _calling() as llvm:
        return llvm.host()


class Machine:
    """A code generator, for one thread at a time."""

    def __init__(self, triple: str, cpu: str, features: str) -> None:
        with _calling() as llvm:
            if triple != llvm.host()[0]:
                llvm.enable_all_targets()
            self._machine = llvm.new_machine(triple, cpu, features)

    def work(self, backlog: Backlog, only_once: bool = False) -> bool:
        return backlog.work(self._machine, only_once)

    def compile(self, text: str, as_assembly: bool = False) -> bytes:
        backlog = new_backlog(as_assembly=as_assembly)
        backlog.add(text)
        self.work(backlog, only_once=True)
        return outputs_of(backlog)[0]


class _Linker:
    """LLVM keeps 10 KB for each library until its linker goes, so a linker serves only a few.

    It is JITLink, and not llvmlite's default, RuntimeDyld. That one maps an object's sections
    apart, while AArch64 code can reach only the constants within 4 GB of it.
    """

    LIBRARIES = 64
    current: _Linker | None = None
    served = 0
    handle = None

    def __init__(self) -> None:
        self.libraries: set[int] = set()
        self.handle = binding().new_linker()

    def unload(self, library: int) -> None:
        if library in self.libraries:  # The collector may have finalized the linker first.
            self.libraries.remove(library)
            binding().unload(library)

    def _free(self) -> None:
        for library in list(self.libraries):
            self.unload(library)
        if self.handle:
            binding().free_linker(self.handle)

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            _free_soon(self._free)


class Library(Resource):
    """Object files loaded into this process, for as long as this lives."""

    _handle = None

    def __init__(self, objects: Sequence[bytes], symbol: str) -> None:
        name = f"spile{next(_library_numbers)}"
        with _calling() as llvm:
            linker = _Linker.current
            if linker is None or linker.served == linker.LIBRARIES:
                linker = _Linker.current = _Linker()
            self._linker = linker
            linker.served += 1
            assert linker.handle
            self._handle, self.address = llvm.link(linker.handle, name, objects, symbol)
            linker.libraries.add(self._handle)

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if (handle := self._handle) and not is_finalizing():
            linker = self._linker
            _free_soon(lambda: linker.unload(handle))
