"""The while primitive. Its operands are the test's constants, the body's, and the initial carry.

Under `vmap` the test may be an array. Every carry then starts with the test's axes, and each batch
element keeps its carry once its own test is false.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from spile._impl.base import config, dtypes
from spile._impl.base.config import settings
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Effects, Equation, Operand, Var
from spile._impl.ops.calls.call import closed_call_p, require_types, unless_idle
from spile._impl.ops.calls.custom import custom_jvp_call_p
from spile._impl.ops.calls.execution import run_compiled
from spile._impl.ops.calls.remat import remat_p
from spile._impl.ops.compare import lt, select_n
from spile._impl.ops.control.scan import bind_scan
from spile._impl.ops.control.sized import MOST_STEPS, STEPS, is_mapped_p, most_steps, sized_call_p
from spile._impl.ops.control.stand_ins import stand_ins
from spile._impl.ops.elementwise import add, stop_gradient
from spile._impl.ops.elementwise import min as minimum
from spile._impl.ops.reductions import reduce_or
from spile._impl.ops.shape import broadcasted_iota
from spile._impl.trace.basic import broadcast_in_dim, reshape, zeros
from spile._impl.trace.core import Primitive, Rule, Value, literal, to_array
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.rules import AxisData
from spile._impl.transforms import retype
from spile._impl.transforms.batching import (
    Axis,
    align_batch,
    axes_at,
    batch_call,
    batch_jaxpr,
    batched_mask,
    register_nested_batcher,
)
from spile._impl.transforms.dce import prune_closed
from spile._impl.transforms.forms import (
    FlatFunction,
    Staged,
    cached_form,
    call_jaxpr,
    rearrange_inputs,
    rebuild,
    stage,
)
from spile._impl.transforms.guard import call_guarded, guard_jaxpr, needs_guard
from spile._impl.transforms.jvp import deinterleave, interleave, jvp_call, jvp_jaxpr, nonzero_mask
from spile._impl.transforms.masks import Mask, chosen, cut, fixed_point, others, union
from spile._impl.transforms.partial_eval import (
    Halves,
    Policy,
    keep_early,
    keep_late,
    quiet_rerun,
    split_equation,
    split_jaxpr,
)


class _Loop(NamedTuple):
    """The parameters of a while."""

    cond_jaxpr: ClosedJaxpr
    cond_nconsts: int
    body_jaxpr: ClosedJaxpr
    body_nconsts: int

    def divide(self, operands: Sequence[Any]) -> list[list[Any]]:
        return cut(operands, self.cond_nconsts, self.body_nconsts)

    def unpack(self, args: Sequence[Value]) -> tuple[Staged, Staged, list[Value]]:
        test_consts, body_consts, init = self.divide(args)
        return Staged(self.cond_jaxpr, test_consts), Staged(self.body_jaxpr, body_consts), init

    @property
    def test_rank(self) -> int:
        return self.cond_jaxpr.out_avals[0].ndim


def bind_while(test: Staged, body: Staged, init: Sequence[Value], **hint: int) -> list[Value]:
    """The compiler's last pass says how many `trips` the scheduler should plan with."""
    loop = _Loop(test.jaxpr, len(test.consts), body.jaxpr, len(body.consts))
    return while_p.bind(*test.consts, *body.consts, *init, **loop._asdict(), **hint)


def _closing_over(staged: Staged, consts: Sequence[Value]) -> Staged:
    return Staged(staged.jaxpr, [*staged.consts, *consts])


def _result_type(*avals: ShapedArray, trips: int = 0, **params: Any) -> list[ShapedArray]:
    loop = _Loop(**params)
    test_consts, body_consts, carry = loop.divide(avals)
    require_types("The operands of while's test", test_consts + carry, loop.cond_jaxpr.in_avals)
    require_types("The operands of while's body", body_consts + carry, loop.body_jaxpr.in_avals)
    require_types("The results of while's body", loop.body_jaxpr.out_avals, carry)
    (test,) = loop.cond_jaxpr.out_avals
    if test.dtype != dtypes.bool_ or any(aval.shape[: test.ndim] != test.shape for aval in carry):
        raise TypeError(f"The test of a while cannot be {test} when its carry is {carry}.")
    return loop.body_jaxpr.out_avals


