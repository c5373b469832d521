"""A plug-in's client, and the memories of its devices."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
from typing import Any

from spile import _native
from spile._impl.backends.pjrt import abi, cuda
from spile._impl.backends.pjrt.buffers import MemorySpace, buffer_in
from spile._impl.backends.pjrt.options import client_options, named_values
from spile._impl.backends.pjrt.plugins import (
    Event,
    Plugin,
    PluginError,
    bytes_at,
    pointers_at,
    text_at,
)
from spile._impl.base.placement.devices import (
    DEFAULT_MEMORY,
    Device,
    Memory,
    devices,
    local_device,
)
from spile._impl.base.placement.shardings import Placement
from spile._impl.base.source import explain

GPUS = ("cuda", "rocm")


class Client:
    """One for each plug-in, for the life of the process."""

    def __init__(self, name: str, path: str, device_type: type[PluginDevice]) -> None:
        if name == "cuda":
            cuda.preload_libraries(path)
        self.plugin = plugin = Plugin(name, path)
        options = named_values(client_options(is_gpu=name in GPUS))
        address = ctypes.addressof(options) if len(options) else None
        self.handle = plugin.call(
            "Client_Create", create_options=address, num_options=len(options)
        ).client
        said = plugin.call("Client_PlatformName", client=self.handle)
        self.runs_on = text_at(said.platform_name, said.platform_name_size)
        said = plugin.call("Client_PlatformVersion", client=self.handle)
        self.platform_version = text_at(said.platform_version, said.platform_version_size)
        self.platform = "gpu" if name in GPUS else name
        listed = plugin.call("Client_AddressableDevices", client=self.handle)
        handles = pointers_at(listed.addressable_devices, listed.num_addressable_devices)
        self.devices = [device_type(self, handle) for handle in handles]
        atexit.register(self._finish)

    @functools.cached_property
    def topology(self) -> bytes:
        """What the plug-in says of its hardware, on which its machine code depends."""
        described = self.plugin.call("Client_TopologyDescription", client=self.handle).topology
        said = self.plugin.call("TopologyDescription_Serialize", topology=described)
        try:
            return bytes_at(said.serialized_bytes, said.serialized_bytes_size)
        finally:
            abi.Deleter(said.serialized_topology_deleter)(said.serialized_topology)

    def _finish(self) -> None:
        """The plug-in's threads must not be running our programs while the process ends."""
        for device in self.devices if self.plugin.is_usable else ():
            with contextlib.suppress(PluginError):
                device.last_run.wait()


class PluginDevice(Device):
    """A device of a plug-in, with memory of its own. `Accelerator` adds the compiler."""

    is_accelerator = True

    def __init__(self, client: Client, handle: int) -> None:
        call = client.plugin.call
        description = call("Device_GetDescription", device=handle).device_description
        self.id = call("DeviceDescription_Id", device_description=description).id
        self.client, self.handle, self.platform = client, handle, client.platform
        self.local_hardware_id = call("Device_LocalHardwareId", device=handle).local_hardware_id
        said = call("DeviceDescription_Kind", device_description=description)
        self.device_kind = text_at(said.device_kind, said.device_kind_size)
        listed, self._spaces = call("Device_AddressableMemories", device=handle), {}
        for memory in pointers_at(listed.memories, listed.num_memories):
            said = call("Memory_Kind", memory=memory)
            kind = text_at(said.kind, said.kind_size)
            self._spaces[kind] = MemorySpace(client.plugin, client.handle, memory)
        default = call("Device_DefaultMemory", device=handle).memory
        self._spaces[DEFAULT_MEMORY] = MemorySpace(client.plugin, client.handle, default)
        self.last_run = Event(client.plugin, None)

    @property
    def process_index(self) -> int:  # type: ignore[override]
        return local_device(0).process_index

    def space(self, kind: str = DEFAULT_MEMORY) -> MemorySpace:
        if kind not in self._spaces:
            problem = f"Could not find memory addressable by device {self} of the kind {kind!r}."
            raise ValueError(explain(problem, f"Use one of {', '.join(self._spaces)}."))
        return self._spaces[kind]

    def memory(self, kind: str) -> Memory:
        self.space(kind)
        return Memory(kind, self)

    def addressable_memories(self) -> list[Memory]:
        return [Memory(kind, self) for kind in self._spaces]

    def memory_stats(self) -> Any:
        """The allocator's figures, or None if the plug-in keeps none."""
        try:
            said = self.client.plugin.call("Device_MemoryStats", device=self.handle)
        except PluginError as error:
            if error.code != "UNIMPLEMENTED":
                raise
            return None
        known = [name for name in abi.MEMORY_STATS if getattr(said, f"{name}_is_set")]
        return {name: getattr(said, name) for name in ("bytes_in_use", *known)}

    def hold(self, x: _native.ArrayImpl, where: Placement) -> _native.ArrayImpl:
        """`x` in this device's memory."""
        return _native.remote_array(
            x.aval, buffer_in(self.space(where.sharding.memory_kind), x), where
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _numbered, (self.client.plugin.name, self.client.devices.index(self))

    def __str__(self) -> str:
        return f"{self.client.plugin.name}:{self.id}"

    def __repr__(self) -> str:
        return f"{self.client.plugin.name.title().replace('_', '')}Device(id={self.id})"


def _numbered(platform: str, position: int) -> Device:
    return devices(platform)[position]
