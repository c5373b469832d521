"""Primitives, jaxprs and traces."""

from spile._impl.api.extension import (
    TraceTag,
    concrete_or_error,
    find_top_trace,
    get_opaque_trace_state,
    jaxpr_as_fun,
    nonempty_axis_env_DO_NOT_USE,
    set_current_trace,
    subjaxprs,
    take_current_trace,
    unsafe_am_i_under_a_jit_DO_NOT_USE,
    unsafe_am_i_under_a_vmap_DO_NOT_USE,
    unsafe_get_axis_names_DO_NOT_USE,
    valid_jaxtype,
)
from spile._impl.api.protocol.calls import CallPrimitive, call_impl
from spile._impl.api.protocol.equations import JaxprEqn, gensym, jaxprs_in_params, new_jaxpr_eqn
from spile._impl.ir.avals import mapped_aval, unmapped_aval
from spile._impl.ir.debug_info import DebugInfo
from spile._impl.ir.jaxpr import (
    ClosedJaxpr,
    DropVar,
    Effect,
    Effects,
    Jaxpr,
    Literal,
    Var,
    no_effects,
)
from spile._impl.ir.verify import JaxprTypeError
from spile._impl.ir.verify import verify_jaxpr as check_jaxpr
from spile._impl.trace.core import Primitive
from spile.core import primal_dtype_to_tangent_dtype
from spile.extend.core import primitives

__all__ = [
    "CallPrimitive",
    "ClosedJaxpr",
    "DebugInfo",
    "DropVar",
    "Effect",
    "Effects",
    "Jaxpr",
    "JaxprEqn",
    "JaxprTypeError",
    "Literal",
    "Primitive",
    "TraceTag",
    "Var",
    "call_impl",
    "check_jaxpr",
    "concrete_or_error",
    "find_top_trace",
    "gensym",
    "get_opaque_trace_state",
    "jaxpr_as_fun",
    "jaxprs_in_params",
    "mapped_aval",
    "new_jaxpr_eqn",
    "no_effects",
    "nonempty_axis_env_DO_NOT_USE",
    "primal_dtype_to_tangent_dtype",
    "primitives",
    "set_current_trace",
    "subjaxprs",
    "take_current_trace",
    "unmapped_aval",
    "unsafe_am_i_under_a_jit_DO_NOT_USE",
    "unsafe_am_i_under_a_vmap_DO_NOT_USE",
    "unsafe_get_axis_names_DO_NOT_USE",
    "valid_jaxtype",
]
