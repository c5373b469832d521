"""Meshes of devices, and how arrays are spread over them."""

from spile._impl.api.placement.transfers import auto_axes, explicit_axes, reshard
from spile._impl.base.placement.meshes import (
    AbstractDevice,
    AbstractMesh,
    AxisType,
    Mesh,
    PartitionSpec,
    get_abstract_mesh,
    get_mesh,
    set_mesh,
    use_abstract_mesh,
)
from spile._impl.base.placement.shardings import NamedSharding, Sharding, SingleDeviceSharding
from spile._impl.base.placement.shardings import SingleDeviceSharding as make_single_device_sharding

__all__ = [
    "AbstractDevice",
    "AbstractMesh",
    "AxisType",
    "Mesh",
    "NamedSharding",
    "PartitionSpec",
    "Sharding",
    "SingleDeviceSharding",
    "auto_axes",
    "explicit_axes",
    "get_abstract_mesh",
    "get_mesh",
    "is_single_device_sharding",
    "make_single_device_sharding",
    "reshard",
    "set_mesh",
    "use_abstract_mesh",
]


def is_single_device_sharding(sharding: Sharding) -> bool:
    """Whether this is what `make_single_device_sharding` gives."""
    return isinstance(sharding, SingleDeviceSharding)
