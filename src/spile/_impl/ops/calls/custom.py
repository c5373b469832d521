"""Calls with a derivative rule of the user's own.

`call_jaxpr` is a Python function until the call is staged. `rule` stays one, and runs only if an
operand is perturbed: `rule(primals, tangents) -> (primals_out, tangents_out)`, where a tangent may
be `Zero`. A reverse-mode rule is such a rule too, which gets its tangents from `custom_lin`.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval, unmapped_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Effects
from spile._impl.ops.calls.call import require_types, split_custom_call
from spile._impl.trace.basic import batch_at, reduce_sum
from spile._impl.trace.core import Primitive, Value
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.rules import AxisData, Zero, zero_tangent
from spile._impl.trace.varying import as_they_are
from spile._impl.transforms import forms
from spile._impl.transforms.batching import Axis, align_batch, axes_at, batch_call, batched_mask
from spile._impl.transforms.forms import FlatFunction
from spile._impl.transforms.guard import call_guarded
from spile._impl.transforms.jvp import nonzero_mask
from spile._impl.transforms.masks import Mask, chosen, cut, merge, others, union
from spile._impl.transforms.retype import vary_call
from spile._impl.transforms.transpose import fill_zeros

Values = Sequence[Value]
JvpRule = Callable[[Values, Values], tuple[Values, Values]]
Body = ClosedJaxpr | FlatFunction


@dataclasses.dataclass(eq=False, slots=True)
class Derivative:
    """A rule, and what JAX's dialect says of it. Any other callable counts as `Derivative(it)`."""

    rule: JvpRule
    symbolic_zeros: bool = True  # Whether the user's own function takes them.
    num_consts: int = 0  # The leading operands, which the function closed over.

    def __call__(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        if any(nonzero_mask(tangents[: self.num_consts])):
            problem = "A function with a custom derivative closes over a differentiated value."
            raise TypeError(explain(problem, "Pass the value to it as an explicit argument."))
        return self.rule(primals[self.num_consts :], tangents[self.num_consts :])


def as_derivative(rule: JvpRule) -> Derivative:
    return rule if type(rule) is Derivative else Derivative(rule)


def _as_function(body: Body) -> FlatFunction:
    return functools.partial(forms.call_jaxpr, body) if isinstance(body, ClosedJaxpr) else body


def _run(*args: Value, call_jaxpr: Body, rule: JvpRule) -> Values:
    return _as_function(call_jaxpr)(*args)


def _stage(args: Values, params: dict[str, Any]) -> tuple[Values, dict[str, Any]]:
    if isinstance(params["call_jaxpr"], ClosedJaxpr):
        return args, params
    jaxpr, consts = forms.stage(params["call_jaxpr"], [get_aval(x) for x in args])
    rule = as_derivative(params["rule"])
    rule = (
        Derivative(rule.rule, rule.symbolic_zeros, len(consts) + rule.num_consts)
        if consts
        else rule
    )
    return [*consts, *args], {"call_jaxpr": jaxpr, "rule": rule}


class _BatchedCall:
    """A function and its rule, vectorized. The first to run decides which results are batched."""

    def __init__(
        self, body: Body, rule: JvpRule, axis_data: AxisData, axes: Sequence[Axis], reverse: bool
    ) -> None:
        self.body, self.inner_rule, self.reverse = _as_function(body), rule, reverse
        self.axis_data, self.axes = axis_data, axes
        self.batched_out: Mask | None = None

    def settle(self, results: Values, batched: Mask) -> Mask:
        if self.reverse and (any(batched) or any(batched_mask(self.axes))):
            # Each batch element needs a cotangent of its own, even for a result that they all
            # share.
            batched = union(batched, [get_aval(x).dtype in dtypes.INEXACT for x in results])
        if self.batched_out is None:
            self.batched_out = batched
        if union(batched, self.batched_out) != self.batched_out:
            problem = (
                "Under vmap, a custom derivative rule gave each batch element its own result "
                "where the function gives one for all."
            )
            raise ValueError(explain(problem, "Make both depend on the same arguments."))
        return self.batched_out

    def function(self, *args: Value) -> Values:
        results, axes = batch_call(self.body, self.axis_data, args, self.axes)
        return align_batch(self.axis_data, results, axes, self.settle(results, batched_mask(axes)))

    def rule(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        nonzero = nonzero_mask(tangents)
        nonzero_out: list[bool] = []

        def flat_rule(*args: Value) -> Values:
            elements, given = cut(args, len(primals))
            zeros = map(zero_tangent, others(elements, nonzero))
            results, derivatives = self.inner_rule(elements, merge(nonzero, given, zeros))
            nonzero_out.extend(nonzero_mask(derivatives))
            return [*results, *chosen(derivatives, nonzero_out)]

        args = [*primals, *chosen(tangents, nonzero)]
        values, axes = batch_call(
            flat_rule, self.axis_data, args, [*self.axes, *chosen(self.axes, nonzero)]
        )
        count = len(nonzero_out)
        of_tangents = merge(nonzero_out, batched_mask(axes[count:]), [False] * count)
        batched = self.settle(values[:count], union(batched_mask(axes[:count]), of_tangents))
        values = align_batch(
            self.axis_data, values, axes, [*batched, *chosen(batched, nonzero_out)]
        )
        results, derivatives = cut(values, count)
        return results, fill_zeros(tuple(nonzero_out), derivatives, [get_aval(x) for x in results])


def _declare(name: str, reverse: bool) -> Primitive:
    @primitive(name)
    class declared(Rules):
        """Runs `call_jaxpr`, and is differentiated by `rule`."""

        multiple_results = True
        impl = expand = _run
        stage = _stage
        split = functools.partial(split_custom_call, key="call_jaxpr")
        vary = functools.partial(vary_call, key="call_jaxpr")

        def result_type(*avals: ShapedArray, call_jaxpr: ClosedJaxpr, rule: JvpRule) -> Any:
            require_types(f"The operands of {name}", avals, call_jaxpr.in_avals)
            return call_jaxpr.out_avals

        def effects(*avals: ShapedArray, call_jaxpr: ClosedJaxpr, rule: JvpRule) -> Effects:
            return call_jaxpr.effects

        def jvp(primals: Any, tangents: Any, *, call_jaxpr: Body, rule: JvpRule) -> Any:
            return rule(primals, tangents)

        def fancy_batch(
            axis_data: Any, args: Any, axes: Any, *, call_jaxpr: Body, rule: JvpRule
        ) -> Any:
            batched = _BatchedCall(call_jaxpr, rule, axis_data, axes, reverse)
            results = declared.bind(*args, call_jaxpr=batched.function, rule=batched.rule)
            assert batched.batched_out is not None
            return results, axes_at(batched.batched_out)

        def guard(live: Value, *args: Value, call_jaxpr: Body, rule: JvpRule) -> Any:
            def function(live: Value, *args: Value) -> Any:
                return call_guarded(live, _as_function(call_jaxpr), *args)

            def guarded_rule(primals: Values, tangents: Values) -> Any:
                return call_guarded(primals[0], rule, primals[1:], tangents[1:])

            return declared.bind(live, *args, call_jaxpr=function, rule=guarded_rule)

    return declared


custom_jvp_call_p = _declare("custom_jvp_call", reverse=False)
custom_vjp_call_p = _declare("custom_vjp_call", reverse=True)


Backward = Callable[[Values, Values], Values]


def _refuse_forward_mode(*args: Any, **params: Any) -> NoReturn:
    problem = "can't apply forward-mode autodiff (jvp) to a custom_vjp function."
    raise TypeError(explain(problem, "Use grad, vjp or jacrev, or define the rule by custom_jvp."))


@primitive("custom_lin")
class custom_lin_p(Rules):
    """A linear map, from the operands after the residuals, of which only the transpose is known.

    That is `backward(residuals, cotangents)`. It takes and returns `Zero` for an absent cotangent.
    """

    multiple_results = True
    only_transposed = True
    vary = as_they_are
    impl = expand = jvp = _refuse_forward_mode

    def result_type(*avals: ShapedArray, out_avals: tuple[ShapedArray, ...], **_: Any) -> Any:
        return list(out_avals)

    def transpose(cotangents: Any, *args: Value, num_res: int, backward: Backward, **_: Any) -> Any:
        return [*[None] * num_res, *backward(args[:num_res], cotangents)]

    def guard(live: Value, *args: Value, num_res: int, backward: Backward, **params: Any) -> Any:
        def guarded(residuals: Values, cotangents: Values) -> Any:
            return call_guarded(residuals[0], backward, residuals[1:], cotangents)

        return custom_lin_p.bind(live, *args, num_res=num_res + 1, backward=guarded, **params)

    def fancy_batch(axis_data: Any, args: Any, axes: Any, **params: Any) -> Any:
        out_avals = params["out_avals"]
        if not any(batched_mask(axes)):
            return custom_lin_p.bind(*args, **params), [None] * len(out_avals)
        params["backward"] = functools.partial(
            _batched_backward, axis_data, axes, params["backward"], out_avals
        )
        params["out_avals"] = tuple(unmapped_aval(axis_data.size, 0, aval) for aval in out_avals)
        return custom_lin_p.bind(*args, **params), [0] * len(out_avals)


def _batched_backward(
    axis_data: AxisData,
    operand_axes: Sequence[Axis],
    backward: Backward,
    element_avals: Sequence[ShapedArray],
    residuals: Values,
    cotangents: Values,
) -> Values:
    nonzero = nonzero_mask(cotangents)
    residual_axes, tangent_axes = cut(operand_axes, len(residuals))

    def flat_backward(*args: Value) -> Values:
        saved, given = cut(args, len(residuals))
        return backward(saved, fill_zeros(nonzero, given, element_avals))

    def gather(x: Value, axis: Axis, destination: Axis) -> Value:
        if type(x) is Zero:
            return Zero(unmapped_aval(axis_data.size, destination, x.aval))
        if destination is None:
            return reduce_sum(batch_at(x, axis, axis_data.size, axis or 0), (axis or 0,))
        return batch_at(x, axis, axis_data.size, destination)

    args = [*residuals, *chosen(cotangents, nonzero)]
    results, axes = batch_call(flat_backward, axis_data, args, residual_axes + [0] * sum(nonzero))
    return list(map(gather, results, axes, tangent_axes))
