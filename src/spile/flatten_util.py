"""A tree of arrays as one vector."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from spile import numpy as jnp
from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.shape import split
from spile._impl.trace.core import Value
from spile._native import PyTreeDef, flatten

__all__ = ["ravel_pytree"]


@dataclasses.dataclass(frozen=True)
class _Unravel:
    """Compared by value, so that as a static argument it causes no new compilation."""

    tree: PyTreeDef
    shapes: tuple[Shape, ...]
    leaf_dtypes: tuple[DType, ...]
    dtype: DType

    def __call__(self, flat: Value) -> Any:
        flat = jnp.asarray(flat)
        pieces = split(flat, [math.prod(shape) for shape in self.shapes])
        if len(set(self.leaf_dtypes)) > 1:
            if flat.dtype != self.dtype:
                problem = f"unravel function given array of dtype {flat.dtype}."
                raise TypeError(explain(problem, f"Convert it to {self.dtype}."))
            pieces = list(map(convert_element_type, pieces, self.leaf_dtypes))
        return self.tree.unflatten(map(jnp.reshape, pieces, self.shapes))


def ravel_pytree(pytree: Any) -> tuple[Value, Callable[[Value], Any]]:
    """All the leaves' elements in one vector, and the function that makes such a vector a tree.

    If the leaves have one dtype, that function keeps the dtype of the vector that it is given.
    """
    leaves, tree = flatten(pytree)
    arrays = [jnp.asarray(leaf) for leaf in leaves]
    leaf_dtypes = tuple(x.dtype for x in arrays)
    if arrays:
        flat = jnp.concatenate(arrays, None, jnp.result_type(*leaf_dtypes))
    else:
        flat = jnp.zeros(0, dtypes.float32)
    return flat, _Unravel(tree, tuple(x.shape for x in arrays), leaf_dtypes, flat.dtype)