def _choose(live: Value, otherwise: Value, x: Value) -> Value:
    axes = range(get_aval(live).ndim)
    return select_n(broadcast_in_dim(live, get_aval(x).shape, axes) if axes else live, otherwise, x)


def _step_where(live: Value, body: FlatFunction, carry: Sequence[Value]) -> list[Value]:
    """Advance the batch elements that are live."""
    return [_choose(live, old, new) for old, new in zip(carry, body(*carry), strict=True)]


# `reduce_or` for the compiler, which may ask it of some batch elements alone, since idle ones stand
# still.
any_live_p = Primitive("any_live")
any_live_p.reduction = "or"
any_live_p.def_abstract_eval(lambda live, *, axes: live.update(()))


def _loop_on_flag(
    test: FlatFunction, step: FlatFunction, init: Sequence[Value], any_of: Rule = reduce_or
) -> list[Value]:
    """Loop while any of `live` is true, where `step(live, *carry)` gives the next of both."""
    carry = [*test(*init), *init]
    avals = [get_aval(x) for x in carry]
    axes = tuple(range(avals[0].ndim))
    any_live = stage(lambda live, *_: [any_of(live, axes=axes) if axes else live], avals)
    return bind_while(any_live, stage(step, avals), carry)[1:]


def _expand(*args: Value, any_of: Rule = any_live_p.bind, **params: Any) -> Any:
    loop = _Loop(**params)
    if not loop.test_rank:
        return NotImplemented
    test, body, init = loop.unpack(args)

    def step(live: Value, *carry: Value) -> list[Value]:
        advanced = _step_where(live, body, carry)
        return [*test(*advanced), *advanced]

    return _loop_on_flag(test, step, init, any_of)


def _impl(*args: Value, trips: int = 0, **params: Any) -> Any:
    if not settings().disable_jit:
        return run_compiled(while_p, args, params)
    loop = _Loop(**params)
    if loop.test_rank:
        return _expand(*args, any_of=reduce_or, **params)
    test, body, carry = loop.unpack(args)
    while to_array(test(*carry)[0])._value:
        carry = body(*carry)
    return [to_array(x) for x in carry]


def _jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    loop = _Loop(**params)
    test, body, init = loop.unpack(primals)
    _, const_tangents, init_tangents = loop.divide(tangents)
    consts = nonzero_mask(const_tangents)
    differentiated, carry = fixed_point(
        lambda carry: jvp_jaxpr(body.jaxpr, consts + carry, carry), nonzero_mask(init_tangents)
    )
    const_places, carry_places = cut(range(len(test.jaxpr.in_avals)), loop.cond_nconsts)
    ignored = [aval.to_tangent_aval() for aval in body.jaxpr.out_avals]
    layout = (*const_places, *interleave(carry_places, ignored, carry))
    results = bind_while(
        Staged(rearrange_inputs(test.jaxpr, layout), test.consts),
        _closing_over(differentiated, interleave(body.consts, const_tangents, consts)),
        interleave(init, init_tangents, carry),
    )
    return deinterleave(results, carry)


