"""What the public functions take for an array and for a dtype. `spile.typing` offers both."""

from typing import Any, TypeAlias

import numpy as np

from spile._native import Array

ArrayLike: TypeAlias = Array | np.ndarray | np.bool_ | np.number | bool | int | float | complex
DTypeLike: TypeAlias = str | type[Any] | np.dtype
