"""The arguments that the samplers have in common."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import spile.numpy as jnp
from spile._arrays._operands import as_array
from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape
from spile._impl.ops.arguments import as_shape
from spile._impl.ops.convert import convert_element_type
from spile._impl.trace.core import Value


def sample_dtype(name: str, dtype: Any, default: DType, accepted: Collection[DType]) -> DType:
    dtype = dtypes.canonicalize(default) if dtype is None else dtypes.as_requested(dtype)
    if dtype not in accepted:
        names = ", ".join(sorted(map(str, accepted)))
        error = TypeError if accepted is dtypes.INTEGERS else ValueError
        raise error(explain(f"{name} cannot sample the dtype {dtype}.", f"Use one of {names}."))
    return dtype


def float_dtype(name: str, dtype: Any) -> DType:
    return sample_dtype(name, dtype, dtypes.float64, dtypes.FLOATS)


def sample_shape(name: str, shape: Any, *parameters: Shape) -> Shape:
    """`shape`, to which the parameters' shapes must broadcast. With None, their common shape."""
    if shape is None:
        return jnp.broadcast_shapes(*parameters)
    shape = as_shape(shape)
    if any(parameters) and jnp.broadcast_shapes(shape, *parameters) != shape:
        problem = f"{name} got parameters of shapes {parameters}, and a sample of shape {shape}."
        raise ValueError(explain(problem, "Pass a shape to which the parameters broadcast."))
    return shape


def parameters(name: str, shape: Any, dtype: Any, *given: Value) -> tuple[Any, ...]:
    """The shape and the floating dtype of a sample, and then its parameters in that dtype."""
    dtype = float_dtype(name, dtype)
    arrays = [convert_element_type(as_array(name, x), dtype) for x in given]
    return sample_shape(name, shape, *[x.shape for x in arrays]), dtype, *arrays
