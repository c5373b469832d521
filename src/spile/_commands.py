"""The commands of `spile` other than `run`."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
import re
import runpy
import sys
from pathlib import Path

import spile
from spile import _native
from spile._impl.base import blas
from spile._impl.base.config import settings


def version() -> str:
    return f"spile {importlib.metadata.version('spile')}, with the API of JAX {spile.__version__}"


def _parser(command: str, description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(f"spile {command}", description=description)


def demo(arguments: list[str]) -> int:
    parser = _parser("demo", "Melt a crystal in one compiled loop that reports as it runs.")
    parser.add_argument("steps", nargs="?", type=int, default=20_000, help="by default 20000")
    if not 0 < (steps := parser.parse_args(arguments).steps) < 2**31:
        parser.error(f"there cannot be {steps} steps")
    runpy.run_path(str(Path(_native.__file__).parent / "_data" / "demo.py"))["main"](steps)
    return 0


def info(arguments: list[str]) -> int:
    _parser("info", "Say what spile will use on this machine.").parse_args(arguments)
    from spile._impl.backends.cpu.target import current_target

    target, options, release = current_target(), settings(), importlib.metadata.version
    cache = options.enable_compilation_cache and options.compilation_cache_dir
    rows = {
        "Python": f"{platform.python_version()}, with NumPy {release('numpy')}",
        "CPU": f"{target.cpu} ({target.triple}), through llvmlite {release('llvmlite')}",
        "vector width": f"{8 * target.vector_bytes} bits{', with FMA' * target.has_fma}",
        "threads": _native.thread_count(),
        "devices": ", ".join(map(str, spile.devices())),
        "BLAS": f"OpenBLAS {release('scipy-openblas32')}, {blas.library_path()}",
        "cache": os.path.abspath(cache) if cache else "off: set JAX_COMPILATION_CACHE_DIR",
    }
    print(version(), *[f"  {label:14}{text}" for label, text in rows.items()], sep="\n")
    return 0


def export_c(arguments: list[str]) -> int:
    parser = _parser("export-c", "Make a C library from a file that Exported.serialize wrote.")
    parser.add_argument("model", type=Path, metavar="model.spile")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where files go")
    parser.add_argument("--name", help="of the library; by default the file's")
    parser.add_argument("--cpu", help="such as x86-64-v3; by default this machine's family")
    given = parser.parse_args(arguments)
    name = given.name or re.sub(r"[^A-Za-z0-9_]+", "_", given.model.stem)
    try:
        exported = spile.export.deserialize(given.model.read_bytes())
        library = spile.export.to_c(exported, given.out, name, cpu=given.cpu)
    except (OSError, ValueError, RuntimeError, MemoryError) as error:
        # No line of the user's led here, so the message need not say which.
        lines = [x for x in str(error).splitlines() if not x.startswith("  <frozen runpy>")]
        print("spile export-c:", "\n".join(lines), file=sys.stderr)
        return 1
    print(library.header, library.static, library.shared, sep="\n")
    return 0


COMMANDS = {"demo": demo, "info": info, "export-c": export_c}
