"""Calls with a derivative of the user's own, in JAX's dialect.

A native call has one rule, in forward mode. JAX's have flat functions that foreign traces wrap.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from spile._impl.api.differentiation.custom import SymbolicZero, show_zeros
from spile._impl.api.protocol.calls import Subfunctions, as_wrapped
from spile._impl.api.protocol.showing import show_closed
from spile._impl.api.protocol.wrapped import WrappedFun
from spile._impl.base import dtypes
from spile._impl.ir.avals import get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ops.calls.custom import (
    Derivative,
    JvpRule,
    Values,
    as_derivative,
    custom_jvp_call_p,
    custom_lin_p,
    custom_vjp_call_p,
)
from spile._impl.trace.core import Primitive, Rule, Trace, Value
from spile._impl.trace.dialect import spells, takes_jax_parameters
from spile._impl.trace.rules import Zero, primitive_jvps, zero_tangent
from spile._impl.transforms.forms import stage
from spile._impl.transforms.jvp import nonzero_mask
from spile._impl.transforms.masks import chosen, cut, merge, others
from spile._impl.transforms.partial_eval import partial_eval_call
from spile._impl.transforms.transpose import backward_pass, fill_zeros
from spile._native import flatten


class _FlatRule:
    """A native rule behind one of JAX's protocols. If it comes back as it is, it is unwrapped."""

    def __init__(self, derivative: Derivative) -> None:
        self.derivative = derivative

    def apply(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        """JAX's protocols have tangents for what the function closed over, which are ignored."""
        count = self.derivative.num_consts
        return self.derivative.rule(primals[count:], tangents[count:])


def _hide_zeros(tangents: Values) -> list[Value]:
    def hidden(t: Value) -> Value:
        if type(t) in (SymbolicZero, Zero):
            return Zero(t.aval)
        return Zero(get_aval(t)) if get_aval(t).dtype == dtypes.float0 else t

    return [hidden(t) for t in tangents]


class _Jvp(_FlatRule):
    def __call__(self, *args: Value) -> list[Value]:
        primals, tangents = cut(args, len(args) // 2)
        results, derivatives = self.apply(primals, _hide_zeros(tangents))
        return [*results, *show_zeros(derivatives, self.derivative.symbolic_zeros)]


def _rule_from_jvp(jvp: WrappedFun, *, symbolic_zeros: bool) -> JvpRule:
    def rule(primals: Values, tangents: Values) -> tuple[Values, Values]:
        values = jvp.call_wrapped(*primals, *show_zeros(tangents, symbolic_zeros))
        results, derivatives = cut(values, len(values) // 2)
        return results, _hide_zeros(derivatives)

    return rule


class _Forward(_FlatRule):
    """The forward pass of a reverse-mode rule: it is linearized, and the linear half is kept."""

    def __call__(self, *args: Any) -> list[Value]:
        """Takes each operand and whether it is perturbed. Gives the residuals and the results."""
        primals, count = args[::2], self.derivative.num_consts
        self.avals = [get_aval(x) for x in primals]
        self.perturbed = tuple(
            bool(flag) and i >= count and aval.dtype in dtypes.INEXACT
            for i, (flag, aval) in enumerate(zip(args[1::2], self.avals, strict=True))
        )
        results: list[Value] = []

        def push_forward(*tangents: Value) -> list[Value]:
            zeros = map(zero_tangent, others(primals, self.perturbed))
            results[:], derivatives = self.apply(primals, merge(self.perturbed, tangents, zeros))
            self.nonzero_out = nonzero_mask(derivatives)
            return chosen(derivatives, self.nonzero_out)

        *_, linear = partial_eval_call(push_forward, chosen(self.avals, self.perturbed), True)
        self.linear, self.counts = linear.jaxpr, (len(results), len(linear.consts))
        return [*linear.consts, *results]

    def out_trees(self) -> tuple[Any, Any, list[None]]:
        """The structure of the results and of the residuals, and which of those are operands."""
        results, residuals = (flatten([0] * count)[1] for count in self.counts)
        return results, residuals, [None] * residuals.num_leaves

    def backward(self, *args: Value) -> list[Value]:
        residuals, cotangents = cut(args, self.counts[1])
        linear = (False,) * len(residuals) + (True,) * sum(self.perturbed)
        given = chosen(_hide_zeros(cotangents), self.nonzero_out)
        found = backward_pass(self.linear, linear, residuals, given)
        return fill_zeros(self.perturbed, found, self.avals)


def _rule_from_passes(
    fwd: WrappedFun, bwd: WrappedFun, *, out_trees: Callable[[], Any], symbolic_zeros: bool
) -> JvpRule:
    def rule(primals: Values, tangents: Values) -> tuple[Values, Values]:
        perturbed = nonzero_mask(tangents)
        values = fwd.call_wrapped(*[x for pair in zip(primals, perturbed) for x in pair])
        sources = out_trees()[2]
        saved, results = cut(values, sum(i is None for i in sources))
        forwarded = [primals[i] for i in sources if i is not None]
        residuals = merge([i is None for i in sources], saved, forwarded)
        avals = [get_aval(x) for x in results]
        inexact = tuple(aval.dtype in dtypes.INEXACT for aval in avals)

        def backward(residuals: Values, cotangents: Values) -> Values:
            shown = show_zeros(fill_zeros(inexact, cotangents, avals), symbolic_zeros)
            return _hide_zeros(chosen(bwd.call_wrapped(*residuals, *shown), perturbed))

        derivatives = custom_lin_p.bind(
            *residuals,
            *chosen(tangents, perturbed),
            num_res=len(residuals),
            backward=backward,
            out_avals=tuple(chosen(avals, inexact)),
        )
        return results, fill_zeros(inexact, derivatives, avals)

    return rule


def _has_custom_rule(
    primitive: Primitive, keys: Sequence[str], wrap: Rule, unwrap: Callable[..., JvpRule]
) -> None:
    """`keys` name the parameters that hold the rule's functions, and `wrap` gives those."""

    def translate(count: int, *, call_jaxpr: Any, rule: JvpRule) -> dict[str, Any]:
        derivative = as_derivative(rule)
        return {
            "call_jaxpr": show_closed(call_jaxpr)
            if type(call_jaxpr) is ClosedJaxpr
            else call_jaxpr,
            "num_consts": derivative.num_consts,
            "symbolic_zeros": derivative.symbolic_zeros,
        } | wrap(derivative)

    def get_bind_params(params: dict[str, Any]) -> dict[str, Any]:
        if "rule" in params:
            return params
        functions = [as_wrapped(params["call_jaxpr"]), *[params[key] for key in keys]]
        rest = {k: x for k, x in params.items() if k not in ("call_jaxpr", "num_consts", *keys)}
        return rest | {"subfuns": Subfunctions(functions, params)}

    def accept(*args: Value, subfuns: Any = None, **params: Any) -> Any:
        if subfuns is None:  # As an equation has them.
            return accept(*args, **get_bind_params(params))
        body, *functions = subfuns
        if all(not f.transforms for f in functions) and isinstance(functions[0].f, _FlatRule):
            rule = functions[0].f.derivative
        else:
            rule = Derivative(unwrap(*functions, **params), params["symbolic_zeros"])
        return primitive.bind(*args, call_jaxpr=body.call_wrapped, rule=rule)

    def hand_to(trace: Trace, args: Sequence[Value], params: dict[str, Any]) -> Any:
        rest = dict(params if "subfuns" in params else get_bind_params(params))
        subfuns = rest.pop("subfuns")
        return getattr(trace, f"process_{primitive.name}")(primitive, *subfuns, args, **rest)

    takes_jax_parameters(primitive, lambda params: "rule" in params, accept)
    vars(primitive).update(translate=translate, get_bind_params=get_bind_params, hand_to=hand_to)


def spell_as_custom_jvp(primitive: Primitive) -> None:
    """Show a primitive that JAX lacks as a call of its expansion, with its own derivative."""

    @spells(primitive)
    def spell(*args: Value, **params: Any) -> Any:
        def listed(result: Any) -> list[Value]:
            return list(result) if primitive.multiple_results else [result]

        def rule(primals: Values, tangents: Values) -> tuple[Values, Values]:
            results, derivatives = primitive_jvps[primitive](primals, tangents, **params)
            return listed(results), listed(derivatives)

        expand: Any = primitive.expand
        jaxpr, consts = stage(lambda *xs: listed(expand(*xs, **params)), list(map(get_aval, args)))
        derivative = Derivative(rule, False, len(consts))
        results = custom_jvp_call_p.bind(*consts, *args, call_jaxpr=jaxpr, rule=derivative)
        return results if primitive.multiple_results else results[0]


def _wrap_passes(derivative: Derivative) -> dict[str, Any]:
    forward = _Forward(derivative)
    return {
        "fwd_jaxpr_thunk": WrappedFun(forward),
        "bwd": WrappedFun(forward.backward),
        "out_trees": forward.out_trees,
    }


_has_custom_rule(
    custom_jvp_call_p,
    ["jvp_jaxpr_fun"],
    lambda derivative: {"jvp_jaxpr_fun": WrappedFun(_Jvp(derivative))},
    _rule_from_jvp,
)
_has_custom_rule(custom_vjp_call_p, ["fwd_jaxpr_thunk", "bwd"], _wrap_passes, _rule_from_passes)
