"""Names that JAX has removed. `_resolve` finds them here for the modules that had them."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from spile import config
from spile._impl.api.arguments import Argnums, Function
from spile._impl.api.jit import jit
from spile._impl.api.stages import Lowered
from spile._impl.base.placement.meshes import PartitionSpec
from spile.compat._mask import mask

__all__ = [
    "FLAGS",
    "PartitionSpec",
    "config_with_absl",
    "mask",
    "parse_flags_with_absl",
    "xla_computation",
]


class _Flags:
    """The options, as attributes that can be read and set."""

    def __getattr__(self, name: str) -> Any:
        return config.read(name)

    def __setattr__(self, name: str, value: Any) -> None:
        config.update(name, value)


FLAGS = _Flags()


def parse_flags_with_absl() -> None:
    """Set options from `--jax_name=value`, `--jax_name value`, `--jax_flag` and `--nojax_flag`."""
    known, words = config.values, iter(sys.argv[1:])
    for word in words:
        if word == "--":
            return
        name, has_value, value = word.removeprefix("--").partition("=")
        if not word.startswith("--") or name.removeprefix("no") not in known:
            continue
        if name not in known:
            config.update(name.removeprefix("no"), False)
        elif has_value:
            config.update(name, value)
        else:
            config.update(name, True if isinstance(known[name], bool) else next(words, None))


config_with_absl = parse_flags_with_absl


class _Computation:
    def __init__(self, lowered: Lowered) -> None:
        self._lowered = lowered

    def as_hlo_text(self) -> str:
        """The program, as StableHLO."""
        return self._lowered.as_text()


def xla_computation(
    fun: Function, static_argnums: Argnums = (), backend: str | None = None
) -> Function:
    """A function that traces `fun` for its arguments, as `jit(fun).lower` does."""
    jitted = jit(fun, static_argnums=static_argnums, backend=backend)
    return lambda *args, **kwargs: _Computation(jitted.lower(*args, **kwargs))


def __getattr__(name: str) -> Any:
    """Pickles of the first release look for two functions here."""
    if name not in ("pjit", "shard_map"):
        raise AttributeError(name)
    return getattr(importlib.import_module(f"spile.experimental.{name}"), name)
