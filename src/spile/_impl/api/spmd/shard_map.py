"""`shard_map`: each device of a mesh runs a function on its blocks of the arguments."""

from __future__ import annotations

import enum
import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from spile._impl.api.arguments import (
    Function,
    leaf_names,
    split_call,
    spread_prefix,
    wraps,
)
from spile._impl.base.placement import meshes
from spile._impl.base.placement.meshes import AxisNames, Mesh, PartitionSpec, Split
from spile._impl.base.pytrees.leaves import broadcast_prefix, tree_map
from spile._impl.base.source import explain
from spile._impl.ops.parallel.launch import Region
from spile._impl.ops.parallel.shard_map import bind_region, inside, varying_under
from spile._impl.transforms.state import ByValue, positions_of_mutable
from spile._impl.transforms.tracing import function_name, require_callable, trace_function
from spile._native import PyTreeDef, current_trace


class _Inferred(enum.Enum):
    Infer = enum.auto()


_INFERRED = _Inferred.Infer


def _require_given(function: str, parameter: str, value: Any) -> None:
    """An array's label is often a guess, and another split would give other numbers."""
    if value is _INFERRED:
        problem = f"{function} cannot infer {parameter}, since types have no sharding here."
        raise TypeError(explain(problem, f"Pass {parameter}, as the arguments are sharded."))


def _splits(
    label: str,
    specs: Any,
    tree: PyTreeDef,
    names: Sequence[str],
    ranks: Iterable[int],
    manual: AxisNames,
) -> tuple[Split, ...]:
    splits = []
    for spec, name, rank in zip(
        spread_prefix(specs, tree, f"shard_map {label}"), names, ranks, strict=True
    ):
        spec = PartitionSpec() if spec is None else spec
        if not isinstance(spec, PartitionSpec):
            problem = f"shard_map {label} must be a pytree of PartitionSpec, and has {spec!r:.200}."
            raise TypeError(explain(problem, "Write P('x') or P()."))
        if spec.unreduced:
            problem = f"shard_map {label} is {spec}, and no array here is unreduced."
            raise NotImplementedError(explain(problem, "Leave them out, and use psum inside."))
        meshes.require_known_axes(f"The shard_map {label} of {name}", spec, manual)
        splits.append(meshes.split_of(name, spec, rank))
    return tuple(splits)


def _mesh_and_axes(mesh: Any, axis_names: Iterable[Hashable]) -> tuple[Mesh, AxisNames]:
    enclosing = [axis for axis in current_trace().axes if axis.mesh is not None]
    if not isinstance(mesh, Mesh):
        known = enclosing[-1].mesh if enclosing else meshes.current_mesh.value
        if known is None or mesh not in (None, known.abstract_mesh):
            problem = f"shard_map needs a mesh of devices, and got {mesh!r:.200}."
            raise ValueError(explain(problem, "Pass mesh=, or call it under jax.set_mesh."))
        mesh = known
    free = [
        name
        for name in mesh.axis_names
        if not any(a.name == name and a.mesh == mesh for a in enclosing)
    ]
    if not set(axis_names) <= set(free):
        problem = (
            f"shard_map got axis_names={axis_names}, and the free axes of its mesh are {free}."
        )
        raise ValueError(explain(problem, "Name only those."))
    return mesh, tuple(name for name in free if not axis_names or name in axis_names)


