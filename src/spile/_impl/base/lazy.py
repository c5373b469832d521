"""Packages whose submodules load on first use."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any


def old_spelling(name: str) -> Any:
    """What a name that JAX has removed stands for. Few programs need one, so it is loaded late."""
    if name == "_src":
        return importlib.import_module("spile.compat._src")
    return getattr(importlib.import_module("spile.compat._old_spellings"), name)


def placeholder_loader(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module, which gives the placeholders that `compat` lists for it."""

    def load(name: str) -> Any:
        if not name.startswith("_"):
            placeholders = importlib.import_module("spile.compat._placeholders")
            if name in placeholders.ABSENT.get(module.partition(".")[2], "").split():
                return placeholders.placeholder(name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return load


def submodule_loader(package: str, names: str, old: str = "") -> Callable[[str], Any]:
    """The `__getattr__` of a package with these submodules and old spellings, split at spaces."""
    known = frozenset(names.split())

    def load(name: str) -> Any:
        if name in old.split():
            return old_spelling(name)
        if name not in known:
            return placeholder_loader(package)(name)
        return importlib.import_module(f"{package}.{name}")

    return load
