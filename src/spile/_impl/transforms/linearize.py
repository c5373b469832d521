"""Linearization: forward mode with the tangents unknown."""

from __future__ import annotations

from collections.abc import Sequence

from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.trace.core import Value
from spile._impl.trace.rules import zero_tangent
from spile._impl.transforms.forms import FlatFunction, Staged
from spile._impl.transforms.jvp import jvp_call, nonzero_mask
from spile._impl.transforms.masks import Mask, chosen, merge, others
from spile._impl.transforms.partial_eval import PartialEvalTrace, partial_eval_call
from spile._native import current_trace


def linearize_call(
    function: FlatFunction, primals: Sequence[Value], aux: list[Value] | None = None
) -> tuple[list[Value], Staged, Mask, Mask]:
    """The results of `function`, and the linear map between tangents.

    The two masks tell which arguments and which results that map covers; the tangents of the
    others are zero.
    """
    perturbed = tuple(get_aval(x).dtype in dtypes.INEXACT for x in primals)
    results: list[Value] = []
    nonzero_out: list[bool] = []

    def push_forward(*tangents: Value) -> list[Value]:
        zeros = map(zero_tangent, others(primals, perturbed))
        values, tangents_out = jvp_call(function, primals, merge(perturbed, tangents, zeros), aux)
        trace: PartialEvalTrace = current_trace()
        if any(map(trace.owns, values)):
            problem = "Linearization failed: the value of a result depends on a tangent."
            fix = "Compute the primal output of each custom derivative rule from primals alone."
            raise ValueError(explain(problem, fix))
        results.extend(values)
        nonzero_out.extend(nonzero_mask(tangents_out))
        return chosen(tangents_out, nonzero_out)

    avals = [get_aval(x) for x in chosen(primals, perturbed)]
    *_, linear = partial_eval_call(push_forward, avals, instantiate=True)
    return results, linear, perturbed, tuple(nonzero_out)
