"""How public modules load, and what they answer for a name that they do not define.

If JAX has that name, `spile.compat` finds the real thing under another, or makes a placeholder.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from opcode import opmap
from types import FrameType, ModuleType
from typing import Any

from spile import _old_homes
from spile._impl.api.library import wrap_functions

MISSING: Any = object()

_OWN_PACKAGES = ("spile._impl", "spile._native", "spile.compat")

reserved: dict[str, ModuleType] = {}  # For the alias: objects that modules are to be loaded into.
load_hooks: list[Callable[[ModuleType], None]] = [wrap_functions]  # Called after each load.


def jax_name(module: str) -> str:
    if module.startswith("spile._jaxlib"):
        return module.removeprefix("spile._")
    return "jax" + module.removeprefix("spile")


def spile_name(module: str) -> str:
    return f"spile._{module}" if module.startswith("jaxlib") else f"spile{module[3:]}"


def _not_in_jax(name: str) -> str:
    return f"neither spile nor JAX 0.10.2 has {jax_name(name)}"


def asking_frame() -> FrameType:
    """The innermost frame that is neither spile's nor that of Python's import system."""
    frame, inner = sys._getframe(1), ("spile", "_spile_alias", "importlib", "_frozen_importlib")
    while frame.f_back:
        spec = frame.f_globals.get("__spec__")
        if getattr(spec, "name", "").partition(".")[0] not in inner:
            break
        frame = frame.f_back
    return frame


def _resolver() -> Any:
    return importlib.import_module("spile.compat._resolve")


def absent_name(module: str, name: str) -> Any:
    """The `__getattr__` of a public module."""
    problem = f"module {module!r} has no attribute {name!r}"
    if name.startswith("__") and name not in ("__all__", "__version__", "__version_info__"):
        raise AttributeError(problem)
    held = vars(sys.modules[module])
    if getattr(held["__spec__"], "_initializing", False):  # It may be about to define the name.
        raise AttributeError(problem)
    if not module.startswith("spile"):  # Under the alias, its `__name__` is JAX's.
        module = spile_name(module)
    whole = f"{module}.{name}"
    if name.isidentifier() and PathFinder.find_spec(whole, held.get("__path__", [])):
        return importlib.import_module(whole)
    if (found := _resolver().find(module, name)) is not MISSING:
        return found
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name in ("__getattr__", "load"):
        frame = frame.f_back
    # Python would drop an AttributeError's text here.
    if frame.f_code.co_code[frame.f_lasti] == opmap["IMPORT_FROM"] and name != "__all__":
        raise ImportError(f"cannot import name {name!r}: {_not_in_jax(whole)}", name=module)
    raise AttributeError(f"{problem}: {_not_in_jax(whole)}")


def submodule_loader(package: str, names: str) -> Callable[[str], Any]:
    """The `__getattr__` of a package whose submodules, the words of `names`, load on first use."""
    known = frozenset(names.split())

    def load(name: str) -> Any:
        if name not in known:
            return absent_name(package, name)
        return importlib.import_module(f"{package}.{name}")

    return load


class Loader:
    """Loads a module's file, if it has one, into a module that has `absent_name`."""

    def __init__(self, of_file: Any) -> None:
        self._of_file = of_file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._of_file, name)  # For those who read a module's source or data.

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = reserved.pop(spec.name, None) or ModuleType(spec.name)
        vars(module).pop("__dir__", None)
        vars(module).update(
            __name__=spec.name, __getattr__=functools.partial(absent_name, spec.name)
        )
        return module

    def exec_module(self, module: ModuleType) -> None:
        if self._of_file:
            self._of_file.exec_module(module)
        elif real := _resolver().replacement(module.__name__):
            sys.modules[module.__name__] = real
            vars(real)["__getattr__"] = module.__getattr__
        for hook in load_hooks:
            hook(module)


class PublicModuleFinder:
    """Finds spile's public modules, and makes an empty one for each that only JAX has."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("spile."):
            return None
        if (old := _old_homes.find_spec(name, path)) or name.startswith(_OWN_PACKAGES):
            return old
        spec: Any = PathFinder.find_spec(name, path)
        if spec is None:
            loader: Any = Loader(None)
            is_made = _resolver().has_module(name)
            return ModuleSpec(name, loader, is_package=True) if is_made else None
        if spec.has_location and "._" not in name:
            spec.loader = Loader(spec.loader)
        return spec


sys.meta_path.insert(0, PublicModuleFinder)
