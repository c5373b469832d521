"""StableHLO that a plug-in can run: it has no custom call of ours, and reaches the host by `send`
and `recv`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from spile._impl.backends.stablehlo.builder import TOKEN, Tensor
from spile._impl.backends.stablehlo.jacobi import BY_ROTATIONS
from spile._impl.backends.stablehlo.module import Emitter, outside
from spile._impl.base import dtypes
from spile._impl.base.source import describe
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation
from spile._impl.ops.callbacks.host import host_call_p
from spile._impl.transforms.forms import equation_has

_DEVICE_TO_HOST, _HOST_TO_DEVICE = 2, 3
_TOKEN = Tensor("", (), TOKEN)


class Inexpressible(NotImplementedError):
    """A program has an operation that StableHLO lacks."""


class HostSite(NamedTuple):
    """A `host_call`. Each channel leads to the position of its operand or result.

    What has no bytes has no channel. If no operand is left, a zero is sent, at position -1.
    """

    eqn: Equation
    sent: dict[int, int]
    received: dict[int, int]

    @property
    def last_sent(self) -> int:
        return max(self.sent)


def to_runnable(
    closed: ClosedJaxpr, name: str, aliases: dict[int, int] | None = None
) -> tuple[str, list[HostSite]]:
    emitter = _RunnableEmitter()
    return emitter.module(closed, name, aliases), emitter.sites


def _is_host_call(eqn: Equation) -> bool:
    return eqn.primitive is host_call_p


def _has_bytes(aval: ShapedArray) -> bool:
    return aval.size != 0 and aval.dtype != dtypes.float0


class _RunnableEmitter(Emitter):
    """One token passes through every transfer, and the loops and branches around them, in order."""

    def __init__(self) -> None:
        super().__init__(debug_info=False)
        self.sites: list[HostSite] = []
        self._token: Tensor | None = None
        self._channels = 0

    def _device_put(self, _: Any, like: Any, x: Tensor, **params: Any) -> Tensor:
        """The caller moves the results to their memories."""
        return x

    def custom_call(self, eqn: Equation, operands: Sequence[Tensor]) -> list[Tensor]:
        if results := self._by_xla(eqn, operands):
            return results
        if rule := BY_ROTATIONS.get(eqn.primitive.name):
            return self._inline(functools.partial(rule, **eqn.params), eqn, list(operands))
        if not _is_host_call(eqn):
            raise Inexpressible(
                f"StableHLO has no operation for {eqn.primitive.name}, so it cannot be compiled "
                f"for an accelerator.\n  {describe(eqn.location)}\n"
                "Call it outside jit, where the host computes it, or run the function on the CPU."
            )
        site = HostSite(eqn, {}, {})
        self.sites.append(site)
        pairs = enumerate(zip(operands, eqn.invars, strict=True))
        sent = {k: self.bitcast(x, *outside(v.aval)) for k, (x, v) in pairs if _has_bytes(v.aval)}
        for k, x in (sent or {-1: self.constant(0, dtypes.int32)}).items():
            self._transfer("send", [x], [], _DEVICE_TO_HOST)
            site.sent[self._channels] = k
        results = []
        for k, aval in enumerate(var.aval for var in eqn.outvars):
            if not _has_bytes(aval):
                results.append(self.full(0, aval))
                continue
            (x,) = self._transfer("recv", [], [ShapedArray(*outside(aval))], _HOST_TO_DEVICE)
            results.append(self.bitcast(x, aval.shape, aval.dtype))
            site.received[self._channels] = k
        return results

    def _by_xla(self, eqn: Equation, operands: Sequence[Tensor]) -> list[Tensor] | None:
        """XLA expands these on every platform."""
        name, types = eqn.primitive.name, [var.aval for var in eqn.outvars]

        def call(target: str, types: Sequence[Any]) -> list[Tensor]:
            return self.many("custom_call", operands, types, call_target_name=f'"{target}"')

        if name == "qr" and not eqn.params["pivoting"]:
            return [*call("Qr", types[:2]), self.iota(types[2], types[2].ndim - 1)]
        if name == "householder_product":
            return call("ProductOfElementaryHouseholderReflectors", types)
        return None

    def _transfer(self, name: str, operands: list[Tensor], types: list[Any], kind: int) -> Any:
        self._channels += 1
        handler = '_xla_host_transfer_handler_name = "pjrt_rendezvous"'
        channel = f"handle = {self._channels}, type = {kind}"
        attributes: dict[str, Any] = {
            "channel_handle": f"#stablehlo.channel_handle<{channel}>",
            "is_host_transfer": "true",
            "mhlo.frontend_attributes": (
                f'{{{handler}, _xla_host_transfer_rendezvous = "{self._channels}"}}'
            ),
        }
        operands = [*operands, self._current_token()]
        *results, self._token = self.many(name, operands, [*types, _TOKEN], **attributes)
        return results

    def _current_token(self) -> Tensor:
        return self._token or self.one("after_all", [], _TOKEN)

    def _after(self, token: Tensor, closed: ClosedJaxpr, args: Sequence[Tensor]) -> list[Tensor]:
        self._token = token
        return [*self.run(closed, args), self._token]

    def _cond(self, eqn: Equation, _: Any, index: Tensor, *args: Tensor, branches: Any) -> Any:
        if not equation_has(eqn, _is_host_call):
            return super()._cond(eqn, _, index, *args, branches=branches)
        token, types = self._current_token(), [*[v.aval for v in eqn.outvars], _TOKEN]
        regions: Any = [((), lambda x=x: self._after(token, x, args)) for x in branches]
        *results, self._token = self.many(
            "case", [self.convert(index, dtypes.int32)], types, regions
        )
        return results

    def _while(self, eqn: Equation, _: Any, *args: Tensor, **params: Any) -> Any:
        """The test moves to the end of the body, since only the body can pass a token on."""
        if not equation_has(eqn, _is_host_call):
            return super()._while(eqn, _, *args, **params)
        first, last = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

        def tested(token: Tensor, carry: Sequence[Tensor]) -> list[Tensor]:
            return [*carry, *self._after(token, params["cond_jaxpr"], (*args[:first], *carry))]

        def step(*state: Tensor) -> list[Tensor]:
            operands = args[first:last] + state[:-2]
            *carry, token = self._after(state[-1], params["body_jaxpr"], operands)
            return tested(token, carry)

        state = tested(self._current_token(), args[last:])
        regions = [(state, lambda *state: [state[-2]]), (state, step)]
        *results, _, self._token = self.many("while", state, state, regions)
        return results
