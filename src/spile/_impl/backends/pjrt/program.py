"""A jaxpr as a program for a plug-in's device."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Sequence
from typing import Any

from spile import _native
from spile._impl.backends.pjrt import abi
from spile._impl.backends.pjrt.buffers import buffer_in
from spile._impl.backends.pjrt.clients import PluginDevice
from spile._impl.backends.pjrt.donation import pair_up, shared_among
from spile._impl.backends.pjrt.executable import load
from spile._impl.backends.pjrt.plugins import PluginError
from spile._impl.backends.pjrt.transfers import Transfers
from spile._impl.backends.stablehlo.transfers import to_runnable
from spile._impl.base import events
from spile._impl.base.errors import JaxRuntimeError
from spile._impl.base.faults import active_checks
from spile._impl.base.placement.shardings import SingleDeviceSharding, placement
from spile._impl.base.source import describe, explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.dimensions import dimensions_of, fill_in, solve
from spile._impl.ir.jaxpr import ClosedJaxpr, Jaxpr
from spile._impl.ops.parallel.launch import is_region
from spile._impl.passes.checks import add_checks
from spile._impl.passes.pipeline import expand
from spile._impl.passes.primitives import is_small
from spile._impl.trace.core import Value, to_array, using_trace
from spile._impl.trace.eager import eager_trace
from spile._impl.transforms.forms import jaxpr_has
from spile._impl.transforms.masks import chosen, others
from spile._impl.transforms.tracing import make_room

_MAX_SIZES = 256
_interrupted: list[Transfers] = []  # Of runs that nobody waits for, which may still call them.


class Program:
    """With symbolic dimensions, it is compiled for each size that it meets."""

    def __init__(
        self, closed: ClosedJaxpr, name: str, device: PluginDevice, donated: Sequence[int]
    ) -> None:
        if jaxpr_has(closed, is_region):
            problem = f"{name} uses pmap or shard_map, which {device} cannot run."
            raise NotImplementedError(explain(problem, "Use one device, or those of the CPU."))
        self.in_avals, self.out_avals = tuple(closed.in_avals), tuple(closed.out_avals)
        self.dimensions, self._closed = dimensions_of(self.in_avals), closed
        self._name, self._device, self._donated = name, device, donated
        self._by_types: dict[tuple[ShapedArray, ...], _Sized] = {}
        if not self.dimensions:
            self._only = _Sized(closed, name, device, donated)

    def executable_for(self, args: Sequence[Value]) -> None:
        """There is none that the extension could call."""

    def __call__(self, *args: Value) -> list[Value]:
        if not self.dimensions:
            return self._only(args)
        avals = tuple(map(get_aval, args))
        sized = self._by_types.get(avals)
        if sized is None:
            closed = fill_in(self._closed, solve(self.in_avals, avals))
            make_room(self._by_types, _MAX_SIZES)
            sized = self._by_types[avals] = _Sized(closed, self._name, self._device, self._donated)
        return sized(args)

    @property
    def _fixed(self) -> _Sized:
        if self.dimensions:
            problem = f"{self._name} is compiled for {self._device} only once its sizes are known."
            raise NotImplementedError(explain(problem, "Lower it for shapes without symbols."))
        return self._only

    @property
    def text(self) -> str:
        return self._fixed.text

    def costs(self) -> dict[str, float]:
        return self._fixed.executable.costs()

    def memory_sizes(self) -> dict[str, int]:
        return self._fixed.executable.memory_sizes()


class _Sized:
    """Large constants are arguments, so that they are neither printed nor part of a cache key."""

    def __init__(
        self, closed: ClosedJaxpr, name: str, device: PluginDevice, donated: Sequence[int]
    ) -> None:
        start, self._name, self._device = time.time(), name, device
        self._in_avals, self._out_avals = closed.in_avals, closed.out_avals
        self._home = placement(SingleDeviceSharding(device), False)
        with using_trace(eager_trace):
            closed = add_checks(expand(closed, frozenset())) if active_checks() else closed
        jaxpr, consts = closed.jaxpr, list[Any](map(to_array, closed.consts))
        small = [is_small(x.aval) for x in consts]
        invars = others(jaxpr.constvars, small) + jaxpr.invars
        jaxpr = Jaxpr(chosen(jaxpr.constvars, small), invars, jaxpr.outvars, jaxpr.eqns)
        closed, first = ClosedJaxpr(jaxpr, chosen(consts, small)), small.count(False)
        self._aliases = pair_up(closed.in_avals, closed.out_avals, [first + k for k in donated])
        self.text, self._sites = to_runnable(closed, name, self._aliases)
        if self._sites and self._aliases:  # A callback may read a donated array during the call.
            self._aliases = {}
            self.text, self._sites = to_runnable(closed, name)
        try:
            self.executable = load(self.text, device)
        except PluginError as error:
            raise self._explained(error, "compile") from None
        self._constants = [buffer_in(device.space(), x) for x in others(consts, small)]
        events.record_compilation(name, self._in_avals, start)

    def _explained(self, error: PluginError, action: str) -> Exception:
        plugin = f"The PJRT plug-in {self._device.client.plugin.name!r}"
        if self._sites and error.code == "UNIMPLEMENTED":
            problem = (
                f"{plugin} has no host transfers, so it cannot run the callback at\n  "
                f"{describe(self._sites[0].eqn.location)}\nIt said: {error}"
            )
            fix = "Move the callback out of the jitted function, or run that on the CPU."
            return NotImplementedError(explain(problem, fix))
        problem = f"{error}\n{plugin} could not {action} {self._name}."
        return JaxRuntimeError(explain(problem, "Try smaller arrays, or run it on the CPU."))

    def __call__(self, args: Sequence[Value]) -> list[Value]:
        space, pairs = self._device.space(), zip(args, self._in_avals, strict=True)
        inputs = [*self._constants, *[buffer_in(space, _typed(*pair)) for pair in pairs]]
        try:
            if self._sites:
                results = self._run_with_callbacks(inputs)
            else:
                results = self._run(args, inputs)
        except PluginError as error:
            raise self._explained(error, "run") from None
        return [_native.remote_array(x.aval, x, self._home) for x in results]

    def _run(self, args: Sequence[Value], inputs: list[Any]) -> list[Any]:
        for k in self._aliases:
            x = args[k - len(self._constants)]
            if type(x) is _native.ArrayImpl and x._remote is inputs[k]:
                x.delete()
        shared = shared_among(inputs, self._aliases)
        positions = (ctypes.c_int64 * len(shared))(*shared)
        options = abi.struct(
            "ExecuteOptions",
            non_donatable_input_indices=ctypes.addressof(positions),
            num_non_donatable_input_indices=len(shared),
        )
        return self.executable.start(inputs, self._out_avals, options)[0]

    def _run_with_callbacks(self, inputs: list[Any]) -> list[Any]:
        """It has ended when this returns, so effects keep their order from call to call."""
        transfers = Transfers(self._device.client.plugin, self._sites)
        try:
            results, done = self.executable.start(inputs, self._out_avals, transfers.options)
            done.wait()
        except KeyboardInterrupt:
            _interrupted.append(transfers)
            raise
        except PluginError:
            if transfers.error is None:
                raise
        if transfers.error is not None:
            raise transfers.error
        return results


def _typed(x: Value, aval: ShapedArray) -> Any:
    """A plug-in need not check its arguments."""
    x = to_array(x)
    if not x.aval.matches(aval):
        raise TypeError(f"This program was compiled for {aval}, and got {x.aval}.")
    return x
