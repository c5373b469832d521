"""The scan primitive. Its operands are the constants, the initial carry and the scanned arrays."""

# mypy: allow-untyped-defs

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spile._impl.base.config import settings
from spile._impl.ir.avals import ShapedArray, unmapped_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Effects, Equation, Var
from spile._impl.ir.sizes import Size
from spile._impl.ops.calls.call import closed_call_p, jit_p, require_types, unless_idle
from spile._impl.ops.calls.execution import run_compiled
from spile._impl.trace.basic import instantiate_zeros, move_axis, zeros
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.rules import AxisData
from spile._impl.transforms import retype
from spile._impl.transforms.batching import (
    Axis,
    align_batch,
    axes_at,
    batch_jaxpr,
    batched_mask,
    register_nested_batcher,
)
from spile._impl.transforms.dce import prune_closed
from spile._impl.transforms.forms import (
    Staged,
    cached_form,
    call_jaxpr,
    equation_has,
    rearrange_inputs,
    rebuild,
    stage,
)
from spile._impl.transforms.guard import guard_jaxpr
from spile._impl.transforms.jvp import deinterleave, interleave, jvp_jaxpr, nonzero_mask
from spile._impl.transforms.masks import Mask, chosen, cut, fixed_point, others
from spile._impl.transforms.partial_eval import Halves, Policy, forward_residuals, split_jaxpr
from spile._impl.transforms.transpose import (
    backward_pass,
    fill_zeros,
    linear_mask,
    spread_cotangents,
)
from spile._native import adopt


def bind_scan(
    body: Staged, args: Sequence[Value], num_consts: int, num_carry: int, **params: Any
) -> list[Value]:
    """Scan `body`, whose own constants come on top of the `num_consts` among `args`."""
    counts = {"num_consts": len(body.consts) + num_consts, "num_carry": num_carry}
    return scan_p.bind(*body.consts, *args, jaxpr=body.jaxpr, **counts, **params)


def _stacked(length: Size, avals: Sequence[ShapedArray]) -> list[ShapedArray]:
    return [unmapped_aval(length, 0, aval) for aval in avals]


def _result_type(
    *avals: ShapedArray, jaxpr: ClosedJaxpr, length: Size, num_consts: int, num_carry: int, **_: Any
) -> list[ShapedArray]:
    consts, carry, xs = cut(jaxpr.in_avals, num_consts, num_carry)
    carry_out, ys = cut(jaxpr.out_avals, num_carry)
    require_types("The operands of scan", avals, consts + carry + _stacked(length, xs))
    require_types("The results of scan's body", carry_out, carry)
    return carry_out + _stacked(length, ys)


def _interpret(
    *args: Value,
    jaxpr: ClosedJaxpr,
    length: int,
    reverse: bool,
    num_consts: int,
    num_carry: int,
    **_: Any,
) -> list[Value]:
    consts, carry, xs = cut([to_array(x) for x in args], num_consts, num_carry)
    x_avals = jaxpr.in_avals[num_consts + num_carry :]
    y_avals = _stacked(length, jaxpr.out_avals[num_carry:])
    ys = [np.empty(aval.shape, aval.storage_dtype) for aval in y_avals]
    for i in reversed(range(length)) if reverse else range(length):
        row = [adopt(aval, x._value[i, ...]) for aval, x in zip(x_avals, xs, strict=True)]
        carry, outputs = cut(call_jaxpr(jaxpr, *consts, *carry, *row), num_carry)
        for y, output in zip(ys, outputs, strict=True):
            y[i] = to_array(output)._value
    return carry + list(map(adopt, y_avals, ys))


def _jvp(
    primals: Any,
    tangents: Any,
    *,
    jaxpr: ClosedJaxpr,
    num_consts: int,
    num_carry: int,
    **params: Any,
) -> Any:
    consts, init, xs = cut(nonzero_mask(tangents), num_consts, num_carry)
    no_ys = (False,) * (len(jaxpr.out_avals) - num_carry)

    def step(carry: Mask) -> tuple[tuple[Staged, Mask], Mask]:
        body, nonzero_out = jvp_jaxpr(jaxpr, (*consts, *carry, *xs), carry + no_ys)
        return (body, nonzero_out), nonzero_out[:num_carry]

    (body, nonzero_out), carry = fixed_point(step, init)
    args = interleave(primals, tangents, (*consts, *carry, *xs))
    results = bind_scan(body, args, num_consts + sum(consts), num_carry + sum(carry), **params)
    return deinterleave(results, nonzero_out)


