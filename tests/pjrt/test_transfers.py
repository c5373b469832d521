"""Callbacks. The real plug-in has no host transfers, so a stand-in plays its part in them."""

import ctypes

import numpy as np
import pytest

import spile as jax
from spile import lax
from spile._impl.backends.pjrt import abi
from spile._impl.backends.pjrt.plugins import address_of, bytes_at, pointers_at
from spile._impl.backends.pjrt.transfers import Transfers
from spile._impl.backends.stablehlo.transfers import to_runnable

X = np.arange(3, dtype=np.float32)


def everywhere(x, key):
    def test(x):
        jax.debug.print("{} {}", key, x[:0])
        return x[0] < 9

    double = lambda x: jax.pure_callback(lambda x: 2 * x, x, x)
    x = lax.while_loop(test, lambda x: lax.cond(x[0] > 3, double, lambda x: x + 1, x), x)
    jax.debug.print("done")
    return x


def test_the_plugin_accepts_the_program_as_far_as_the_transfers(device):
    """It has parsed, verified and optimised the module by the time that it misses `send`."""
    with pytest.raises(NotImplementedError, match="has no host transfers") as raised:
        jax.jit(everywhere, device=device)(X, jax.random.key(0))
    assert "test_transfers.py" in str(raised.value) and "ThunkEmitter" in str(raised.value)


def test_one_token_orders_all_transfers():
    text, sites = to_runnable(jax.make_jaxpr(everywhere)(X, jax.random.key(0)), "f")
    assert text.count("after_all") == 1 and text.count('"stablehlo.send"') == 4
    assert [(len(x.sent), len(x.received)) for x in sites] == [(1, 0), (1, 1), (1, 0), (1, 0)]


class StandIn:
    """Calls the client's callbacks as the header describes, and notes what it is given."""

    def __init__(self, function, *args):
        self.log, self.received = [], b""
        self.transfers = Transfers(self, to_runnable(jax.make_jaxpr(function)(*args), "f")[1])

    def _callback(self, side, channel):
        options, info = self.transfers.options, abi.struct_type(f"{side.title()}CallbackInfo")
        (table,) = pointers_at(getattr(options, f"{side}_callbacks"), 1)
        entries = (info * getattr(options, f"num_{side}_ops")).from_address(table)
        return {x.channel_id: getattr(x, f"{side}_callback") for x in entries}[channel]

    def send(self, channel, data, done=True):
        free = abi.ChunkDeleter(lambda *_: self.log.append("freed"))
        fail = abi.MakeError(lambda code, *_: self.log.append(abi.ERROR_CODES[code]) or 1)
        deleter = ctypes.cast(free, abi.Pointer)
        chunk = abi.struct("Chunk", data=address_of(data), size=len(data), deleter=deleter)
        send = abi.SendCallback(self._callback("send", channel))
        return send(ctypes.addressof(chunk), ctypes.addressof(fail), len(data), done, None)

    def receive(self, channel):
        abi.RecvCallback(self._callback("recv", channel))(1, None)
        return self.received

    def call(self, name, **fields):
        self.log.append(name)
        if "chunk" in fields:
            chunk = abi.struct_type("Chunk").from_address(fields["chunk"])
            self.received = bytes_at(chunk.data, chunk.size)
            abi.ChunkDeleter(chunk.deleter)(chunk.data, chunk.deleter_arg)
        return abi.struct(f"{name}_Args", **fields)


def test_operands_arrive_in_chunks_and_results_go_back():
    plugin = StandIn(lambda x, y: jax.pure_callback(lambda x, e, y: x * y, x, x, x[:0], y), X, 2.0)
    for factor in (2, 5):
        assert (
            plugin.send(1, X[:1].tobytes(), done=False) is plugin.send(1, X[1:].tobytes()) is None
        )
        assert plugin.send(2, np.float32(factor).tobytes()) is None
        assert plugin.receive(3) == (factor * X).tobytes()
    stream = ["CopyToDeviceStream_AddChunk", "CopyToDeviceStream_Destroy"]
    assert plugin.log == (["freed"] * 3 + stream) * 2


def test_an_exception_fails_the_send_and_leaves_no_receive_waiting():
    plugin = StandIn(lambda x: jax.pure_callback(lambda x: 1 / 0, x, x), X)
    assert plugin.send(1, X.tobytes()) == 1 and plugin.log == ["freed", "ABORTED"]
    assert len(plugin.receive(2)) == X.nbytes
    assert isinstance(plugin.transfers.error.__cause__, ZeroDivisionError)
