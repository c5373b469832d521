"""Arrays in a plug-in's memory."""

from __future__ import annotations

import ctypes
import re
from typing import NamedTuple

import numpy as np

from spile import _native
from spile._impl.backends.pjrt import abi
from spile._impl.backends.pjrt.plugins import Event, Owned, Plugin
from spile._impl.base import dtypes
from spile._impl.ir.avals import ShapedArray


class MemorySpace(NamedTuple):
    """The plug-in's handles, which live as long as it does."""

    plugin: Plugin
    client: int
    memory: int


def element_type(dtype: np.dtype) -> int:
    name = dtypes.short_name(dtype).upper().replace("BOOL", "PRED").replace("_", "")
    return abi.ELEMENT_TYPES.index(re.sub("^I", "S", name))


def as_transferred(aval: ShapedArray, value: np.ndarray) -> np.ndarray:
    """As StableHLO has it: a key is two words, and float0 is bool."""
    if aval.dtype == dtypes.key:
        return value.reshape(-1).view(np.uint32).reshape(*aval.shape, 2)
    return np.zeros(aval.shape, bool) if aval.dtype == dtypes.float0 else value


class Buffer(Owned):
    """The elements of an `ArrayImpl`, which calls `to_host` and `wait`. They never change."""

    kind, field = "Buffer", "buffer"

    def __init__(self, space: MemorySpace, handle: int, aval: ShapedArray) -> None:
        super().__init__(space.plugin, handle)
        self.space, self.aval = space, aval

    def wait(self) -> None:
        self._ready().wait()

    def is_ready(self) -> bool:
        return self._ready().is_ready()

    def _ready(self) -> Event:
        return Event(self.plugin, self.plugin.call("Buffer_ReadyEvent", buffer=self.handle).event)

    def to_host(self) -> _native.ArrayImpl:
        """Always the same array, since native code keeps a pointer into it."""
        kept = vars(self)
        return kept["host"] if "host" in kept else kept.setdefault("host", self._download())

    def _download(self) -> _native.ArrayImpl:
        value = np.zeros(self.aval.shape, self.aval.storage_dtype)
        target = as_transferred(self.aval, value)
        # The device may hold the axes in any order, which a copy keeps unless it is told otherwise.
        order = (ctypes.c_int64 * target.ndim)(*reversed(range(target.ndim)))
        tiled = abi.struct(
            "Buffer_MemoryLayout_Tiled",
            minor_to_major=ctypes.addressof(order),
            minor_to_major_size=target.ndim,
        )
        layout = abi.struct("Buffer_MemoryLayout", tiled=tiled)
        if target.size:
            copy = Event(self.plugin, None)
            try:
                copy.handle = self.plugin.call(
                    "Buffer_ToHostBuffer",
                    src=self.handle,
                    host_layout=ctypes.addressof(layout),
                    dst=target.ctypes.data,
                    dst_size=target.nbytes,
                ).event
                copy.wait()
            except KeyboardInterrupt:
                _abandoned.append(target)
                raise
        return _native.adopt(self.aval, value)

    def copy_to(self, space: MemorySpace) -> Buffer:
        if space == self.space:
            return self
        if space.client != self.space.client:
            return upload(self.to_host(), space)
        copy = self.plugin.call("Buffer_CopyToMemory", buffer=self.handle, dst_memory=space.memory)
        return Buffer(space, copy.dst_buffer, self.aval)


_abandoned: list[np.ndarray] = []  # Targets of interrupted copies, which may still be written to.


def upload(x: _native.ArrayImpl, space: MemorySpace) -> Buffer:
    value = as_transferred(x.aval, x._value)
    shape = (ctypes.c_int64 * value.ndim)(*value.shape)
    made = space.plugin.call(
        "Client_BufferFromHostBuffer",
        client=space.client,
        data=value.ctypes.data,
        type=element_type(value.dtype),
        dims=ctypes.addressof(shape),
        num_dims=value.ndim,
        host_buffer_semantics=abi.COPY_DURING_CALL,
        memory=space.memory,
    )
    buffer = Buffer(space, made.buffer, x.aval)
    Event(space.plugin, made.done_with_host_buffer).wait()
    return buffer


def buffer_in(space: MemorySpace, x: _native.ArrayImpl) -> Buffer:
    """The array's own buffer if that is in `space`, and else a copy."""
    return x._remote.copy_to(space) if x._remote else upload(x, space)
