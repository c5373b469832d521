"""Communication between the members of a named axis of `vmap`, `pmap` or `shard_map`.

An `axis_name` may be a tuple of names, which act as one axis whose last name varies fastest.
`axis_index_groups` divides the members into groups that talk only among themselves.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.placement.meshes import as_axis_names
from spile._impl.base.pytrees.leaves import tree_map
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ops.arguments import normalize_axis, require_choice
from spile._impl.ops.compare import eq, select
from spile._impl.ops.convert import bitcast, convert_element_type
from spile._impl.ops.parallel import collectives
from spile._impl.ops.parallel.collectives import REDUCERS, find_axis, on_axis, take_rows
from spile._impl.trace import varying
from spile._impl.trace.basic import move_axis, reduce_sum, reshape
from spile._impl.trace.core import Primitive, Value, literal, to_array
from spile._native import Array

Groups = Sequence[Sequence[int]] | None


def axis_size(axis_name: Any) -> int:
    """How many members the axis has."""
    return math.prod(find_axis(name).size for name in as_axis_names(axis_name))


def axis_index(axis_name: Any) -> Array:
    """This member's position on the axis."""
    index = None
    for axis in map(find_axis, as_axis_names(axis_name)):
        own = collectives.axis_index_p.bind(axis=axis.name, size=axis.size, checked=axis.is_checked)
        index = own if index is None else index * axis.size + own
    return literal(0, dtypes.int32) if index is None else index


def _group_size(axis_name: Any, groups: Groups) -> int:
    if groups is None:
        return axis_size(axis_name)
    members = sorted(member for group in groups for member in group)
    if members != list(range(axis_size(axis_name))) or len({*map(len, groups)}) != 1:
        problem = (
            f"axis_index_groups must be of one size and cover all indices exactly once: {groups}."
        )
        raise ValueError(explain(problem, f"The axis has {axis_size(axis_name)} members."))
    return len(groups[0])


def _own_entry(table: Any, axis_name: Any) -> Value:
    return take_rows(np.array(table, np.int32), axis_index(axis_name))


def _gather(x: Value, axis_name: Any, groups: Groups = None) -> Value:
    """The values of this member's group, along a new first axis."""
    shape = get_aval(x).shape
    _group_size(axis_name, groups)
    for name in reversed(as_axis_names(axis_name)):
        x = on_axis(collectives.all_gather_p, name, x)
    x = reshape(x, (axis_size(axis_name), *shape))
    if groups is None:
        return x
    group_of = {member: group for group in groups for member in group}
    return take_rows(x, _own_entry([group_of[member] for member in sorted(group_of)], axis_name))


def _swap_rows(x: Value, axis_name: Any, groups: Groups) -> Value:
    """Row j of member i's result is row i of member j's `x`."""
    if groups is not None:
        place = {member: k for group in groups for k, member in enumerate(group)}
        own = _own_entry([place[member] for member in sorted(place)], axis_name)
        return take_rows(move_axis(_gather(x, axis_name, groups), 1, 0), own)
    names, shape = as_axis_names(axis_name), get_aval(x).shape
    x = reshape(x, (*map(axis_size, names), *shape[1:]))
    for axis, name in enumerate(names):
        x = move_axis(on_axis(collectives.all_to_all_p, name, move_axis(x, axis, 0)), 0, axis)
    return reshape(x, shape)


def _reduce(declared: Primitive, tree: Any, axis_name: Any, groups: Groups) -> Any:
    count = _group_size(axis_name, groups)

    def reduce(x: Value) -> Value:
        if declared is collectives.psum_p and type(x) in dtypes.PYTHON_SCALARS:
            return count * x  # So that psum(1, name) can serve as a size.
        if declared is collectives.psum_p and get_aval(x).dtype == dtypes.bool_:
            x = convert_element_type(x, dtypes.int32)
        if groups is not None:
            return REDUCERS[declared.name](_gather(x, axis_name, groups), (0,))
        for name in as_axis_names(axis_name):
            x = on_axis(declared, name, x)
        return x

    return tree_map(reduce, tree)


