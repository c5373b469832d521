"""Wraps the library's functions as their modules load, so that large calls are compiled whole."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from spile._impl.api.placement.transfers import reshard
from spile._impl.base.pickling import is_ours_by_name
from spile._impl.base.source import PACKAGE_FOLDER
from spile._impl.ops.calls.large import LARGE_FOR_LONG_FUNCTIONS, call_large
from spile._native import LARGE_SIZE, LibraryFunction, current_trace

_PACKAGES = ("numpy", "lax", "nn", "random", "scipy", "ops", "image")
_LIBRARY_FOLDERS = tuple(os.path.join(PACKAGE_FOLDER, name) for name in (*_PACKAGES, "_arrays"))
# Functions from these make tens of passes over their arguments, so smaller ones are worth a trace.
_LONG_FUNCTIONS = (
    *[f"spile.{name}" for name in ("scipy", "numpy.linalg", "lax.linalg", "lax._special")],
    *[f"spile._arrays._{name}" for name in ("sorting", "quantiles", "histograms")],
    "spile.numpy._polynomials",
)
_MAKING_ARRAYS = ("spile._arrays._creation", "spile.numpy._tapers")
_large_sizes: dict[Callable[..., Any], float] = {}

_F = TypeVar("_F", bound=Callable[..., Any])


def large_from(size: float) -> Callable[[_F], _F]:
    """Say how many elements make an argument of this function large, if not the usual number."""

    def note(function: _F) -> _F:
        _large_sizes[function] = size
        return function

    return note


squaring = large_from(2 * LARGE_SIZE**0.5)  # For what makes a large matrix of short vectors.


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if (sharding := kwargs.get("out_sharding")) is not None:
        return reshard(function(*args, **kwargs | {"out_sharding": None}), sharding)
    return (
        call_large(function, *args, **kwargs)
        if current_trace().runs_at_once
        else function(*args, **kwargs)
    )


@functools.cache
def compiled_if_large(function: Callable[..., Any]) -> Any:
    """Outside `jit`, a call with a large array or shape among its arguments is one program.

    This is also where `out_sharding` labels the result, so that no function need mind it.
    """
    wrapper = LibraryFunction(function, _call)
    if function.__module__.startswith(_LONG_FUNCTIONS):
        wrapper.large_size = LARGE_FOR_LONG_FUNCTIONS
    wrapper.large_size = _large_sizes.get(function, wrapper.large_size)
    if function.__module__ in _MAKING_ARRAYS:  # Often called once, so NumPy keeps more of them.
        wrapper.large_count = 8 * LARGE_SIZE
    return functools.update_wrapper(wrapper, function)


def wrap_functions(module: ModuleType) -> None:
    """Replace the array functions of a public module that has just loaded."""
    home, held = module.__name__, vars(module)
    # An initializer takes no arrays, and is pickled as a call of the function that made it.
    if home.split(".")[1] not in _PACKAGES or home == "spile.nn.initializers":
        return
    for name, value in list(held.items()):
        if type(value) is not FunctionType or name.startswith("_"):
            continue
        # What `_impl` defines is one primitive, or takes the user's functions.
        if value.__code__.co_filename.startswith(_LIBRARY_FOLDERS):
            wrapper = held[name] = compiled_if_large(value)
            # Pickles name the module that defines a function, so that holds the wrapper too.
            if is_ours_by_name(value):
                setattr(sys.modules[value.__module__], value.__qualname__, wrapper)
            if not is_ours_by_name(wrapper):
                wrapper.__module__, wrapper.__qualname__ = home, name