def _batch(axis_data: AxisData, args: Any, axes: Any, **params: Any) -> Any:
    loop = _Loop(**params)
    test, body, init = loop.unpack(args)
    test_axes, body_axes, init_axes = loop.divide(axes)

    def step(carry: Mask, place: int = loop.test_rank) -> tuple[tuple[Staged, Staged, int], Mask]:
        carry_axes = axes_at(carry, place)
        new_test, (axis,) = batch_jaxpr(test.jaxpr, axis_data, (*test_axes, *carry_axes), (False,))
        if axis is not None and not all(carry):
            return (test, body, place), (True,) * len(carry)
        if axis is not None and place:
            # The new axis of the test comes first, so that of the carry does.
            return step(carry, 0)
        new_body, found = batch_jaxpr(
            body.jaxpr, axis_data, (*body_axes, *carry_axes), carry, place
        )
        return (new_test, new_body, place), batched_mask(found)

    (new_test, new_body, place), carry = fixed_point(step, batched_mask(init_axes))
    newly_mapped = not loop.test_rank and new_test.jaxpr.out_avals[0].ndim
    consts = [*test.consts, *body.consts]
    init = align_batch(axis_data, init, init_axes, carry, place)
    all_axes = [*test_axes, *body_axes, *axes_at(carry, place)]

    def run(*operands: Value) -> list[Value]:
        test_consts, body_consts, init = loop.divide(operands)
        return bind_while(
            _closing_over(new_test, test_consts), _closing_over(new_body, body_consts), init
        )

    def run_with_stand_ins(*operands: Value) -> list[Value]:
        """A batch element that takes no step runs as a copy of one that does, to no effect."""
        test_consts, _, init = loop.divide(operands)
        (live,) = new_test(*test_consts, *init)
        results = run(*stand_ins(live, operands, all_axes))
        return [_choose(live, old, new) for old, new in zip(init, results, strict=True)]

    if not newly_mapped:
        return run(*consts, *init), axes_at(carry, place)
    plain, differentiable = run, run_with_stand_ins
    if needs_guard(test.jaxpr) or needs_guard(body.jaxpr):
        guarded = functools.partial(_run_guarded, axis_data, loop, all_axes)
        plain, differentiable = (functools.partial(guarded, flag) for flag in (False, True))
    # Stand-ins cost a copy of the mapped operands, so they are made only under differentiation.
    rule = functools.partial(jvp_call, differentiable)
    return custom_jvp_call_p.bind(*consts, *init, call_jaxpr=plain, rule=rule), axes_at(carry)


def _run_guarded(
    axis_data: AxisData, loop: _Loop, axes: list[Axis], differentiated: bool, *args: Value
) -> list[Value]:
    """A loop with a mapped test, batched so that finished batch elements skip their callbacks."""
    count = loop.cond_nconsts + loop.body_nconsts
    consts, init = cut(args, count)

    def first_test(*operands: Value) -> list[Value]:
        test, _, carry = loop.unpack(operands)
        return test(*carry)

    def step(*operands: Value) -> list[Value]:
        test, body, (live, *carry) = loop.unpack(operands)
        advanced = call_guarded(live, body, *carry)
        return [*call_guarded(live, test, *advanced), *advanced]

    def batched(function: FlatFunction, *operands: Value) -> list[Value]:
        in_axes = axes[:count] + [0] * (len(operands) - count)
        results, found = batch_call(function, axis_data, operands, in_axes)
        return align_batch(axis_data, results, found, [True] * len(results))

    def advance(live: Value, *carry: Value) -> list[Value]:
        operands = [*consts, *carry]
        operands = stand_ins(live, operands, axes) if differentiated else operands
        results = batched(step, *operands[:count], live, *operands[count:])
        return [_choose(live, old, new) for old, new in zip((live, *carry), results, strict=True)]

    return _loop_on_flag(functools.partial(batched, first_test, *consts), advance, init)


_steps_per_checkpoint = config.define(
    "spile_while_checkpoint_every", 0, lambda steps: max(int(steps), 0)
)


@cached_form
def _counting(test: ClosedJaxpr, body: ClosedJaxpr) -> tuple[ClosedJaxpr, ClosedJaxpr]:
    """The loop's test and body with one more carry, which counts each batch element's steps."""
    count = test.out_avals[0].update(dtype=dtypes.int32)

    def step(*args: Value) -> list[Value]:
        # The count stops where a backward pass refuses it, and so never wraps around.
        counted = minimum(args[-1], literal(MOST_STEPS, dtypes.int32))
        return [*call_jaxpr(body, *args[:-1]), add(counted, literal(1, dtypes.int32))]

    return rearrange_inputs(test, (*range(len(test.in_avals)), count)), stage(
        step, [*body.in_avals, count]
    ).jaxpr


