"""Packages whose submodules load on first use."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from spile._impl.base.absent import absent_name


def submodule_loader(package: str, names: str) -> Callable[[str], Any]:
    """The `__getattr__` of a package with these submodules, which are split at spaces."""
    known = frozenset(names.split())

    def load(name: str) -> Any:
        if name not in known:
            return absent_name(package, name)
        return importlib.import_module(f"{package}.{name}")

    return load
