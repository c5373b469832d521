"""A call of a linear function with a transpose of the user's own."""

# mypy: allow-untyped-defs

from __future__ import annotations

import functools
from collections.abc import Sequence

from spile._impl.ir.avals import get_aval
from spile._impl.ops.calls.call import inline, require_types
from spile._impl.trace.basic import add_any, instantiate_zeros
from spile._impl.trace.core import Value
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.rules import Zero, is_undefined_primal, zero_tangent
from spile._impl.transforms.batching import align_batch, batch_call, batched_mask, no_axis_name
from spile._impl.transforms.forms import FlatFunction, call_jaxpr, stage
from spile._impl.transforms.guard import call_guarded
from spile._impl.transforms.jvp import jvp_call, nonzero_mask
from spile._impl.transforms.masks import cut
from spile._impl.transforms.retype import vary_call


def bind_linear(
    function: FlatFunction,
    transposed: FlatFunction,
    residuals: Sequence[Value],
    args: Sequence[Value],
) -> list[Value]:
    """Both functions take the residuals first. `transposed` is traced only when it is needed, since
    it may call `function` in the same way.
    """
    jaxpr, consts = stage(function, [get_aval(x) for x in (*residuals, *args)])
    count = len(consts)
    return linear_call_p.bind(
        *consts,
        *residuals,
        *args,
        jaxpr=jaxpr,
        transposed=(lambda *args: transposed(*args[count:])) if count else transposed,
        num_res=count + len(residuals),
    )


@primitive("linear_call")
class linear_call_p(Rules):
    """Runs `jaxpr`, which is linear in the operands after the first `num_res`."""

    multiple_results = True
    impl = expand = inline
    vary = vary_call

    def stage(args, params):
        return args, params

    def result_type(*avals, jaxpr, **_):
        require_types("The operands of linear_call", avals, jaxpr.in_avals)
        return jaxpr.out_avals

    def effects(*avals, jaxpr, **_):
        return jaxpr.effects

    def jvp(primals, tangents, **params):
        count, function = params["num_res"], functools.partial(call_jaxpr, params["jaxpr"])
        if any(nonzero_mask(tangents[:count])):
            held = [*tangents[:count], *map(zero_tangent, primals[count:])]
            results, derivatives = jvp_call(function, primals, held)
        else:
            results = linear_call_p.bind(*primals, **params)
            derivatives = list(map(zero_tangent, results))
        if any(nonzero_mask(tangents[count:])):
            given = map(instantiate_zeros, tangents[count:])
            terms = zip(derivatives, linear_call_p.bind(*primals[:count], *given, **params))
            derivatives = [y if type(x) is Zero else add_any(x, y) for x, y in terms]
        return results, derivatives

    def transpose(cotangents, *args, jaxpr, transposed, num_res):
        residuals, linear = cut(args, num_res)
        function = functools.partial(call_jaxpr, jaxpr)
        results = bind_linear(
            transposed, function, residuals, [*map(instantiate_zeros, cotangents)]
        )
        pairs = zip(results, linear, strict=True)
        return [None] * num_res + [y if is_undefined_primal(x) else None for y, x in pairs]

    def fancy_batch(axis_data, args, axes, *, jaxpr, transposed, num_res):
        if not any(batched_mask(axes)) and axis_data.name is no_axis_name:
            results = linear_call_p.bind(*args, jaxpr=jaxpr, transposed=transposed, num_res=num_res)
            return results, [None] * len(results)

        def batched(function, *args):
            in_axes = [*axes[:num_res], *[0] * (len(args) - num_res)]
            results, found = batch_call(function, axis_data, args, in_axes)
            return align_batch(axis_data, results, found, [True] * len(results))

        residuals, linear = cut(args, num_res)
        linear = align_batch(axis_data, linear, axes[num_res:], [True] * len(linear))
        forward = functools.partial(batched, functools.partial(call_jaxpr, jaxpr))
        results = bind_linear(forward, functools.partial(batched, transposed), residuals, linear)
        return results, [0] * len(results)

    def guard(live, *args, jaxpr, transposed, num_res):
        def guarded(function):
            return lambda live, *args: call_guarded(live, function, *args)

        forward = guarded(functools.partial(call_jaxpr, jaxpr))
        return bind_linear(forward, guarded(transposed), [live, *args[:num_res]], args[num_res:])
