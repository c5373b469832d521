"""JAX's inner objects that libraries read, as views of spile's own state."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

import spile
from spile._arrays._dtypes import ScalarType
from spile._impl.base import dtypes
from spile._impl.base.placement.meshes import AbstractMesh, Mesh, current_mesh
from spile._impl.base.pytrees import nodes


class DistributedState:
    client = None  # Processes meet through MPI, so there is no coordination service.
    process_id = property(lambda self: spile.process_index())
    num_processes = property(lambda self: spile.process_count())


class _NoMesh(Mesh):
    def __init__(self) -> None:
        AbstractMesh.__init__(self, (), ())
        self.devices, self.flat_devices, self.size = np.empty((), object), [], 0


class ThreadResources:
    """`env.physical_mesh` is the mesh of the enclosing `with` block."""

    env = property(lambda self: self)

    @property
    def physical_mesh(self) -> Mesh:
        mesh = current_mesh.value
        return mesh if isinstance(mesh, Mesh) else _NoMesh()


class PyTreeRegistry:
    flatten = staticmethod(spile.tree_util.tree_flatten)
    flatten_with_path = staticmethod(spile.tree_util.tree_flatten_with_path)
    is_node = staticmethod(nodes.is_tree_node)

    def flatten_one_level(self, tree: Any) -> Any:
        return nodes.flatten_one_level(tree) if self.is_node(type(tree)) else None

    def flatten_one_level_with_keys(self, tree: Any) -> Any:
        return nodes.flatten_one_level_with_keys(tree) if self.is_node(type(tree)) else None


class _OfKeys(type):
    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, spile.Array) and x.aval.dtype is dtypes.key


class PRNGKeyArray(metaclass=_OfKeys):
    """For `isinstance`. Here keys are ordinary arrays, of a dtype of their own."""


def _lacked_scalar_type(name: str) -> type:
    namespace = {"dtype": np.dtype(getattr(ml_dtypes, name)), "_lacked_name": f"jax.numpy.{name}"}
    return ScalarType(name, (), namespace | {"__module__": "spile.numpy"})


# No array has one of these dtypes, but libraries build tables of all dtypes as they load.
LACKED_SCALAR_TYPES = {
    name: _lacked_scalar_type(name)
    for name in vars(ml_dtypes)
    if name.startswith(("int", "uint", "float")) and name not in vars(spile.numpy)
}
