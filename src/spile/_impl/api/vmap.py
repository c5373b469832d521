"""`vmap`: one function for a whole batch, from one for a single batch element."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from spile._impl.api.arguments import (
    NO_STATICS,
    CallArguments,
    Function,
    Params,
    Result,
    spread_prefix,
    wraps,
)
from spile._impl.api.vmappable import is_spec, is_vmappable, vmappables
from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ir.sizes import Size
from spile._impl.ops.shape import broadcasted_iota
from spile._impl.trace.basic import batch_at, reduce_sum
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.rules import AxisData, Zero
from spile._impl.transforms.batching import Axis, BatchTrace, batch_call, no_axis_name
from spile._impl.transforms.diagnostics import without_leaks
from spile._impl.transforms.state import ByValue, positions_of_mutable
from spile._impl.transforms.tracing import require_callable
from spile._native import PyTreeDef, current_trace, flatten


def require_axes(name: str, **specifications: Any) -> None:
    for label, axes in specifications.items():
        if not all(type(axis) is int or is_spec(axis) for axis in flatten(axes)[0]):
            problem = (
                f"{name} {label} must be an int, None, or a container of those, but got {axes}."
            )
            raise TypeError(explain(problem, "Give the position of each mapped axis."))


def mapped_axes(
    name: str, function: Function, call: CallArguments, in_axes: Any, axis_size: Size | None
) -> tuple[list[Axis], Size]:
    """The mapped axis of each leaf of a call, and the size that they share."""
    positional, keywords = call.tree.children()
    if type(in_axes) is tuple and len(in_axes) != len(positional.children()):
        problem = (
            f"{name} in_axes must be an int, None, or a tuple of entries corresponding to the "
            f"positional arguments, but has {len(in_axes)} for {len(positional.children())}."
        )
        raise ValueError(
            explain(problem, "Give one entry for each. Keywords are mapped on axis 0.")
        )
    axes = spread_prefix(in_axes, positional, f"{name} in_axes") + [0] * keywords.num_leaves
    found: dict[Size, int] = {}
    for position, (x, axis) in enumerate(zip(call.leaves, axes, strict=True)):
        if axis is None or (is_vmappable(x) and not (type(axis) is int and hasattr(x, "shape"))):
            continue
        shape = x.shape if is_vmappable(x) else getattr(get_aval(x), "shape", ())
        if not -len(shape) <= axis < len(shape):
            problem = (
                f"{name} was requested to map {call.leaf_names(function)[position]} along axis "
                f"{axis}, which implies "
                f"that its rank should be at least {max(axis + 1, -axis)}, "
                f"but its shape is {shape}."
            )
            raise ValueError(explain(problem, "Use None in in_axes for what is not mapped."))
        axes[position] = axis % len(shape)
        found.setdefault(shape[axis], position)
    sizes = {*found} if axis_size is None else {*found, axis_size}
    if not sizes:
        problem = f"{name} must have at least one non-None value in in_axes."
        raise ValueError(explain(problem, "Map an argument, or give axis_size."))
    if len(sizes) > 1:
        names = call.leaf_names(function)
        seen = [f"axis {axes[i]} of {names[i]} has size {size}" for size, i in found.items()]
        seen += [f"axis_size is {axis_size}"] * (axis_size is not None)
        problem = f"{name} got inconsistent sizes for array axes to be mapped: {', '.join(seen)}."
        raise ValueError(explain(problem, "Use None in in_axes for what is not mapped."))
    return axes, sizes.pop()


def _place_batch_axis(x: Value, axis: Axis, size: Size, destination: Axis, sums: bool) -> Value:
    if destination is None:
        if axis is not None and sums:
            return reduce_sum(x, (axis,))
        if axis is not None:
            problem = "vmap has a mapped output, but its out_axes is None."
            raise ValueError(explain(problem, "Give that output an axis."))
        return x
    if type(x) is Zero:
        return x
    rank = get_aval(x).ndim + (axis is None)
    if not -rank <= destination < rank:
        problem = (
            f"vmap out_axes has {destination}, which is out of bounds for a result of rank {rank}."
        )
        raise ValueError(explain(problem, "Count the mapped axis once."))
    return to_array(batch_at(x, axis, size, destination % rank))


def _enter(trace: BatchTrace, x: Any, spec: Any) -> Any:
    """The element of a batch that has a registered type, or is an array inside one."""
    if not is_vmappable(x):
        return x if spec is None else trace.wrap(x, spec % get_aval(x).ndim)

    def index() -> Value:
        return trace.wrap(broadcasted_iota(dtypes.int32, (trace.axis_data.size,), 0), 0)

    return vmappables[type(x)].to_element(functools.partial(_enter, trace), index, x, spec)


def _leave(trace: BatchTrace, size: Size, x: Any, spec: Any) -> Any:
    """The inverse of `_enter`."""
    if is_vmappable(x):
        return vmappables[type(x)].from_element(functools.partial(_leave, trace), size, x, spec)
    [value], [axis] = trace.unwrap([x])
    return _place_batch_axis(value, axis, size, spec, False)


def vmap(
    fun: Callable[Params, Result],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable | None = None,
    axis_size: Size | None = None,
    spmd_axis_name: Any = None,
    sum_match: bool = False,
) -> Callable[Params, Result]:
    """Turn a function of one example into a function of a batch, without a Python loop.

    Args:
        fun: The function to apply to each batch element.
        in_axes: The batch axis of the positional arguments: one integer for all, or a tuple with an
            entry for each, which may be a pytree prefix of it. None marks an argument that the
            whole batch shares. Keyword arguments are mapped over axis 0.
        out_axes: Where the batch axis goes in the result, in the same form.
        axis_name: A name for the batch axis, by which collectives such as `lax.psum` know it.
        axis_size: The size of the batch. It is needed only if no argument is mapped.
        spmd_axis_name: The mesh axis over which the batch is divided.
        sum_match: Whether a mapped result whose `out_axes` is None is summed over the batch.

    Returns:
        A function whose arguments and results have one more axis than those of `fun`.

    Examples:
        >>> rows = jnp.array([[1, 2], [3, 4]])
        >>> jax.vmap(jnp.dot)(rows, rows)
        Array([ 5, 25], dtype=int32)
        >>> jax.vmap(jnp.dot, in_axes=(0, None))(rows, jnp.array([10, 1]))
        Array([12, 34], dtype=int32)
    """
    require_callable(fun, "the function of vmap")
    in_axes = tuple(in_axes) if type(in_axes) is list else in_axes
    require_axes("vmap", in_axes=in_axes, out_axes=out_axes)
    name = no_axis_name if axis_name is None else axis_name

    def mapped(*args: Any, **kwargs: Any) -> Any:
        is_leaf = is_vmappable if vmappables else None
        call = CallArguments(*flatten((args, kwargs), is_leaf), NO_STATICS)
        axes, size = mapped_axes("vmap", fun, call, in_axes, axis_size)
        if positions := [k for k in positions_of_mutable(call.leaves) if axes[k] is not None]:
            references = ByValue(call.leaves, positions)

            def by_value(*values: Value) -> Any:
                return references.call(
                    lambda xs: call.statics(fun, *call.tree.unflatten(xs)), values
                )

            both = out_axes, [axes[k] for k in positions]
            options = axis_name, size, spmd_axis_name, sum_match
            result, finals = vmap(by_value, tuple(axes), both, *options)(*references.leaves)
            references.finish(finals)
            return result
        axis_data = AxisData(name, size, spmd_axis_name)
        out_trees: list[PyTreeDef] = []
        specs = {i: axes[i] for i, x in enumerate(call.leaves) if is_leaf and is_leaf(x)}
        if specs:
            axes = [None if i in specs else axis for i, axis in enumerate(axes)]

        def flat(*leaves: Value) -> Sequence[Value]:
            entered = list(leaves)
            for i, spec in specs.items():
                entered[i] = _enter(current_trace(), leaves[i], spec)
            results, tree = flatten(call.statics(fun, *call.tree.unflatten(entered)), is_leaf)
            out_trees.append(tree)
            return results

        results, found = without_leaks(batch_call, flat, axis_data, call.leaves, axes)
        destinations = spread_prefix(out_axes, out_trees[0], "vmap out_axes")
        placed = zip(results, found, destinations, strict=True)
        return out_trees[0].unflatten(
            [
                _leave(BatchTrace(current_trace(), axis_data), size, x, to)
                if type(x) in vmappables
                else _place_batch_axis(x, axis, size, to, sum_match)
                for x, axis, to in placed
            ]
        )

    return wraps(mapped, fun)
