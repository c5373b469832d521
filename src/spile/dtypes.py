"""Dtypes beyond NumPy's, and the rules by which values get theirs."""

from __future__ import annotations

from typing import Any

import numpy as _np

from spile import numpy as _jnp
from spile._arrays._dtypes import _type_of
from spile._impl.base import dtypes as _dtypes
from spile._impl.base.dtypes import extended, float0, prng_key
from spile._impl.base.errors import TypePromotionError
from spile._impl.base.renaming import renamed as _renamed
from spile._impl.base.source import explain as _explain
from spile._impl.ir.avals import get_aval as _get_aval
from spile.numpy import finfo, iinfo

__all__ = [
    "TypePromotionError",
    "bfloat16",
    "canonicalize_dtype",
    "extended",
    "finfo",
    "float0",
    "iinfo",
    "issubdtype",
    "itemsize_bits",
    "prng_key",
    "result_type",
    "scalar_type_of",
]

bfloat16 = _dtypes.bfloat16.type


@_renamed("a", "b")
def issubdtype(arg1: Any, arg2: Any) -> bool:
    """Whether the first type is the second or lies below it."""
    return _jnp.issubdtype(arg1, arg2)


def result_type(*args: Any, return_weak_type_flag: bool = False) -> Any:
    """The dtype in which an operation on these is done, and if asked whether it is weak."""
    dtype = _jnp.result_type(*args)
    return (dtype, _dtypes.promote(*map(_type_of, args))[1]) if return_weak_type_flag else dtype


def canonicalize_dtype(dtype: Any, allow_extended_dtype: bool = False) -> Any:
    """The dtype that stands for `dtype`, which is a 32-bit one unless 64-bit mode is on."""
    if isinstance(dtype, _dtypes.ExtendedDType) and not allow_extended_dtype:
        problem = f"canonicalize_dtype got the extended dtype {dtype}."
        raise ValueError(_explain(problem, "Pass allow_extended_dtype=True."))
    return _dtypes.canonicalize(dtype)


def scalar_type_of(x: Any) -> type:
    """The Python type, such as `float`, of the elements of `x`."""
    dtype = _get_aval(x).dtype
    kinds = {
        bool: {_dtypes.bool_},
        int: _dtypes.INTEGERS,
        float: _dtypes.FLOATS,
        complex: _dtypes.COMPLEXES,
    }
    for python_type, members in kinds.items():
        if dtype in members:
            return python_type
    raise TypeError(_explain(f"No Python type holds a {dtype}.", "Pass an array of numbers."))


def itemsize_bits(dtype: Any) -> int:
    """How many bits an element takes."""
    return 8 * (dtype if isinstance(dtype, _dtypes.ExtendedDType) else _np.dtype(dtype)).itemsize
