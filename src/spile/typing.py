"""Types for annotations."""

from typing import Any as _Any

import numpy as _np

from spile._native import Array as _Array

__all__ = ["ArrayLike", "DTypeLike"]

ArrayLike = _Array | _np.ndarray | _np.bool_ | _np.number | bool | int | float | complex
DTypeLike = str | type[_Any] | _np.dtype
