"""Arranging devices for a mesh."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from spile._impl.base.placement import devices as _devices
from spile._impl.base.source import explain

__all__ = ["create_device_mesh"]


def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[_devices.Device] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """The devices in row-major order. CPUs have no topology, so the two flags change nothing."""
    chosen = _devices.devices() if devices is None else devices
    if math.prod(mesh_shape) != len(chosen):
        problem = (
            f"Number of devices {len(chosen)} must equal the product of mesh_shape {mesh_shape}."
        )
        raise ValueError(explain(problem, "Pass as many devices as the mesh has places."))
    return np.array(chosen, dtype=object).reshape(mesh_shape)
