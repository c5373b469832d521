"""The few calls that we make to the LLVM inside llvmlite.

They go straight to its C library. Its Python layer takes longer to import than a small program
takes to compile, and lets only one thread in at a time.
"""

from __future__ import annotations

import ctypes
import importlib.util
import itertools
import os
import sys
import threading
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from spile import _native
from spile._impl.base import forks
from spile._impl.base.pickling import Resource


class _Input(ctypes.Structure):
    _fields_ = [("kind", ctypes.c_uint8), ("data", c_char_p), ("size", c_size_t)]


class _Symbol(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("address", ctypes.c_uint64)]


_OBJECT, _LIBRARY = 2, 3  # Kinds of `_Input`. The library with no name is this process.
_OUT, _P, _TEXT = POINTER(c_void_p), c_void_p, c_char_p
_SYMBOLS = (POINTER(_Symbol), c_size_t)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "DisposeString": (None, _P),
    "GetProcessTriple": (None, _OUT),
    "GetHostCPUName": (None, _OUT),
    "GetHostCPUFeatures": (c_int, _OUT),
    "GetTargetFromTriple": (_P, _TEXT, _OUT),
    "CreateTargetMachine": (_P, _P, _TEXT, _TEXT, _TEXT, c_int, _TEXT, _TEXT, c_int, c_int, _TEXT),
    "CreateLLJITCompiler": (_P, _P, c_bool, c_bool, _OUT),
    "LLJITDispose": (None, _P),
    "LLJIT_Link": (_P, _P, _TEXT, POINTER(_Input), c_size_t, *_SYMBOLS, *_SYMBOLS, _OUT),
    "LLJIT_Dylib_Tracker_Dispose": (c_bool, _P, _OUT),
    "InitializeNativeTarget": (None,),
    "InitializeNativeAsmPrinter": (None,),
    "InitializeNativeAsmParser": (None,),
    "InitializeAllTargetInfos": (None,),
    "InitializeAllTargets": (None,),
    "InitializeAllTargetMCs": (None,),
    "InitializeAllAsmPrinters": (None,),
}

# Those that native/extension/backlog.cpp calls, in its order.
_FOR_BACKLOGS = (
    *("ContextCreate", "ContextDispose", "ParseAssembly", "VerifyModule"),
    *("TargetMachineEmitToMemory", "GetBufferStart", "GetBufferSize", "DisposeMemoryBuffer"),
    "DisposeString",
)
_IMPORTS = (_Symbol * len(_native.SYMBOLS))(
    *[_Symbol(k.encode(), v) for k, v in _native.SYMBOLS.items()]
)

# Guards loading and linking. Held across a fork, so that a child never finds them half done.
_lock = threading.RLock()
forks.guards.append(forks.Guard(_lock.acquire, lambda is_child: _lock.release()))
_functions: dict[str, Any] = {}
_library_numbers = itertools.count()


def load() -> None:
    with _lock:
        if _functions:
            return
        package = importlib.util.find_spec("llvmlite")
        if package is None or package.origin is None:
            raise ImportError("spile needs llvmlite to compile. Install it with pip.")
        name = "libllvmlite.dylib" if sys.platform == "darwin" else "libllvmlite.so"
        path = os.path.join(os.path.dirname(package.origin), "binding", name)
        ctypes.CDLL(None).dlopen(os.fsencode(path), os.RTLD_NOW)  # This way the GIL is free.
        # Taking the GIL back from a busy thread costs milliseconds, so these short calls keep it.
        library = ctypes.PyDLL(path)
        functions = {name: library[f"LLVMPY_{name}"] for name in (*_SIGNATURES, *_FOR_BACKLOGS)}
        for name, (returns, *arguments) in _SIGNATURES.items():
            functions[name].restype, functions[name].argtypes = returns, arguments
        for part in ("Target", "AsmPrinter", "AsmParser"):
            functions[f"InitializeNative{part}"]()
        _functions.update(functions)


def _call(name: str, *args: Any) -> Any:
    if not _functions:
        load()
    return _functions[name](*args)


