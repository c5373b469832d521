"""Makes `import jax` give spile.

This file imports nothing of spile's, so that it can run while Python starts: spile then loads when
the program imports `jax`, and sees the environment variables that the program has set by then.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_startup")


def _real_name(name: str) -> str:
    importlib.import_module("spile")
    return sys.modules["spile._loading"].spile_name(name)


class _AliasImporter:
    """Answers for `jax`, `jaxlib` and their submodules with spile's own module objects."""

    is_spile_alias = True

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in ("jax", "jaxlib"):
            return None
        # To ask whether JAX is there must not load spile.
        real = importlib.util.find_spec("spile" if "." not in name else _real_name(name))
        if real is None:
            return None  # Other finders search spile's folders, so none finds a part of JAX.
        loader: Any = self
        spec = ModuleSpec(name, loader, origin=real.origin)
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        real = importlib.import_module(_real_name(name))
        importlib.import_module("spile.compat._identity").take_jax_names()
        sys.modules[name] = real


def alias_this_process() -> None:
    if "jax" in sys.modules and sys.modules["jax"] is not sys.modules.get("spile"):
        raise RuntimeError(
            "JAX itself has been imported already, so spile cannot take its name. "
            "Call spile.compat.install() before the first `import jax`."
        )
    if not any(hasattr(finder, "is_spile_alias") for finder in sys.meta_path):
        sys.meta_path.insert(0, _AliasImporter())


def alias_child_processes() -> None:
    inherited = os.environ.get("PYTHONPATH")
    folders = inherited.split(os.pathsep) if inherited else []
    others = [folder for folder in folders if folder != _STARTUP_FOLDER]
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP_FOLDER, *others])


def install() -> None:
    """Make `import jax` give spile, here and in the Python processes that are started from here.

    Children get the alias through `PYTHONPATH`, so they must inherit that variable.
    """
    alias_this_process()
    alias_child_processes()
