"""From LLVM IR text to machine code in this process."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from typing import Any

import llvmlite.binding as llvm

from spile._impl.backends.cpu.target import Target

_library_numbers = itertools.count()

# Held across a fork, so that a child never inherits LLVM in the middle of a compilation.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@functools.cache
def _machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=1, reloc="pic", codemodel="small"
    )


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(use_jit_link=True)


def load(text: str, target: Target, symbol: str, verify: bool = False) -> tuple[int, Any]:
    """The address of `symbol`, and an object that keeps the code loaded."""
    with _lock:
        machine = _machine(target)
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            if verify:
                module.verify()
            code = machine.emit_object(module)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        library = builder.export_symbol(symbol).link(_linker(), f"spile{next(_library_numbers)}")
    return library[symbol], library


def assembly(text: str, target: Target) -> str:
    with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        return str(_machine(target).emit_assembly(module))