def _with_text(name: str, *args: Any) -> tuple[Any, str]:
    """Call a function whose last parameter receives text."""
    out = c_void_p()
    result, text = _call(name, *args, byref(out)), ""
    if out.value:
        text = ctypes.string_at(out.value).decode()
        _call("DisposeString", out)
    return result, text


def _checked(name: str, *args: Any) -> Any:
    result, problem = _with_text(name, *args)
    if not result:
        raise _refusal(problem)
    return result


def _refusal(problem: str) -> RuntimeError:
    return RuntimeError(f"LLVM refused generated code, which is a bug in spile: {problem}")


def new_backlog(verify: bool = False, as_assembly: bool = False) -> _native.Backlog:
    load()
    addresses = b"".join([bytes(_functions[name]) for name in _FOR_BACKLOGS])
    return _native.Backlog(addresses, verify, not as_assembly)


def outputs_of(backlog: _native.Backlog) -> list[bytes]:
    results = backlog.results()
    for succeeded, output in results:
        if not succeeded:
            raise _refusal(output.decode(errors="replace")) if output else MemoryError()
    return [output for _, output in results]


def host() -> list[str]:
    """This machine's triple, processor, and features as in "+avx2,-avx512f"."""
    questions = ("GetProcessTriple", "GetHostCPUName", "GetHostCPUFeatures")
    return [_with_text(name)[1] for name in questions]


class Machine:
    """A code generator, for one thread at a time."""

    def __init__(self, triple: str, cpu: str, features: str) -> None:
        if triple != host()[0]:
            with _lock:
                for part in ("TargetInfos", "Targets", "TargetMCs", "AsmPrinters"):
                    _call(f"InitializeAll{part}")
        target = _checked("GetTargetFromTriple", triple.encode())
        names = [name.encode() for name in (triple, cpu, features)]
        self._machine = _call("CreateTargetMachine", target, *names, 1, b"pic", b"small", 0, 0, b"")

    def work(self, backlog: _native.Backlog, only_once: bool = False) -> bool:
        return backlog.work(self._machine, only_once)

    def compile(self, text: str, as_assembly: bool = False) -> bytes:
        backlog = new_backlog(as_assembly=as_assembly)
        backlog.add(text)
        self.work(backlog, only_once=True)
        return outputs_of(backlog)[0]


class _Linker:
    """LLVM keeps 10 KB for each library until its linker goes, so a linker serves only a few."""

    LIBRARIES = 64
    current: _Linker | None = None
    served = 0
    handle = None

    def __init__(self) -> None:
        self.handle = _checked("CreateLLJITCompiler", None, False, True)
        self.trackers: set[int] = set()

    def unload(self, tracker: int) -> None:
        if tracker in self.trackers:  # The collector may have finalized the linker first.
            self.trackers.remove(tracker)
            _with_text("LLJIT_Dylib_Tracker_Dispose", tracker)

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self.handle and not is_finalizing():
            with _lock:
                for tracker in list(self.trackers):
                    self.unload(tracker)
                _call("LLJITDispose", self.handle)


class Library(Resource):
    """Object files loaded into this process, for as long as this lives."""

    _tracker = None

    def __init__(self, objects: Sequence[bytes], symbol: str) -> None:
        inputs = [_Input(_OBJECT, code, len(code)) for code in objects] + [_Input(_LIBRARY, b"", 0)]
        name, export = b"spile%d" % next(_library_numbers), _Symbol(symbol.encode(), 0)
        table = (_Input * len(inputs))(*inputs)
        with _lock:
            linker = _Linker.current
            if linker is None or linker.served == linker.LIBRARIES:
                linker = _Linker.current = _Linker()
            self._linker = linker
            linker.served += 1
            symbols = (_IMPORTS, len(_IMPORTS), byref(export), 1)
            self._tracker = _checked("LLJIT_Link", linker.handle, name, table, len(table), *symbols)
            linker.trackers.add(self._tracker)
        self.address: int = export.address

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self._tracker and not is_finalizing():
            with _lock:
                self._linker.unload(self._tracker)
