"""`checkpoint`: trading the memory of a gradient for computation."""

from __future__ import annotations

import functools
from typing import Any

from spile._impl.api.arguments import Argnums, Function, as_positions, split_call, wraps
from spile._impl.base.source import explain
from spile._impl.ops.calls.remat import remat_p
from spile._impl.transforms.tracing import require_callable, trace_function


def checkpoint(
    fun: Function,
    *,
    prevent_cse: bool = True,
    policy: Function | None = None,
    static_argnums: Argnums = (),
) -> Function:
    """Make reverse mode compute the values inside `fun` again, rather than keep them.

    `policy(primitive, *avals, **params)` may choose values to keep all the same. `prevent_cse`
    stops the compiler from undoing the recomputation, which it cannot do across a `scan` anyway.
    """
    require_callable(fun, "the function of checkpoint")
    static = as_positions(static_argnums)

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= position < len(args) for position in static):
            problem = f"static_argnums={static} is out of range for {len(args)} arguments."
            raise ValueError(explain(problem, "Pass the static arguments by position."))
        call = split_call(args, kwargs, static)
        try:
            hash(call.statics)
        except TypeError:  # The trace is then cached under a function that dies with this call.
            staged, out_tree = trace_function(
                functools.partial(call.statics, fun), call.tree, call.avals(fun)
            )
        else:
            staged, out_tree = trace_function(fun, call.tree, call.avals(fun), call.statics)
        params = {"differentiated": False, "prevent_cse": bool(prevent_cse), "policy": policy}
        return out_tree.unflatten(
            remat_p.bind(*staged.consts, *call.leaves, jaxpr=staged.jaxpr, **params)
        )

    return wraps(checkpointed, fun)  # type: ignore[no-any-return]
