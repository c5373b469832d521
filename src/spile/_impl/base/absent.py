"""What a program is told when it asks a public module for a name that spile lacks."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from opcode import opmap
from types import FrameType, ModuleType
from typing import Any, NoReturn

SEE_DOCS = "docs/compatibility.md lists what is absent, and why."


def _lacks(name: str) -> str:
    path = name.removeprefix("spile").removeprefix(".compat")
    return f"spile lacks jax{path}. {SEE_DOCS}"


def _asking_frame() -> FrameType:
    """The innermost frame that is not a module's `__getattr__` or one of its helpers."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("spile."):
        frame = frame.f_back
    return frame


def _placeholders() -> Any:
    return importlib.import_module("spile.compat._placeholders")


def absent_name(module: str, name: str) -> Any:
    """The `__getattr__` of a module that has no such name: a placeholder, or else an error."""
    problem, whole = f"module {module!r} has no attribute {name!r}", f"{module}.{name}"
    if name.startswith("__"):
        raise AttributeError(problem)
    if _placeholders().has_name(module, name):
        return _placeholders().placeholder(name)
    if _placeholders().has_module(whole):
        return importlib.import_module(whole)
    frame = _asking_frame()
    # Python would drop an AttributeError's text here, after looking for a half-loaded submodule.
    if frame.f_code.co_code[frame.f_lasti] == opmap["IMPORT_FROM"] and whole not in sys.modules:
        raise ImportError(f"cannot import name {name!r}: {_lacks(whole)}", name=module)
    raise AttributeError(f"{problem}: {_lacks(whole)}")


def absent_attribute(owner: Any, name: str) -> NoReturn:
    """The `__getattr__` of a class, or of its metaclass, where JAX's has more attributes."""
    kind = owner if isinstance(owner, type) else type(owner)
    raise AttributeError(f"spile lacks {kind.__name__}.{name}. {SEE_DOCS}")


def refuse_module(name: str, asked_as: str) -> None:
    """For a finder to call. It raises in an import, and lets `find_spec` answer None."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_name == "_find_spec":
        frame = frame.f_back
    if frame and frame.f_code.co_name == "_find_and_load_unlocked":
        raise ModuleNotFoundError(f"No module named {asked_as!r}: {_lacks(name)}", name=asked_as)


def new_module(spec: ModuleSpec) -> ModuleType:
    """An empty module that explains a missing name, unless it goes on to define `__getattr__`."""
    module = ModuleType(spec.name)
    vars(module)["__getattr__"] = functools.partial(absent_name, spec.name)
    return module


class PublicModuleFinder:
    """Loads each public module of spile into a `new_module`, which a placeholder leaves empty."""

    create_module = staticmethod(new_module)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        pass

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("spile.") or "._" in name:
            return None
        spec = PathFinder.find_spec(name, path)
        loader: Any = spec.loader if spec else PublicModuleFinder
        if spec is None and _placeholders().has_module(name):
            return ModuleSpec(name, loader, is_package=True)
        if spec is None:
            refuse_module(name, name)
        elif spec.has_location:
            loader.create_module = new_module
        return spec


sys.meta_path.insert(0, PublicModuleFinder)
