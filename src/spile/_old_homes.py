"""A pickle names the private module that defined a function. This finds those that have moved."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# From a module of the first release, to the public modules that have what it has lost.
_PUBLIC_HOMES = {
    "spile._impl.api.extension": ("spile.api_util", "spile.extend.linear_util"),
    "spile.lax.linalg._spectra": ("spile.lax.linalg",),
    "spile.numpy.linalg._inverses": ("spile.numpy.linalg",),
    "spile.random._continuous": ("spile.random",),
    "spile.scipy.linalg._functions": ("spile.scipy.linalg",),
}


class _Forwarding(SourceFileLoader):
    """Loads the file, if there is still one. A name that it lacks is looked for in `homes`."""

    def __init__(self, name: str, path: str, homes: Sequence[str]) -> None:
        super().__init__(name, path)
        self._homes = homes

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        vars(module)["__getattr__"] = self._find

    def _find(self, name: str) -> Any:
        for home in () if name.startswith("__") else self._homes:
            if name in (held := vars(importlib.import_module(home))):
                return held[name]
        raise AttributeError(f"module {self.name!r} has no attribute {name!r}")


def find_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """None unless the module has lost functions since the first release."""
    if name in _PUBLIC_HOMES and (spec := PathFinder.find_spec(name, path)) and spec.origin:
        spec.loader = _Forwarding(name, spec.origin, _PUBLIC_HOMES[name])
        return spec
    now = name.replace("spile.numpy._", "spile._arrays._")
    if now != name and not PathFinder.find_spec(name, path) and importlib.util.find_spec(now):
        return ModuleSpec(name, _Forwarding(name, "", [now]))
    return None
