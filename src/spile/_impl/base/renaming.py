"""Functions whose parameters JAX names otherwise than spile does."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


def renamed(*names: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Give the leading parameters of a function these names. Their own names still work."""

    def rename(function: Callable[..., Result]) -> Callable[..., Result]:
        signature = inspect.signature(function)
        own = dict(zip(names, signature.parameters, strict=False))
        replaced = set(own.values()) - set(names)

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Result:
            if kwargs and replaced.isdisjoint(kwargs):
                kwargs = {own.get(name, name): value for name, value in kwargs.items()}
            return function(*args, **kwargs)

        parameters = list(signature.parameters.values())
        parameters[: len(names)] = [p.replace(name=name) for p, name in zip(parameters, names)]
        vars(wrapper)["__signature__"] = signature.replace(parameters=parameters)
        return wrapper

    return rename
