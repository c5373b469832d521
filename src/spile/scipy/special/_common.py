"""How special functions take their arguments, and how they declare their derivatives."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from spile._impl.api.arguments import Result
from spile._impl.api.differentiation.custom import SymbolicZero, custom_jvp, zero_from_primal
from spile._impl.base import dtypes
from spile._impl.base.pytrees.leaves import tree_map
from spile._impl.base.source import explain
from spile._impl.trace.core import Value
from spile._native import Array
from spile.numpy._operands import align_ranks, promote_inexact

Function = Callable[..., Any]


def promoting(function: Callable[..., Result]) -> Callable[..., Result]:
    """All arguments but the keyword-only ones become arrays of one inexact dtype and one rank."""
    signature, name = inspect.signature(function), function.__name__

    @functools.wraps(function)
    def promoted(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return function(*align_ranks(*promote_inexact(name, *bound.args)), **bound.kwargs)

    return promoted


def require_real(name: str, x: Value) -> None:
    if x.dtype in dtypes.COMPLEXES:
        problem = f"{name} does not support complex-valued inputs."
        raise ValueError(explain(problem, "Pass the real part."))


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
