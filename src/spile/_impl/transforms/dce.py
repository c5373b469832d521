"""Dead code elimination.

A higher-order primitive's `prune(eqn, used_outputs)` returns the equation without the results,
operands and inner equations that are not needed.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Operand
from spile._impl.transforms.forms import cached_form
from spile._impl.transforms.masks import Mask, chosen


def prune_equations(
    eqns: Sequence[Equation], results: Iterable[Operand]
) -> tuple[list[Equation], set[Operand]]:
    """The equations that `results` or an effect needs, and every operand that is then read."""
    live, kept = set(results), []
    for eqn in reversed(eqns):
        if not eqn.effects and live.isdisjoint(eqn.outvars):
            continue
        # A built-in rule cannot read an equation in JAX's dialect.
        if eqn.primitive.prune and (type(eqn) is Equation or eqn.primitive.accept is None):
            eqn = eqn.primitive.prune(eqn, tuple(var in live for var in eqn.outvars))
        kept.append(eqn)
        live.update(eqn.invars)
    return kept[::-1], live


def prune_jaxpr(
    jaxpr: Jaxpr, used_outputs: Sequence[bool], keep_inputs: bool | Sequence[bool] = False
) -> tuple[Jaxpr, Mask]:
    """`jaxpr` with only the used outputs, and a mask of the inputs that it still takes."""
    keep = (keep_inputs,) * len(jaxpr.invars) if isinstance(keep_inputs, bool) else keep_inputs
    return _prune(jaxpr, tuple(used_outputs), tuple(keep))


def prune_closed(
    closed: ClosedJaxpr, used_outputs: Sequence[bool], keep_inputs: bool | Sequence[bool] = False
) -> tuple[ClosedJaxpr, Mask]:
    jaxpr, used_inputs = prune_jaxpr(closed.jaxpr, used_outputs, keep_inputs)
    return closed if jaxpr is closed.jaxpr else ClosedJaxpr(jaxpr, closed.consts), used_inputs


@cached_form
def _prune(jaxpr: Jaxpr, used_outputs: Mask, keep: Mask) -> tuple[Jaxpr, Mask]:
    outvars = chosen(jaxpr.outvars, used_outputs)
    eqns, live = prune_equations(jaxpr.eqns, outvars)
    used_inputs = tuple(kept or var in live for var, kept in zip(jaxpr.invars, keep, strict=True))
    if all(used_inputs) and all(used_outputs) and _unchanged(eqns, jaxpr.eqns):
        return jaxpr, used_inputs  # The same object, so that its derived forms are found again.
    return Jaxpr(jaxpr.constvars, chosen(jaxpr.invars, used_inputs), outvars, eqns), used_inputs


def _unchanged(new: Sequence[Equation], old: Sequence[Equation]) -> bool:
    return len(new) == len(old) and all(
        a is b or (a.params == b.params and list(a.invars) == list(b.invars))
        for a, b in zip(new, old, strict=True)
    )
