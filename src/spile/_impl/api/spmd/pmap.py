"""`pmap`: like `vmap`, with a device for each member."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from spile._impl.api import stages
from spile._impl.api.arguments import (
    Argnums,
    CallArguments,
    Params,
    Result,
    as_positions,
    require_hashable,
    split_call,
    spread_prefix,
    wraps,
)
from spile._impl.api.jit import jit
from spile._impl.api.vmap import mapped_axes, require_axes
from spile._impl.base.placement.devices import Device, is_local
from spile._impl.base.placement.devices import devices as all_devices
from spile._impl.base.placement.meshes import Mesh, Split
from spile._impl.base.source import explain
from spile._impl.ir.avals import mapped_aval
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ops.parallel.launch import Region, devices_needed
from spile._impl.ops.parallel.shard_map import bind_region, inside, unsplit
from spile._impl.trace.basic import inserted, reshape
from spile._impl.trace.core import Value
from spile._impl.trace.eager import eager_trace
from spile._impl.transforms.batching import Axis
from spile._impl.transforms.forms import cached_form, call_jaxpr, stage
from spile._impl.transforms.tracing import require_callable, trace_function
from spile._native import PyTreeDef, current_trace, flatten


@cached_form
def _with_unit_axes(
    body: ClosedJaxpr, in_axes: tuple[Axis, ...], out_axes: tuple[Axis, ...]
) -> ClosedJaxpr:
    """A device's block has the mapped axis, with size 1, and a member of `pmap` does not."""

    def widened(shape: Sequence[Any], axis: Axis) -> Sequence[Any]:
        return shape if axis is None else inserted(shape, axis, 1)

    def run(*blocks: Value) -> list[Value]:
        results = call_jaxpr(body, *map(reshape, blocks, [aval.shape for aval in body.in_avals]))
        return list(
            map(reshape, results, map(widened, [aval.shape for aval in body.out_avals], out_axes))
        )

    return stage(
        run,
        [a.update(widened(a.shape, axis)) for a, axis in zip(body.in_avals, in_axes, strict=True)],
    ).jaxpr


@functools.lru_cache(maxsize=256)
def _pmap_mesh(devices: tuple[Device, ...], name: Hashable, size: int, copies: int) -> Mesh:
    """Each process of `devices` has `size` members. They keep the order of their first devices."""
    by_process: dict[int, list[Device]] = {}
    for device in devices:
        by_process.setdefault(device.process_index, []).append(device)
    fewest = min(map(len, by_process.values()), default=0)
    if size * copies > fewest or not size:
        nested = f" with {copies} for the maps inside each member" * (copies > 1)
        problem = (
            f"pmap over an axis of size {size}{nested} requires {size * copies} logical devices, "
            f"but {fewest} are available{' in a process' * (len(by_process) > 1)}."
        )
        raise ValueError(explain(problem, "Set the option jax_num_cpu_devices, or use vmap."))
    members = {
        own[k * copies]: own[k * copies : (k + 1) * copies]
        for own in by_process.values()
        for k in range(size)
    }
    grid = np.array([members[device] for device in devices if device in members], dtype=object)
    return Mesh(grid[:, 0], (name,)) if copies == 1 else Mesh(grid, (name, "<nested>"))


def _output_axes(out_axes: Any, tree: PyTreeDef, body: ClosedJaxpr) -> tuple[Axis, ...]:
    axes = list(zip(spread_prefix(out_axes, tree, "pmap out_axes"), body.out_avals, strict=True))
    if any(axis is not None and not -aval.ndim - 1 <= axis <= aval.ndim for axis, aval in axes):
        problem = f"pmap out_axes={out_axes} is out of bounds for the results {body.out_avals}."
        raise ValueError(explain(problem, "Count the mapped axis once."))
    return tuple(None if axis is None else axis % (aval.ndim + 1) for axis, aval in axes)


