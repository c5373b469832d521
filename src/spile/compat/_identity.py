"""Under the alias, spile's modules and arrays go by JAX's names.

Libraries choose a back end by `type(x).__module__` or `xp.__name__`, and look for JAX's modules in
`sys.modules`. Functions keep their own `__module__`, so that their pickles load without the alias.
"""

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

import spile
from spile import _loading
from spile._native import Array, ArrayImpl

# What `import jax` loads under JAX, and spile only on first use.
_LOADED_WITH_JAX = """
    ad_checkpoint api_util core custom_batching custom_derivatives debug distributed dtypes
    experimental export flatten_util image interpreters interpreters.ad interpreters.batching
    interpreters.mlir interpreters.partial_eval interpreters.xla lax lax.linalg monitoring nn
    nn.initializers numpy.fft numpy.linalg ops profiler random scipy sharding stages typing version
    dlpack ffi lib ref _src _src.core _jaxlib
"""


def _rename_module(module: ModuleType) -> None:
    own = module.__name__
    if sys.modules.get(own) is module:  # Not so if it has put another in its place.
        module.__name__ = _loading.jax_name(own)
        sys.modules[module.__name__] = module


def _reserve(own: str) -> None:
    """Put into `sys.modules` the object that a module will be loaded into when it is first read."""

    def load(name: str) -> Any:
        if name.startswith("__") and name not in ("__spec__", "__path__", "__all__"):
            raise AttributeError(name)  # Tools that go through all modules ask for `__file__`.
        return getattr(importlib.import_module(own), name)

    module = _loading.reserved[own] = ModuleType(_loading.jax_name(own))
    del module.__spec__  # An import statement reads it, and so loads the module.
    vars(module).update(__getattr__=load, __dir__=lambda: dir(importlib.import_module(own)))
    sys.modules[module.__name__] = module


def _rename_class(cls: Any) -> None:
    if cls.__module__.startswith("spile."):
        cls.__module__ = _loading.jax_name(cls.__module__)
    for subclass in cls.__subclasses__():
        _rename_class(subclass)


@functools.cache
def take_jax_names() -> None:
    _loading.load_hooks.append(_rename_module)
    for name, module in list(sys.modules.items()):
        if name.startswith("spile.") and isinstance(module.__loader__, _loading.Loader):
            _rename_module(module)
    for path in _LOADED_WITH_JAX.split():
        if f"spile.{path}" not in sys.modules:
            _reserve(f"spile.{path}")
    spile.__name__ = Array.__module__ = "jax"
    ArrayImpl.__module__ = "jaxlib._jax"
    _rename_class(Array)
    Array.__init_subclass__ = classmethod(_rename_class)  # type: ignore[assignment]
