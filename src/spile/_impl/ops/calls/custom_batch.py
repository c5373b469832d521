"""A call with a batching rule of the user's own.

`rule(size, batched, args) -> (results, batched_out)` has every batch axis first.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any

from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ir.sizes import Size
from spile._impl.ops.calls.call import (
    inline,
    require_types,
    split_custom_call,
)
from spile._impl.ops.shape import index_in_dim
from spile._impl.trace.basic import instantiate_zeros
from spile._impl.trace.core import Value
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.rules import AxisData, zero_tangent
from spile._impl.transforms.batching import (
    BatchTracer,
    align_batch,
    axes_at,
    batch_call,
    batched_mask,
    no_axis_name,
)
from spile._impl.transforms.forms import FlatFunction, call_jaxpr, stage
from spile._impl.transforms.jvp import jvp_call, nonzero_mask
from spile._impl.transforms.masks import Mask, chosen, cut, merge, others, union
from spile._impl.transforms.retype import vary_call

Values = Sequence[Value]
BatchRule = Callable[[Size, Mask, Values], tuple[Values, Mask]]


def bind_custom_vmap(function: FlatFunction, rule: BatchRule, args: Values) -> list[Value]:
    jaxpr, consts = stage(function, [get_aval(x) for x in args])
    count = len(consts)

    def rule_without_consts(size: Size, batched: Mask, args: Values) -> tuple[Values, Mask]:
        if any(batched[:count]):
            problem = "A function with a custom vmap rule closes over a mapped value."
            raise ValueError(explain(problem, "Pass the value to it as an explicit argument."))
        return rule(size, batched[count:], args[count:])

    return custom_vmap_p.bind(*consts, *args, jaxpr=jaxpr, rule=rule_without_consts)


def _batch(axis_data: AxisData, args: Values, axes: Any, *, jaxpr: Any, rule: BatchRule) -> Any:
    batched = batched_mask(axes)
    if not any(batched):
        results = custom_vmap_p.bind(*args, jaxpr=jaxpr, rule=rule)
        return results, [None] * len(results)
    results, batched_out = rule(
        axis_data.size, batched, align_batch(axis_data, args, axes, batched)
    )
    return results, axes_at(batched_out)


_is_in_unmapped_call = contextvars.ContextVar("in_unmapped_call", default=False)


def _unmapped_call(jaxpr: ClosedJaxpr, rule: BatchRule, size: Size, *args: Value) -> Values:
    """The results by the rule when only tangents are mapped, as under `jacfwd`.

    Many rules do not expect a call with no mapped argument, and fail. The function is right for
    those, and for a rule that calls the function again, which would otherwise never end.
    """

    def by_rule(*args: Value) -> Values:
        pairs = zip(*rule(size, (False,) * len(args), args), strict=True)
        return [index_in_dim(x, 0, keepdims=False) if has_rows else x for x, has_rows in pairs]

    consts: Values = ()
    if not _is_in_unmapped_call.get():
        with contextlib.suppress(Exception):
            jaxpr, consts = stage(by_rule, [get_aval(x) for x in args])
    token = _is_in_unmapped_call.set(True)
    try:
        return call_jaxpr(jaxpr, *consts, *args)
    finally:
        _is_in_unmapped_call.reset(token)


def _jvp(primals: Values, tangents: Values, *, jaxpr: ClosedJaxpr, rule: BatchRule) -> Any:
    """The results have a call of their own, so that reverse mode leaves them their rule. The
    compiler shares the work, but an effect must not happen twice. Mapped tangents are forward
    mode's, and there one call of the rule gives both.
    """
    nonzero, count = nonzero_mask(tangents), len(jaxpr.out_avals)

    def differentiated(function: FlatFunction, *args: Value) -> Values:
        primals, given = cut(args, len(nonzero))
        absent = map(zero_tangent, others(primals, nonzero))
        results, derivatives = jvp_call(function, primals, merge(nonzero, given, absent))
        return [*results, *map(instantiate_zeros, derivatives)]

    whole = functools.partial(differentiated, functools.partial(call_jaxpr, jaxpr))

    def differentiated_rule(size: Size, batched: Mask, args: Values) -> tuple[Values, Mask]:
        axis_data, batched_out = AxisData(no_axis_name, size), list[bool]()
        of_primals, of_tangents = cut(batched, len(nonzero))
        if not any(of_primals):
            unmapped = functools.partial(
                differentiated, functools.partial(_unmapped_call, jaxpr, rule, size)
            )
            results, axes = batch_call(unmapped, axis_data, args, axes_at(batched))
            return align_batch(axis_data, results, axes, batched_mask(axes)), batched_mask(axes)
        either = union(of_primals, merge(nonzero, of_tangents, [False] * len(nonzero)))

        def by_rule(*args: Value) -> Values:
            results, batched_out[:] = rule(size, either, args)
            return results

        args = align_batch(axis_data, args, axes_at(batched), [*either, *chosen(either, nonzero)])
        return differentiated(by_rule, *args), tuple(batched_out * 2)

    values = bind_custom_vmap(whole, differentiated_rule, [*primals, *chosen(tangents, nonzero)])
    if jaxpr.effects or any(type(t) is BatchTracer for t in tangents):
        return cut(values, count)
    return custom_vmap_p.bind(*primals, jaxpr=jaxpr, rule=rule), values[count:]


@primitive("custom_vmap_call")
class custom_vmap_p(Rules):
    """Runs `jaxpr`, and is batched by `rule`."""

    multiple_results = True
    impl = expand = inline
    vary = vary_call
    jvp, split, fancy_batch = _jvp, split_custom_call, _batch

    def stage(args, params):
        return args, params

    def result_type(*avals, jaxpr, rule):
        require_types("The operands of custom_vmap", avals, jaxpr.in_avals)
        return jaxpr.out_avals

    def effects(*avals, jaxpr, rule):
        return jaxpr.effects
