"""Changes of element type, and the ways in which host values enter a program."""

# mypy: allow-untyped-defs

from __future__ import annotations

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.dtypes import DType
from spile._impl.base.placement.transfer import check_host_to_device
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.sizes import Poly, Size, bounds
from spile._impl.ops.pointwise import REALS, constant_jvp
from spile._impl.trace import checks
from spile._impl.trace.core import Value, literal, to_array
from spile._impl.trace.declare import Rules, linear, primitive
from spile._impl.trace.rules import zero_tangent
from spile._native import Array, ArrayImpl, adopt

_BIT_PATTERNS = REALS | {dtypes.key}
_INTEGER_RANGES = {dtype: (np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in dtypes.INTEGERS}


def convert_element_type(x: Value, dtype: DType, weak_type: bool = False) -> Value:
    """`x` in `dtype`, which is taken as it is, even if 64-bit mode is off.

    Floats round toward zero and saturate on their way to integers, and NaN gives 0.
    """
    if type(x) in dtypes.PYTHON_SCALARS:
        return literal(cast_scalar(x, dtype), dtype, weak_type)
    if type(x) is Poly:
        x = dimension_value_p.bind(size=x, dtype=position_dtype(x))
    aval = get_aval(x)
    if aval.dtype == dtype and aval.weak_type == weak_type:
        return to_array(x)
    new_dtype = ShapedArray((), dtype).dtype
    return convert_element_type_p.bind(x, new_dtype=new_dtype, weak_type=weak_type)


def cast_scalar(x: complex, dtype: DType) -> Value:
    """A Python number as one that `dtype` holds."""
    if dtype in dtypes.INEXACT and type(x) is not complex:
        return x
    if type(x) is int and dtype in dtypes.INTEGERS:
        low, high = _INTEGER_RANGES[dtype]
        if low <= x <= high:
            return x
        low, high = _INTEGER_RANGES[dtypes.canonicalize(int)]
        if not low <= x <= high:
            problem = f"Python int {x} is too large to convert to {dtype}."
            raise OverflowError(explain(problem, "Use a float, or a wider integer dtype."))
    with np.errstate(all="ignore"):
        return cast(np.asarray(x), dtypes.storage_dtype(dtype))[()]


def cast(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """NumPy's cast, with the cases that it leaves undefined settled."""
    if x.dtype.kind == "c" and dtype not in dtypes.COMPLEXES and dtype != dtypes.bool_:
        x = x.real
    if x.dtype not in dtypes.FLOATS or dtype not in dtypes.INTEGERS:
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    x = x.astype(np.float32) if x.itemsize < 4 else x
    if x.size and float(limits.min) <= x.min() and x.max() < float(limits.max + 1):
        return x.astype(dtype)
    too_high = x >= float(limits.max + 1)
    in_range = np.where(too_high | np.isnan(x), 0, np.maximum(x, float(limits.min)))
    return np.where(too_high, dtype.type(limits.max), in_range.astype(dtype))


def bitcast(x: Value, dtype: DType) -> Value:
    """The same bits under a dtype of the same width."""
    if get_aval(x).dtype == dtype:
        return convert_element_type(x, dtype)
    return bitcast_convert_type_p.bind(x, new_dtype=ShapedArray((), dtype).dtype)


def unsigned_like(dtype: DType) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}")


def stage(x: ArrayLike) -> Array:
    """`x` as a value of the current trace: a tracer under `jit`, and an array outside."""
    return stage_p.bind(x)


def position_dtype(size: Size) -> DType:
    """The signed dtype that holds `size` and any position below it, even if 64-bit mode is off."""
    low, high = bounds(size)
    return dtypes.int32 if low >= -(2**31) and high < 2**31 else dtypes.int64


def dimension_value(size: Size) -> Value:
    """A size, which may be symbolic, as a weakly typed integer scalar."""
    dtype = dtypes.canonicalize(dtypes.int64)
    if type(size) is not Poly:
        return literal(size, dtype, True)
    return dimension_value_p.bind(size=size, dtype=dtype)


@primitive("convert_element_type")
class convert_element_type_p(Rules):
    """Convert each element's value."""

    elementwise = True
    can_make = ("inf",)
    is_index_arithmetic = True

    def result_type(x, *, new_dtype, weak_type):
        if x.dtype != new_dtype and not (x.dtype in dtypes.ALL and new_dtype in dtypes.ALL):
            problem = f"Cannot convert an array of dtype {x.dtype} to {new_dtype}."
            raise ValueError(explain(problem, "For a key, use random.key_data or wrap_key_data."))
        return ShapedArray(x.shape, new_dtype, weak_type)

    def reference(x, *, new_dtype, weak_type):
        return cast(x, dtypes.storage_dtype(new_dtype))

    def jvp(primals, tangents, *, new_dtype, weak_type):
        y = convert_element_type_p.bind(*primals, new_dtype=new_dtype, weak_type=weak_type)
        if new_dtype not in dtypes.INEXACT or get_aval(primals[0]).dtype not in dtypes.INEXACT:
            return y, zero_tangent(y)
        return y, convert_element_type(tangents[0], new_dtype, weak_type)

    def transpose(cotangent, x, **params):
        return [convert_element_type(cotangent, x.aval.dtype, x.aval.weak_type)]

    def batch(args, axes, **params):
        return convert_element_type_p.bind(*args, **params), axes[0]


@primitive("bitcast_convert_type")
class bitcast_convert_type_p(Rules):
    """Read each element's bits as another type of the same width."""

    elementwise = True
    can_make = ()

    def result_type(x, *, new_dtype):
        checks.require_dtype("bitcast_convert_type", x.dtype, _BIT_PATTERNS)
        same_width = [dtype for dtype in _BIT_PATTERNS if dtype.itemsize == x.dtype.itemsize]
        checks.require_dtype("bitcast_convert_type", new_dtype, same_width)
        return ShapedArray(x.shape, new_dtype)

    def reference(x, *, new_dtype):
        return x.view(dtypes.storage_dtype(new_dtype))

    def jvp(primals, tangents, **params):
        return constant_jvp(bitcast_convert_type_p, primals, **params)

    def batch(args, axes, **params):
        return bitcast_convert_type_p.bind(*args, **params), axes[0]


@primitive("stage")
class stage_p(Rules):
    """The identity, which moves a host value to the device when it runs eagerly."""

    transparent = True
    jvp = linear

    def result_type(x):
        return x

    def impl(x):
        if type(x) is not ArrayImpl or x.is_literal:
            check_host_to_device(explicit=True)
            x = to_array(x)
        # Closed over, a user's array is a constant of the jaxpr, as it would be were it traced.
        return adopt(x.aval, x._value) if x.is_literal else x

    def transpose(cotangent, x):
        return [cotangent]

    def batch(args, axes):
        return args[0], axes[0]

    def expand(x):
        return x


@primitive("dimension_value")
class dimension_value_p(Rules):
    """A symbolic size as a scalar."""

    def result_type(*, size, dtype):
        return ShapedArray((), dtype, True)

    def reference(*, size, dtype):
        return dtype.type(int(size))

    def batch(args, axes, **params):
        return dimension_value_p.bind(**params), None

    def element(b, index, *, size, dtype):
        return b.from_index(size, dtype)
