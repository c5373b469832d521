"""Having a plug-in compile StableHLO, or load what it compiled before, and run it."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import time
import warnings
from collections.abc import Sequence
from typing import Any

from spile._impl.backends import cache_files
from spile._impl.backends.cpu.target import current_target
from spile._impl.backends.pjrt import abi, cuda
from spile._impl.backends.pjrt.buffers import Buffer
from spile._impl.backends.pjrt.clients import PluginDevice
from spile._impl.backends.pjrt.plugins import (
    Event,
    Owned,
    PluginError,
    address_of,
    bytes_at,
    text_at,
)
from spile._impl.base import container
from spile._impl.ir.avals import ShapedArray

_FORMAT, _VERSION = b"SPILEPJR", 1


def _field(number: int, value: int | bytes) -> bytes:
    """One field of a protocol buffer."""

    def varint(n: int) -> bytes:
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def _compile_options(device: PluginDevice) -> bytes:
    """XLA's CompileOptionsProto, for one replica of one partition on this device."""
    assignment = _field(1, 1) + _field(2, 1) + _field(3, _field(1, device.id))
    # The compiler tunes its kernels on the device with this ordinal, and otherwise on the first.
    ordinal = _field(1, max(device.local_hardware_id, 0))
    options = _field(3, ordinal + _field(4, 1) + _field(5, 1) + _field(9, assignment))
    if device.client.runs_on == "cuda" and (folder := cuda.data_folder(device.client.plugin.path)):
        value = _field(1, os.fsencode(folder))
        options += _field(7, _field(1, b"xla_gpu_cuda_data_dir") + _field(2, value))
    if device.client.runs_on == "cpu":  # Or its minimum and maximum would drop NaN.
        options += _field(7, _field(1, b"xla_cpu_enable_fast_min_max") + _field(2, _field(2, 0)))
    return options


class _Description(Owned):
    kind, field = "Executable", "executable"


class Executable(Owned):
    kind, field = "LoadedExecutable", "executable"

    def __init__(self, device: PluginDevice, handle: int) -> None:
        super().__init__(device.client.plugin, handle)
        self._device = device
        found = self.plugin.call("LoadedExecutable_GetExecutable", loaded_executable=handle)
        self._description = _Description(self.plugin, found.executable)
        self._count = self._ask("NumOutputs").num_outputs

    def _ask(self, what: str) -> Any:
        return self.plugin.call(f"Executable_{what}", executable=self._description.handle)

    def serialize(self) -> bytes:
        said = self._ask("Serialize")
        try:
            return bytes_at(said.serialized_bytes, said.serialized_bytes_size)
        finally:
            abi.Deleter(said.serialized_executable_deleter)(said.serialized_executable)

    def memory_sizes(self) -> dict[str, int]:
        said = self._ask("GetCompiledMemoryStats")
        return {name: getattr(said, name) for name in abi.COMPILED_SIZES}

    def costs(self) -> dict[str, float]:
        said = self._ask("GetCostAnalysis")
        values = (abi.struct_type("NamedValue") * said.num_properties).from_address(
            said.properties or 0
        )
        return {
            text_at(x.name, x.name_size): ctypes.c_float.from_buffer(
                x, type(x).int64_value.offset
            ).value
            for x in values
            if x.type == abi.VALUE_TYPES.index("kFloat")
        }

    def start(
        self, args: Sequence[Buffer], out_avals: Sequence[ShapedArray], options: Any
    ) -> tuple[list[Buffer], Event]:
        """The results, which may not be ready yet, and the end of the run."""
        if len(out_avals) != self._count:
            raise PluginError(f"The executable has {self._count} results, not {len(out_avals)}.")
        inputs = (abi.Pointer * len(args))(*[x.handle for x in args])
        outputs, done = (abi.Pointer * self._count)(), abi.Pointer()
        lists = [abi.Pointer(ctypes.addressof(x)) for x in (inputs, outputs)]
        self.plugin.call(
            "LoadedExecutable_Execute",
            executable=self.handle,
            options=ctypes.addressof(options),
            argument_lists=ctypes.addressof(lists[0]),
            num_devices=1,
            num_args=len(args),
            output_lists=ctypes.addressof(lists[1]),
            device_complete_events=ctypes.addressof(done),
        )
        space, event = self._device.space(), Event(self.plugin, done.value)
        self._device.last_run = event
        return [Buffer(space, *pair) for pair in zip(outputs, out_avals, strict=True)], event


def _compile(text: bytes, options: bytes, device: PluginDevice) -> Executable:
    dialect = b"mlir"
    program = abi.struct(
        "Program",
        code=address_of(text),
        code_size=len(text),
        format=address_of(dialect),
        format_size=len(dialect),
    )
    made = device.client.plugin.call(
        "Client_Compile",
        client=device.client.handle,
        program=ctypes.addressof(program),
        compile_options=address_of(options),
        compile_options_size=len(options),
    )
    return Executable(device, made.executable)


def _deserialize(data: bytes, device: PluginDevice) -> Executable:
    made = device.client.plugin.call(
        "Executable_DeserializeAndLoad",
        client=device.client.handle,
        serialized_executable=address_of(data),
        serialized_executable_size=len(data),
    )
    return Executable(device, made.loaded_executable)


def _cache_key(text: bytes, options: bytes, device: PluginDevice) -> str | None:
    """None if the plug-in cannot describe its hardware."""
    client = device.client
    try:
        topology = client.topology
    except PluginError:
        return None
    library = os.stat(client.plugin.path)
    build = client.platform_version, client.plugin.version, library.st_size, library.st_mtime_ns
    host = current_target() if client.runs_on == "cpu" else None  # Its topology leaves this out.
    context = repr((build, host, device.device_kind, os.environ.get("XLA_FLAGS")))
    parts = (topology, context.encode(), options, text)
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def load(module: str, device: PluginDevice) -> Executable:
    """From the persistent cache if that is on and has it."""
    text, options = module.encode(), _compile_options(device)
    key = cache_files.is_on() and _cache_key(text, options, device)
    if not key:
        return _compile(text, options, device)
    file = cache_files.File(key, _FORMAT, _VERSION)
    if stored := file.read():
        try:
            return _deserialize(stored[1][0], device)
        except PluginError as error:
            warnings.warn(f"Compiling again, since {file.path} is refused: {error}", stacklevel=2)
    start = time.perf_counter()
    executable = _compile(text, options, device)
    if cache_files.is_worth_keeping(time.perf_counter() - start):
        with contextlib.suppress(PluginError):  # Not every plug-in can serialise.
            file.write(container.pack(_FORMAT, _VERSION, {}, [executable.serialize()]))
    return executable
