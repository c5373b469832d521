"""Primitives, jaxprs and traces."""

from spile._impl.api.extension import find_top_trace, get_opaque_trace_state, jaxpr_as_fun
from spile._impl.ir.avals import mapped_aval, unmapped_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Effect, Jaxpr, Literal, Var, no_effects
from spile._impl.ir.jaxpr import Equation as JaxprEqn
from spile._impl.ir.verify import JaxprTypeError
from spile._impl.ir.verify import verify_jaxpr as check_jaxpr
from spile._impl.trace.core import Primitive
from spile.extend.core import primitives

__all__ = [
    "ClosedJaxpr",
    "Effect",
    "Jaxpr",
    "JaxprEqn",
    "JaxprTypeError",
    "Literal",
    "Primitive",
    "Var",
    "check_jaxpr",
    "find_top_trace",
    "get_opaque_trace_state",
    "jaxpr_as_fun",
    "mapped_aval",
    "no_effects",
    "primitives",
    "unmapped_aval",
]
