"""Packages whose submodules load on first use."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType


def submodule_loader(package: str, names: str) -> Callable[[str], ModuleType]:
    """The `__getattr__` of a package with these submodules, which are separated by spaces."""
    known = frozenset(names.split())

    def load(name: str) -> ModuleType:
        if name not in known:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return load