def shard_map(
    f: Function | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = _INFERRED,
    mesh: Mesh | None = None,
    axis_names: Iterable[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Function:
    """Run `f` on each device of a mesh, with that device's block of each argument.

    Args:
        f: A function of blocks, which may call collectives such as `lax.psum`. Without it,
            `shard_map` returns a decorator.
        out_specs: A `PartitionSpec` for each result, which says how its blocks are joined. Leaving
            a mesh axis out promises that the devices along it agree.
        in_specs: A `PartitionSpec` for each argument, which names the mesh axis that divides each
            of its axes.
        mesh: The devices. By default it is the mesh of `jax.set_mesh`.
        axis_names: The mesh axes that `f` sees, by default all.
        check_vma: Whether to prove the promise of `out_specs` from the types.

    Returns:
        A function of whole arrays.

    Examples:
        >>> mesh = jax.sharding.Mesh(jax.devices(), ("i",))
        >>> @jax.shard_map(mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P())
        ... def mean(block):
        ...     return lax.pmean(block.mean(), "i")
        >>> print(mean(jnp.full(4 * mesh.size, 3.0)))
        3.0
    """
    if f is None:
        return functools.partial(shard_map, **{k: v for k, v in locals().items() if k != "f"})
    require_callable(f, "the function of shard_map")
    _require_given("shard_map", "in_specs", in_specs)
    in_specs, checked = tuple(in_specs) if type(in_specs) is list else in_specs, bool(check_vma)

    def mapped(*args: Any) -> Any:
        (grid, manual), call = _mesh_and_axes(mesh, axis_names), split_call(args, {})
        if positions := positions_of_mutable(call.leaves):
            references = ByValue(call.leaves, positions)

            def by_value(*values: Any) -> Any:
                return references.call(lambda xs: f(*call.tree.unflatten(xs)[0]), values)

            specs = broadcast_prefix(
                in_specs, args, is_leaf=lambda x: x is None or isinstance(x, meshes.PartitionSpec)
            )
            both = out_specs, [specs[k] for k in positions]
            options: Any = {"mesh": mesh, "axis_names": axis_names, "check_vma": check_vma}
            pure = shard_map(by_value, in_specs=tuple(specs), out_specs=both, **options)
            result, finals = pure(*references.leaves)
            references.finish(finals)
            return result
        avals, names = call.avals(f), call.leaf_names(f)
        in_splits = _splits(
            "in_specs", in_specs, call.tree.children()[0], names, [a.ndim for a in avals], manual
        )
        blocks = [
            aval.update(
                meshes.block_shape(f"the argument {name}", aval.shape, split, grid),
                varying=aval.varying | varying_under(split, checked),
            )
            for aval, name, split in zip(avals, names, in_splits, strict=True)
        ]
        with inside(grid, manual, checked):
            (jaxpr, consts), out_tree = trace_function(f, call.tree, blocks, call.statics)
        names = leaf_names("result", out_tree.unflatten(jaxpr.out_avals))
        out_splits = _splits(
            "out_specs", out_specs, out_tree, names, [a.ndim for a in jaxpr.out_avals], manual
        )
        region = Region(jaxpr, grid, manual, in_splits, out_splits, checked, "shard_map")
        for aval, name, split in zip(jaxpr.out_avals, names, out_splits, strict=True):
            if surplus := [axis for axis in region.unmentioned(split) if axis in aval.varying]:
                problem = (
                    f"shard_map of {function_name(f)} was given out_specs which "
                    "require replication "
                    f"of {name} over the mesh axes {surplus}, where it may vary."
                )
                raise ValueError(
                    explain(problem, "Name them in the spec, use psum, or pass check_vma=False.")
                )
        return out_tree.unflatten(bind_region(region, consts, call.leaves))

    return wraps(mapped, f)


def smap(
    f: Function | None = None, /, *, in_axes: Any = _INFERRED, out_axes: Any, axis_name: Hashable
) -> Function:
    """`shard_map` over one axis of the current mesh, with axes given as `vmap` takes them."""
    if f is None:
        return functools.partial(smap, in_axes=in_axes, out_axes=out_axes, axis_name=axis_name)
    _require_given("smap", "in_axes", in_axes)

    def spec(axis: int | None) -> PartitionSpec:
        if axis is not None and axis < 0:
            raise ValueError(explain(f"smap got the axis {axis}.", "Count from the first axis."))
        return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, axis_name)

    in_specs, out_specs = (
        tree_map(spec, x, is_leaf=lambda x: x is None) for x in (in_axes, out_axes)
    )
    return shard_map(f, in_specs=in_specs, out_specs=out_specs, axis_names={axis_name})
