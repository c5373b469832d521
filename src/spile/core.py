"""Tracers, abstract values and jaxprs."""

from typing import Any as _Any

from spile._impl.api.extension import find_top_trace, get_opaque_trace_state
from spile._impl.base import dtypes as _dtypes
from spile._impl.base.pickling import claim_functions as _claim_functions
from spile._impl.base.renaming import renamed as _renamed
from spile._impl.ir import sizes as _sizes
from spile._impl.ir.avals import AbstractValue, ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr, Jaxpr, Literal, Var
from spile._impl.ir.jaxpr import Operand as Atom
from spile._impl.ir.verify import verify_jaxpr as check_jaxpr
from spile._impl.trace.core import Trace, Tracer, eval_jaxpr
from spile._impl.trace.eager import ensure_compile_time_eval

__all__ = [
    "AbstractValue",
    "Atom",
    "ClosedJaxpr",
    "Jaxpr",
    "Literal",
    "ShapedArray",
    "Trace",
    "Tracer",
    "Var",
    "check_jaxpr",
    "ensure_compile_time_eval",
    "eval_jaxpr",
    "find_top_trace",
    "get_opaque_trace_state",
    "max_dim",
    "min_dim",
    "primal_dtype_to_tangent_dtype",
]

max_dim, min_dim = map(_renamed("d1", "d2"), (_sizes.maximum, _sizes.minimum))


def primal_dtype_to_tangent_dtype(primal_dtype: _Any) -> _Any:
    """The dtype itself if it is a float or complex one, and otherwise float0."""
    return primal_dtype if _dtypes.canonicalize(primal_dtype) in _dtypes.INEXACT else _dtypes.float0


_claim_functions(__name__)
