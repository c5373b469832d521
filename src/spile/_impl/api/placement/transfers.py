"""Placing arrays on devices, and fetching them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from spile import _native
from spile._impl.api.arguments import leaf_names, spread_prefix, wraps
from spile._impl.base.dtypes import key
from spile._impl.base.pickling import Block
from spile._impl.base.placement import meshes
from spile._impl.base.placement.devices import Device, Space
from spile._impl.base.placement.layouts import Format
from spile._impl.base.placement.meshes import AxisType, Mesh, PartitionSpec
from spile._impl.base.placement.shardings import NamedSharding, Sharding, SingleDeviceSharding
from spile._impl.base.pytrees.leaves import tree_leaves, tree_map
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ops.convert import stage
from spile._impl.ops.placement import device_put_p
from spile._impl.trace.core import PartialArray, Value
from spile._impl.trace.eager import eager_trace
from spile._impl.trace.staging import handed_over
from spile._native import ArrayImpl, current_trace, flatten


def as_sharding(target: Any, user: str) -> Sharding | None:
    """A device as a sharding, and a PartitionSpec as one over the current mesh."""
    if isinstance(target, Format):
        return as_sharding(target.sharding, user)
    if isinstance(target, Device):
        return SingleDeviceSharding(target)
    if isinstance(target, NamedSharding) and not isinstance(target.mesh, Mesh):
        return None if target.mesh.empty else as_sharding(target.spec, user)
    if isinstance(target, PartitionSpec):
        if meshes.current_mesh.value is None:
            if not meshes.get_abstract_mesh().empty:
                return None  # There are no devices to name.
            problem = f"{user} requires a non-empty mesh in context if it is given a PartitionSpec."
            raise RuntimeError(explain(problem, "Use jax.set_mesh(mesh), or pass a NamedSharding."))
        return NamedSharding(meshes.current_mesh.value, target)
    if target is not None and not isinstance(target, Sharding):
        problem = (
            f"{user} only accepts None, a Sharding, a PartitionSpec or a Device, "
            f"and got {target!r:.200}."
        )
        raise ValueError(explain(problem, "Pass one of those, or a pytree of them."))
    return target


def _put(x: Any, targets: Any, user: str) -> Any:
    leaves, tree = flatten(x)
    leaves = list(map(handed_over, leaves))
    if targets is None and current_trace() is not eager_trace:
        return tree.unflatten(map(stage, leaves))
    shardings = [
        target.value if isinstance(target, Space) else as_sharding(target, user)
        for target in spread_prefix(targets, tree, f"{user} device")
    ]
    if any(isinstance(sharding, NamedSharding) for sharding in shardings):
        for leaf, name, sharding in zip(leaves, leaf_names("x", x), shardings, strict=True):
            if isinstance(sharding, Sharding):
                sharding.shard_shape(get_aval(leaf).shape, f"the argument {name}")
    return tree.unflatten(
        [
            device_put_p.bind(leaf, target=s, source=None)
            for leaf, s in zip(leaves, shardings, strict=True)
        ]
    )


def device_put(
    x: Any, device: Any = None, *, src: Any = None, donate: Any = False, may_alias: Any = None
) -> Any:
    """Turn the leaves of a pytree into arrays, and place them on a device.

    Args:
        x: An array, a NumPy array, a scalar, or a pytree of them.
        device: A device or a sharding, to which the result is committed. None leaves the choice
            open.
        src: Not needed, since each array knows where it lies.
        donate: Changes nothing. Arrays never change, so the result may share their memory.
        may_alias: Changes nothing, for the same reason.

    Returns:
        A pytree of arrays with the structure of `x`.

    Examples:
        >>> jax.device_put({"w": np.arange(3)})
        {'w': Array([0, 1, 2], dtype=int32)}
    """
    return _put(x, device, "device_put")


def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """`x`, labelled with these shardings, which the results that are computed from it inherit."""
    return _put(x, shardings, "with_sharding_constraint")


def reshard(xs: Any, out_shardings: Any) -> Any:
    """`xs`, labelled with these shardings."""
    return _put(xs, out_shardings, "reshard")


def _with_axis_type(kind: AxisType, axes: Any) -> Block:
    mesh = meshes.get_abstract_mesh()
    names = mesh.axis_names if axes is None else meshes.as_axis_names(axes)
    return meshes.use_abstract_mesh(mesh.update_axis_types(dict.fromkeys(names, kind)))


def auto_axes(f: Any = None, /, *, axes: Any = None, out_sharding: Any = None) -> Any:
    """`f`, run with these axes of the mesh automatic, and with its results resharded."""
    if f is None:
        return functools.partial(auto_axes, axes=axes, out_sharding=out_sharding)

    def automatic(*args: Any, out_sharding: Any = out_sharding, **kwargs: Any) -> Any:
        with _with_axis_type(AxisType.Auto, axes):
            results = f(*args, **kwargs)
        return reshard(results, out_sharding)

    return wraps(automatic, f)


def explicit_axes(f: Any = None, /, *, axes: Any = None, in_sharding: Any = None) -> Any:
    """`f`, run with these axes of the mesh explicit, and with its arguments resharded."""
    if f is None:
        return functools.partial(explicit_axes, axes=axes, in_sharding=in_sharding)

    def explicit(*args: Any, in_sharding: Any = in_sharding, **kwargs: Any) -> Any:
        with _with_axis_type(AxisType.Explicit, axes):
            return f(*reshard(args, in_sharding), **kwargs)

    return wraps(explicit, f)


def device_get(x: Any) -> Any:
    """Turn the arrays of a pytree into NumPy arrays.

    Args:
        x: An array, or a pytree of them. Typed random keys stay as they are.

    Returns:
        A pytree with the structure of `x`.

    Examples:
        >>> jax.device_get({"w": jnp.arange(3)})
        {'w': array([0, 1, 2], dtype=int32)}
    """

    def get(leaf: Any) -> Any:
        is_concrete = isinstance(leaf, (ArrayImpl, PartialArray))
        return np.asarray(leaf) if is_concrete and leaf.dtype is not key else leaf

    return tree_map(get, x)


def block_until_ready(x: Any) -> Any:
    """Wait until the arrays in `x` are computed, as a timing should.

    Unlike in JAX, a call on the CPU is over by the time it returns, so only accelerators need this.

    Args:
        x: An array, or a pytree of them.

    Returns:
        `x` itself.

    Examples:
        >>> jax.block_until_ready(jnp.arange(3) * 2)
        Array([0, 2, 4], dtype=int32)
    """
    for leaf in tree_leaves(x):
        if hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return x


def copy_to_host_async(x: Any) -> Any:
    """Start copying the arrays in `x` to the host, and return it."""
    for leaf in tree_leaves(x):
        if hasattr(leaf, "copy_to_host_async"):
            leaf.copy_to_host_async()
    return x


def _to_device(self: Value, device: Any, *, stream: None = None) -> Value:
    return device_put(self, device)


_native.Array.to_device = _to_device  # type: ignore[method-assign]
