"""NumPy's extremes keep either of two zeros. As in compiled code, -0 must be less than +0."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from spile._impl.base import dtypes

Marks = Callable[[np.ndarray], np.ndarray]


def order_zeros(out: np.ndarray, ufunc: np.ufunc, any_term: Callable[[Marks], Any]) -> np.ndarray:
    """Give each zero that `ufunc` chose its sign.

    `any_term(marks)` tells, for each element of `out`, whether `marks` holds for one of its terms.
    """
    if ufunc not in (np.minimum, np.maximum) or out.dtype not in dtypes.FLOATS:
        return out
    if not (is_zero := out == 0).any():
        return out
    wins = ufunc is np.minimum
    present = any_term(lambda x: (x == 0) & (np.signbit(x) == wins))
    return np.where(is_zero, np.where(present == wins, -0.0, 0.0).astype(out.dtype), out)
