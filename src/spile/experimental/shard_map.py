"""`shard_map` with its older signature."""

from typing import Any as _Any

from spile._impl.api.arguments import Function as _Function
from spile._impl.api.spmd.shard_map import shard_map as _shard_map
from spile._impl.base.placement.meshes import Mesh as _Mesh


def shard_map(
    f: _Function, mesh: _Mesh, in_specs: _Any, out_specs: _Any, check_rep: bool = True
) -> _Function:
    """`jax.shard_map`, where `check_rep` is `check_vma`."""
    return _shard_map(f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_rep)
