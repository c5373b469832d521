"""The older name of `jit` with shardings."""

from typing import Any as _Any

from spile._impl.api.arguments import Function as _Function
from spile._impl.api.jit import jit as _jit
from spile._impl.api.placement.transfers import with_sharding_constraint as with_sharding_constraint


def pjit(
    fun: _Function,
    in_shardings: _Any = None,
    out_shardings: _Any = None,
    static_argnums: _Any = None,
    static_argnames: _Any = None,
    donate_argnums: _Any = None,
    donate_argnames: _Any = None,
    keep_unused: bool = False,
    device: _Any = None,
    backend: str | None = None,
    inline: bool = False,
    compiler_options: _Any = None,
    *,
    in_axis_resources: _Any = None,
    out_axis_resources: _Any = None,
    **options: _Any,
) -> _Any:
    """`jit`. A PartitionSpec refers to the mesh that is current when the function is called."""
    inputs = in_axis_resources if in_shardings is None else in_shardings
    outputs = out_axis_resources if out_shardings is None else out_shardings
    return _jit(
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
