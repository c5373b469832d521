"""Reductions of the rows that share a segment number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from spile._arrays._at import update
from spile._arrays._operands import as_array
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import concrete, static_size
from spile._impl.ops.pointwise import named
from spile._impl.ops.reductions import highest, lowest
from spile._impl.trace.core import Value
from spile._native import Array
from spile.numpy import full

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]


def _segment_reduction(
    name: str, combine: str, identity: Callable[[Any], Any], what: str
) -> Callable[..., Value]:
    def function(
        data: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: Any = None,
        out_sharding: Any = None,
    ) -> Array:
        data, ids = as_array(name, data), as_array(name, segment_ids)
        if num_segments is None:
            num_segments = int(np.max(concrete(segment_ids, f"{name} without `num_segments`"))) + 1
        count = static_size(num_segments, f"The number of segments of {name}")
        if count < 0:
            raise ValueError(explain("num_segments must be non-negative.", "Use 0 or more."))
        totals = full((count, *data.shape[ids.ndim :]), identity(data.dtype), data.dtype)
        return update(totals, ids, data, combine, mode, unique_indices, wrap=False)

    doc = f"The {what} of the rows of each segment. Numbers out of range are dropped by default."
    return named(function, name, doc)


segment_sum = _segment_reduction("segment_sum", "add", lambda dtype: 0, "sum")
segment_prod = _segment_reduction("segment_prod", "mul", lambda dtype: 1, "product")
segment_max = _segment_reduction("segment_max", "max", lowest, "maximum")
segment_min = _segment_reduction("segment_min", "min", highest, "minimum")
