"""Devices. Each is a thread of the CPU, and those of one process share its memory."""

from __future__ import annotations

import dataclasses
import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from spile._impl.base import config
from spile._impl.base.source import explain

DEFAULT_MEMORY = "device"
MEMORY_KINDS = (DEFAULT_MEMORY, "pinned_host", "unpinned_host", "disk")
_MAX_DEVICES = 1024


class Space(enum.Enum):
    """A role of memory, with the memory kind that plays it. `Any` leaves an array where it is."""

    Device = DEFAULT_MEMORY
    Host = "pinned_host"
    Any = None


@dataclasses.dataclass(frozen=True)
class Memory:
    """One kind of memory that a device can address."""

    kind: str
    device: Device

    def addressable_by_devices(self) -> list[Device]:
        return [self.device]


class Device:
    """One place where code runs. There is a single object for each `id`."""

    # A plug-in's device has memory and a compiler of its own: see backends/pjrt/devices.py.
    is_accelerator = False
    hold: Callable[..., Any]
    compile: Callable[..., Any]
    run: Callable[..., Any]

    platform = device_kind = "cpu"

    def __init__(self, id: int, process_index: int = 0, local_hardware_id: int = 0) -> None:
        self.id, self.process_index, self.local_hardware_id = id, process_index, local_hardware_id

    @property
    def host_id(self) -> int:
        return self.process_index

    task_id = host_id

    def memory(self, kind: str) -> Memory:
        return Memory(require_memory_kind(kind), self)

    def default_memory(self) -> Memory:
        return self.memory(DEFAULT_MEMORY)

    def addressable_memories(self) -> list[Memory]:
        return [self.memory(kind) for kind in MEMORY_KINDS]

    def memory_stats(self) -> None:
        """A CPU device keeps none."""

    def __reduce__(self) -> tuple[Any, ...]:
        return device_with_id, (self.id,)

    def __str__(self) -> str:
        return f"cpu:{self.id}"

    def __repr__(self) -> str:
        return f"CpuDevice(id={self.id})"


_local: dict[int, Device] = {}
_everywhere: list[Device] = []  # Those of all processes, once this one has joined others.


def local_device(number: int) -> Device:
    return _local.get(number) or _local.setdefault(number, Device(number, 0, number))


def device_with_id(id: int) -> Device:
    return _everywhere[id] if id < len(_everywhere) else local_device(id)


def is_local(device: Device) -> bool:
    return device.process_index == local_device(0).process_index


def join_processes(own_index: int, counts: Sequence[int]) -> None:
    """Number the devices of all processes. Arrays that exist already stay on theirs."""
    for process, count in enumerate(counts):
        for number in range(count):
            device = local_device(number) if process == own_index else Device(0, process, number)
            device.id, device.process_index = len(_everywhere), process
            _everywhere.append(device)


def leave_processes() -> None:
    _everywhere.clear()
    for number, device in _local.items():
        device.id, device.process_index = number, 0


def require_memory_kind(kind: str) -> str:
    if kind not in MEMORY_KINDS:
        problem = f"Could not find memory addressable by device cpu of the kind {kind!r}."
        raise ValueError(explain(problem, f"Use one of {', '.join(MEMORY_KINDS)}."))
    return kind


def _checked_count(value: Any) -> int:
    count = int(value) if isinstance(value, str) else operator.index(value)
    if count != -1 and not 1 <= count <= _MAX_DEVICES:
        problem = f"There cannot be {count} CPU devices."
        raise ValueError(explain(problem, f"Ask for 1 to {_MAX_DEVICES}."))
    if _everywhere and count != len(local_devices()):
        problem = "The number of devices cannot change once the processes have met."
        raise RuntimeError(explain(problem, "Set it before jax.distributed.initialize()."))
    return count


def _checked_device(value: Any) -> Device | str | None:
    if isinstance(value, Device) and not is_local(value):
        problem = f"The default device cannot be {value!r}, which belongs to another process."
        raise ValueError(explain(problem, "Pass one of jax.local_devices()."))
    if value is None or isinstance(value, Device) or (type(value) is str and value.isidentifier()):
        return value
    problem = (
        "jax.default_device must be passed either a Device object or a platform name, "
        f"and got {value!r:.200}."
    )
    raise ValueError(explain(problem, "Pass one of jax.devices(), or 'cpu'."))


config.define("num_cpu_devices", -1, _checked_count)
on_each_device = config.define_flag("spile_on_each_device", False)
default_device = config.define("default_device", None, _checked_device).described(
    "The device for computations whose arguments are not committed to one."
)


_plugin_devices: Callable[[str], list[Device]]


def install_platforms(find_devices: Callable[[str], list[Device]]) -> None:
    """The back end that loads plug-ins lies above this layer, so it is handed down."""
    global _plugin_devices
    _plugin_devices = find_devices


@functools.cache
def _first_devices(count: int) -> tuple[Device, ...]:
    return tuple(map(local_device, range(count)))


def devices(backend: str | None = None) -> list[Device]:
    """The CPU devices of every process, or those of this process on a plug-in's platform.

    Each has as many as `jax_num_cpu_devices` or else `XLA_FLAGS` asks for, or one.
    """
    if backend is not None and backend != "cpu":
        return _plugin_devices(backend)
    return list(_everywhere) or local_devices()


def local_devices() -> list[Device]:
    if _everywhere:
        return list(filter(is_local, _everywhere))
    count = config.settings().num_cpu_devices
    if count == -1:
        count = abs(config.xla_flag("xla_force_host_platform_device_count", _checked_count, 1))
    return list(_first_devices(count))


def current_device() -> Device:
    """Where a computation runs if nothing commits it elsewhere."""
    chosen = config.settings().default_device
    if isinstance(chosen, Device):
        return chosen
    return _first_devices(1)[0] if chosen in (None, "cpu") else _plugin_devices(chosen)[0]


def device_finder() -> Callable[[], Device]:
    """For the code that is being compiled, a function that tells which device is running it."""
    if config.settings().spile_on_each_device:
        return current_device  # Each device's thread has itself as its default.
    device = current_device()
    return lambda: device
