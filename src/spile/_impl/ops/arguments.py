"""Checking the static arguments of library functions: dtypes, shapes, axes and modes."""

from __future__ import annotations

import enum
import operator
import sys
import warnings
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.config import settings
from spile._impl.base.dtypes import DType
from spile._impl.base.errors import ConcretizationTypeError
from spile._impl.base.source import explain, here
from spile._impl.ir.avals import Shape
from spile._impl.ir.sizes import Poly, Size
from spile._impl.trace.basic import Axes
from spile._impl.trace.core import STATIC_FIX, Tracer


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's line."""
    location, frame, level = here(), sys._getframe(), 1
    while location and frame.f_back and frame.f_code is not location[0]:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def requested_dtype(dtype: Any, default: Any = None) -> DType:
    """The canonical dtype for one that the user named, or else for `default`, if there is one."""
    if dtype is None:
        return None if default is None else dtypes.as_requested(default)
    canonical = dtypes.as_requested(dtype)
    if canonical in dtypes.ALL and canonical.itemsize != np.dtype(dtype).itemsize:
        if not (isinstance(dtype, type) and dtype in dtypes.PYTHON_SCALARS):
            if settings().explicit_x64_dtypes == "error":
                problem = f"Explicitly requested dtype {np.dtype(dtype)} is not available."
                raise ValueError(explain(problem, "Set jax_enable_x64, or use 32 bits."))
            warn(
                f"Explicitly requested dtype {np.dtype(dtype)} is not available, and will be "
                f"truncated to dtype {canonical}. Set jax_enable_x64 to use 64-bit types.",
                UserWarning,
            )
    return canonical


def as_size(size: Any) -> Size:
    return size if type(size) is Poly else operator.index(size)


def as_shape(shape: Any) -> Shape:
    """A size, or a sequence of them, as a tuple."""
    if type(shape) is int:
        return (shape,)
    try:
        if type(shape) in (tuple, list) or np.ndim(shape):
            return tuple(map(as_size, shape))
        return (as_size(shape),)
    except TypeError:
        problem = f"Shapes must be 1D sequences of concrete values of integer type, got {shape}."
        raise TypeError(explain(problem, STATIC_FIX)) from None


def concrete(x: Any, use: str) -> Any:
    """The value of an argument that decides the shape of a result."""
    return x._concrete(ConcretizationTypeError, use, STATIC_FIX) if isinstance(x, Tracer) else x


def static_size(size: Any, use: str) -> Size:
    return as_size(concrete(size, use))


def normalize_axis(axis: Any, ndim: int) -> int:
    """An axis that may count from the end, as one that does not."""
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        problem = f"axis {axis} is out of bounds for array of dimension {ndim}"
        raise ValueError(explain(problem, "Check the array's shape."))
    return axis % ndim


def normalize_axes(axes: Any, ndim: int) -> Axes:
    """One axis, a sequence of distinct ones, or None for all."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int or (type(axes) not in (tuple, list, range) and np.ndim(axes) == 0):
        return (normalize_axis(axes, ndim),)
    normal = tuple(normalize_axis(axis, ndim) for axis in axes)
    if len(set(normal)) != len(normal):
        raise ValueError(explain(f"repeated axis in {tuple(axes)}", "Name each axis once."))
    return normal


def require_choice(label: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(explain(f"{label} cannot be {value!r}.", f"Use one of {choices}."))


class GatherScatterMode(enum.Enum):
    """What happens to an index that is out of range. None of them touches other memory."""

    CLIP = 1
    FILL_OR_DROP = 2
    PROMISE_IN_BOUNDS = 3
    ONE_HOT = 4

    @staticmethod
    def from_any(mode: Any) -> GatherScatterMode:
        if isinstance(mode, GatherScatterMode):
            return mode
        require_choice("The indexing mode", mode, tuple(_MODE_NAMES))
        return GatherScatterMode(_MODE_NAMES[mode])


_MODE_NAMES = {"clip": 1, None: 2, "fill": 2, "drop": 2, "promise_in_bounds": 3, "one_hot": 4}


def gather_mode(mode: Any, dtype: DType, fill_value: Any) -> tuple[str, Any]:
    """The `mode` and `fill_value` of the gather primitive."""
    if mode == "clip" or GatherScatterMode.from_any(mode) is not GatherScatterMode.FILL_OR_DROP:
        return "clip", None
    if fill_value is not None:
        fill_value = concrete(fill_value, "fill_value")
        if dtype is dtypes.key:
            is_key = getattr(fill_value, "dtype", None) is dtype  # A number fills both halves.
            return "fill", fill_value._value.item() if is_key else int(fill_value) % 2**32 * (
                2**32 + 1
            )
        if np.ndim(fill_value):
            raise ValueError(explain("fill_value must be a scalar.", "Use jnp.where for an array."))
        return "fill", np.asarray(fill_value).astype(dtype).item()
    if dtype in dtypes.INEXACT or dtype == dtypes.bool_:
        return "fill", np.nan if dtype in dtypes.INEXACT else True
    limits = np.iinfo(dtypes.storage_dtype(dtype))
    return "fill", limits.min if dtype in dtypes.SIGNED else limits.max


def scatter_mode(mode: Any) -> str:
    return "clip" if GatherScatterMode.from_any(mode) is GatherScatterMode.CLIP else "drop"
