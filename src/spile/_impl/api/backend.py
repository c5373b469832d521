"""The CPU as an object, for libraries that ask which platform they run on or compile for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from spile._impl.api.devices import device_count, local_devices, process_index
from spile._impl.base.devices import Device, devices, require_cpu


class Backend:
    """A platform and its devices."""

    platform, runtime_type = Device.platform, "spile"
    local_devices = staticmethod(local_devices)
    device_count = staticmethod(device_count)
    process_index = staticmethod(process_index)
    devices = staticmethod(devices)


cpu = Backend()


def get_backend(platform: str | None = None) -> Backend:
    """The back end of a platform, by default the CPU."""
    require_cpu(platform)
    return cpu


def backends() -> dict[str, Backend]:
    """Every back end, by its platform."""
    return {cpu.platform: cpu}


def backend_compile_and_load(backend: Backend, compile: Callable[[], Any]) -> Any:
    """Every compilation passes through here, so a library may replace this to forbid some."""
    return compile()
