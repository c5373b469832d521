"""Partial evaluation: splitting a program into a half that is known early and a late half.

Linearizing is this split with the tangents unknown. A policy decides how the late half comes by
the known values that it reads: it is handed them as residuals, or computes them again.

A higher-order primitive's `split(eqn, unknown, policy)` returns `Halves`. The variables that its
late equations read and do not define are the residuals, so naming an operand forwards it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Operand, Var, constants_as_inputs
from spile._impl.trace.core import Primitive, Value, on_behalf_of, using_trace
from spile._impl.trace.staging import StagingTrace, StagingTracer
from spile._impl.transforms.dce import prune_closed, prune_equations
from spile._impl.transforms.forms import (
    FlatFunction,
    Staged,
    cached_form,
    equation_has,
    jaxpr_has,
    with_signature,
)
from spile._impl.transforms.masks import Mask, chosen, others, union
from spile._native import swap_trace


class Policy:
    """How to split. This base saves every known value that the late half reads."""

    # If true, the late half of a nested jaxpr takes all of its inputs and gives all of its outputs.
    recomputes = False

    def may_run_early(self, eqn: Equation) -> bool:
        return not equation_has(eqn, _is_only_transposed)

    def may_enter(self, eqn: Equation) -> bool:
        """Whether to use the equation's `split` rule, rather than treat it as a whole."""
        return True

    def may_keep_whole(self, eqn: Equation) -> bool:
        """Whether an equation with known operands, which is better not split, may stay as it is."""
        return self.may_run_early(eqn)

    def repeat(self, eqn: Equation) -> list[Equation]:
        """What the late half runs in place of a known equation. With nothing, it is saved."""
        return []

    def keep(self, eqn: Equation) -> tuple[list[Equation], list[Equation]]:
        """The early and the late equations that stand for a known one."""
        return [eqn], self.repeat(eqn)

    def late(self, unknown: Sequence[bool]) -> Mask:
        """Which operands or results of a higher-order equation its late half has."""
        return (True,) * len(unknown) if self.recomputes else tuple(unknown)


class _QuietRerun(Policy):
    """Saves nothing that it can compute again, and does that without the effects."""

    recomputes = True

    def may_keep_whole(self, eqn: Equation) -> bool:
        return not eqn.effects and super().may_keep_whole(eqn)

    def repeat(self, eqn: Equation) -> list[Equation]:
        return next(iter(eqn.effects)).silence(eqn) if eqn.effects else [eqn]


save_everything, quiet_rerun = Policy(), _QuietRerun()


def _is_only_transposed(eqn: Equation) -> bool:
    return bool(eqn.primitive.only_transposed)


class Halves(NamedTuple):
    known: list[Equation]
    late: list[Equation]
    unknown_out: Mask


def keep_early(eqn: Equation, policy: Policy) -> Halves:
    return Halves(*policy.keep(eqn), (False,) * len(eqn.outvars))


def keep_late(eqn: Equation) -> Halves:
    return Halves([], [eqn], (True,) * len(eqn.outvars))


def split_equation(eqn: Equation, unknown: Mask, policy: Policy) -> Halves:
    early = not any(unknown) and policy.may_run_early(eqn)
    if (
        eqn.primitive.split is not None
        and (policy.recomputes or not early)
        and policy.may_enter(eqn)
    ):
        return eqn.primitive.split(eqn, unknown, policy)
    return keep_early(eqn, policy) if early else keep_late(eqn)


class Split(NamedTuple):
    known: ClosedJaxpr  # known inputs -> known outputs, residuals
    late: ClosedJaxpr  # residuals, late inputs -> late outputs
    unknown_out: Mask

    @property
    def num_known_outputs(self) -> int:
        return self.unknown_out.count(False)


@cached_form
def split_jaxpr(closed: ClosedJaxpr, unknown: Mask, instantiate: Mask, policy: Policy) -> Split:
    """Outputs in `instantiate` count as unknown even if they are not."""
    jaxpr = closed.jaxpr
    unknown_vars: set[Operand] = set(chosen(jaxpr.invars, unknown))
    known_eqns: list[Equation] = []
    late_eqns: list[Equation] = []
    for eqn in jaxpr.eqns:
        halves = split_equation(eqn, tuple(v in unknown_vars for v in eqn.invars), policy)
        known_eqns += halves.known
        late_eqns += halves.late
        unknown_vars.update(chosen(eqn.outvars, halves.unknown_out))
    forced = zip(jaxpr.outvars, instantiate, strict=True)
    unknown_out = tuple(flag or v in unknown_vars for v, flag in forced)

    late_inputs = chosen(jaxpr.invars, policy.late(unknown))
    late_outputs = chosen(jaxpr.outvars, policy.late(unknown_out))
    late_eqns, _ = prune_equations(late_eqns, late_outputs)
    own = {var for eqn in late_eqns for var in eqn.outvars}.union(late_inputs)
    read = [*(v for eqn in late_eqns for v in eqn.invars), *late_outputs]
    residuals = [v for v in dict.fromkeys(read) if type(v) is Var and v not in own]

    known_outputs = [*others(jaxpr.outvars, unknown_out), *residuals]
    known = Jaxpr((), others(jaxpr.invars, unknown), known_outputs, known_eqns)
    late = Jaxpr((), [*residuals, *late_inputs], late_outputs, late_eqns)
    return Split(ClosedJaxpr(known), ClosedJaxpr(late), unknown_out)


