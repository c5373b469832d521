"""Forms fused multiply-adds once, before fusion, so that a value has the same bits everywhere."""

from __future__ import annotations

from collections import Counter
from typing import Any

from spile._impl.base import dtypes
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Operand
from spile._impl.ops.elementwise import add_p, mul_p, sub_p
from spile._impl.passes.primitives import fma_p, fms_p, fnma_p, invoke_p
from spile._impl.trace.basic import add_any_p
from spile._impl.transforms.forms import cached_form

# By the sum, and by which of its operands is the product.
_FUSED = {add_p: (fma_p, fma_p), add_any_p: (fma_p, fma_p), sub_p: (fms_p, fnma_p)}


def contract(jaxpr: Jaxpr) -> Jaxpr:
    """A product that anything else reads keeps its own rounding, so that `x*y - x*y` stays 0."""
    readers = Counter([*jaxpr.outvars, *[x for eqn in jaxpr.eqns for x in eqn.invars]])
    products: dict[Operand, int] = {}
    eqns: list[Equation | None] = []
    for eqn in jaxpr.eqns:
        primitive = eqn.primitive
        if primitive is mul_p and eqn.outvars[0].aval.dtype in (dtypes.float32, dtypes.float64):
            if readers[eqn.outvars[0]] == 1:
                products[eqn.outvars[0]] = len(eqns)
        elif primitive in _FUSED:
            aval = eqn.outvars[0].aval
            terms = [x for x in eqn.invars if x in products and x.aval.shape == aval.shape]
            if terms:
                term = max(terms, key=products.__getitem__)  # The later one is on the longer path.
                side, product = eqn.invars.index(term), eqns[products[term]]
                assert product is not None
                eqns[products[term]] = None
                invars = [*product.invars, eqn.invars[1 - side]]
                eqn = eqn.replace(
                    primitive=_FUSED[primitive][side], invars=invars, params={"like": aval}
                )
        elif primitive.is_control_flow:
            eqn = eqn.replace(params={key: _in_bodies(x) for key, x in eqn.params.items()})
        elif primitive is invoke_p:
            eqn = eqn.replace(params={"jaxpr": _function(eqn.params["jaxpr"])})
        eqns.append(eqn)
    return Jaxpr(jaxpr.constvars, jaxpr.invars, jaxpr.outvars, [eqn for eqn in eqns if eqn])


@cached_form
def _function(closed: ClosedJaxpr) -> ClosedJaxpr:
    return ClosedJaxpr(contract(closed.jaxpr))


def _in_bodies(parameter: Any) -> Any:
    if type(parameter) is tuple:
        return tuple(map(_in_bodies, parameter))
    return ClosedJaxpr(contract(parameter.jaxpr)) if type(parameter) is ClosedJaxpr else parameter
