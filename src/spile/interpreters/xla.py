"""How the values of a library's own array type become arrays."""

from typing import Any as _Any

from spile._impl.api.placement.backend import Backend
from spile._impl.ir.avals import value_handlers as canonicalize_dtype_handlers
from spile._impl.trace.core import Primitive as _Primitive
from spile._impl.trace.core import using_trace as _using_trace
from spile._impl.trace.eager import eager_trace as _eager_trace

__all__ = ["Backend", "apply_primitive", "canonicalize_dtype_handlers"]


def apply_primitive(prim: _Primitive, *args: _Any, **params: _Any) -> _Any:
    """Compile one primitive by its lowering rule, and run it. It serves as a primitive's `impl`."""
    from spile import disable_jit, jit

    with _using_trace(_eager_trace), disable_jit(False):
        return jit(lambda *xs: prim.bind(*xs, **params))(*args)