def psum(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """Sum a value over a named axis of `vmap`, `pmap` or `shard_map`.

    Args:
        x: An array, or a pytree of them.
        axis_name: The name of the axis, or a tuple of names.
        axis_index_groups: Lists of positions along the axis. If given, each group has its own sum.

    Returns:
        The sum, shaped like `x`, for every position along the axis.

    Examples:
        >>> jax.vmap(lambda x: x / lax.psum(x, "i"), axis_name="i")(jnp.array([1.0, 3.0]))
        Array([0.25, 0.75], dtype=float32)
    """
    return _reduce(collectives.psum_p, x, axis_name, axis_index_groups)


def pmean(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The mean of `x` over the members."""
    count = _group_size(axis_name, axis_index_groups)
    return tree_map(
        lambda total: total / count, psum(x, axis_name, axis_index_groups=axis_index_groups)
    )


def pmax(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The maximum of `x` over the members."""
    return _reduce(collectives.pmax_p, x, axis_name, axis_index_groups)


def pmin(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The minimum of `x` over the members."""
    return _reduce(collectives.pmin_p, x, axis_name, axis_index_groups)


def _merge_rows(x: Value, axis: int, tiled: bool) -> Value:
    """Make the first axis the axis `axis`, or if `tiled` the outer part of it."""
    axis = normalize_axis(axis, x.ndim - tiled)
    x = move_axis(x, 0, axis)
    return (
        reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))
        if tiled
        else x
    )


def _cut_rows(name: str, x: Value, axis: int, count: int, tiled: bool) -> Value:
    """The inverse of `_merge_rows`, for `count` rows."""
    x = to_array(x)
    axis = normalize_axis(axis, x.ndim)
    size = x.shape[axis]
    if size % count if tiled else size != count:
        relation = "divisible by" if tiled else "equal to"
        problem = (
            f"{name} needs the size of axis {axis}, {size}, "
            f"to be {relation} the number of members, {count}."
        )
        raise ValueError(explain(problem, "With tiled=True, any multiple of that number will do."))
    return move_axis(
        reshape(x, (*x.shape[:axis], count, size // count, *x.shape[axis + 1 :])) if tiled else x,
        axis,
        0,
    )


def all_gather(
    x: Any,
    axis_name: Any,
    *,
    axis_index_groups: Groups = None,
    axis: int = 0,
    tiled: bool = False,
    to: str = "varying",
) -> Any:
    """Every member's `x`, stacked along a new `axis`, or if `tiled` joined along an old one.

    With `to="invarying"`, the result's type says that all members have the same value.
    """
    require_choice("`to` of all_gather", to, ("varying", "invarying"))
    if to == "invarying" and axis_index_groups is not None:
        problem = "all_gather within groups gives each group another value, so it is not invarying."
        raise ValueError(explain(problem, "Leave out `to` or `axis_index_groups`."))

    def gather(leaf: Value) -> Value:
        rows = _gather(leaf, axis_name, axis_index_groups)
        return _merge_rows(_invariant(rows, axis_name) if to == "invarying" else rows, axis, tiled)

    return tree_map(gather, x)


def _invariant(x: Value, axis_name: Any) -> Value:
    """`x`, which all members agree on, with a type that says so: the sum of one member's."""
    names = [name for name in as_axis_names(axis_name) if name in get_aval(x).varying]
    if not names:
        return x
    # Adding -0.0 changes no float. Keys and booleans have no sum, so they go as integers.
    dtype = get_aval(x).dtype
    if dtype in (dtypes.key, dtypes.bool_):
        if dtype == dtypes.bool_:
            return convert_element_type(
                _invariant(convert_element_type(x, dtypes.uint8), names), dtype
            )
        return bitcast(_invariant(bitcast(x, dtypes.uint64), names), dtype)
    nothing = literal(-np.zeros((), dtype), dtype, get_aval(x).weak_type)
    return psum(select(eq(axis_index(tuple(names)), 0), x, nothing), tuple(names))


def psum_scatter(
    x: Any,
    axis_name: Any,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: Groups = None,
    tiled: bool = False,
) -> Any:
    """This member's row, or if `tiled` its block, of the sum of `x` over the members."""
    count = _group_size(axis_name, axis_index_groups)

    def scatter(leaf: Value) -> Value:
        rows = _cut_rows("psum_scatter", leaf, scatter_dimension, count, tiled)
        return reduce_sum(_swap_rows(rows, axis_name, axis_index_groups), (0,))

    return tree_map(scatter, x)


def all_to_all(
    x: Any,
    axis_name: Any,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: Groups = None,
    tiled: bool = False,
) -> Any:
    """Send the rows or blocks along `split_axis` one to each member, and join those that arrive."""
    count = _group_size(axis_name, axis_index_groups)

    def exchange(leaf: Value) -> Value:
        rows = _cut_rows("all_to_all", leaf, split_axis, count, tiled)
        return _merge_rows(_swap_rows(rows, axis_name, axis_index_groups), concat_axis, tiled)

    return tree_map(exchange, x)


def pswapaxes(x: Any, axis_name: Any, axis: int, *, axis_index_groups: Groups = None) -> Any:
    """Swap the named axis with the array's `axis`."""
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)


def ppermute(x: Any, axis_name: Any, perm: Sequence[tuple[int, int]]) -> Any:
    """Send `x` along each `(source, destination)` pair.

    A member that is sent nothing gets zeros.
    """
    size, names = axis_size(axis_name), as_axis_names(axis_name)
    pairs = [(int(source) % size, int(destination) % size) for source, destination in perm]
    senders = {destination: source for source, destination in pairs}
    if len({*senders.values()}) != len(pairs):
        problem = f"ppermute sources and destinations must be unique, got {pairs}."
        raise ValueError(explain(problem, "To send one value to many, use all_gather."))
    sources = tuple(senders.get(member, -1) for member in range(size))

    def send(leaf: Value) -> Value:
        if len(names) == 1:
            return on_axis(collectives.ppermute_p, names[0], leaf, sources=sources)
        return take_rows(_gather(leaf, names), _own_entry(sources, names))

    return tree_map(send, x)


def pshuffle(x: Any, axis_name: Any, perm: Sequence[int]) -> Any:
    """Member i gets the `x` of member `perm[i]`."""
    if sorted(perm) != list(range(axis_size(axis_name))):
        problem = f"`perm` does not represent a permutation: {perm}."
        raise ValueError(explain(problem, "List each member once, or use ppermute."))
    return ppermute(x, axis_name, [(source, member) for member, source in enumerate(perm)])


def pcast(x: Any, axis_name: Any, *, to: str) -> Any:
    """`x`, typed as varying over these axes of a checked `shard_map`. `to` must be "varying"."""
    if to != "varying":
        raise ValueError(explain(f"pcast cannot cast to {to!r}.", "The only choice is 'varying'."))
    names = frozenset(name for name in as_axis_names(axis_name) if find_axis(name).is_checked)
    return tree_map(lambda leaf: varying.pvary(leaf, names), x)
