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
    """Call a Python function that has no side effects from traced or compiled code.

    The call is dropped if its result is unused. It has no derivative, unless you give it one with
    `custom_jvp` or `custom_vjp`.

    Args:
        callback: The function. It gets concrete arrays, so it can use NumPy or SciPy.
        result_shape_dtypes: A pytree of `ShapeDtypeStruct` that describes what `callback` returns.
        *args: The arguments of `callback`, which are pytrees of arrays.
        sharding: Ignored. The function sees whole arrays.
        vmap_method: What `callback` gets under `vmap`: one batch element at a time ("sequential"),
            or a leading batch axis on every argument, where the unmapped ones have size 1
            ("expand_dims") or the batch's size ("broadcast_all").
        **kwargs: The keyword arguments of `callback`.

    Returns:
        What `callback` returns, as arrays.

    Examples:
        >>> @jax.jit
        ... def median(x):
        ...     return jax.pure_callback(np.median, jax.ShapeDtypeStruct((), x.dtype), x)
        >>> median(jnp.array([1.0, 9.0, 2.0]))
        Array(2., dtype=float32)
    """
    if vmap_method is not None and vmap_method not in VMAP_METHODS:
        problem = f"vmap_method must be one of {', '.join(VMAP_METHODS)}, and is {vmap_method!r}."
        raise ValueError(explain(problem, "Use 'sequential' for a function of one batch element."))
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
    """Call a Python function with side effects, exactly once each time the program gets here.

    Args:
        callback: The function. It gets concrete arrays.
        result_shape_dtypes: A pytree of `ShapeDtypeStruct` that describes what `callback` returns,
            or None if it returns nothing.
        *args: The arguments of `callback`, which are pytrees of arrays.
        sharding: Ignored. The function sees whole arrays.
        ordered: Whether the calls must keep their order. Unlike in JAX, they do so either way, but
            `vmap` refuses an ordered one.
        **kwargs: The keyword arguments of `callback`.

    Returns:
        What `callback` returns, as arrays.

    Examples:
        >>> seen = []
        >>> @jax.jit
        ... def step(x):
        ...     jax.experimental.io_callback(lambda v: seen.append(int(v)), None, x)
        ...     return x + 1
        >>> print(step(step(1)), seen)
        3 [1, 2]
    """
    return _call(
        io_callback_p, callback, result_shape_dtypes, (args, kwargs), ordered=bool(ordered)
    )


def effects_barrier() -> None:
    """Wait for the callbacks of finished calls. They ran inline, so this returns at once."""
