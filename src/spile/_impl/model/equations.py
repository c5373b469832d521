"""The cycles that equations take, for passes that must know whether a change would pay."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from spile._impl.ir.jaxpr import Equation, Operand
from spile._impl.ir.sizes import Size, is_static
from spile._impl.model.machine import TRANSCENDENTAL_COST, Machine, operation_cost
from spile._impl.ops.control.while_ import while_p
from spile._impl.ops.dot import dot_general_p


def equations_work(machine: Machine, eqns: Sequence[Equation]) -> float | None:
    """None if a size is symbolic. It errs on the low side: vectors are full, and all fuses."""
    total = _lane_bytes(eqns)
    return machine.vectors(total, 1) if is_static(total) else None


def nbytes_of(operands: Iterable[Operand]) -> Size:
    return sum(x.aval.size * x.aval.storage_dtype.itemsize for x in operands)


def _lane_bytes(eqns: Sequence[Equation]) -> Size:
    """The instructions on single numbers, each times the width of its lane."""
    total = 0
    for eqn in eqns:
        declared = eqn.primitive
        size = sum(x.aval.size * max(x.aval.storage_dtype.itemsize, 4) for x in eqn.outvars)
        if bodies := list(eqn.subjaxprs()):
            steps = eqn.params.get("length", 8 if declared is while_p else 1)
            total += steps * sum(_lane_bytes(body.eqns) for body in bodies)
        elif declared is dot_general_p:
            (summed, _), _ = eqn.params["dimension_numbers"]
            total += size * math.prod(eqn.invars[0].aval.shape[axis] for axis in summed) // 2
        elif declared.reduction or declared.cumulation:
            total += nbytes_of(eqn.invars[:1])
        elif declared.elementwise:
            total += size * operation_cost(declared.name)
        elif declared.routine:
            total += size * TRANSCENDENTAL_COST
    return total