@cached_form
def _late_steps(
    body: ClosedJaxpr, count: ShapedArray, unknown_consts: Mask, unknown: Mask
) -> ClosedJaxpr:
    """`(count, *operands) -> unknown carries`, by a scan of `STEPS` steps.

    Under `vmap` that is more than some batch elements need, and masks make the rest of theirs
    idle. Without `vmap` the masks are constants, and the compiler is left with a plain scan.
    """
    group = _steps_per_checkpoint.value
    is_guarded = not count.ndim and needs_guard(body, differentiated=True)

    def run(count: Value, *args: Value) -> list[Value]:
        consts, init = cut(args, len(args) - len(unknown))
        true = literal(True, dtypes.bool_)
        is_padded = true if group or count.ndim else is_mapped_p.bind(count)
        if not count.ndim:
            # Without a step, the body may be outside of its domain, and its derivative NaN.
            has_steps = select_n(is_padded, true, lt(literal(0, dtypes.int32), count))
            consts = [_constant_unless(has_steps, *x) for x in zip(consts, unknown_consts)]
            init = [
                x if flag else _constant_unless(has_steps, x, False)
                for x, flag in zip(init, unknown)
            ]
        step = Staged(body, consts)

        def advance(*args: Value) -> list[Value]:
            """An idle element repeats its first step, and keeps nothing of it. Past its last one,
            the derivative might be NaN, which a zero cotangent would not cancel.
            """
            *carry, live = args
            given = [
                _choose(live, zeros(x.aval) if flag else first, x)
                for flag, first, x in zip(unknown, init, carry, strict=True)
            ]
            results = call_guarded(live, step, *given) if is_guarded else step(*given)
            return [
                _choose(live, old, new) if flag else new
                for flag, old, new in zip(unknown, carry, results, strict=True)
            ]

        def advance_group(*args: Value) -> list[Value]:
            scan = functools.partial(_scan_last, advance)
            jaxpr, closed_over = stage(scan, [get_aval(x) for x in args])
            params = {"differentiated": False, "prevent_cse": False, "policy": None}
            return remat_p.bind(*closed_over, *args, jaxpr=jaxpr, **params)

        lengths = ((STEPS + group - 1) // group, group) if group else (STEPS,)
        shape = (math.prod(lengths), *count.shape)
        counts = broadcast_in_dim(count, shape, range(1, len(shape)))
        live = select_n(
            is_padded,
            broadcast_in_dim(true, shape, ()),
            lt(broadcasted_iota(dtypes.int32, shape, 0), counts),
        )
        live = reshape(live, (*lengths, *count.shape))
        return chosen(_scan_last(advance_group if group else advance, *init, live), unknown)

    return stage(run, [count, *body.in_avals]).jaxpr


def _constant_unless(flag: Value, x: Value, is_tangent: bool) -> Value:
    if x.aval.dtype not in dtypes.INEXACT:
        return x
    return select_n(flag, zeros(x.aval) if is_tangent else stop_gradient(x), x)


def _scan_last(step: FlatFunction, *args: Value) -> list[Value]:
    """Scan along the last argument, and carry the others."""
    *carry, rows = map(get_aval, args)
    staged = stage(step, [*carry, rows.update(rows.shape[1:])])
    return bind_scan(staged, args, 0, len(carry), length=rows.shape[0], reverse=False, unroll=1)


def _call_equation(
    function: FlatFunction, operands: Sequence[Operand], like: Equation
) -> tuple[Equation, Var]:
    jaxpr = stage(function, [x.aval for x in operands]).jaxpr
    result = Var(jaxpr.out_avals[0])
    return rebuild(like, operands, [result], closed_call_p, jaxpr=jaxpr), result


def _split(eqn: Equation, unknown: Mask, policy: Policy) -> Halves:
    """Nothing is saved but the trip count: the late half repeats the known one."""
    if not any(unknown) and policy.may_keep_whole(eqn):
        return keep_early(eqn, policy)
    loop = _Loop(**eqn.params)
    test_consts, body_consts, init = loop.divide(unknown)

    def step(carry: Mask) -> Any:
        split = split_jaxpr(loop.body_jaxpr, (*body_consts, *carry), carry, quiet_rerun)
        return split, split.unknown_out

    body, carry = fixed_point(step, init)
    test = split_jaxpr(loop.cond_jaxpr, (*test_consts, *carry), (False,), quiet_rerun)
    if test.unknown_out[0]:
        return keep_late(eqn)
    if any(len(half.known.out_avals) > half.num_known_outputs for half in (test, body)):
        problem = "Cannot linearize a while_loop whose derivative needs the result of a callback."
        raise NotImplementedError(explain(problem, "Use lax.scan, or jvp in place of linearize."))
    known_loop = _Loop(test.known, test_consts.count(False), body.known, body_consts.count(False))
    operands = others(eqn.invars, (*test_consts, *body_consts, *carry))
    known = rebuild(eqn, operands, others(eqn.outvars, carry), **known_loop._asdict())
    if not any(carry):
        again = rebuild(eqn, eqn.invars, eqn.outvars, cond_jaxpr=test.late, body_jaxpr=body.late)
        return Halves(unless_idle(known), [again] if policy.recomputes else [], carry)

    counting_test, counting_body = _counting(test.known, body.known)
    count = Var(counting_body.out_avals[-1])
    start, zero = _call_equation(lambda: [zeros(count.aval)], [], eqn)
    counted = rebuild(
        known,
        [*operands, zero],
        [*known.outvars, count],
        cond_jaxpr=counting_test,
        body_jaxpr=counting_body,
    )
    longest, steps = _call_equation(lambda counts: [most_steps(counts)], [count], eqn)
    early = [split_equation(x, (False,) * len(x.invars), policy) for x in (start, counted, longest)]
    operands = [steps, count, *eqn.invars[loop.cond_nconsts :]]
    late = rebuild(
        eqn,
        operands,
        chosen(eqn.outvars, carry),
        sized_call_p,
        jaxpr=_late_steps(body.late, count.aval, tuple(body_consts), carry),
    )
    return Halves(
        [x for half in early for x in half.known],
        [*(x for half in early for x in half.late), late],
        carry,
    )


def _prune(eqn: Equation, used: Mask) -> Equation:
    loop = _Loop(**eqn.params)

    def step(carry: Mask) -> Any:
        test, test_in = prune_closed(loop.cond_jaxpr, (True,), (False,) * loop.cond_nconsts + carry)
        body, body_in = prune_closed(loop.body_jaxpr, carry, (False,) * loop.body_nconsts + carry)
        test_consts, for_test = cut(test_in, loop.cond_nconsts)
        body_consts, for_body = cut(body_in, loop.body_nconsts)
        pruned = _Loop(test, sum(test_consts), body, sum(body_consts))
        return (pruned, test_consts + body_consts), union(for_test, for_body)

    (pruned, consts), carry = fixed_point(step, used)
    invars = chosen(eqn.invars, [*consts, *carry])
    return rebuild(eqn, invars, chosen(eqn.outvars, carry), **pruned._asdict())


def _vary(args: Sequence[Value], params: dict[str, Any]) -> Any:
    """If devices may disagree on the test, all else varies too, to keep psum out of the loop."""
    loop = _Loop(**params)
    test, body = loop.cond_jaxpr, loop.body_jaxpr
    types = retype.operand_types(args, test.in_avals[: loop.cond_nconsts] + body.in_avals)
    while True:
        test_consts, body_consts, carry = map(tuple, loop.divide(types))
        body, carry = retype.retype_body(body, body_consts, carry)
        test = retype.retype(test, test_consts + carry)
        types = test_consts + body_consts + carry
        widened = retype.joined(types, [test.out_avals[0].varying] * len(types))
        if widened == types:
            return retype.raise_operands(args, types), params | {
                "cond_jaxpr": test,
                "body_jaxpr": body,
            }
        types = widened


@primitive("while")
class while_p(Rules):
    """Runs `body_jaxpr` on the carry for as long as `cond_jaxpr` holds of it."""

    multiple_results = True
    vary = _vary
    speculable = False
    result_type, impl, expand = _result_type, _impl, _expand
    jvp, split, prune = _jvp, _split, _prune
    is_control_flow = True

    def effects(
        *avals: ShapedArray, cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, **_: Any
    ) -> Effects:
        return cond_jaxpr.effects | body_jaxpr.effects

    def guard(live: Value, *args: Value, **params: Any) -> Any:
        test, body, init = _Loop(**params).unpack(args)
        test, body = (Staged(guard_jaxpr(f.jaxpr), [live, *f.consts]) for f in (test, body))
        return bind_while(test, body, init)


register_nested_batcher(while_p, _batch)
