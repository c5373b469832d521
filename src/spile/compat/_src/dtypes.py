"""The questions about dtypes that libraries put to `jax._src.dtypes`."""

from __future__ import annotations

from typing import Any

import numpy as np

import spile
from spile._arrays._operands import TO_INEXACT, TO_NUMBER
from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType


def dtype(x: Any) -> DType:
    return spile.numpy.result_type(x)


def is_weakly_typed(x: Any) -> bool:
    return type(x) in (int, float, complex) or (isinstance(x, spile.Array) and x.aval.weak_type)


def lattice_result_type(*args: Any) -> tuple[DType, bool]:
    return spile.dtypes.result_type(*args, return_weak_type_flag=True)


def check_and_canonicalize_user_dtype(dtype: Any, fun_name: str | None = None) -> DType:
    return dtypes.as_requested(dtype)


def default_float_dtype() -> DType:
    return dtypes.canonicalize(float)


def default_int_dtype() -> DType:
    return dtypes.canonicalize(int)


def to_numeric_dtype(dtype: Any) -> DType:
    return TO_NUMBER.get(np.dtype(dtype), np.dtype(dtype))


def to_inexact_dtype(dtype: Any) -> DType:
    return TO_INEXACT.get(np.dtype(dtype), np.dtype(dtype))


def to_complex_dtype(dtype: Any) -> DType:
    is_double = to_inexact_dtype(dtype) in (dtypes.float64, dtypes.complex128)
    return dtypes.complex128 if is_double else dtypes.complex64


def supports_inf(dtype: Any) -> bool:
    is_inexact = dtypes.canonicalize(dtype) in dtypes.INEXACT
    return is_inexact and bool(np.isinf(np.array(np.inf).astype(dtype)))