@cached_form
def forward_residuals(
    known: ClosedJaxpr, num_outputs: int, transient_in: range, transient_out: range
) -> tuple[ClosedJaxpr, list[int]]:
    """Stop `known` returning the residuals that its caller has anyway, as operands or results.

    Also gives the position of each residual in the inputs followed by the remaining outputs. The
    transient inputs and outputs are those whose values the caller does not have.
    """
    invars, outvars = known.jaxpr.invars, known.jaxpr.outvars[:num_outputs]
    position = {v: len(invars) + i for i, v in enumerate(outvars) if i not in transient_out}
    position |= {v: i for i, v in enumerate(invars) if i not in transient_in}
    residuals = known.jaxpr.outvars[num_outputs:]
    for residual in residuals:
        if residual not in position:
            position[residual] = len(invars) + len(outvars)
            outvars.append(residual)
    return with_signature(known, outvars=outvars), [position[v] for v in residuals]


class PartialEvalTrace(StagingTrace):
    """Stages what depends on its own tracers, and hands everything else to its parent."""

    def __init__(self) -> None:
        super().__init__()
        self.follows_operations = self.parent.follows_operations and not self.parent.is_foreign
        self.runs_at_once = self.parent.runs_at_once

    def staged_values(self, values: Sequence[Value]) -> Any:
        parent: Any = self.parent
        return None if any(map(self.owns, values)) else parent.staged_values(values)

    def owns(self, x: Value) -> bool:
        return type(x) is StagingTracer and x._trace is self

    def process_native(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        if any(map(self.owns, args)) or _must_wait(primitive, params):
            if primitive.split is None:
                return super().process_native(primitive, args, params)
            return self._split(primitive, args, params)
        outer = swap_trace(self.parent)
        try:
            return self.parent.process_native(primitive, args, params)
        finally:
            swap_trace(outer)

    def _split(self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Any:
        eqn, args = self.equation(primitive, args, params)
        unknown = tuple(map(self.owns, args))
        known: dict[Operand, Value] = dict(others(zip(eqn.invars, args, strict=True), unknown))
        halves = split_equation(eqn, unknown, save_everything)
        with using_trace(self.parent):
            for early in halves.known:
                operands = [known[v] for v in early.invars]
                results = on_behalf_of(early, early.primitive.bind, operands, early.params)
                known.update(zip(early.outvars, results, strict=True))
        for late in halves.late:
            invars = [self.to_operand(known[v]) if v in known else v for v in late.invars]
            self.eqns.append(late.replace(invars=invars))
        return [
            known[v] if v in known else StagingTracer(self, v, eqn.location) for v in eqn.outvars
        ]


def _must_wait(primitive: Primitive, params: dict[str, Any]) -> bool:
    if primitive.split is None:
        return primitive.only_transposed
    probe = Equation(primitive, (), (), params)
    return any(jaxpr_has(sub, _is_only_transposed) for sub in probe.subjaxprs())


def partial_eval_call(
    function: FlatFunction,
    unknown_avals: Sequence[ShapedArray],
    instantiate: bool | Sequence[bool] = False,
) -> tuple[list[Value], Mask, Staged]:
    """Run what `function` does without its arguments now, and stage the rest.

    Returns the known results, which results are unknown, and the function that computes those.
    """
    trace = PartialEvalTrace()
    inputs = [trace.new_input(aval) for aval in unknown_avals]
    try:
        with using_trace(trace):
            results = function(*inputs)
        forced = [instantiate] * len(results) if isinstance(instantiate, bool) else instantiate
        unknown_out = union(forced, list(map(trace.owns, results)))
        late = constants_as_inputs(trace.to_jaxpr(inputs, chosen(results, unknown_out)))
    finally:
        trace.ended = True
    num_consts = len(trace.consts)
    keep = (False,) * num_consts + (True,) * len(inputs)
    late, used = prune_closed(late, (True,) * sum(unknown_out), keep)
    residuals = chosen(trace.consts, used[:num_consts])
    return others(results, unknown_out), unknown_out, Staged(late, residuals)
