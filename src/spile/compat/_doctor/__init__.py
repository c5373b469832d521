"""`spile doctor`: what a program and its libraries take from JAX that spile lacks.

Nothing that it reads is imported or run.
"""

from __future__ import annotations

import argparse
import importlib
import inspect
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

from spile._impl.base.absent import SEE_DOCS
from spile._impl.base.inert_options import find_option
from spile._loading import jax_name, spile_name
from spile._native import LibraryFunction
from spile.compat import _table
from spile.compat._doctor.sources import Source, Unreadable, is_installed, reachable, roots
from spile.compat._doctor.uses import Use
from spile.compat._placeholders import is_placeholder
from spile.compat._resolve import has_file

_UNKNOWN = "JAX 0.10.2 lacks it too"


def _missing(owner: ModuleType, name: str) -> str:
    module = jax_name(owner.__name__) if owner.__name__.startswith("spile") else owner.__name__
    is_later = name in _table.entries(module) or _table.has_module(f"{module}.{name}")
    return "newer than JAX 0.10.2" if is_later else _UNKNOWN


def _refused_argument(function: Any, use: Use) -> str | None:
    if use.text is not None and function is importlib.import_module("spile.config").update:
        return None if find_option(use.text.removeprefix("jax_")) else repr(use.text)
    function = function.__wrapped__ if type(function) is LibraryFunction else function
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters
    except (TypeError, ValueError):
        return None
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    return next((f"{name}=" for name in use.keywords if name not in parameters), None)


def diagnose(use: Use) -> tuple[str, str] | None:
    """The part of a dotted name that spile lacks, with a remark, or None if it has it all."""
    path, *parts = use.name.split(".")
    found: Any = importlib.import_module(spile_name(path))
    for part in parts:
        owner, path = found, f"{path}.{part}"
        try:
            found = getattr(owner, part)
        except AttributeError as error:
            if "spile lacks" in str(error):
                return path, ""
            return (path, _missing(owner, part)) if isinstance(owner, ModuleType) else None
        if is_placeholder(found):
            return path, ""
    if isinstance(found, ModuleType):
        is_public = path.startswith("jax.") and "._" not in path and _table.has_module(path)
        return (path, "") if is_public and not has_file(path) else None
    argument = _refused_argument(found, use) if use.keywords or use.text else None
    return (f"{path}({argument})", "") if argument else None


def _findings(source: Source) -> list[tuple[int, str, str]]:
    found = {(use.line, *lack) for use in source.uses if (lack := diagnose(use))}
    # Libraries keep code for other releases of JAX, which does not run under this one.
    return sorted(x for x in found if x[2] != _UNKNOWN or not is_installed(source.path))


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def doctor(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "spile doctor",
        description="List what a program and the libraries that it imports take from JAX and "
        "spile lacks, without running them.",
        epilog="The exit status is 0 if nothing is lacking, 1 if something is, and 2 if the "
        "program cannot be read.",
    )
    parser.add_argument("target", help="a script, a folder, or the name of an installed package")
    target = parser.parse_args(arguments).target
    lacking, files, names, status = set[str](), 0, set[str](), 0
    try:
        first, search_path = roots(target)
    except Unreadable as error:
        print(f"spile doctor: {error}", file=sys.stderr)
        return 2
    with warnings.catch_warnings(action="ignore"):  # Of old escapes in strings, for example.
        for source in reachable(first, search_path):
            if source.problem:
                print(f"spile doctor: {_shown(source.path)}: {source.problem}", file=sys.stderr)
                status = 2 if source.path in first else status
            files += bool(source.uses)
            names.update(use.name for use in source.uses)
            for line, name, remark in _findings(source):
                print(f"{_shown(source.path)}:{line}: {name}{f'  ({remark})' * bool(remark)}")
                lacking.add(name)
    if names or not status:
        print(f"Names from JAX: {len(names)}, in {files} file{'s' * (files != 1)}.", end=" ")
        print(f"Lacking in spile: {len(lacking) or 'none'}.")
    if lacking:
        print(f"Each is an obstacle only if the program reaches it. {SEE_DOCS}")
    return status or int(bool(lacking))
