"""Names that JAX has removed. The modules that had them load them from here on first use."""

from __future__ import annotations

import sys
from typing import Any

from spile import config
from spile._impl.api.arguments import Argnums, Function
from spile._impl.api.jit import jit
from spile._impl.api.placement.transfers import with_sharding_constraint
from spile._impl.api.spmd.shard_map import shard_map as _shard_map
from spile._impl.api.stages import Lowered
from spile._impl.base.placement.meshes import Mesh, PartitionSpec
from spile.compat._mask import mask

__all__ = [
    "FLAGS",
    "Mesh",
    "PartitionSpec",
    "mask",
    "parse_flags_with_absl",
    "pjit",
    "shard_map",
    "with_sharding_constraint",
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


def pjit(
    fun: Function,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: Any = None,
    static_argnames: Any = None,
    donate_argnums: Any = None,
    donate_argnames: Any = None,
    keep_unused: bool = False,
    device: Any = None,
    backend: str | None = None,
    inline: bool = False,
    compiler_options: Any = None,
    *,
    in_axis_resources: Any = None,
    out_axis_resources: Any = None,
    **options: Any,
) -> Any:
    """`jit`. A PartitionSpec refers to the mesh that is current when the function is called."""
    inputs = in_axis_resources if in_shardings is None else in_shardings
    outputs = out_axis_resources if out_shardings is None else out_shardings
    return jit(
        fun,
        in_shardings=inputs,
        out_shardings=outputs,
        static_argnums=static_argnums,
        static_argnames=static_argnames,
        donate_argnums=donate_argnums,
        donate_argnames=donate_argnames,
        keep_unused=keep_unused,
        device=device,
        backend=backend,
        inline=inline,
        compiler_options=compiler_options,
        **options,
    )


def shard_map(
    f: Function, mesh: Mesh, in_specs: Any, out_specs: Any, check_rep: bool = True
) -> Function:
    """`jax.shard_map`, where `check_rep` is `check_vma`."""
    return _shard_map(f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_rep)
