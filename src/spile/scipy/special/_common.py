"""How special functions take their arguments, and how they declare their derivatives."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from spile._arrays._operands import align_ranks, promote_inexact
from spile._impl.api.arguments import Result
from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.trace.core import Value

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
