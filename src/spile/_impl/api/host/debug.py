"""Showing values to Python: `debug.callback`, `debug.print` and `debug.log`."""

from __future__ import annotations

import dataclasses
import functools
import string
import sys
from typing import Any

import numpy as np

from spile._impl.api.arguments import Function
from spile._impl.base import dtypes, events
from spile._impl.base.source import explain
from spile._impl.ops.callbacks.members import (
    Callback,
    debug_callback_p,
)
from spile._impl.transforms.tracing import require_callable
from spile._native import Array, flatten


def is_array_like(x: Any) -> bool:
    if isinstance(x, (np.ndarray, np.generic)):
        return x.dtype in dtypes.ALL or x.dtype == dtypes.float0
    return isinstance(x, (Array, int, float, complex))


def _show(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    leaves, tree = flatten((args, kwargs))
    static = tuple((position, x) for position, x in enumerate(leaves) if not is_array_like(x))
    debug_callback_p.bind(
        *filter(is_array_like, leaves), callback=Callback(function, tree, static), result_avals=()
    )


def _second_call(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Function:
    """What `debug.print(ordered=True)` returns. All the keywords of `function` are for showing."""
    if args or kwargs:
        problem = (
            f"A debug function got values, {(*args, *kwargs)!r:.200}, but no callback or format."
        )
        raise TypeError(explain(problem, "Write debug.print(ordered=True)(fmt, *values)."))
    return function


def _forward_callback(callback: Function, /, *args: Any, **kwargs: Any) -> None:
    require_callable(callback, "the first argument of debug.callback")
    _show(callback, args, kwargs)


def debug_callback(
    callback: Function | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> Any:
    """Show values to a Python function when the program gets here, under any transformation.

    Args:
        callback: The function. What it returns is ignored.
        *args: Its arguments. Leaves that are not arrays or numbers reach it as they are.
        ordered: Ignored. Unlike in JAX, callbacks always run in program order.
        partitioned: Ignored. The function sees whole arrays.
        **kwargs: Its keyword arguments.

    Returns:
        None. Without `callback`, a function that takes it and the values.

    Examples:
        >>> @jax.jit
        ... def double(x):
        ...     jax.debug.callback(lambda v: print("largest:", v.max()), x)
        ...     return 2 * x
        >>> y = double(jnp.arange(3))
        largest: 2
    """
    if callback is None:
        return _second_call(_forward_callback, args, kwargs)
    return _forward_callback(callback, *args, **kwargs)


@dataclasses.dataclass(frozen=True)
class _Printer:
    fmt: str
    # NumPy's, where the call was traced. One of them is a dict, which has no hash.
    print_options: dict[str, Any] = dataclasses.field(hash=False, repr=False)

    def text(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        with np.printoptions(**self.print_options):
            return self.fmt.format(*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        sys.stdout.write(self.text(args, kwargs) + "\n")


class _Logger(_Printer):
    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        events.log(self.text(args, kwargs), "info")


class _FormatCheck(string.Formatter):
    """Finds now the mistakes that would otherwise appear only when the program runs."""

    is_uncertain = False  # Formatter does not count an automatic number that has a suffix.

    def format_field(self, value: Any, format_spec: str) -> str:
        return ""

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
        name = field_name.replace("[", ".").partition(".")[0]
        if name or field_name == name:
            return super().get_field(name, args, kwargs)
        self.is_uncertain = True
        return None, ""

    def check_unused_args(self, used_args: Any, args: Any, kwargs: Any) -> None:
        unused = [key for key in (*range(len(args)), *kwargs) if key not in used_args]
        if unused and not self.is_uncertain:
            kind = "keyword" if isinstance(unused[0], str) else "positional"
            problem = f"Unused {kind} arguments to `jax.debug.print`: {unused}."
            raise ValueError(
                explain(problem, "Give each a {} field, in a string that is no f-string.")
            )


def _format(kind: type[_Printer], is_checked: bool, fmt: str, /, *args: Any, **kwargs: Any) -> None:
    if is_checked:
        _FormatCheck().vformat(fmt, args, kwargs)
    _show(kind(fmt, dict(np.get_printoptions())), args, kwargs)


def debug_print(
    fmt: str | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> Any:
    """Print values when the program gets here, under `jit` and in loops too.

    Python's own `print` runs only while tracing, and shows no values. NumPy's print options are
    those in force while tracing.

    Args:
        fmt: A text for `str.format`. Do not use an f-string, which is filled in too early.
        *args: The values for its positional fields.
        ordered: Ignored. Unlike in JAX, output is always in program order.
        partitioned: Ignored. Whole arrays are printed.
        skip_format_check: Whether to leave out the check, while tracing, that the values fit `fmt`.
        **kwargs: The values for its named fields.

    Returns:
        None. Without `fmt`, a function that takes `fmt` and the values.

    Examples:
        >>> @jax.jit
        ... def double(x):
        ...     jax.debug.print("x is {}", x)
        ...     return 2 * x
        >>> y = double(jnp.arange(3))
        x is [0 1 2]
    """
    show = functools.partial(_format, _Printer, not skip_format_check)
    return _second_call(show, args, kwargs) if fmt is None else show(fmt, *args, **kwargs)


def debug_log(
    fmt: str | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> Any:
    """`debug.print`, to the logger "jax" at the level INFO."""
    show = functools.partial(_format, _Logger, not skip_format_check)
    return _second_call(show, args, kwargs) if fmt is None else show(fmt, *args, **kwargs)
