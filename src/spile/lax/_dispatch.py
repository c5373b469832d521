"""Functions that say how a computation is to be done, and leave its meaning alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray
from spile._impl.trace.basic import zeros
from spile._native import Array

Function = Callable[..., Any]


def platform_dependent(
    *args: Any, default: Function | None = None, **per_platform: Function
) -> Any:
    """Call the function that is given for `cpu`, or else `default`."""
    chosen = per_platform.get("cpu", default)
    if chosen is None:
        problem = f"platform_dependent has functions for {sorted(per_platform)}, and none for cpu."
        raise NotImplementedError(explain(problem, "Add `cpu=` or `default=`."))
    return chosen(*args)


def composite(decomposition: Function, name: str, version: int = 0) -> Function:
    """An operation that a compiler may know by name. Ours knows none, and runs `decomposition`."""
    return decomposition


def create_token(_: Any = None) -> Array:
    """A value with no elements, to pass along. Effects run in program order without it."""
    return zeros(ShapedArray((0,), dtypes.bool_))


def after_all(*operands: ArrayLike) -> Array:
    """One token for several."""
    return create_token()
