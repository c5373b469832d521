"""Counting devices and processes."""

from __future__ import annotations

from spile._impl.base.placement.devices import Device, devices, local_device
from spile._impl.base.source import explain


def local_devices(
    process_index: int | None = None, backend: str | None = None, host_id: int | None = None
) -> list[Device]:
    """The devices of one process, by default this one. `host_id` is an older `process_index`."""
    asked = (process_index, host_id, local_device(0).process_index)
    index = next(x for x in asked if x is not None)
    found = [device for device in devices(backend) if device.process_index == index]
    if not found:
        problem = f"Unknown process_index {index}."
        raise ValueError(explain(problem, f"There are the processes {process_indices()}."))
    return found


def device_count(backend: str | None = None) -> int:
    """The number of devices, over all processes."""
    return len(devices(backend))


def local_device_count(backend: str | None = None) -> int:
    """The number of devices that belong to this process."""
    return len(local_devices(backend=backend))


def process_index(backend: str | None = None) -> int:
    """The number of this process among those of a distributed run, or else 0."""
    return local_devices(backend=backend)[0].process_index


def process_indices(backend: str | None = None) -> list[int]:
    """The numbers of all processes, in ascending order."""
    return sorted({device.process_index for device in devices(backend)})


def process_count(backend: str | None = None) -> int:
    """The number of processes, which is 1 unless the run is distributed."""
    return len(process_indices(backend))


def default_backend() -> str:
    """The name of the platform on which programs run by default, such as "cpu"."""
    return Device.platform
