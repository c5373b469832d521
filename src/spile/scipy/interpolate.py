"""Interpolation on rectangular grids."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import spile.numpy as jnp
from spile import tree_util
from spile._arrays._operands import promote_inexact
from spile._impl.base.source import explain
from spile._impl.ops.arguments import require_choice
from spile._impl.trace.core import Value

__all__ = ["RegularGridInterpolator"]


@tree_util.register_pytree_node_class
class RegularGridInterpolator:
    """A function with the given `values` on a grid, whose axes have the ascending `points`.

    Outside the grid it is `fill_value`, or is extrapolated if that is None.
    """

    def __init__(
        self,
        points: Sequence[Value],
        values: Value,
        method: str = "linear",
        bounds_error: bool = False,
        fill_value: Value | None = math.nan,
    ) -> None:
        require_choice("The method", method, ("linear", "nearest"))
        if bounds_error:
            problem = "Compiled code cannot raise for a point that is out of bounds."
            raise NotImplementedError(explain(problem, "Use fill_value, and look for it."))
        self.grid = tuple(map(jnp.asarray, points))
        (self.values,) = promote_inexact("RegularGridInterpolator", jnp.asarray(values))
        self.method, self.fill_value = method, fill_value
        if [axis.shape for axis in self.grid] != [(n,) for n in self.values.shape[: len(points)]]:
            problem = (
                f"A grid of {[x.shape for x in self.grid]} cannot have {self.values.shape} values."
            )
            raise ValueError(explain(problem, "Give one vector of points for each leading axis."))

    def tree_flatten(self) -> tuple[Any, str]:
        return (self.grid, self.values, self.fill_value), self.method

    @classmethod
    def tree_unflatten(cls, method: str, children: Any) -> RegularGridInterpolator:
        new = object.__new__(cls)
        (new.grid, new.values, new.fill_value), new.method = children, method
        return new

    def __call__(self, xi: Value, method: str | None = None) -> Value:
        """The values at points whose coordinates are the last axis of `xi`, or a tuple."""
        method, rank = method or self.method, len(self.grid)
        require_choice("The method", method, ("linear", "nearest"))
        xi = jnp.stack(jnp.broadcast_arrays(*xi), -1) if isinstance(xi, tuple) else jnp.asarray(xi)
        xi = xi.reshape(-1, rank) if xi.ndim == 1 else xi
        if xi.shape[-1:] != (rank,):
            problem = f"The points have shape {xi.shape}, and the grid has {rank} dimensions."
            raise ValueError(explain(problem, "Put each point's coordinates along the last axis."))
        outside: Value = False
        neighbours, trailing = [], (..., *[None] * (self.values.ndim - rank))
        for axis, x in zip(self.grid, jnp.moveaxis(xi, -1, 0), strict=True):
            cell = jnp.clip(jnp.searchsorted(axis, x) - 1, 0, axis.size - 2)
            fraction = (x - axis[cell]) / (axis[cell + 1] - axis[cell])
            both = [(cell, 1 - fraction[trailing]), (cell + 1, fraction[trailing])]
            neighbours.append(both if method == "linear" else [(cell + (fraction > 0.5), 1)])
            outside |= (x < axis[0]) | (x > axis[-1])
        corners = (tuple(zip(*corner, strict=True)) for corner in itertools.product(*neighbours))
        total = functools.reduce(
            operator.add, [self.values[at] * math.prod(w) for at, w in corners]
        )
        if self.fill_value is None:
            return total
        return jnp.where(jnp.asarray(outside)[trailing], self.fill_value, total)
