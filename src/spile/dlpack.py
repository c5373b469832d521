"""Taking arrays from other libraries."""

from typing import Any as _Any

import numpy as _np

from spile import numpy as _jnp
from spile._impl.base import dtypes as _dtypes

__all__ = ["from_dlpack", "is_supported_dtype"]


def from_dlpack(external_array: _Any, device: _Any = None, copy: bool | None = None) -> _Any:
    """`numpy.from_dlpack`, with other names for its parameters."""
    return _jnp.from_dlpack(external_array, device=device, copy=copy)


def is_supported_dtype(dtype: _Any) -> bool:
    """Whether arrays of this dtype can be exchanged."""
    return _np.dtype(dtype) in _dtypes.ALL
