"""Placing arrays on devices, and asking them where they lie."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spile import _native
from spile._impl.api.arguments import leaf_names, spread_prefix, wraps
from spile._impl.base import meshes
from spile._impl.base.devices import Device, Space, devices
from spile._impl.base.dtypes import key
from spile._impl.base.layouts import Format, Layout
from spile._impl.base.meshes import Mesh, PartitionSpec
from spile._impl.base.shardings import (
    NamedSharding,
    Sharding,
    SingleDeviceSharding,
    first_device,
    placement,
    spelled_out,
)
from spile._impl.base.source import explain
from spile._impl.base.tree import tree_leaves, tree_map
from spile._impl.ir.avals import get_aval
from spile._impl.ops.calls.placement import device_put_p
from spile._impl.ops.convert import stage
from spile._impl.trace.core import Value, eager_trace, to_array
from spile._native import ArrayImpl, current_trace, flatten


def local_devices(process_index: int | None = None, backend: str | None = None) -> list[Device]:
    """The devices of this process, which are all there are."""
    if process_index not in (None, 0):
        raise ValueError(
            explain(f"Unknown process_index {process_index}.", "There is only process 0.")
        )
    return devices(backend)


def device_count(backend: str | None = None) -> int:
    return len(devices(backend))


def process_index(backend: str | None = None) -> int:
    return devices(backend)[0].process_index


def process_count(backend: str | None = None) -> int:
    return len({device.process_index for device in devices(backend)})


def process_indices(backend: str | None = None) -> list[int]:
    return list(range(process_count(backend)))


def default_backend() -> str:
    return Device.platform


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


def device_put(x: Any, device: Any = None, *, donate: Any = False, may_alias: Any = None) -> Any:
    """The leaves of `x` as arrays, committed to `device` if that is a device or a sharding.

    Arrays never change, so the result shares their memory whatever `donate` and `may_alias` say.
    """
    return _put(x, device, "device_put")


def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """`x`, labelled with these shardings, which the results that are computed from it inherit."""
    return _put(x, shardings, "with_sharding_constraint")


def reshard(xs: Any, out_shardings: Any) -> Any:
    """`xs`, labelled with these shardings. Their types do not show it, as they do in JAX."""
    return _put(xs, out_shardings, "reshard")


def auto_axes(f: Any = None, /, *, axes: Any = None, out_sharding: Any = None) -> Any:
    """`f`, with its results resharded. Every mesh axis is automatic already."""
    if f is None:
        return functools.partial(auto_axes, axes=axes, out_sharding=out_sharding)

    def resharded(*args: Any, out_sharding: Any = out_sharding, **kwargs: Any) -> Any:
        return reshard(f(*args, **kwargs), out_sharding)

    return wraps(resharded, f)


def device_get(x: Any) -> Any:
    """`x` with NumPy arrays in place of its arrays. Typed keys stay as they are."""

    def get(leaf: Any) -> Any:
        return np.asarray(leaf) if type(leaf) is ArrayImpl and leaf.dtype is not key else leaf

    return tree_map(get, x)


def block_until_ready(x: Any) -> Any:
    """Wait for the arrays in `x`, and return it. A CPU call is over by the time it returns."""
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


def make_array_from_callback(
    shape: Sequence[int], sharding: Sharding, data_callback: Callable[..., Any], dtype: Any = None
) -> Value:
    """An array whose part at each `index` of the sharding is `data_callback(index)`."""
    indices = list(
        {str(index): index for index in sharding.devices_indices_map(shape).values()}.values()
    )
    parts = [data_callback(index) for index in indices]
    return _joined(
        shape, sharding, indices, parts if dtype is None else [np.asarray(x, dtype) for x in parts]
    )


def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Sharding, arrays: Sequence[Value]
) -> Value:
    """An array from its parts, of which each device of the sharding holds one."""
    indices, holders = (
        sharding.devices_indices_map(shape),
        [first_device(x.sharding) for x in arrays],
    )
    if len(holders) != len(indices) or set(holders) != set(indices):
        problem = (
            f"Expected one array on each of the devices {[*indices]}, and got arrays on {holders}."
        )
        raise ValueError(explain(problem, "Put each part on its device with jax.device_put."))
    return _joined(shape, sharding, [indices[device] for device in holders], arrays)


def _joined(
    shape: Sequence[int], sharding: Sharding, indices: Sequence[Any], parts: Sequence[Value]
) -> Value:
    parts = [to_array(x) for x in parts]
    block = parts[0].aval.update(sharding.shard_shape(shape), weak_type=False)
    whole = np.empty(shape, block.storage_dtype)
    for index, x in zip(indices, parts, strict=True):
        if not x.aval.matches(block):
            problem = f"Expected each part to be {block}, and got {x.aval}."
            raise ValueError(
                explain(problem, "Give the parts one dtype, and the sharding's shard_shape.")
            )
        whole[index] = x._value
    return device_put(_native.adopt(block.update(shape), whole), sharding)


@dataclasses.dataclass(frozen=True)
class Shard:
    """One device's part of an array. Devices that hold the same part count up in `replica_id`."""

    device: Device
    index: tuple[slice, ...]
    replica_id: int
    data: Value


def _to_device(self: Value, device: Any, *, stream: None = None) -> Value:
    return device_put(self, device)


def _sharding(self: Value) -> Sharding:
    return spelled_out(self._placement).sharding


def _shards(self: Value) -> list[Shard]:
    shards: list[Shard] = []
    for device, index in self.sharding.devices_indices_map(self.shape).items():
        block = self._value[(*index, ...)]
        where = placement(
            SingleDeviceSharding(device, memory_kind=self.sharding.memory_kind), self.committed
        )
        data = _native.place(_native.adopt(self.aval.update(block.shape), block), where)
        shards.append(Shard(device, index, sum(shard.index == index for shard in shards), data))
    return shards


for _name, _attribute in {
    "sharding": property(_sharding),
    "format": property(lambda self: Format(Layout(tuple(range(self.ndim)), ()), self.sharding)),
    "committed": property(lambda self: spelled_out(self._placement).committed),
    "device": property(
        lambda self: (
            first_device(self.sharding) if self.sharding.num_devices == 1 else self.sharding
        )
    ),
    "devices": lambda self: self.sharding.device_set,
    "addressable_shards": property(_shards),
    "global_shards": property(_shards),
    "addressable_data": lambda self, index: _shards(self)[index].data,
    "is_fully_addressable": True,
    "is_ready": lambda self: self.block_until_ready() is self,
    "is_fully_replicated": property(lambda self: self.sharding.is_fully_replicated),
}.items():
    setattr(ArrayImpl, _name, _attribute)
_native.Array.to_device = _to_device  # type: ignore[attr-defined]
