"""Products, and the array API's spellings of functions in `numpy`, which act on the last axes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from spile import _arrays as jnp
from spile._arrays._operands import as_array
from spile._impl.api.library import squaring
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.trace.core import Value
from spile._native import Array


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product of vectors with three elements."""
    x1, x2 = as_array("cross", x1), as_array("cross", x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        problem = f"cross got the shapes {x1.shape} and {x2.shape}, along axis {axis}."
        raise ValueError(explain(problem, "Both must be arrays of 3-dimensional vectors."))
    return jnp.cross(x1, x2, axis=axis)


@squaring
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The product of each element of one vector with each of another."""
    x1, x2 = as_array("outer", x1), as_array("outer", x2)
    if x1.ndim != 1 or x2.ndim != 1:
        problem = f"outer takes vectors, and got the shapes {x1.shape} and {x2.shape}."
        raise ValueError(explain(problem, "Use jnp.outer, which flattens its operands."))
    return x1[:, None] * x2


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """The diagonal of each matrix, or the one `offset` places above it."""
    return jnp.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """The sum of `diagonal`."""
    return jnp.trace(x, offset, -2, -1, dtype)


def multi_dot(arrays: Sequence[ArrayLike], *, precision: Any = None) -> Array:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    factors = [as_array("multi_dot", x) for x in arrays]
    ranks = [x.ndim for x in factors]
    if len(ranks) < 2 or {*ranks[1:-1]} - {2} or {*ranks} - {1, 2}:
        problem = f"multi_dot got arrays of the ranks {ranks}."
        raise ValueError(explain(problem, "Pass two or more matrices; the ends may be vectors."))
    sizes = [len(factors[0]) if ranks[0] == 2 else 1, *[len(x) for x in factors[1:]]]
    sizes.append(factors[-1].shape[1] if ranks[-1] == 2 else 1)
    # The least cost of each run of factors, and where that run is then cut.
    best = {(start, start + 1): (0, start) for start in range(len(factors))}
    for start, stop in sorted(
        itertools.combinations(range(len(sizes)), 2), key=lambda r: r[1] - r[0]
    ):
        if stop > start + 1:
            best[start, stop] = min(
                (best[start, k][0] + best[k, stop][0] + sizes[start] * sizes[k] * sizes[stop], k)
                for k in range(start + 1, stop)
            )

    def product(start: int, stop: int) -> Value:
        if stop == start + 1:
            return factors[start]
        cut = best[start, stop][1]
        return jnp.matmul(product(start, cut), product(cut, stop), precision=precision)

    return product(0, len(factors))
