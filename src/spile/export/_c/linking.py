"""Putting an exported function's libraries together, with the system's `cc` and `ar`."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from spile import _native
from spile._impl.base import blas
from spile._impl.base.source import explain
from spile.export._c.glue import glue_source
from spile.export._c.interface import Interface
from spile.export._c.programs import choose_target, compile_program, object_files
from spile.export._exported import Exported

_RUNTIME = Path(_native.__file__).parent / "_data"
_IS_MAC = sys.platform == "darwin"
# By its versioned name, the C++ library is found where there is no C++ compiler.
_SYSTEM_LIBRARIES = ("-lc++",) if _IS_MAC else ("-l:libstdc++.so.6", "-lm", "-ldl", "-pthread")


def _tool(variable: str, default: str) -> list[str]:
    command = shlex.split(os.environ.get(variable, "")) or [default]
    if (path := shutil.which(command[0])) is None:
        problem = f"Exporting to C needs the program {command[0]!r}, which was not found."
        fix = (
            f"Name another in ${variable}, or install it: `apt install gcc` (Debian, Ubuntu), "
            "`dnf install gcc` (Fedora) or `xcode-select --install` (macOS)."
        )
        raise FileNotFoundError(explain(problem, fix))
    return [os.path.abspath(path), *command[1:]]


def _run(folder: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        problem = f"Exporting to C failed in `{shlex.join(command)[:300]}`:\n{done.stderr[-3000:]}"
        raise RuntimeError(explain(problem, "Check that $CC and $AR can build a C library."))


def _shared_flags(file: str) -> list[str]:
    """It stays loaded, since the pool's threads never end, and finds OpenBLAS beside itself."""
    if _IS_MAC:
        return [f"-Wl,-install_name,@rpath/{file}", "-Wl,-rpath,@loader_path"]
    return [f"-Wl,-soname,{file},-rpath,$ORIGIN,-z,nodelete,-z,defs,--exclude-libs,ALL", "-s"]


def write_library(
    exported: Exported, folder: Path, name: str, cpu: str | None
) -> tuple[Path, Path, Path, tuple[str, ...]]:
    cc, ar, target = _tool("CC", "cc"), _tool("AR", "ar"), choose_target(cpu)
    prefix = f"spile_{len(name)}{name}_"  # The length keeps "a" and its parts apart from "a_0".
    program = compile_program(exported._closed, exported.fun_name, prefix, target)
    objects, interface = (
        object_files(program, target),
        Interface(exported, name, program.code.slots),
    )
    openblas = Path(blas.library_path()) if program.needs_blas() else None
    static_flags = (*_SYSTEM_LIBRARIES, *["-Wl,-rpath,FOLDER"] * bool(openblas))
    header = interface.header(target.cpu, static_flags)
    source = glue_source(interface, program, target, openblas.name if openblas else None)
    static, shared = f"lib{name}.a", f"lib{name}.{'dylib' if _IS_MAC else 'so'}"

    # Files are made out of sight and then renamed, so that a failure leaves the old ones, and a
    # program that has the old library mapped keeps running.
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".spile-") as drafts:
        work, members = Path(drafts), [f"{prefix}{k}.o" for k in range(len(objects))]
        for member, code in zip(members, objects, strict=True):
            (work / member).write_bytes(code)
        (work / f"{name}.h").write_text(header)
        runtime = (_RUNTIME / "standalone.h").read_text().replace("#pragma once", "")
        (work / f"{prefix}.c").write_text(header + runtime + source)
        shutil.copyfile(_RUNTIME / "libspile_runtime.a", work / static)
        _run(work, *cc, "-c", "-O1", "-fPIC", f"{prefix}.c")
        _run(work, *ar, "rs", static, f"{prefix}.o", *members)
        inputs = [f"{prefix}.o", static, *_SYSTEM_LIBRARIES]
        _run(work, *cc, "-shared", "-o", shared, *inputs, *_shared_flags(shared))
        made = [f"{name}.h", static, shared]
        for library in _with_dependencies(openblas) if openblas else ():
            shutil.copy(library, work)
            made.append(library.name)
        for file in made:
            os.replace(work / file, folder / file)
    flags = [x.replace("FOLDER", str(folder.absolute())) for x in static_flags]
    return folder / f"{name}.h", folder / static, folder / shared, tuple(flags)


def _with_dependencies(library: Path) -> list[Path]:
    """Some builds of OpenBLAS bring the Fortran runtime with them, in the same folder."""
    return [x for x in library.parent.iterdir() if ".so" in x.suffixes or ".dylib" in x.suffixes]
