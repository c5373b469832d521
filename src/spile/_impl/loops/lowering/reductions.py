"""Lowers reductions and cumulations."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from spile._impl.ir import sizes
from spile._impl.ir.jaxpr import Equation
from spile._impl.loops.elements import Deferred
from spile._impl.loops.lowering.builder import Lowering
from spile._impl.loops.nodes import Index, Node, domain_index
from spile._impl.loops.steps import Assignment, Kind, Nest, identity
from spile._impl.model.machine import TRANSCENDENTAL_COST
from spile._impl.ops.control.while_ import any_live_p


def lower_reduction(lowering: Lowering, eqn: Equation) -> None:
    (operand,), (var,), combine = eqn.invars, eqn.outvars, eqn.primitive.reduction
    if operand.aval.size == 0:
        lowering.fill(var, identity(combine, var.aval.dtype))
        return
    if _is_worth_spelling_out(lowering, eqn):
        _spell_out(lowering, eqn)
        return
    domain = domain_index(operand.aval.shape)
    index = tuple(i for axis, i in enumerate(domain) if axis not in eqn.params["axes"])
    lowering.reduce(var, combine, domain, index, lowering.elements.read(lowering[operand], domain))
    if eqn.primitive is any_live_p:
        lowering.steps[-1].assignments[0].is_loop_test = True  # type: ignore[attr-defined]


def _is_worth_spelling_out(lowering: Lowering, eqn: Equation) -> bool:
    """Whether it has a few cheap terms.

    Long chains such as `exp` overlap best in a nest of their own. If one has just been stored, a
    reduction's nest merges with it, where an expression would read it back.
    """
    (operand,), (var,), context = eqn.invars, eqn.outvars, lowering.context
    array, terms = lowering[operand], math.prod(operand.aval.shape[k] for k in eqn.params["axes"])
    if not sizes.is_static(terms) or terms > context.machine.short_axis:
        return False
    if eqn.primitive is any_live_p or context.fits_registers(var.aval.shape, var.aval.dtype):
        return False
    if isinstance(array, Deferred) and array.stored is None:
        return array.cost < TRANSCENDENTAL_COST
    last = lowering.steps[-1] if lowering.steps else None
    return not (
        type(last) is Nest and last.has_long_chain and lowering.stored(array) in last.writes
    )


def _spell_out(lowering: Lowering, eqn: Equation) -> None:
    """Define the result as an elementwise expression, which its readers can fuse."""
    (operand,), (var,), combine = eqn.invars, eqn.outvars, eqn.primitive.reduction
    b, array, axes, dtype = lowering.elements, lowering[operand], eqn.params["axes"], var.aval.dtype
    terms = list(np.ndindex(*[int(array.shape[axis]) for axis in axes]))

    def read(index: Index, term: tuple[int, ...]) -> Node:
        kept, fixed = iter(index), dict(zip(axes, term, strict=True))
        return b.read(
            array, [fixed[k] if k in fixed else next(kept) for k in range(len(array.shape))]
        )

    def element(index: Index) -> Node:
        start = [b.constant(0, dtype)] if combine == "add" else []  # A sum is never -0.0.
        return reduce(partial(b.apply, combine, dtype), start + [read(index, x) for x in terms])

    result = Deferred(var.aval.shape, dtype, element, 2 * len(terms), len(terms))
    if isinstance(array, Deferred) and array.stored is None:
        result.cost += len(terms) * array.cost
        result.depth += array.depth
    lowering.bind(var, result, store=lowering.is_updated(operand))


def lower_cumulation(lowering: Lowering, eqn: Equation) -> None:
    operand, axis = lowering[eqn.invars[0]], eqn.params["axis"]
    (target,) = lowering.define(eqn.outvars)
    domain = index = domain_index(target.shape)
    if eqn.params["reverse"]:
        index = (*domain[:axis], target.shape[axis] - 1 - domain[axis], *domain[axis + 1 :])
    along, value = frozenset(sizes.atoms(domain[axis])), lowering.elements.read(operand, index)
    kind = Kind.CUMULATE if along else Kind.STORE
    lowering.add_nest(
        domain, Assignment(kind, target, index, value, eqn.primitive.cumulation, along)
    )