def pmap(
    fun: Callable[Params, Result],
    axis_name: Hashable | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: Argnums = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: Argnums = (),
) -> Callable[Params, Result]:
    """Like `vmap`, with each batch element compiled and run on a device of its own.

    Maps that are nested take the product of their sizes in devices. With several processes, each
    passes and gets its own elements, and collectives reach those of all.

    Args:
        fun: The function that each device runs.
        axis_name: A name for the mapped axis, by which collectives such as `lax.psum` know it.
        in_axes: The mapped axis of each argument, or None for a shared one, as in `vmap`.
        out_axes: Where the mapped axis goes in each result. None takes the first device's value.
        static_broadcasted_argnums: The positions of arguments that stay Python values, as in `jit`.
        devices: The devices to use. By default they are the first of `jax.devices()`.
        backend: The platform to run on, such as "cpu".
        axis_size: The size of the mapped axis, over all processes.
        donate_argnums: The positions of arguments that the call deletes.

    Returns:
        A function whose arguments and results have an axis with one entry for each device.

    Examples:
        >>> share = jax.pmap(lambda x: x / lax.psum(x, "i"), axis_name="i")
        >>> print(share(jnp.ones(jax.device_count())).sum())
        1.0
    """
    require_callable(fun, "the function of pmap")
    in_axes = tuple(in_axes) if type(in_axes) is list else in_axes
    require_axes("pmap", in_axes=in_axes, out_axes=out_axes)
    static, donated = as_positions(static_broadcasted_argnums), as_positions(donate_argnums)

    def trace(call: CallArguments, count: int) -> tuple[Region, list[Value], PyTreeDef]:
        require_hashable(fun, call.statics)
        avals, own_axes = call.avals(fun), in_axes
        if type(in_axes) is tuple and len(in_axes) == count:
            own_axes = tuple(in_axes[position] for position in call.dynamic_positions())
        available = tuple(all_devices(backend) if devices is None else devices)
        if any(axis.mesh is not None for axis in current_trace().axes):
            available = tuple(filter(is_local, available))  # An inner map stays in its process.
        processes = len({device.process_index for device in available}) or 1
        if axis_size is not None and axis_size % processes:
            problem = f"pmap cannot share axis_size={axis_size} among {processes} processes."
            raise ValueError(explain(problem, "Give the size over all processes, or leave it out."))
        own_size = axis_size and axis_size // processes
        axes, size = mapped_axes("pmap", fun, call, own_axes, own_size)
        name = f"<pmap {len(current_trace().axes)}>" if axis_name is None else axis_name
        with inside(_pmap_mesh(available, name, size, 1), (name,), False):
            members = [
                mapped_aval(size, axis, aval) for axis, aval in zip(axes, avals, strict=True)
            ]
            (body, consts), out_tree = trace_function(fun, call.tree, members, call.statics)
            placed = _output_axes(out_axes, out_tree, body)
            jaxpr = _with_unit_axes(body, (*[None] * len(consts), *axes), placed)

        def splits(avals: Sequence[Any], axes: Sequence[Axis]) -> tuple[Split, ...]:
            pairs = zip(map(unsplit, avals), axes, strict=True)
            return tuple(s if axis is None else inserted(s, axis, (name,)) for s, axis in pairs)

        mesh = _pmap_mesh(available, name, size, devices_needed(jaxpr))
        return (
            Region(
                jaxpr,
                mesh,
                (name,),
                splits(members, axes),
                splits(body.out_avals, placed),
                False,
                "pmap",
            ),
            consts,
            out_tree,
        )

    def mapped(*args: Any, **kwargs: Any) -> Any:
        call = split_call(args, kwargs, static)
        region, consts, out_tree = trace(call, len(args))
        results = bind_region(region, consts, call.leaves)
        if donated and current_trace() is eager_trace:
            given = flatten([args[position] for position in donated])[0]
            stages.delete_donated(given, list(range(len(given))))
        return out_tree.unflatten(results)

    def lower(*args: Any, **kwargs: Any) -> stages.Lowered:
        return jit(mapped, static_argnums=static).lower(*args, **kwargs)

    mapped.lower = lower  # type: ignore[attr-defined]
    return wraps(mapped, fun)
