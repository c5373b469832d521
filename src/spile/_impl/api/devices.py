"""Moving values between NumPy and devices."""

from __future__ import annotations

from typing import Any

import numpy as np

from spile._impl.base.tree import tree_leaves, tree_map
from spile._impl.ops.convert import stage
from spile._native import ArrayImpl


def device_put(x: Any) -> Any:
    """The leaves of `x` as arrays."""
    return tree_map(stage, x)


def device_get(x: Any) -> Any:
    """`x` with NumPy arrays in place of its arrays."""
    return tree_map(lambda leaf: np.asarray(leaf) if type(leaf) is ArrayImpl else leaf, x)


def block_until_ready(x: Any) -> Any:
    """Wait for the arrays in `x`, and return it. A CPU call is over by the time it returns."""
    for leaf in tree_leaves(x):
        if hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return x
