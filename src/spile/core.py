"""Tracers, abstract values and jaxprs."""

from typing import Any as _Any
from typing import SupportsIndex as _SupportsIndex

from spile._impl.api.extension import (
    concrete_or_error,
    eval_context,
    find_top_trace,
    get_opaque_trace_state,
    is_concrete,
    nonempty_axis_env_DO_NOT_USE,
    trace_ctx,
    unsafe_am_i_under_a_jit_DO_NOT_USE,
    unsafe_am_i_under_a_vmap_DO_NOT_USE,
    unsafe_get_axis_names_DO_NOT_USE,
    valid_jaxtype,
)
from spile._impl.api.protocol.calls import CallPrimitive
from spile._impl.api.protocol.equations import gensym, jaxprs_in_params, new_jaxpr_eqn
from spile._impl.api.protocol.showing import eval_jaxpr
from spile._impl.base import dtypes as _dtypes
from spile._impl.base.pickling import claim_functions as _claim_functions
from spile._impl.base.renaming import renamed as _renamed
from spile._impl.ir import sizes as _sizes
from spile._impl.ir.avals import AbstractValue, ShapedArray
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
from spile._impl.ir.jaxpr import Operand as Atom
from spile._impl.ir.verify import JaxprTypeError
from spile._impl.ir.verify import verify_jaxpr as check_jaxpr
from spile._impl.trace.core import Trace, Tracer
from spile._impl.trace.eager import ensure_compile_time_eval
from spile._impl.transforms.batching import no_axis_name

__all__ = [
    "AbstractValue",
    "Atom",
    "CallPrimitive",
    "ClosedJaxpr",
    "DebugInfo",
    "DropVar",
    "Effect",
    "Effects",
    "Jaxpr",
    "JaxprTypeError",
    "Literal",
    "ShapedArray",
    "Trace",
    "Tracer",
    "Var",
    "check_jaxpr",
    "concrete_or_error",
    "ensure_compile_time_eval",
    "eval_context",
    "eval_jaxpr",
    "find_top_trace",
    "gensym",
    "get_opaque_trace_state",
    "is_concrete",
    "is_constant_dim",
    "is_constant_shape",
    "jaxprs_in_params",
    "max_dim",
    "min_dim",
    "new_jaxpr_eqn",
    "no_axis_name",
    "no_effects",
    "nonempty_axis_env_DO_NOT_USE",
    "primal_dtype_to_tangent_dtype",
    "trace_ctx",
    "unsafe_am_i_under_a_jit_DO_NOT_USE",
    "unsafe_am_i_under_a_vmap_DO_NOT_USE",
    "unsafe_get_axis_names_DO_NOT_USE",
    "valid_jaxtype",
]

max_dim, min_dim = map(_renamed("d1", "d2"), (_sizes.maximum, _sizes.minimum))


def primal_dtype_to_tangent_dtype(primal_dtype: _Any) -> _Any:
    """The dtype itself if it is a float or complex one, and otherwise float0."""
    return primal_dtype if _dtypes.canonicalize(primal_dtype) in _dtypes.INEXACT else _dtypes.float0


def is_constant_dim(d: _Any) -> bool:
    """Whether a size is a number, and not symbolic."""
    return isinstance(d, _SupportsIndex) and type(d) is not _sizes.Poly


def is_constant_shape(s: _Any) -> bool:
    """Whether no size of a shape is symbolic."""
    return all(map(is_constant_dim, s))


_claim_functions(__name__)
