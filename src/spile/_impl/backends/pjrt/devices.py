"""The devices that a program can name, which compile and run it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from spile._impl.backends.pjrt.clients import GPUS, Client, PluginDevice
from spile._impl.backends.pjrt.plugins import (
    PluginError,
    library_paths,
)
from spile._impl.backends.pjrt.program import Program
from spile._impl.backends.stablehlo.jacobi import BY_ROTATIONS
from spile._impl.backends.stablehlo.transfers import Inexpressible
from spile._impl.base.placement.devices import (
    Device,
    default_device,
)
from spile._impl.base.source import explain
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation
from spile._impl.ops.calls.execution import run_compiled
from spile._impl.trace.core import Primitive, Value


class Accelerator(PluginDevice):
    def compile(self, closed: ClosedJaxpr, name: str, donated: Sequence[int]) -> Program:
        return Program(closed, name, self, donated)

    def run(self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Any:
        """One operation outside `jit`. What StableHLO cannot say is computed on the host."""
        is_plain = primitive.result_type and primitive.speculable and not primitive.transparent
        if not is_plain or primitive.stage or any(Equation(primitive, (), (), params).subjaxprs()):
            with default_device(self):
                return primitive.impl(*args, **params)
        if primitive.name in BY_ROTATIONS:  # LAPACK does far less work than Jacobi's method.
            return primitive.impl(*args, **params)
        try:
            results = run_compiled(primitive, args, params)
        except Inexpressible:
            return primitive.impl(*args, **params)
        return results if primitive.multiple_results else results[0]


# A text says why there is none, since a plug-in starts once.
_clients: dict[str, Client | str] = {}
_starting = threading.Lock()


def devices_of(platform: str) -> list[Device]:
    names = GPUS if platform == "gpu" else (platform,)
    with _starting:
        paths = {} if any(name in _clients for name in names) else library_paths()
        name = next((name for name in names if name in _clients or name in paths), None)
        if name is None:
            problem = f"Unknown backend {platform!r}. There are {', '.join(['cpu', *paths])}."
            fix = "Install its PJRT plug-in. The extra 'cuda' has the one for NVIDIA's GPUs."
            raise RuntimeError(explain(problem, fix))
        if name not in _clients:
            try:
                _clients[name] = Client(name, paths[name], Accelerator)
            except PluginError as error:
                _clients[name] = f"Unable to initialize backend {name!r}: {error}"
        client = _clients[name]
    if isinstance(client, str):
        raise RuntimeError(explain(client, "Check the hardware, its driver and the options."))
    return list(client.devices)
