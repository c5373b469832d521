"""A call whose jaxpr has a dimension of its own, which gets its value while the program runs.

This is the tape of reverse mode through `while`: the linear half of that loop is a scan of `STEPS`
steps, so it is transposed like any scan. Operand 0 is the value of the dimension, and under `vmap`
the greatest is taken. No operand or result has the dimension, so nothing that depends on it can be
saved: each late half starts again from the operands.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation
from spile._impl.ir.sizes import Atom, Size
from spile._impl.ops.callbacks.host import call_host
from spile._impl.ops.calls.call import prune_call, require_types, split_call, unless_idle
from spile._impl.ops.calls.execution import compile_by_structure, run_compiled
from spile._impl.ops.reductions import reduce_max
from spile._impl.trace.core import Value, literal, using_trace
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.eager import eager_trace
from spile._impl.trace.rules import AxisData
from spile._impl.transforms.batching import batch_jaxpr, register_nested_batcher
from spile._impl.transforms.forms import Staged, stage
from spile._impl.transforms.guard import guard_jaxpr
from spile._impl.transforms.jvp import deinterleave, interleave, jvp_jaxpr, nonzero_mask
from spile._impl.transforms.masks import Mask, chosen, others
from spile._impl.transforms.partial_eval import (
    Halves,
    Policy,
    keep_early,
    keep_late,
    quiet_rerun,
    split_equation,
)
from spile._impl.transforms.retype import vary_call
from spile._impl.transforms.transpose import linear_mask, spread_cotangents, transpose_jaxpr

MOST_STEPS = 2**31 - 2


def count_up_to(name: str, most: float) -> Size:
    """A size for a `sized_call`. Dimensions start at 1, and this starts at 0."""
    return sizes.variable(name, 1, most + 1) - 1


STEPS = count_up_to("steps", MOST_STEPS)


def own_dimension(params: dict[str, Any]) -> Atom:
    (dimension,) = sizes.variables(params.get("size", STEPS))
    return dimension


def _bind(steps: Value, staged: Staged, args: Sequence[Value]) -> list[Value]:
    return sized_call_p.bind(steps, *staged.consts, *args, jaxpr=staged.jaxpr)


class _OnCpu:
    def __init__(self, closed: ClosedJaxpr) -> None:
        with using_trace(eager_trace):
            self._program = compile_by_structure(closed, "while_gradient")

    def __call__(self, *args: Value) -> Any:
        return self._program(*args)


def run_on_host(*args: Value, jaxpr: ClosedJaxpr) -> list[Value]:
    """For StableHLO, in which no size can depend on a value."""
    call = partial(sized_call_p.bind, jaxpr=jaxpr)
    program = _OnCpu(stage(call, [get_aval(x) for x in args]).jaxpr)
    return call_host(program, args, jaxpr.out_avals, is_pure=not jaxpr.effects)


def _as_call(eqn: Equation) -> Equation:
    return eqn.replace(invars=eqn.invars[1:])


def _as_sized(original: Equation, call: Equation) -> Equation:
    return call.replace(invars=[original.invars[0], *call.invars])


def _split(eqn: Equation, unknown: Mask, policy: Policy) -> Halves:
    if unknown[0]:
        return keep_late(eqn)
    if not any(unknown) and policy.may_keep_whole(eqn):
        return keep_early(eqn, policy)
    known, late, unknown_out = split_call(_as_call(eqn), unknown[1:], quiet_rerun)
    halves = Halves([], [], unknown_out)
    if not any(unknown_out):
        return Halves(
            [_as_sized(eqn, x) for x in known],
            [_as_sized(eqn, x) for x in late if policy.recomputes],
            unknown_out,
        )
    for early in known:
        inner = split_equation(_as_sized(eqn, early), (False,) * (len(early.invars) + 1), policy)
        halves.known.extend(inner.known)
        halves.late.extend(inner.late)
    for whole in late:
        halves.late.extend(unless_idle(_as_sized(eqn, prune_call(whole, unknown_out))))
    return halves


def _batch(axis_data: AxisData, args: Any, axes: Any, *, jaxpr: ClosedJaxpr) -> Any:
    steps = args[0] if axes[0] is None else most_steps(args[0])
    staged, out_axes = batch_jaxpr(jaxpr, axis_data, axes[1:])
    return _bind(steps, staged, args[1:]), out_axes


def most_steps(counts: Value) -> Value:
    if counts.size == 0:
        return np.int32(0)
    return reduce_max(counts, tuple(range(counts.ndim))) if counts.ndim else counts


@primitive("sized_call")
class sized_call_p(Rules):
    """Runs `jaxpr` on the operands after the first. Only the compiler gives another `size`."""

    multiple_results = True
    speculable = False
    split = _split
    is_control_flow = True

    def impl(*args, **params):
        return run_compiled(sized_call_p, args, params)

    def result_type(steps, *avals, jaxpr, size=STEPS):
        require_types("The operands of sized_call", avals, jaxpr.in_avals)
        return jaxpr.out_avals

    def effects(*avals, jaxpr, size=STEPS):
        return jaxpr.effects

    def jvp(primals, tangents, *, jaxpr):
        nonzero = nonzero_mask(tangents[1:])
        staged, nonzero_out = jvp_jaxpr(jaxpr, nonzero, (False,) * len(jaxpr.out_avals))
        return deinterleave(
            _bind(primals[0], staged, interleave(primals[1:], tangents[1:], nonzero)), nonzero_out
        )

    def transpose(cotangents, steps, *args, jaxpr):
        linear, nonzero = linear_mask(args), nonzero_mask(cotangents)
        staged, nonzero_in = transpose_jaxpr(jaxpr, linear, nonzero, (False,) * sum(linear), True)
        results = _bind(steps, staged, others(args, linear) + chosen(cotangents, nonzero))
        return [None, *spread_cotangents(linear, nonzero_in, results)]

    def prune(eqn, used):
        return _as_sized(eqn, prune_call(_as_call(eqn), used))

    def guard(live, steps, *args, jaxpr):
        return sized_call_p.bind(steps, live, *args, jaxpr=guard_jaxpr(jaxpr))

    def vary(args, params):
        operands, params = vary_call(args[1:], params)
        return [args[0], *operands], params


register_nested_batcher(sized_call_p, _batch)


@primitive("is_mapped")
class is_mapped_p(Rules):
    """Whether `vmap` has given the operand a batch axis. The compiler folds it to False."""

    def result_type(x):
        return ShapedArray((), dtypes.bool_)

    def reference(x):
        return np.False_

    def batch(args, axes):
        return literal(True, dtypes.bool_), None

    def element(b, index, x):
        return b.constant(np.False_, dtypes.bool_)
