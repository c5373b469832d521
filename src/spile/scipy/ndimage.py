"""Reading an array between its elements."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence

import spile.numpy as jnp
from spile import lax
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.trace.core import Value
from spile._native import Array

__all__ = ["map_coordinates"]


def _folded(index: Value, period: int, turn: int) -> Value:
    index %= sizes.maximum(period, 1)
    return jnp.minimum(index, turn - index)


# Where each mode finds the element for an index beyond an axis of size n.
_INSIDE: dict[str, Callable[[Value, int], Value]] = {
    "constant": lambda index, n: jnp.clip(index, 0, n - 1),
    "nearest": lambda index, n: jnp.clip(index, 0, n - 1),
    "wrap": lambda index, n: index % n,
    "mirror": lambda index, n: _folded(index, 2 * n - 2, 2 * n - 2),
    "reflect": lambda index, n: _folded(index, 2 * n, 2 * n - 1),
}


def map_coordinates(
    input: ArrayLike,
    coordinates: Sequence[ArrayLike],
    order: int,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
) -> Array:
    """The nearest element to each point, or with `order` 1 the linear blend of those around it.

    `mode` says how the array goes on beyond its edges. In the mode "constant" that is with `cval`.
    """
    array, points = jnp.asarray(input), [jnp.asarray(x) for x in coordinates]
    if len(points) != array.ndim:
        problem = (
            f"map_coordinates got {len(points)} coordinates for an array of rank {array.ndim}."
        )
        raise ValueError(explain(problem, "Give one array of coordinates for each axis."))
    if order not in (0, 1) or mode not in _INSIDE:
        problem = f"map_coordinates has no order {order} with the mode {mode!r}."
        raise NotImplementedError(explain(problem, f"Use 0 or 1, and one of {tuple(_INSIDE)}."))
    terms = []
    for corner in itertools.product(*[_neighbours(x, order) for x in points]):
        indices, weights = zip(*corner, strict=True)
        inside = tuple(map(_INSIDE[mode], indices, array.shape))
        value = array[inside]
        if mode == "constant":
            is_inside = functools.reduce(operator.and_, map(operator.eq, indices, inside))
            value = jnp.where(is_inside, value, jnp.asarray(cval).astype(array.dtype))
        terms.append(math.prod(weights) * value)
    total = functools.reduce(operator.add, terms)
    is_rounded = array.dtype in dtypes.INTEGERS and total.dtype in dtypes.FLOATS
    return (lax.round(total) if is_rounded else total).astype(array.dtype)


def _neighbours(x: Value, order: int) -> list[tuple[Value, Value]]:
    """Positions along one axis, each with its weight."""
    if x.dtype not in dtypes.FLOATS:
        return [(x.astype(dtypes.int32), 1)]
    if order == 0:
        return [(lax.round(x).astype(dtypes.int32), 1)]
    below, fraction = jnp.floor(x).astype(dtypes.int32), x - jnp.floor(x)
    return [(below, 1 - fraction), (below + 1, fraction)]
