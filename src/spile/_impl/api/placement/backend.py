"""A platform as an object, for libraries that ask which platform they run on or compile for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from spile._impl.api.placement.counts import device_count, local_devices, process_index
from spile._impl.base.placement.devices import Device, devices


class Backend:
    """A platform and its devices."""

    runtime_type = "spile"

    def __init__(self, platform: str) -> None:
        self.platform = platform
        self.devices = functools.partial(devices, platform)
        self.local_devices = functools.partial(local_devices, backend=platform)
        self.device_count = functools.partial(device_count, platform)
        self.process_index = functools.partial(process_index, platform)


_of_platform = functools.cache(Backend)
cpu = _of_platform(Device.platform)


def get_backend(platform: str | None = None) -> Backend:
    """The back end of a platform, by default the CPU."""
    return _of_platform(devices(platform)[0].platform)


def backends() -> dict[str, Backend]:
    """The back ends that start without being named."""
    return {cpu.platform: cpu}


def backend_compile_and_load(backend: Backend, compile: Callable[[], Any]) -> Any:
    """Every compilation passes through here, so a library may replace this to forbid some."""
    return compile()
