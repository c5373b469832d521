"""Primitives that run their `jaxpr` once, and the rules that they all share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spile._impl.base.config import settings
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr, Effects, Equation, Var
from spile._impl.ops.calls.execution import run_compiled
from spile._impl.trace.core import Primitive, Rule, Value
from spile._impl.trace.declare import primitive
from spile._impl.trace.rules import AxisData
from spile._impl.transforms.batching import Axis, batch_jaxpr, register_nested_batcher
from spile._impl.transforms.dce import prune_closed
from spile._impl.transforms.forms import Staged, call_jaxpr, rebuild
from spile._impl.transforms.guard import guard_jaxpr
from spile._impl.transforms.jvp import deinterleave, interleave, jvp_jaxpr, nonzero_mask
from spile._impl.transforms.masks import Mask, chosen, others
from spile._impl.transforms.partial_eval import (
    Halves,
    Policy,
    forward_residuals,
    keep_early,
    split_jaxpr,
)
from spile._impl.transforms.retype import vary_call
from spile._impl.transforms.transpose import linear_mask, spread_cotangents, transpose_jaxpr


def require_types(
    what: str, actual: Sequence[ShapedArray], expected: Sequence[ShapedArray]
) -> None:
    """The type check of a higher-order primitive, whose callers have explained users' mistakes."""
    if len(actual) != len(expected) or not all(map(ShapedArray.matches, actual, expected)):
        raise TypeError(f"{what} must have the types {list(expected)}, and have {list(actual)}.")


def split_call(eqn: Equation, unknown: Mask, policy: Policy) -> Halves:
    split = split_jaxpr(eqn.params["jaxpr"], unknown, (False,) * len(eqn.outvars), policy)
    known, sources = forward_residuals(split.known, split.num_known_outputs, range(0), range(0))
    known_in, known_out = others(eqn.invars, unknown), others(eqn.outvars, split.unknown_out)
    known_out += map(Var, known.out_avals[len(known_out) :])
    available = [*known_in, *known_out]
    late_in = [available[i] for i in sources] + chosen(eqn.invars, policy.late(unknown))
    late_out = chosen(eqn.outvars, policy.late(split.unknown_out))
    early = rebuild(eqn, known_in, known_out, jaxpr=known)
    late = rebuild(eqn, late_in, late_out, jaxpr=split.late)
    return Halves(unless_idle(early), unless_idle(late), split.unknown_out)


def split_custom_call(eqn: Equation, unknown: Mask, policy: Policy, key: str = "jaxpr") -> Halves:
    """A call keeps the user's rule unless it is applied to tangents: then its body is split."""
    if not any(unknown) and policy.may_keep_whole(eqn):
        return keep_early(eqn, policy)
    call = rebuild(eqn, eqn.invars, eqn.outvars, closed_call_p, jaxpr=eqn.params[key])
    return split_call(call, unknown, policy)


def unless_idle(eqn: Equation) -> list[Equation]:
    return [eqn] if eqn.outvars or eqn.effects else []


def prune_call(eqn: Equation, used: Mask) -> Equation:
    jaxpr, used_inputs = prune_closed(eqn.params["jaxpr"], used)
    return rebuild(eqn, chosen(eqn.invars, used_inputs), chosen(eqn.outvars, used), jaxpr=jaxpr)


def inline(*args: Value, jaxpr: ClosedJaxpr, **_: Any) -> list[Value]:
    return call_jaxpr(jaxpr, *args)


def declare_call(name: str, doc: str, recomputes: bool = False, **own_rules: Any) -> Primitive:
    """Declare a call. One that `recomputes` may hold nonlinear equations when it is transposed."""

    def bind(staged: Staged, args: Sequence[Value], params: dict[str, Any]) -> list[Value]:
        return declared.bind(*staged.consts, *args, jaxpr=staged.jaxpr, **params)

    def result_type(*avals: ShapedArray, jaxpr: ClosedJaxpr, **_: Any) -> list[ShapedArray]:
        require_types(f"The operands of {name}", avals, jaxpr.in_avals)
        return jaxpr.out_avals

    def effects(*avals: ShapedArray, jaxpr: ClosedJaxpr, **_: Any) -> Effects:
        return jaxpr.effects

    def jvp(primals: Any, tangents: Any, *, jaxpr: ClosedJaxpr, **params: Any) -> Any:
        nonzero = nonzero_mask(tangents)
        staged, nonzero_out = jvp_jaxpr(jaxpr, nonzero, (False,) * len(jaxpr.out_avals))
        results = bind(staged, interleave(primals, tangents, nonzero), params)
        return deinterleave(results, nonzero_out)

    def transpose(cotangents: Any, *args: Value, jaxpr: ClosedJaxpr, **params: Any) -> Any:
        linear, nonzero = linear_mask(args), nonzero_mask(cotangents)
        staged, nonzero_in = transpose_jaxpr(
            jaxpr, linear, nonzero, (False,) * sum(linear), recomputes
        )
        results = bind(staged, others(args, linear) + chosen(cotangents, nonzero), params)
        return spread_cotangents(linear, nonzero_in, results)

    def batch(
        axis_data: AxisData, args: Any, axes: tuple[Axis, ...], *, jaxpr: ClosedJaxpr, **params: Any
    ) -> Any:
        staged, out_axes = batch_jaxpr(jaxpr, axis_data, axes)
        return bind(staged, args, params), out_axes

    def guard(live: Value, *args: Value, jaxpr: ClosedJaxpr, **params: Any) -> Any:
        return declared.bind(live, *args, jaxpr=guard_jaxpr(jaxpr), **params)

    rules: dict[str, Rule] = {
        rule.__name__: rule for rule in (result_type, effects, jvp, transpose, guard)
    }
    rules |= {
        "impl": inline,
        "expand": inline,
        "split": split_call,
        "prune": prune_call,
        "vary": vary_call,
    }
    fields = {"__doc__": doc, "multiple_results": True, "is_call": True, **rules, **own_rules}
    declared = primitive(name)(type(name, (), fields))
    register_nested_batcher(declared, batch)
    return declared


def _run_jitted(*args: Value, **params: Any) -> list[Value]:
    return inline(*args, **params) if settings().disable_jit else run_compiled(jit_p, args, params)


jit_p = declare_call("jit", "A call that is compiled even outside `jit`.", impl=_run_jitted)
closed_call_p = declare_call("closed_call", "A call that means the same as its body in place.")
