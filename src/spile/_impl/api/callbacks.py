"""Calling Python from compiled code. Callbacks run inline, so always in program order."""

from __future__ import annotations

import dataclasses
import string
import sys
from typing import Any

import numpy as np

from spile._impl.api.arguments import Function
from spile._impl.api.shapes import typeof
from spile._impl.base import dtypes, events
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops.callbacks.members import (
    VMAP_METHODS,
    Callback,
    debug_callback_p,
    io_callback_p,
    pure_callback_p,
)
from spile._impl.trace.core import Primitive
from spile._impl.transforms.tracing import require_callable
from spile._native import Array, flatten


def _result_type(description: Any) -> ShapedArray:
    if not (hasattr(description, "shape") and hasattr(description, "dtype")):
        problem = (
            f"result_shape_dtypes has the leaf {description!r:.200}, which has no shape and dtype."
        )
        raise TypeError(explain(problem, "Describe each result by a jax.ShapeDtypeStruct."))
    aval = typeof(description).update(weak_type=False, varying=frozenset())
    if aval.dtype != description.dtype:
        problem = (
            "result_shape_dtypes cannot specify 64-bit types when `jax_enable_x64` is disabled."
        )
        raise ValueError(explain(problem, f"Use {aval.dtype}, or enable 64-bit mode."))
    return aval


def _call(
    declared: Primitive, function: Function, results: Any, arguments: Any, **params: Any
) -> Any:
    require_callable(function, "the callback")
    (leaves, in_tree), (descriptions, out_tree) = flatten(arguments), flatten(results)
    for leaf in leaves:
        get_aval(leaf)
    avals = tuple(map(_result_type, descriptions))
    return out_tree.unflatten(
        declared.bind(*leaves, callback=Callback(function, in_tree), result_avals=avals, **params)
    )


def pure_callback(
    callback: Function,
    result_shape_dtypes: Any,
    *args: Any,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """`callback(*args, **kwargs)`, computed by Python. It is dropped if its result is unused.

    Under `vmap`, `vmap_method` says what it gets: one member at a time ("sequential"), or a leading
    batch axis on every argument, where the unmapped ones have size 1 ("expand_dims") or the batch's
    size ("broadcast_all").
    """
    if vmap_method is not None and vmap_method not in VMAP_METHODS:
        problem = f"vmap_method must be one of {', '.join(VMAP_METHODS)}, and is {vmap_method!r}."
        raise ValueError(explain(problem, "Use 'sequential' for a function of one member."))
    return _call(
        pure_callback_p, callback, result_shape_dtypes, (args, kwargs), vmap_method=vmap_method
    )


def io_callback(
    callback: Function, result_shape_dtypes: Any, *args: Any, ordered: bool = False, **kwargs: Any
) -> Any:
    """`callback(*args, **kwargs)`, run by Python exactly once each time the program gets here."""
    return _call(
        io_callback_p, callback, result_shape_dtypes, (args, kwargs), ordered=bool(ordered)
    )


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


def debug_callback(
    callback: Function, *args: Any, ordered: bool = False, partitioned: bool = False, **kwargs: Any
) -> None:
    """Show values to `callback`. Leaves that are not arrays or numbers reach it as they are.

    `ordered` and `partitioned` change nothing: callbacks keep their order, and see whole arrays.
    """
    require_callable(callback, "the first argument of debug.callback")
    _show(callback, args, kwargs)


@dataclasses.dataclass(frozen=True)
class _Printer:
    fmt: str

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        sys.stdout.write(self.fmt.format(*args, **kwargs) + "\n")


class _Logger(_Printer):
    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        events.log(self.fmt.format(*args, **kwargs), "info")


class _FormatCheck(string.Formatter):
    """Finds now the mistakes that would otherwise appear only when the program runs."""

    def format_field(self, value: Any, format_spec: str) -> str:
        return ""

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
        name = field_name.replace("[", ".").partition(".")[0]
        if name or field_name == name:
            return super().get_field(name, args, kwargs)
        self.is_uncertain = (
            True  # An automatic number with a suffix, which Formatter does not count.
        )
        return None, ""

    def check_unused_args(self, used_args: Any, args: Any, kwargs: Any) -> None:
        unused = [key for key in (*range(len(args)), *kwargs) if key not in used_args]
        if unused and not hasattr(self, "is_uncertain"):
            kind = "keyword" if isinstance(unused[0], str) else "positional"
            problem = f"Unused {kind} arguments to `jax.debug.print`: {unused}."
            raise ValueError(
                explain(problem, "Give each a {} field, in a string that is no f-string.")
            )


def debug_print(
    fmt: str,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> None:
    """Print `fmt.format(*args, **kwargs)` when the program gets here."""
    if not skip_format_check:
        _FormatCheck().vformat(fmt, args, kwargs)
    _show(_Printer(fmt), args, kwargs)


def debug_log(
    fmt: str,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> None:
    """`debug.print`, to the logger "jax" at the level INFO."""
    if not skip_format_check:
        _FormatCheck().vformat(fmt, args, kwargs)
    _show(_Logger(fmt), args, kwargs)


def effects_barrier() -> None:
    """Wait for the callbacks of finished calls. They ran inline, so this returns at once."""
