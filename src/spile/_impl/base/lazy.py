"""Packages whose submodules load on first use."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from spile._impl.base.absent import absent_name


def old_spelling(name: str) -> Any:
    """What a name that JAX has removed stands for. Few programs need one, so it is loaded late."""
    return getattr(importlib.import_module("spile.compat._old_spellings"), name)


def submodule_loader(package: str, names: str, old: str = "") -> Callable[[str], Any]:
    """The `__getattr__` of a package with these submodules and old spellings, split at spaces."""
    known = frozenset(names.split())

    def load(name: str) -> Any:
        if name in old.split():
            return old_spelling(name)
        if name not in known:
            return absent_name(package, name)
        return importlib.import_module(f"{package}.{name}")

    return load
