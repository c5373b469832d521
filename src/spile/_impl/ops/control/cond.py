"""The cond primitive. Operand 0 is an int32 that is in range, and chooses among `branches`."""

# mypy: allow-untyped-defs

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from spile._impl.base import dtypes
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Effects, Equation, Var, no_effects
from spile._impl.ops.calls.call import require_types, unless_idle
from spile._impl.ops.calls.custom import custom_jvp_call_p
from spile._impl.ops.compare import eq, select_n
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.elementwise import stop_gradient
from spile._impl.trace.basic import zeros
from spile._impl.trace.core import Value, literal, to_array
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.rules import AxisData
from spile._impl.transforms import retype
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
    Staged,
    cached_form,
    call_jaxpr,
    rearrange_inputs,
    rebuild,
    stage,
)
from spile._impl.transforms.guard import call_guarded, guard_jaxpr, needs_guard
from spile._impl.transforms.jvp import deinterleave, interleave, jvp_call, jvp_jaxpr, nonzero_mask
from spile._impl.transforms.masks import Mask, chosen, others, union
from spile._impl.transforms.partial_eval import (
    Halves,
    Policy,
    forward_residuals,
    keep_late,
    split_jaxpr,
)
from spile._impl.transforms.transpose import linear_mask, spread_cotangents, transpose_jaxpr

Branches = tuple[ClosedJaxpr, ...]

_INDEX = ShapedArray((), dtypes.int32)


def bind_cond(index: Value, branches: Sequence[Staged], args: Sequence[Value]) -> list[Value]:
    """Every branch is given the constants of all, once each."""
    consts = list({id(x): x for branch in branches for x in branch.consts}.values())
    slot = {id(x): i for i, x in enumerate(consts)}
    avals = [get_aval(x) for x in consts]
    jaxprs = tuple(
        _spread_inputs(b.jaxpr, [slot[id(x)] for x in b.consts], avals) for b in branches
    )
    return cond_p.bind(index, *consts, *args, branches=jaxprs)


def _spread_inputs(
    closed: ClosedJaxpr, slots: Sequence[int], avals: Sequence[ShapedArray]
) -> ClosedJaxpr:
    """Move the leading inputs to `slots` among new leading inputs of types `avals`."""
    layout: list[int | ShapedArray] = list(avals)
    for position, slot in enumerate(slots):
        layout[slot] = position
    return rearrange_inputs(closed, (*layout, *range(len(slots), len(closed.jaxpr.invars))))


def _agree(
    branches: Branches, count: int, derive: Callable[[ClosedJaxpr, Mask], tuple[Any, Mask]]
) -> tuple[list[Any], Mask]:
    """Derive each branch so that all flag the same results: those that any of them has to."""
    first = [derive(branch, (False,) * count) for branch in branches]
    common = union(*[mask for _, mask in first])
    pairs = zip(branches, first, strict=True)
    return [form if mask == common else derive(b, common)[0] for b, (form, mask) in pairs], common


def _result_type(index: ShapedArray, *avals: ShapedArray, branches: Branches) -> list[ShapedArray]:
    require_types("The index of cond", [index], [_INDEX])
    for branch in branches:
        require_types("The operands of cond", avals, branch.in_avals)
        require_types("The results of cond's branches", branch.out_avals, branches[0].out_avals)
    return branches[0].out_avals  # As in JAX, the first branch says which are weakly typed.


def _impl(index: Value, *args: Value, branches: Branches) -> list[Value]:
    avals = _result_type(*map(get_aval, (index, *args)), branches=branches)
    results = call_jaxpr(branches[int(to_array(index)._value)], *args)
    return [
        convert_element_type(x, aval.dtype, aval.weak_type) if get_aval(x) != aval else to_array(x)
        for x, aval in zip(results, avals, strict=True)
    ]


def _jvp(primals: Any, tangents: Any, *, branches: Branches) -> Any:
    nonzero, count = nonzero_mask(tangents[1:]), len(branches[0].out_avals)
    staged, nonzero_out = _agree(branches, count, lambda b, force: jvp_jaxpr(b, nonzero, force))
    results = bind_cond(primals[0], staged, interleave(primals[1:], tangents[1:], nonzero))
    return deinterleave(results, nonzero_out)


