"""Callbacks, by the API's own means: the program sends values to the host, and receives others."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import queue
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile import _native
from spile._impl.backends.pjrt import abi
from spile._impl.backends.pjrt.buffers import as_transferred
from spile._impl.backends.pjrt.plugins import Event, Plugin, PluginError, bytes_at
from spile._impl.backends.stablehlo.transfers import HostSite
from spile._impl.base.config import overrides, overriding
from spile._impl.ir.avals import ShapedArray

_libc = ctypes.CDLL(None)
_libc.malloc.restype, _libc.malloc.argtypes = abi.Pointer, [ctypes.c_size_t]


def _pointer_to(function: Any) -> int | None:
    return ctypes.cast(function, abi.Pointer).value


class Transfers:
    """Serves one run, on the plug-in's threads. Keep it until the run has ended.

    A callback runs when its last operand has arrived, and the program's tokens keep these in order.
    """

    def __init__(self, plugin: Plugin, sites: Sequence[HostSite]) -> None:
        self._plugin, self._settings, self._kept = plugin, overrides(), list[Any]()
        self.error: BaseException | None = None
        self._arrived: dict[int, bytearray] = {}
        self._answers: dict[int, queue.SimpleQueue[bytes]] = {
            channel: queue.SimpleQueue() for site in sites for channel in site.received
        }
        sends = {
            channel: abi.SendCallback(functools.partial(self._on_send, site, channel))
            for site in sites
            for channel in site.sent
        }
        receives = {
            channel: abi.RecvCallback(functools.partial(self._on_receive, channel))
            for channel in self._answers
        }
        self.options = abi.struct(
            "ExecuteOptions",
            send_callbacks=self._table("SendCallbackInfo", sends),
            recv_callbacks=self._table("RecvCallbackInfo", receives),
            num_send_ops=len(sends),
            num_recv_ops=len(receives),
        )

    def _table(self, name: str, callbacks: dict[int, Any]) -> int:
        """A list for each device, of which there is one."""
        entries = [(channel, None, _pointer_to(f)) for channel, f in callbacks.items()]
        table = (abi.struct_type(name) * len(entries))(*entries)
        outer = abi.Pointer(ctypes.addressof(table))
        self._kept += [callbacks, table, outer]
        return ctypes.addressof(outer)

    def _on_send(
        self, site: HostSite, channel: int, address: int, fail: int, total: int, done: bool, _: Any
    ) -> int | None:
        chunk = abi.struct_type("Chunk").from_address(address)
        try:
            self._arrived.setdefault(channel, bytearray()).extend(bytes_at(chunk.data, chunk.size))
            if done and channel == site.last_sent:
                self._answer(site)
        except BaseException as error:  # Nothing may unwind into the plug-in.
            self.error = self.error or error
        finally:
            abi.ChunkDeleter(chunk.deleter)(chunk.data, chunk.deleter_arg)
        if self.error is None:
            return None
        if done and channel == site.last_sent:  # The program may wait for these before it stops.
            for waiting, k in site.received.items():
                aval = site.eqn.outvars[k].aval
                self._answers[waiting].put(bytes(aval.size * aval.storage_dtype.itemsize))
        message, make = b"A callback raised an exception.", abi.Pointer.from_address(fail).value
        return abi.MakeError(make or 0)(abi.ERROR_CODES.index("ABORTED"), message, len(message))

    def _answer(self, site: HostSite) -> None:
        if self.error is not None:
            return
        data = {k: self._arrived.pop(channel) for channel, k in site.sent.items()}
        args = [_array(x.aval, data.get(k)) for k, x in enumerate(site.eqn.invars)]
        with overriding(self._settings):
            results = site.eqn.primitive.impl(*args, **site.eqn.params)
        for channel, k in site.received.items():
            self._answers[channel].put(as_transferred(results[k].aval, results[k]._value).tobytes())

    def _on_receive(self, channel: int, stream: int, _: Any) -> None:
        try:
            data = self._answers[channel].get()
            # The plug-in frees the chunk whenever it likes, so that must not need Python.
            copy = _libc.malloc(len(data))
            if not copy:
                raise MemoryError(f"There is no room for a callback's result of {len(data)} bytes.")
            ctypes.memmove(copy, data, len(data))
            chunk = abi.struct("Chunk", data=copy, size=len(data), deleter=_pointer_to(_libc.free))
            added = self._plugin.call(
                "CopyToDeviceStream_AddChunk", stream=stream, chunk=ctypes.addressof(chunk)
            )
            Event(self._plugin, added.transfer_complete)  # A failure fails the run, too.
        except BaseException as error:
            self.error = self.error or error
        finally:
            with contextlib.suppress(PluginError):
                self._plugin.call("CopyToDeviceStream_Destroy", stream=stream)


def _array(aval: ShapedArray, data: bytearray | None) -> _native.ArrayImpl:
    if data is None:  # What has no bytes is not sent.
        return _native.adopt(aval, np.zeros(aval.shape, aval.storage_dtype))
    return _native.adopt(aval, np.frombuffer(data, aval.storage_dtype).reshape(aval.shape))
