"""Scalar types, and questions about dtypes."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from spile._arrays._conversion import asarray
from spile._arrays._operands import OPERAND_TYPES, as_array
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.dtypes import DType
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ops.arguments import require_choice
from spile._native import Array


class ScalarType(type):
    """Names a dtype, and makes an array of it when called: `jnp.float32(1)`."""

    dtype: np.dtype

    def __call__(cls, x: Any) -> Array:
        return asarray(x, cls.dtype)

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __eq__(cls, other: object) -> bool:
        return cls is other or cls.dtype.type == other

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.dtype.type)


def _scalar_type(dtype: np.dtype) -> Any:
    doc = f"The dtype `{dtype.name}`. Calling it converts a value to an array of that dtype."
    fields = {"dtype": dtype, "__module__": "spile.numpy", "__doc__": doc}
    return ScalarType(dtype.name, (), fields)


bool_ = _scalar_type(dtypes.bool_)
int8, int16, int32, int64 = (_scalar_type(np.dtype(f"i{n}")) for n in (1, 2, 4, 8))
uint8, uint16, uint32, uint64 = (_scalar_type(np.dtype(f"u{n}")) for n in (1, 2, 4, 8))
float16, float32, float64 = (_scalar_type(np.dtype(f"f{n}")) for n in (2, 4, 8))
bfloat16 = _scalar_type(dtypes.bfloat16)
float8_e3m4 = _scalar_type(np.dtype(ml_dtypes.float8_e3m4))
float8_e4m3 = _scalar_type(np.dtype(ml_dtypes.float8_e4m3))
float8_e4m3b11fnuz = _scalar_type(np.dtype(ml_dtypes.float8_e4m3b11fnuz))
float8_e4m3fn = _scalar_type(np.dtype(ml_dtypes.float8_e4m3fn))
float8_e4m3fnuz = _scalar_type(np.dtype(ml_dtypes.float8_e4m3fnuz))
float8_e5m2 = _scalar_type(np.dtype(ml_dtypes.float8_e5m2))
float8_e5m2fnuz = _scalar_type(np.dtype(ml_dtypes.float8_e5m2fnuz))
complex64, complex128 = _scalar_type(dtypes.complex64), _scalar_type(dtypes.complex128)

_FOREIGN_FLOATS = frozenset(dtype.type for dtype in dtypes.SHORT_FLOATS)

finfo = ml_dtypes.finfo
iinfo = ml_dtypes.iinfo


def _scalar_class(x: Any) -> type:
    if isinstance(x, dtypes.ExtendedDType):
        return x.type
    return x if isinstance(x, type) and issubclass(x, np.generic) else np.dtype(x).type


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """Whether the first type is the second or lies below it. The short floats count as floating."""
    first, second = _scalar_class(arg1), _scalar_class(arg2)
    if first in _FOREIGN_FLOATS and issubclass(np.floating, second):
        return True
    return issubclass(first, second)


_KINDS = {
    "bool": {dtypes.bool_},
    "signed integer": dtypes.SIGNED,
    "unsigned integer": dtypes.UNSIGNED,
    "integral": dtypes.INTEGERS,
    "real floating": dtypes.FLOATS,
    "complex floating": dtypes.COMPLEXES,
    "numeric": dtypes.NUMBERS,
}


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    """Whether `dtype` is of a kind named in the array API, or a given dtype, or in a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return bool(np.dtype(dtype) == np.dtype(kind))
    require_choice("The kind of a dtype", kind, tuple(_KINDS))
    return np.dtype(dtype) in _KINDS[kind]


def _type_of(x: Any) -> tuple[DType, bool]:
    if isinstance(x, type) and x in dtypes.PYTHON_SCALARS:
        x = x()
    if isinstance(x, (np.ndarray, np.generic, int, float, complex)):
        return get_aval(x).dtype, get_aval(x).weak_type
    if isinstance(x, OPERAND_TYPES) or hasattr(x, "__jax_array__"):
        aval = as_array("result_type", x).aval
        return aval.dtype, aval.weak_type
    dtype = getattr(x, "dtype", x) if not isinstance(x, type) else x
    return dtypes.as_requested(dtype), bool(getattr(x, "weak_type", False))


def result_type(*args: Any) -> DType:
    """The dtype in which an operation on these values, or values of these dtypes, is done."""
    if not args:
        raise ValueError(explain("at least one array or dtype is required", "Pass one or more."))
    return dtypes.promote(*map(_type_of, args))[0]


def promote_types(a: Any, b: Any) -> DType:
    """The least dtype above both. A 64-bit one stays so even when 64-bit mode is off."""
    weak = [isinstance(x, type) and x in (int, float, complex) for x in (a, b)]
    given = list(map(np.dtype, (a, b)))
    common = dtypes._join(frozenset(zip(given, weak, strict=True)))[0]
    return dtypes.canonicalize(common) if common == dtypes.int64 and common not in given else common


def iscomplexobj(x: Any) -> bool:
    """Whether `x` has a complex dtype."""
    if x is None:
        return False
    return (
        np.asarray(x).dtype if isinstance(x, (list, tuple)) else result_type(x)
    ) in dtypes.COMPLEXES


def isrealobj(x: Any) -> bool:
    """Whether `x` does not have a complex dtype."""
    return not iscomplexobj(x)


def isscalar(element: ArrayLike) -> bool:
    """Whether `element` is a scalar or an array with no axes."""
    if hasattr(element, "__jax_array__"):
        element = element.__jax_array__()
    return np.isscalar(element) or (
        isinstance(element, OPERAND_TYPES) and not getattr(element, "ndim", 0)
    )