def _transpose(cotangents: Any, index: Value, *args: Value, branches: Branches) -> Any:
    linear, nonzero = linear_mask(args), nonzero_mask(cotangents)
    staged, nonzero_in = _agree(
        branches, sum(linear), lambda b, force: transpose_jaxpr(b, linear, nonzero, force)
    )
    results = bind_cond(index, staged, others(args, linear) + chosen(cotangents, nonzero))
    return [None, *spread_cotangents(linear, nonzero_in, results)]


def _batch(axis_data: AxisData, args: Any, axes: Any, *, branches: Branches) -> Any:
    if axes[0] is not None:
        return _mapped_cond(axis_data, args, axes, branches), [0] * len(branches[0].out_avals)

    def derive(branch: ClosedJaxpr, force: Mask) -> tuple[Staged, Mask]:
        staged, out_axes = batch_jaxpr(branch, axis_data, axes[1:], force)
        return staged, batched_mask(out_axes)

    staged, batched = _agree(branches, len(branches[0].out_avals), derive)
    return bind_cond(args[0], staged, args[1:]), axes_at(batched)


def _run_all_branches(
    branches: Branches, differentiated: bool, index: Value, *args: Value
) -> list[Value]:
    """What a cond becomes when elements of a batch disagree on its index."""
    outcomes = []
    for number, branch in enumerate(branches):
        guarded = needs_guard(branch, differentiated)
        live = eq(index, literal(number, dtypes.int32)) if guarded or differentiated else None
        operands = [_differentiable_if(live, x) for x in args] if differentiated else args
        run = functools.partial(call_jaxpr, branch)
        outcomes.append(call_guarded(live, run, *operands) if guarded else run(*operands))
    if len(branches) == 2:
        index = eq(index, literal(1, dtypes.int32))
    return [select_n(index, *cases) for cases in zip(*outcomes, strict=True)]


def _differentiable_if(live: Value, x: Value) -> Value:
    return select_n(live, stop_gradient(x), x) if get_aval(x).dtype in dtypes.INEXACT else x


def _mapped_cond(axis_data: AxisData, args: Any, axes: Any, branches: Branches) -> list[Value]:
    def run(differentiated: bool, *operands: Value) -> list[Value]:
        function = functools.partial(_run_all_branches, branches, differentiated)
        results, found = batch_call(function, axis_data, operands, axes)
        return align_batch(axis_data, results, found, [True] * len(results))

    # A branch that a batch element did not take must not send it a NaN for a cotangent. Preventing
    # that gives each batch element a copy of every operand, so it is done only under
    # differentiation.
    rule = functools.partial(jvp_call, functools.partial(run, True))
    return custom_jvp_call_p.bind(*args, call_jaxpr=functools.partial(run, False), rule=rule)


class _SplitBranches(NamedTuple):
    known: Branches
    late: Branches
    sources: list[int]  # Each residual's position among the known operands and then the results.
    unknown_out: Mask


@cached_form
def _split_branches(
    first: ClosedJaxpr, branches: Branches, unknown: Mask, policy: Policy
) -> _SplitBranches:
    def derive(branch: ClosedJaxpr, force: Mask) -> Any:
        split = split_jaxpr(branch, unknown, force, policy)
        return split, split.unknown_out

    splits, unknown_out = _agree(branches, len(first.out_avals), derive)
    count = unknown_out.count(False)
    common = splits[0].known.in_avals + splits[0].known.out_avals[:count]
    forwarded = [forward_residuals(split.known, count, range(0), range(0)) for split in splits]
    extra: list[ShapedArray] = []  # One branch runs, so residuals of one type can share a result.
    known_slots, positions = [], []
    for known, sources in forwarded:
        slots = _claim_slots(extra, known.out_avals[count:])
        known_slots.append(slots)
        positions.append(
            [i if i < len(common) else len(common) + slots[i - len(common)] for i in sources]
        )
    sources = sorted({i for own in positions for i in own})
    slot_of = {source: slot for slot, source in enumerate(sources)}
    avals = [(common + extra)[i] for i in sources]
    padded = [
        _pad_results(k, count, slots, extra)
        for (k, _), slots in zip(forwarded, known_slots, strict=True)
    ]
    late = [
        _spread_inputs(s.late, [slot_of[i] for i in own], avals)
        for s, own in zip(splits, positions, strict=True)
    ]
    return _SplitBranches(tuple(padded), tuple(late), sources, unknown_out)