def _batch(
    axis_data: AxisData,
    args: Any,
    axes: Any,
    *,
    jaxpr: ClosedJaxpr,
    num_consts: int,
    num_carry: int,
    **params: Any,
) -> Any:
    consts, init, xs = cut(args, num_consts, num_carry)
    const_axes, init_axes, x_axes = cut(axes, num_consts, num_carry)
    xs = [move_axis(x, 0, 1) if axis == 0 else x for x, axis in zip(xs, x_axes, strict=True)]
    row_axes = [None if axis is None else max(axis - 1, 0) for axis in x_axes]
    no_ys = (False,) * (len(jaxpr.out_avals) - num_carry)

    def step(carry: Mask) -> tuple[tuple[Staged, tuple[Axis, ...]], Mask]:
        in_axes = (*const_axes, *axes_at(carry), *row_axes)
        body, out_axes = batch_jaxpr(jaxpr, axis_data, in_axes, carry + no_ys)
        return (body, out_axes), batched_mask(out_axes[:num_carry])

    (body, out_axes), carry = fixed_point(step, batched_mask(init_axes))
    init = align_batch(axis_data, init, init_axes, carry)
    results = bind_scan(body, consts + init + xs, num_consts, num_carry, **params)
    return results, axes_at(carry) + axes_at(batched_mask(out_axes[num_carry:]), 1)


@cached_form
def _transposed_body(
    body: ClosedJaxpr, num_consts: int, num_carry: int, linear: Mask, nonzero_ys: Mask
) -> tuple[Staged, Mask]:
    """A body that carries the summed cotangents of the linear constants, and those of the carry."""
    const_linear, _, x_linear = cut(linear, num_consts, num_carry)
    consts, carry, xs = cut(body.in_avals, num_consts, num_carry)
    ys = body.out_avals[num_carry:]
    groups = [
        others(consts, const_linear),
        chosen(consts, const_linear),
        carry,
        others(xs, x_linear),
    ]
    summed = chosen(range(num_consts), const_linear)
    nonzero_xs: list[bool] = []

    def step(*args: Value) -> list[Value]:
        fixed, sums, carried, row, given = cut(args, *map(len, groups))
        cotangents = carried + fill_zeros(nonzero_ys, given, ys)
        running = dict(zip(summed, sums, strict=True))
        results = backward_pass(body, linear, fixed + row, cotangents, running)
        carried, row = cut(results, len(sums) + num_carry)
        nonzero_xs.extend(nonzero_mask(row))
        return [*map(instantiate_zeros, carried), *chosen(row, nonzero_xs)]

    staged = stage(step, [aval for group in groups for aval in group] + chosen(ys, nonzero_ys))
    return staged, tuple(nonzero_xs)


def _transpose(
    cotangents: Any,
    *args: Value,
    jaxpr: ClosedJaxpr,
    reverse: bool,
    num_consts: int,
    num_carry: int,
    **params: Any,
) -> Any:
    consts, _, xs = cut(args, num_consts, num_carry)
    const_linear, x_linear = linear_mask(consts), linear_mask(xs)
    linear = const_linear + (True,) * num_carry + x_linear  # A carry may start as a known zero.
    carried, ys = cut(cotangents, num_carry)
    body, nonzero_xs = _transposed_body(jaxpr, num_consts, num_carry, linear, nonzero_mask(ys))
    fixed = others(consts, const_linear)
    init = [zeros(x.aval) for x in chosen(consts, const_linear)] + [
        *map(instantiate_zeros, carried)
    ]
    rows = others(xs, x_linear) + chosen(ys, nonzero_mask(ys))
    results = bind_scan(
        body, fixed + init + rows, len(fixed), len(init), reverse=not reverse, **params
    )
    return spread_cotangents(linear, (True,) * len(init) + nonzero_xs, results)


def _must_stay_in_loop(eqn: Equation) -> bool:
    return bool(eqn.effects) or not eqn.primitive.speculable


class _Hoisting(Policy):
    """Splits a body into what may run once before the loop, and the rest."""

    def may_run_early(self, eqn: Equation) -> bool:
        return not equation_has(eqn, _must_stay_in_loop)

    def may_enter(self, eqn: Equation) -> bool:
        return eqn.primitive in (jit_p, closed_call_p)


_hoisting = _Hoisting()


class _SplitBody(NamedTuple):
    """Residuals are named by their position among the operands and results of the known halves."""

    invariant: ClosedJaxpr  # known constants -> the residuals that no step changes
    invariant_sources: list[int]
    known: ClosedJaxpr
    stacked_sources: list[int]
    late: ClosedJaxpr  # invariant residuals, constants, carry, stacked residuals, scanned inputs
    unknown_in: Mask
    unknown_out: Mask


