"""Finds and parses the files that a program would import, without importing them."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from spile.compat._doctor.uses import Reader, Use

_SKIPPED = sys.stdlib_module_names | {"jax", "jaxlib", "spile", ""}
_OUTERMOST_IMPORT = re.compile(rb"^(?:from[ \t]+[\w.]+[ \t]+)?import\b(?: *\([^)]*\)|.*)", re.M)

Files = dict[Path, str]  # With the package that each is in, for its relative imports.


class Unreadable(Exception):
    pass


class Source(NamedTuple):
    path: Path
    uses: Sequence[Use] = ()
    problem: str | None = None


class _Module(NamedTuple):
    file: Path | None
    folders: tuple[str, ...]  # Where its submodules are.


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


@functools.cache
def _find(name: str, search_path: tuple[str, ...]) -> _Module | None:
    parent, _, last = name.rpartition(".")
    if parent:
        outer = _find(parent, search_path)
        return _find_in(last, outer.folders) if outer else None
    found = _find_in(name, search_path)
    # An editable install may have a finder of its own. For a top-level name nothing is imported.
    spec = None if found or name in sys.modules else importlib.util.find_spec(name)
    return _described(spec.origin, spec.submodule_search_locations) if spec else found


def _find_in(name: str, folders: Sequence[str]) -> _Module | None:
    spec = PathFinder.find_spec(name, folders)
    if spec is not None and spec.origin is None:  # A namespace package.
        parts = [Path(folder, name) for folder in folders]
        return _Module(None, tuple(str(part) for part in parts if part.is_dir()))
    return _described(spec.origin, spec.submodule_search_locations) if spec else None


def _described(origin: str | None, folders: Sequence[str] | None) -> _Module:
    is_source = origin is not None and origin.endswith(".py")
    return _Module(Path(str(origin)).absolute() if is_source else None, tuple(folders or ()))


def _files_under(folder: Path, package: str) -> Files:
    """Hidden folders and environments are left out. What is imported from those is still read."""
    files = {}
    for path in sorted(folder.absolute().rglob("*.py")):
        inner = path.relative_to(folder.absolute()).parent
        if not is_installed(inner) and not any(part.startswith(".") for part in inner.parts):
            files[path] = ".".join(filter(None, [package, *inner.parts]))
    return files


def roots(target: str) -> tuple[Files, tuple[str, ...]]:
    """The files that a script, a folder or a package's name stands for, and where imports look."""
    path = Path(target).absolute()
    if path.suffix == ".ipynb":
        raise Unreadable(f"{target} is a notebook. Convert it: jupyter nbconvert --to script.")
    if path.is_file():
        return {path: ""}, (str(path.resolve().parent), *sys.path)
    if path.is_dir() and target:
        is_package = (path / "__init__.py").exists()
        files = _files_under(path, path.resolve().name if is_package else "")
        search_path = (str(path.resolve().parent if is_package else path), *sys.path)
    else:
        search_path, name = (str(Path.cwd()), *sys.path), target.replace("-", "_")
        module = _find(name, search_path) if all(map(str.isidentifier, name.split("."))) else None
        if module is None:
            raise Unreadable(f"{target!r} is neither a file nor a package that can be imported.")
        files = {module.file: name.rpartition(".")[0]} if module.file else {}
        for folder in module.folders:
            files |= _files_under(Path(folder), name)
    if not files:
        raise Unreadable(f"{target} has no Python source.")
    return files, search_path


def _parse(path: Path) -> ast.AST:
    text = path.read_bytes()
    if b"jax" in text or not is_installed(path):
        return ast.parse(text, path.name)
    # Most of a large library only matters for what it imports, and is slow to parse.
    body = []
    for statement in _OUTERMOST_IMPORT.findall(text):
        with contextlib.suppress(SyntaxError):  # A line of a docstring.
            body += ast.parse(statement).body
    return ast.Module(body, [])


def reachable(first: Files, search_path: tuple[str, ...]) -> Iterator[Source]:
    """These files, and then those that they import, directly or not."""
    pending, seen = list(first.items()), set(first)
    for path, package in pending:
        reader = Reader(package)
        try:
            reader.read(_parse(path))
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            yield Source(path, problem=f"cannot be read: {error}")
            continue
        yield Source(path, reader.uses)
        for parts in (name.split(".") for name in reader.imports):
            for depth in range(1, len(parts) + 1) if parts[0] not in _SKIPPED else ():
                module = _find(".".join(parts[:depth]), search_path)
                if module and module.file and module.file not in seen:
                    seen.add(module.file)
                    pending.append((module.file, ".".join(parts[: depth - (not module.folders)])))
