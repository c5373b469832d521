"""Turning arguments into arrays of one dtype and of compatible ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spile._arrays._strictness import check_promotion
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.dtypes import DType
from spile._impl.base.placement.transfer import check_host_to_device
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape, get_aval, handler_of, type_handlers
from spile._impl.ir.sizes import Poly
from spile._impl.ops.compare import ne
from spile._impl.ops.convert import convert_element_type, dimension_value, stage
from spile._impl.ops.pointwise import scalar_like
from spile._impl.trace.basic import reshape
from spile._impl.trace.core import Value, literal, to_array
from spile._impl.trace.eager import eager_trace
from spile._native import Array, current_trace

Lift = Mapping[DType, DType]  # The dtypes that an operation does not take, and what each becomes.

AS_GIVEN: Lift = {}
TO_NUMBER: Lift = {dtypes.bool_: dtypes.int32}
TO_INEXACT: Lift = {
    dtype: dtypes.float64 if dtype in (dtypes.int64, dtypes.uint64) else dtypes.float32
    for dtype in dtypes.ALL - dtypes.INEXACT
}
OPERAND_TYPES = (Array, float, int, np.ndarray, np.generic, complex, Poly)


def as_array(name: str, x: Any) -> Array:
    """An array or a tracer. Sequences are refused: element by element, they are slow to trace."""
    if isinstance(x, Array):
        return x
    if isinstance(x, np.ndarray):
        if current_trace() is not eager_trace:
            return stage(x)  # However often it is used, it stays one constant.
        check_host_to_device(explicit=False)
        return to_array(x)
    if isinstance(x, OPERAND_TYPES):
        return dimension_value(x) if type(x) is Poly else to_array(x)
    if hasattr(x, "__jax_array__"):
        return as_array(name, x.__jax_array__())
    if handler_of(x, type_handlers):
        return to_array(x)
    problem = f"{name} requires ndarray or scalar arguments, got {type(x)}."
    raise TypeError(explain(problem, "Convert it with jnp.array."))


def lifted(name: str, x: ArrayLike, lift: Lift) -> Array:
    if not isinstance(x, Array):
        x = as_array(name, x)
    aval = x.aval
    return convert_element_type(x, lift[aval.dtype], aval.weak_type) if aval.dtype in lift else x


def _operand(name: str, x: ArrayLike) -> Value:
    return x if type(x) in dtypes.PYTHON_SCALARS else as_array(name, x)


def promote(name: str, *args: Any, lift: Lift = AS_GIVEN) -> list[Array]:
    """Convert to the common dtype. Python numbers become literals of it."""
    operands = [x if isinstance(x, Array) else _operand(name, x) for x in args]
    avals = list(map(get_aval, operands))
    types = {(aval.dtype, aval.weak_type) for aval in avals}
    if len(types) > 1 and (dtypes.key, False) in types:
        problem = f"{name} does not accept dtypes {', '.join(str(dtype) for dtype, _ in types)}."
        raise TypeError(explain(problem, "A key's words are in random.key_data(key)."))
    dtype, weak_type = dtypes.promote(*types)
    dtype = lift.get(dtype, dtype)
    return [
        x
        if isinstance(x, Array) and aval.dtype == dtype
        else convert_element_type(x, dtype, weak_type)
        for x, aval in zip(operands, avals, strict=True)
    ]


def promote_inexact(name: str, *args: ArrayLike) -> list[Array]:
    return promote(name, *args, lift=TO_INEXACT)


def align_ranks(*arrays: Value) -> Sequence[Array]:
    """Give every operand that is not a scalar the highest rank, as elementwise primitives ask."""
    shapes = [x.aval.shape for x in arrays]
    if len({0, *map(len, shapes)}) <= 2:
        return arrays
    rank = len(broadcast_shapes(*shapes))
    return [
        reshape(x, (1,) * (rank - len(shape)) + shape) if 0 < len(shape) < rank else x
        for x, shape in zip(arrays, shapes, strict=True)
    ]


def promote_pair(name: str, x: ArrayLike, y: ArrayLike, lift: Lift = AS_GIVEN) -> Sequence[Array]:
    """`promote` and `align_ranks`, with short cuts for the operands that need neither."""
    if isinstance(x, Array):
        left = x.aval
        if isinstance(y, Array):
            right = y.aval
            if left.dtype is right.dtype and left.dtype not in lift:
                if left.ndim == right.ndim or not left.ndim or not right.ndim:
                    return x, y
                check_promotion(name, left, right)
                return align_ranks(x, y)
        elif type(y) in (float, int) and left.dtype in dtypes.INEXACT:
            return x, literal(y, left.dtype, True)
        elif (
            type(y) is int
            and left.dtype is dtypes.int32
            and not lift
            and abs(y) < 2**31
            and not left.weak_type
        ):
            return x, literal(y, left.dtype, True)
    elif type(x) in (float, int) and isinstance(y, Array) and y.aval.dtype in dtypes.INEXACT:
        return literal(x, y.aval.dtype, True), y
    x, y = _operand(name, x), _operand(name, y)
    check_promotion(name, get_aval(x), get_aval(y))
    return align_ranks(*promote(name, x, y, lift=lift))


def broadcast_shapes(*shapes: Sequence[Any]) -> Shape:
    """The shape to which arrays of all these shapes broadcast."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                problem = f"Incompatible shapes for broadcasting: shapes={list(shapes)}"
                raise ValueError(explain(problem, "From the last, sizes must be equal or 1."))
    return tuple(result)


def truth(name: str, x: ArrayLike) -> Array:
    x = as_array(name, x)
    return x if x.aval.dtype == dtypes.bool_ else ne(x, scalar_like(x, 0))


def strong(x: Value, dtype: DType = None) -> Array:
    """`x` without a weak type, and in `dtype` if one is given."""
    aval = x.aval
    if (dtype is None or dtype is aval.dtype) and not aval.weak_type:
        return x
    return convert_element_type(x, aval.dtype if dtype is None else dtype)


def reject_out(name: str, out: Any) -> None:
    if out is not None:
        problem = f"The 'out' argument to jnp.{name} is not supported: arrays are immutable."
        raise NotImplementedError(explain(problem, "Use the returned array."))
