"""The while primitive. Its operands are the test's constants, the body's, and the initial carry.

Under `vmap` the test may be an array. Every carry then starts with the test's axes, and each member
keeps its carry once its own test is false.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from spile._impl.base import dtypes
from spile._impl.base.config import settings
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Effects, Equation, Var
from spile._impl.ops.calls.call import require_types, unless_idle
from spile._impl.ops.calls.execution import run_compiled
from spile._impl.ops.compare import select_n
from spile._impl.ops.reductions import reduce_or
from spile._impl.trace.basic import broadcast_in_dim
from spile._impl.trace.core import Primitive, Rule, Value, literal, to_array
from spile._impl.trace.declare import primitive
from spile._impl.trace.rules import AxisData
from spile._impl.transforms.batching import (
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
    rearrange_inputs,
    rebuild,
    stage,
)
from spile._impl.transforms.guard import call_guarded, guard_jaxpr, needs_guard
from spile._impl.transforms.jvp import deinterleave, interleave, jvp_jaxpr, nonzero_mask
from spile._impl.transforms.masks import Mask, chosen, cut, fixed_point, merge, others, union
from spile._impl.transforms.partial_eval import Halves, Policy, keep_early, keep_late, split_jaxpr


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


def bind_while(test: Staged, body: Staged, init: Sequence[Value]) -> list[Value]:
    loop = _Loop(test.jaxpr, len(test.consts), body.jaxpr, len(body.consts))
    return while_p.bind(*test.consts, *body.consts, *init, **loop._asdict())  # type: ignore[no-any-return]


def _closing_over(staged: Staged, consts: Sequence[Value]) -> Staged:
    return Staged(staged.jaxpr, [*staged.consts, *consts])


def _result_type(*avals: ShapedArray, **params: Any) -> list[ShapedArray]:
    loop = _Loop(**params)
    test_consts, body_consts, carry = loop.divide(avals)
    require_types("The operands of while's test", test_consts + carry, loop.cond_jaxpr.in_avals)
    require_types("The operands of while's body", body_consts + carry, loop.body_jaxpr.in_avals)
    require_types("The results of while's body", loop.body_jaxpr.out_avals, carry)
    (test,) = loop.cond_jaxpr.out_avals
    if test.dtype != dtypes.bool_ or any(aval.shape[: test.ndim] != test.shape for aval in carry):
        raise TypeError(f"The test of a while cannot be {test} when its carry is {carry}.")
    return loop.body_jaxpr.out_avals


def _step_where(live: Value, body: FlatFunction, carry: Sequence[Value]) -> list[Value]:
    """Advance the members that are live."""
    axes = range(get_aval(live).ndim)
    return [
        select_n(broadcast_in_dim(live, get_aval(old).shape, axes) if axes else live, old, new)
        for old, new in zip(carry, body(*carry), strict=True)
    ]


# `reduce_or` for the compiler, which may ask it of some members alone, since idle ones stand still.
_any_live_p = Primitive("any_live")
_any_live_p.reduction = "or"
_any_live_p.def_abstract_eval(lambda live, *, axes: live.update(()))


def _loop_on_flag(
    test: FlatFunction, step: FlatFunction, init: Sequence[Value], any_of: Rule = reduce_or
) -> list[Value]:
    """Loop while any of `live` is true, where `step(live, *carry)` gives the next of both."""
    carry = [*test(*init), *init]
    avals = [get_aval(x) for x in carry]
    axes = tuple(range(avals[0].ndim))
    any_live = stage(lambda live, *_: [any_of(live, axes=axes) if axes else live], avals)
    return bind_while(any_live, stage(step, avals), carry)[1:]


def _expand(*args: Value, any_of: Rule = _any_live_p.bind, **params: Any) -> Any:
    loop = _Loop(**params)
    if not loop.test_rank:
        return NotImplemented
    test, body, init = loop.unpack(args)

    def step(live: Value, *carry: Value) -> list[Value]:
        advanced = _step_where(live, body, carry)
        return [*test(*advanced), *advanced]

    return _loop_on_flag(test, step, init, any_of)


def _impl(*args: Value, **params: Any) -> Any:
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


def _transpose(cotangents: Any, *args: Value, **params: Any) -> Any:
    if not any(nonzero_mask(cotangents)):
        return [None] * len(args)
    problem = (
        "Reverse-mode differentiation does not work for lax.while_loop or lax.fori_loop with "
        "dynamic start/stop values."
    )
    raise ValueError(explain(problem, "Use lax.scan, or fori_loop with static bounds."))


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
            return step(
                carry, 0
            )  # The new axis of the test comes first, so that of the carry does.
        new_body, found = batch_jaxpr(
            body.jaxpr, axis_data, (*body_axes, *carry_axes), carry, place
        )
        return (new_test, new_body, place), batched_mask(found)

    (new_test, new_body, place), carry = fixed_point(step, batched_mask(init_axes))
    newly_mapped = not loop.test_rank and new_test.jaxpr.out_avals[0].ndim
    if newly_mapped and (needs_guard(test.jaxpr) or needs_guard(body.jaxpr)):
        return _batch_guarded(axis_data, loop, args, axes)
    init = align_batch(axis_data, init, init_axes, carry, place)
    results = bind_while(
        _closing_over(new_test, test.consts), _closing_over(new_body, body.consts), init
    )
    return results, axes_at(carry, place)


def _batch_guarded(axis_data: AxisData, loop: _Loop, args: Any, axes: Any) -> Any:
    """Batch a loop with a mapped test so that finished members skip their callbacks."""
    const_count = loop.cond_nconsts + loop.body_nconsts
    consts, init = cut(args, const_count)
    const_axes, init_axes = cut(axes, const_count)

    def first_test(*operands: Value) -> list[Value]:
        test, _, carry = loop.unpack(operands)
        return test(*carry)

    def step(*operands: Value) -> list[Value]:
        test, body, (live, *carry) = loop.unpack(operands)
        advanced = _step_where(live, lambda *xs: call_guarded(live, body, *xs), carry)
        (again,) = call_guarded(live, test, *advanced)
        return [select_n(live, literal(False, dtypes.bool_), again), *advanced]

    def batched(function: FlatFunction) -> FlatFunction:
        def run(*carry: Value) -> list[Value]:
            in_axes = const_axes + [0] * len(carry)
            results, found = batch_call(function, axis_data, [*consts, *carry], in_axes)
            return align_batch(axis_data, results, found, [True] * len(results))

        return run

    init = align_batch(axis_data, init, init_axes, [True] * len(init))
    return _loop_on_flag(batched(first_test), batched(step), init), [0] * len(init)


class _QuietRerun(Policy):
    """The trip count is unknown, so nothing can be saved: the late loop repeats the known one."""

    recomputes = True

    def may_keep_whole(self, eqn: Equation) -> bool:
        return not eqn.effects and super().may_keep_whole(eqn)

    def repeat(self, eqn: Equation) -> list[Equation]:
        return next(iter(eqn.effects)).silence(eqn) if eqn.effects else [eqn]


_quiet_rerun = _QuietRerun()


def _split(eqn: Equation, unknown: Mask, policy: Policy) -> Halves:
    if not any(unknown) and policy.may_keep_whole(eqn):
        return keep_early(eqn, policy)
    loop = _Loop(**eqn.params)
    test_consts, body_consts, init = loop.divide(unknown)

    def step(carry: Mask) -> Any:
        split = split_jaxpr(loop.body_jaxpr, (*body_consts, *carry), carry, _quiet_rerun)
        return split, split.unknown_out

    body, carry = fixed_point(step, init)
    test = split_jaxpr(loop.cond_jaxpr, (*test_consts, *carry), (False,), _quiet_rerun)
    if test.unknown_out[0]:
        return keep_late(eqn)
    if any(len(half.known.out_avals) > half.num_known_outputs for half in (test, body)):
        problem = "Cannot linearize a while_loop whose derivative needs the result of a callback."
        raise NotImplementedError(explain(problem, "Use lax.scan, or jvp in place of linearize."))
    known_loop = _Loop(test.known, test_consts.count(False), body.known, body_consts.count(False))
    operands = others(eqn.invars, (*test_consts, *body_consts, *carry))
    known = rebuild(eqn, operands, others(eqn.outvars, carry), **known_loop._asdict())
    # The late loop gives the known results a second time, under names that nothing reads.
    kept = policy.late(carry)
    results = merge(
        kept, chosen(eqn.outvars, kept), [Var(v.aval) for v in others(eqn.outvars, kept)]
    )
    late = rebuild(eqn, eqn.invars, results, cond_jaxpr=test.late, body_jaxpr=body.late)
    return Halves(unless_idle(known), [late] if any(kept) or late.effects else [], carry)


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


@primitive("while")
class while_p:
    """Runs `body_jaxpr` on the carry for as long as `cond_jaxpr` holds of it."""

    multiple_results = True
    speculable = False
    result_type, impl, expand = _result_type, _impl, _expand
    jvp, transpose, split, prune = _jvp, _transpose, _split, _prune

    def effects(
        *avals: ShapedArray, cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, **_: Any
    ) -> Effects:
        return cond_jaxpr.effects | body_jaxpr.effects

    def guard(live: Value, *args: Value, **params: Any) -> Any:
        test, body, init = _Loop(**params).unpack(args)
        test, body = (Staged(guard_jaxpr(f.jaxpr), [live, *f.consts]) for f in (test, body))
        return bind_while(test, body, init)


register_nested_batcher(while_p, _batch)