@cached_form
def _split_body(
    body: ClosedJaxpr, num_consts: int, num_carry: int, unknown: Mask, policy: Policy
) -> _SplitBody:
    consts, init, xs = cut(unknown, num_consts, num_carry)
    no_ys = (False,) * (len(body.out_avals) - num_carry)

    def step(carry: Mask) -> Any:
        split = split_jaxpr(body, (*consts, *carry, *xs), carry + no_ys, policy)
        return split, split.unknown_out[:num_carry]

    split, carry = fixed_point(step, init)
    num_outputs, known_consts, known_carry = (
        split.num_known_outputs,
        consts.count(False),
        carry.count(False),
    )
    num_residuals = len(split.known.out_avals) - num_outputs

    only_residuals, _ = prune_closed(
        split.known, (False,) * num_outputs + (True,) * num_residuals, True
    )
    per_step = tuple(i >= known_consts for i in range(len(split.known.in_avals)))
    hoisted = split_jaxpr(only_residuals, per_step, (False,) * num_residuals, _hoisting)
    varies = hoisted.unknown_out
    wanted = [i < hoisted.num_known_outputs for i in range(len(hoisted.known.out_avals))]
    invariant, invariant_sources = forward_residuals(
        prune_closed(hoisted.known, wanted, True)[0], 0, range(0), range(0)
    )

    known, _ = prune_closed(split.known, (True,) * num_outputs + varies, True)
    known, stacked_sources = forward_residuals(
        known, num_outputs, range(known_consts + known_carry), range(known_carry)
    )

    unscanned = sum(policy.late((*consts, *carry)))
    residuals, leading, scanned = cut(range(len(split.late.in_avals)), num_residuals, unscanned)
    layout = (*others(residuals, varies), *leading, *chosen(residuals, varies), *scanned)
    late = rearrange_inputs(split.late, layout)
    unknown_in = (*consts, *carry, *xs)
    return _SplitBody(
        invariant, invariant_sources, known, stacked_sources, late, unknown_in, split.unknown_out
    )


def _split(eqn: Equation, unknown: Mask, policy: Policy) -> Halves:
    num_consts, num_carry = eqn.params["num_consts"], eqn.params["num_carry"]
    body = _split_body(eqn.params["jaxpr"], num_consts, num_carry, unknown, policy)
    operands, masks = (
        cut(eqn.invars, num_consts, num_carry),
        cut(body.unknown_in, num_consts, num_carry),
    )

    consts, init, xs = map(others, operands, masks)
    hoisted = [Var(aval) for aval in body.invariant.out_avals]
    before = rebuild(eqn, consts, hoisted, closed_call_p, jaxpr=body.invariant)
    results = others(eqn.outvars, body.unknown_out)
    results += map(Var, _stacked(eqn.params["length"], body.known.out_avals[len(results) :]))
    counts = {"num_consts": len(consts), "num_carry": len(init)}
    known = rebuild(eqn, consts + init + xs, results, jaxpr=body.known, **counts)

    available = [*consts, *hoisted]
    invariant = [available[i] for i in body.invariant_sources]
    available = [*known.invars, *results]
    stacked = [available[i] for i in body.stacked_sources]
    consts, init, xs = map(chosen, operands, map(policy.late, masks))
    results = chosen(eqn.outvars, policy.late(body.unknown_out))
    counts = {"num_consts": len(invariant) + len(consts), "num_carry": len(init)}
    late = rebuild(
        eqn, invariant + consts + init + stacked + xs, results, jaxpr=body.late, **counts
    )
    return Halves(unless_idle(before) + unless_idle(known), unless_idle(late), body.unknown_out)


def _prune(eqn: Equation, used: Mask) -> Equation:
    num_consts, num_carry = eqn.params["num_consts"], eqn.params["num_carry"]
    num_xs = len(eqn.invars) - num_consts - num_carry

    def step(carry: Mask) -> tuple[tuple[ClosedJaxpr, Mask], Mask]:
        keep = (False,) * num_consts + carry + (False,) * num_xs
        body, used_in = prune_closed(eqn.params["jaxpr"], carry + used[num_carry:], keep)
        return (body, used_in), used_in[num_consts : num_consts + num_carry]

    (body, used_in), carry = fixed_point(step, used[:num_carry])
    invars, outvars = chosen(eqn.invars, used_in), chosen(eqn.outvars, carry + used[num_carry:])
    counts = {"num_consts": sum(used_in[:num_consts]), "num_carry": sum(carry)}
    return rebuild(eqn, invars, outvars, jaxpr=body, **counts)


def _vary(args: Sequence[Value], params: dict[str, Any]) -> Any:
    types = retype.operand_types(args, params["jaxpr"].in_avals)
    consts, carry, rows = map(tuple, cut(types, params["num_consts"], params["num_carry"]))
    body, carry = retype.retype_body(params["jaxpr"], consts, carry, rows)
    return retype.raise_operands(args, consts + carry + rows), params | {"jaxpr": body}


@primitive("scan")
class scan_p(Rules):
    """Runs `jaxpr` from (constants, carry, row) to (carry, row), `length` times."""

    multiple_results = True
    vary = _vary
    result_type, jvp, transpose, split, prune = _result_type, _jvp, _transpose, _split, _prune
    is_control_flow = True

    def effects(*avals: ShapedArray, jaxpr: ClosedJaxpr, **_: Any) -> Effects:
        return jaxpr.effects

    def impl(*args: Value, **params: Any) -> list[Value]:
        return (
            _interpret(*args, **params)
            if settings().disable_jit
            else run_compiled(scan_p, args, params)
        )

    def guard(live: Value, *args: Value, jaxpr: ClosedJaxpr, num_consts: int, **params: Any) -> Any:
        return scan_p.bind(
            live, *args, jaxpr=guard_jaxpr(jaxpr), num_consts=num_consts + 1, **params
        )


register_nested_batcher(scan_p, _batch)
