"""Calls to llvmlite's C library, which is private to it. No other Python file makes any.

Its Python layer takes longer to import than a small program takes to compile, and lets only one
thread in at a time. llvm_public.py does the same jobs through that layer.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from spile import _native

# A changed signature would crash, and only a release's number can reveal one. Add a release here
# once tests/backend has passed with it.
_TESTED_RELEASES = re.compile(r"0\.(4[89]|50)\.\d+")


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


def open_library(release: str, folder: str) -> Direct | None:
    """None unless `folder` holds a tested release, with every function that we call."""
    if not _TESTED_RELEASES.fullmatch(release):
        return None
    name = "libllvmlite.dylib" if sys.platform == "darwin" else "libllvmlite.so"
    path = os.path.join(folder, "binding", name)
    ctypes.CDLL(None).dlopen(os.fsencode(path), os.RTLD_NOW)  # This way the GIL is free.
    try:
        # Taking the GIL back from a busy thread costs milliseconds, so these short calls keep it.
        library = ctypes.PyDLL(path)
        functions = {name: library[f"LLVMPY_{name}"] for name in (*_SIGNATURES, *_FOR_BACKLOGS)}
    except (OSError, AttributeError):
        return None
    return Direct(functions)


class Direct:
    """Machines, linkers and libraries are pointers."""

    def __init__(self, functions: dict[str, Any]) -> None:
        self._functions = functions
        for name, (returns, *arguments) in _SIGNATURES.items():
            functions[name].restype, functions[name].argtypes = returns, arguments
        for part in ("Target", "AsmPrinter", "AsmParser"):
            functions[f"InitializeNative{part}"]()

    def _with_text(self, name: str, *args: Any) -> tuple[Any, str]:
        """Call a function whose last parameter receives text."""
        out = c_void_p()
        result, text = self._functions[name](*args, byref(out)), ""
        if out.value:
            text = ctypes.string_at(out.value).decode()
            self._functions["DisposeString"](out)
        return result, text

    def _checked(self, name: str, *args: Any) -> int:
        result, problem = self._with_text(name, *args)
        if not result:
            raise RuntimeError(problem)
        return result

    def host(self) -> list[str]:
        questions = ("GetProcessTriple", "GetHostCPUName", "GetHostCPUFeatures")
        return [self._with_text(name)[1] for name in questions]

    def enable_all_targets(self) -> None:
        for part in ("TargetInfos", "Targets", "TargetMCs", "AsmPrinters"):
            self._functions[f"InitializeAll{part}"]()

    def new_machine(self, triple: str, cpu: str, features: str) -> Any:
        target = self._checked("GetTargetFromTriple", triple.encode())
        names = [name.encode() for name in (triple, cpu, features)]
        return self._functions["CreateTargetMachine"](
            target, *names, 1, b"pic", b"small", 0, 0, b""
        )

    def new_backlog(self, verify: bool, as_assembly: bool) -> _native.Backlog:
        addresses = b"".join([bytes(self._functions[name]) for name in _FOR_BACKLOGS])
        return _native.Backlog(addresses, verify, not as_assembly)

    def new_linker(self) -> int:
        suppress_errors, use_jit_link = False, True
        return self._checked("CreateLLJITCompiler", None, suppress_errors, use_jit_link)

    def free_linker(self, linker: int) -> None:
        self._functions["LLJITDispose"](linker)

    def link(
        self, linker: int, name: str, objects: Sequence[bytes], symbol: str
    ) -> tuple[int, int]:
        """The new library, and the symbol's address."""
        inputs = [_Input(_OBJECT, code, len(code)) for code in objects] + [_Input(_LIBRARY, b"", 0)]
        table, export = (_Input * len(inputs))(*inputs), _Symbol(symbol.encode(), 0)
        symbols = (_IMPORTS, len(_IMPORTS), byref(export), 1)
        library = self._checked("LLJIT_Link", linker, name.encode(), table, len(table), *symbols)
        return library, export.address

    def unload(self, library: int) -> None:
        self._with_text("LLJIT_Dylib_Tracker_Dispose", library)
