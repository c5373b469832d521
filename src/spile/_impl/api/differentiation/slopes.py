"""How a function of the library declares its partial derivatives."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from spile._impl.api.differentiation.custom import SymbolicZero, custom_jvp, zero_from_primal
from spile._impl.base.pytrees.leaves import tree_map
from spile._native import Array

Function = Callable[..., Any]


def with_slopes(*slopes: Function | None) -> Callable[[Function], Callable[..., Array]]:
    """`slopes[i](result, *args)` is the derivative by argument i. None stands for a constant."""

    def decorate(function: Function) -> Function:
        differentiable = custom_jvp(function)

        @functools.partial(differentiable.defjvp, symbolic_zeros=True)
        def _(args: Any, tangents: Any) -> Any:
            result = differentiable(*args)
            # An argument that is constant adds nothing, even where its slope is infinite.
            terms = [
                tree_map(functools.partial(operator.mul, t), slope(result, *args))
                for slope, t in zip(slopes, tangents, strict=True)
                if slope is not None and type(t) is not SymbolicZero
            ]
            if not terms:
                return result, zero_from_primal(result, symbolic_zeros=True)
            return result, tree_map(lambda *parts: functools.reduce(operator.add, parts), *terms)

        return differentiable

    return decorate
