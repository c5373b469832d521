"""Meshes of devices, and how arrays are spread over them."""

from spile._impl.base.meshes import (
    AbstractMesh,
    AxisType,
    Mesh,
    PartitionSpec,
    get_abstract_mesh,
    set_mesh,
)
from spile._impl.base.shardings import NamedSharding, Sharding, SingleDeviceSharding

__all__ = [
    "AbstractMesh",
    "AxisType",
    "Mesh",
    "NamedSharding",
    "PartitionSpec",
    "Sharding",
    "SingleDeviceSharding",
    "get_abstract_mesh",
    "set_mesh",
]
