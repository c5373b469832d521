"""Rematerialization: a call whose intermediate values the backward pass computes again."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from spile._impl.base.source import explain
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Var
from spile._impl.ops.calls.call import (
    closed_call_p,
    declare_call,
    prune_call,
    split_call,
    unless_idle,
)
from spile._impl.ops.calls.identity import optimization_barrier_p
from spile._impl.ops.placement import device_put_p
from spile._impl.trace.core import Value
from spile._impl.transforms.forms import call_jaxpr, rebuild
from spile._impl.transforms.masks import Mask
from spile._impl.transforms.partial_eval import Halves, Policy, keep_late, split_equation


class Fate(enum.Enum):
    Saveable = enum.auto()
    Recompute = enum.auto()

    def __repr__(self) -> str:
        return self.name


Saveable, Recompute = Fate.Saveable, Fate.Recompute


class Offloadable(NamedTuple):
    """A policy's answer: keep the value, in memory of kind `dst` until it is needed in `src`."""

    src: str
    dst: str


def ask_policy(policy: Callable[..., Any], *args: Any, **params: Any) -> Fate | Offloadable:
    answer = policy(*args, **params)
    if isinstance(answer, (bool, np.bool_)):
        return Saveable if answer else Recompute
    if not isinstance(answer, (Fate, Offloadable)):
        problem = f"Value returned by a remat policy should be a bool, and got {answer!r:.200}."
        raise TypeError(explain(problem, "Return a bool, Saveable, Recompute or an Offloadable."))
    return answer


@dataclasses.dataclass(frozen=True)
class _Recomputation(Policy):
    choose: Callable[..., Any] | None
    recomputes = True

    def repeat(self, eqn: Equation) -> list[Equation]:
        return [eqn] if self._fate(eqn) is Recompute else []

    def keep(self, eqn: Equation) -> tuple[list[Equation], list[Equation]]:
        fate = self._fate(eqn)
        if not isinstance(fate, Offloadable):
            return [eqn], [eqn] if fate is Recompute else []
        pairs = [(var, Var(var.aval)) for var in eqn.outvars]
        away = [
            rebuild(eqn, [x], [kept], device_put_p, target=fate.dst, source=None)
            for x, kept in pairs
        ]
        back = [
            rebuild(eqn, [kept], [x], device_put_p, target=fate.src, source=None)
            for x, kept in pairs
        ]
        return [eqn, *away], back

    def _fate(self, eqn: Equation) -> Fate | Offloadable:
        if not all(effect.repeatable for effect in eqn.effects):
            return Saveable
        if self.choose is None:
            return Recompute
        return ask_policy(self.choose, eqn.primitive, *[v.aval for v in eqn.invars], **eqn.params)


def _split(eqn: Equation, unknown: Mask, outer: Policy) -> Halves:
    if not any(unknown):
        return split_call(eqn, unknown, outer)
    known, late, unknown_out = split_call(eqn, unknown, _Recomputation(eqn.params["policy"]))
    if eqn.params["differentiated"] and all(unknown_out):
        return keep_late(eqn)  # It is a late half already, and its effects have happened once.
    halves = Halves([], [], unknown_out)
    for early in known:
        call = rebuild(
            early, early.invars, early.outvars, closed_call_p, jaxpr=early.params["jaxpr"]
        )
        inner = split_equation(call, (False,) * len(call.invars), outer)
        halves.known.extend(inner.known)
        halves.late.extend(inner.late)
    for whole in late:
        marked = whole.replace(params=whole.params | {"differentiated": True})
        halves.late.extend(unless_idle(prune_call(marked, unknown_out)))
    return halves


def _expand(
    *args: Value, jaxpr: ClosedJaxpr, differentiated: bool, prevent_cse: bool, policy: Any
) -> list[Value]:
    # Otherwise the compiler would merge the recomputation with the forward pass.
    if differentiated and prevent_cse and args:
        args = optimization_barrier_p.bind(*args)
    return call_jaxpr(jaxpr, *args)


remat_p = declare_call(
    "remat2",
    "A call that saves for the backward pass only its operands and what its `policy` chooses.",
    recomputes=True,
    split=_split,
    expand=_expand,
)
