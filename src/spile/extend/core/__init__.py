"""Primitives, jaxprs and traces."""

from spile._impl.api.extension import (
    concrete_or_error,
    find_top_trace,
    get_opaque_trace_state,
    jaxpr_as_fun,
    jaxprs_in_params,
    subjaxprs,
    take_current_trace,
    valid_jaxtype,
)
from spile._impl.ir.avals import mapped_aval, unmapped_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Effect, Effects, Jaxpr, Literal, Var, no_effects
from spile._impl.ir.jaxpr import Equation as JaxprEqn
from spile._impl.ir.verify import JaxprTypeError
from spile._impl.ir.verify import verify_jaxpr as check_jaxpr
from spile._impl.trace.core import Primitive
from spile._impl.trace.core import using_trace as set_current_trace
from spile.core import primal_dtype_to_tangent_dtype
from spile.extend.core import primitives

__all__ = [
    "ClosedJaxpr",
    "Effect",
    "Effects",
    "Jaxpr",
    "JaxprEqn",
    "JaxprTypeError",
    "Literal",
    "Primitive",
    "Var",
    "check_jaxpr",
    "concrete_or_error",
    "find_top_trace",
    "get_opaque_trace_state",
    "jaxpr_as_fun",
    "jaxprs_in_params",
    "mapped_aval",
    "no_effects",
    "primal_dtype_to_tangent_dtype",
    "primitives",
    "set_current_trace",
    "subjaxprs",
    "take_current_trace",
    "unmapped_aval",
    "valid_jaxtype",
]