def _claim_slots(pool: list[ShapedArray], avals: Sequence[ShapedArray]) -> list[int]:
    """A distinct place in `pool` for each of `avals`. The pool grows where it has none."""
    free: dict[ShapedArray, list[int]] = {}
    for slot in reversed(range(len(pool))):
        free.setdefault(pool[slot], []).append(slot)
    slots = []
    for aval in avals:
        if not free.get(aval):
            free[aval] = [len(pool)]
            pool.append(aval)
        slots.append(free[aval].pop())
    return slots


def _pad_results(
    closed: ClosedJaxpr, count: int, slots: list[int], pool: list[ShapedArray]
) -> ClosedJaxpr:
    """Put the results after the first `count` in their `slots`, and zeros in the other ones."""
    if slots == list(range(len(pool))):
        return closed

    def padded(*args: Value) -> list[Value]:
        results = call_jaxpr(closed, *args)
        own = dict(zip(slots, results[count:], strict=True))
        return results[:count] + [own[i] if i in own else zeros(a) for i, a in enumerate(pool)]

    return stage(padded, closed.in_avals).jaxpr


def _split(eqn: Equation, unknown: Mask, policy: Policy) -> Halves:
    if unknown[0]:
        return keep_late(eqn)
    (index, *operands), branches = eqn.invars, eqn.params["branches"]
    split = _split_branches(branches[0], branches, unknown[1:], policy)
    known_in, known_out = others(operands, unknown[1:]), others(eqn.outvars, split.unknown_out)
    known_out += map(Var, split.known[0].out_avals[len(known_out) :])
    available = [*known_in, *known_out]
    late_in = [available[i] for i in split.sources] + chosen(operands, policy.late(unknown[1:]))
    late_out = chosen(eqn.outvars, policy.late(split.unknown_out))
    known = rebuild(eqn, [index, *known_in], known_out, branches=split.known)
    late = rebuild(eqn, [index, *late_in], late_out, branches=split.late)
    return Halves(unless_idle(known), unless_idle(late), split.unknown_out)


def _prune(eqn: Equation, used: Mask) -> Equation:
    pruned, used_in = _agree(
        eqn.params["branches"], len(eqn.invars) - 1, lambda b, keep: prune_closed(b, used, keep)
    )
    invars = chosen(eqn.invars, (True, *used_in))
    return rebuild(eqn, invars, chosen(eqn.outvars, used), branches=tuple(pruned))


def _vary(args: Sequence[Value], params: dict[str, Any]) -> Any:
    """If devices may disagree on the index, all else varies too, so that no psum gets into a
    branch.
    """
    (index, *operands), branches = args, params["branches"]
    axes = get_aval(index).varying
    declared = [retype.operand_types(operands, branch.in_avals) for branch in branches]
    inputs = retype.joined(*declared, [axes] * len(operands))
    returned = [retype.varying(retype.retype(branch, inputs).out_avals) for branch in branches]
    outputs = retype.joined(*returned, [axes] * len(returned[0]))
    branches = tuple(retype.retype(branch, inputs, outputs) for branch in branches)
    return [index, *retype.raise_operands(operands, inputs)], {"branches": branches}


@primitive("cond")
class cond_p(Rules):
    """Runs one of `branches` on the operands after the index."""

    multiple_results = True
    vary = _vary
    result_type, impl = _result_type, _impl
    jvp, transpose, split, prune = _jvp, _transpose, _split, _prune
    is_control_flow = True

    def effects(*avals: ShapedArray, branches: Branches) -> Effects:
        return no_effects.union(*[branch.effects for branch in branches])

    def guard(live: Value, index: Value, *args: Value, branches: Branches) -> Any:
        return cond_p.bind(index, live, *args, branches=tuple(map(guard_jaxpr, branches)))


register_nested_batcher(cond_p, _batch)
