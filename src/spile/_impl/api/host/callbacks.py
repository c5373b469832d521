"""The callbacks that give results: `pure_callback` and `io_callback`."""

from __future__ import annotations

from typing import Any

from spile._impl.api.arguments import Function
from spile._impl.api.shapes import plain_type
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops.callbacks.members import (
    VMAP_METHODS,
    Callback,
    io_callback_p,
    pure_callback_p,
)
from spile._impl.trace.core import Primitive
from spile._impl.transforms.tracing import require_callable
from spile._native import flatten


def _result_type(description: Any) -> ShapedArray:
    if not (hasattr(description, "shape") and hasattr(description, "dtype")):
        problem = (
            f"result_shape_dtypes has the leaf {description!r:.200}, which has no shape and dtype."
        )
        raise TypeError(explain(problem, "Describe each result by a jax.ShapeDtypeStruct."))
    aval = plain_type(description).update(weak_type=False, varying=frozenset())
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
    sharding: Any = None,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """`callback(*args, **kwargs)`, computed by Python. It is dropped if its result is unused.

    Under `vmap`, `vmap_method` says what it gets: one member at a time ("sequential"), or a leading
    batch axis on every argument, where the unmapped ones have size 1 ("expand_dims") or the batch's
    size ("broadcast_all"). `sharding` names the device that calls, and changes nothing: the host
    function sees whole arrays.
    """
    if vmap_method is not None and vmap_method not in VMAP_METHODS:
        problem = f"vmap_method must be one of {', '.join(VMAP_METHODS)}, and is {vmap_method!r}."
        raise ValueError(explain(problem, "Use 'sequential' for a function of one member."))
    return _call(
        pure_callback_p, callback, result_shape_dtypes, (args, kwargs), vmap_method=vmap_method
    )


def io_callback(
    callback: Function,
    result_shape_dtypes: Any,
    *args: Any,
    sharding: Any = None,
    ordered: bool = False,
    **kwargs: Any,
) -> Any:
    """`callback(*args, **kwargs)`, run by Python exactly once each time the program gets here.

    `sharding` changes nothing, as in `pure_callback`.
    """
    return _call(
        io_callback_p, callback, result_shape_dtypes, (args, kwargs), ordered=bool(ordered)
    )


def effects_barrier() -> None:
    """Wait for the callbacks of finished calls. They ran inline, so this returns at once."""
