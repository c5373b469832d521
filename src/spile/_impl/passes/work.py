"""A rough count of a jaxpr's work, for passes that must know whether a change would pay."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from spile._impl.ir.jaxpr import Equation
from spile._impl.ops.control.while_ import while_p
from spile._impl.ops.dot import dot_general_p


def estimate_work(eqns: Sequence[Equation]) -> Any:
    """Roughly the operations, on single numbers. It errs on the low side."""
    total = 0
    for eqn in eqns:
        declared, size = eqn.primitive, sum(x.aval.size for x in eqn.outvars)
        if bodies := list(eqn.subjaxprs()):
            steps = eqn.params.get("length", 8 if declared is while_p else 1)
            total += steps * sum(estimate_work(body.eqns) for body in bodies)
        elif declared is dot_general_p:
            (summed, _), _ = eqn.params["dimension_numbers"]
            total += size * math.prod(eqn.invars[0].aval.shape[axis] for axis in summed) // 2
        elif declared.reduction or declared.cumulation:
            total += eqn.invars[0].aval.size
        elif declared.elementwise or declared.routine:
            total += size * (20 if declared.is_expensive or declared.routine else 1)
    return total
