"""`checkpoint`: trading the memory of a gradient for computation."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from spile._impl.api.arguments import (
    Argnames,
    Argnums,
    Function,
    Params,
    Result,
    as_positions,
    resolve_arguments,
    split_call,
    wraps,
)
from spile._impl.api.differentiation.derivatives import linearize
from spile._impl.api.shapes import plain_type
from spile._impl.base.source import describe, explain
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import Jaxpr, Literal, Operand
from spile._impl.ops.calls.identity import name_p
from spile._impl.ops.calls.remat import remat_p
from spile._impl.trace.core import Value
from spile._impl.transforms.forms import stage
from spile._impl.transforms.state import call_with_state
from spile._impl.transforms.tracing import require_callable, trace_with_state
from spile._native import flatten


def checkpoint(
    fun: Callable[Params, Result],
    *,
    prevent_cse: bool = True,
    policy: Function | None = None,
    static_argnums: Argnums = (),
    static_argnames: Argnames = (),
) -> Callable[Params, Result]:
    """Make reverse mode compute the values inside `fun` again, rather than keep them.

    This trades time for memory. Unlike in JAX, a loop under `jit` does not need it: one whose
    gradient would outgrow `jax_spile_gradient_budget` is checkpointed for you.

    Args:
        fun: The function whose intermediate values are to be dropped.
        prevent_cse: Whether to stop the compiler from undoing the recomputation, which it cannot do
            across a `scan` anyway.
        policy: A function `policy(primitive, *avals, **params)` that chooses values to keep all the
            same. `jax.checkpoint_policies` has the usual ones.
        static_argnums: The positions of arguments that reach `fun` as they are, without being
            traced.
        static_argnames: The names of such arguments, which may be passed by name or by position.

    Returns:
        A function with the same values and derivatives as `fun`.

    Examples:
        >>> layer = jax.checkpoint(lambda x: jnp.sin(jnp.sin(x)))
        >>> print(jax.grad(layer)(0.0))
        1.0
    """
    require_callable(fun, "the function of checkpoint")
    static = as_positions(static_argnums)
    named, names = resolve_arguments(fun, "static", None, static_argnames)

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= position < len(args) for position in static):
            problem = f"static_argnums={static} is out of range for {len(args)} arguments."
            raise ValueError(explain(problem, "Pass the static arguments by position."))
        call = split_call(args, kwargs, static + named, names)
        try:
            hash(call.statics)
        except TypeError:  # The trace is then cached under a function that dies with this call.
            staged, out_tree, state = trace_with_state(
                functools.partial(call.statics, fun), call.tree, call.avals(fun)
            )
        else:
            staged, out_tree, state = trace_with_state(
                fun, call.tree, call.avals(fun), call.statics
            )
        params = {"differentiated": False, "prevent_cse": bool(prevent_cse), "policy": policy}
        bind = functools.partial(remat_p.bind, jaxpr=staged.jaxpr, **params)
        return out_tree.unflatten(call_with_state(bind, staged, state, call.leaves))

    return wraps(checkpointed, fun)


def _origin(var: Operand, jaxpr: Jaxpr, inputs: dict[Operand, str]) -> str:
    if var in inputs or type(var) is Literal:
        return inputs.get(var, "from a literal")
    eqn = next(eqn for eqn in jaxpr.eqns if var in eqn.outvars)
    if eqn.primitive.is_call:
        inner = eqn.params["jaxpr"].jaxpr
        passed = {name: _origin(x, jaxpr, inputs) for name, x in zip(inner.invars, eqn.invars)}
        return _origin(inner.outvars[[x is var for x in eqn.outvars].index(True)], inner, passed)
    what = (
        f"named {eqn.params['name']!r}" if eqn.primitive is name_p else f"output of {eqn.primitive}"
    )
    return f"{what} from {describe(eqn.location)}"


def saved_residuals(f: Function, *args: Any, **kwargs: Any) -> list[tuple[ShapedArray, str]]:
    """The type and the origin of each value that the forward pass of `f` keeps."""
    call = split_call(args, kwargs)

    def residuals(*leaves: Value) -> list[Value]:
        return flatten(
            linearize(lambda *xs: call.statics(f, *call.tree.unflatten(xs)), *leaves)[1]
        )[0]

    closed, consts = stage(residuals, call.avals(f, plain_type))
    labels = ["from a constant"] * len(consts) + [
        f"from the argument {name}" for name in call.leaf_names(f)
    ]
    inputs: dict[Operand, str] = dict(zip(closed.jaxpr.invars, labels, strict=True))
    return [(x.aval, _origin(x, closed.jaxpr, inputs)) for x in dict.fromkeys(closed.jaxpr.outvars)]


def print_saved_residuals(f: Function, *args: Any, **kwargs: Any) -> None:
    """Print a line for each value that reverse mode would keep from the forward pass of `f`."""
    for aval, origin in saved_residuals(f, *args, **kwargs):
        print(aval.str_short(short_dtypes=True), origin)
