"""Arrays from their parts and parts from arrays. With several processes, each has its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from spile import _native
from spile._impl.api.arguments import spread_prefix
from spile._impl.api.placement.transfers import device_put
from spile._impl.base.placement.devices import Device, is_local
from spile._impl.base.placement.divisions import Corner, Division, corner_of, divide
from spile._impl.base.placement.layouts import Format, Layout
from spile._impl.base.placement.shardings import (
    Sharding,
    SingleDeviceSharding,
    first_device,
    placed,
    placement,
    require_local_device,
    spelled_out,
)
from spile._impl.base.source import explain
from spile._impl.trace.core import PartialArray, Value, to_array
from spile._native import ArrayImpl, flatten


def make_array_from_callback(
    shape: Sequence[int], sharding: Sharding, data_callback: Callable[..., Any], dtype: Any = None
) -> Value:
    """An array whose part at each `index` of this process's devices is `data_callback(index)`."""
    indices = {corner_of(x): x for x in sharding.addressable_devices_indices_map(shape).values()}
    parts = {corner: data_callback(index) for corner, index in indices.items()}
    if dtype is not None:
        parts = {corner: np.asarray(x, dtype) for corner, x in parts.items()}
    return _joined(tuple(shape), sharding, parts)


def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Sharding, arrays: Sequence[Value], *, dtype: Any = None
) -> Value:
    """An array from its parts, of which each of this process's devices holds one."""
    if dtype is not None and any(x.dtype != dtype for x in arrays):
        problem = f"The parts have the dtypes {[x.dtype.name for x in arrays]}, and not {dtype}."
        raise ValueError(explain(problem, "Convert them, or leave dtype out."))
    indices = sharding.addressable_devices_indices_map(shape)
    holders = [first_device(x.sharding) for x in arrays]
    if len(holders) != len(indices) or set(holders) != set(indices):
        problem = (
            f"Expected one array on each of the devices {[*indices]}, and got arrays on {holders}."
        )
        raise ValueError(explain(problem, "Put each part on its device with jax.device_put."))
    _require_blocks(sharding.shard_shape(shape), [to_array(x) for x in arrays])
    corners = [corner_of(indices[device]) for device in holders]
    return _joined(tuple(shape), sharding, dict(zip(corners, arrays, strict=True)))


def make_array_from_process_local_data(
    sharding: Any, local_data: Any, global_shape: Any = None
) -> Any:
    """An array of which each process gives what its devices hold. Nothing is sent anywhere.

    Along each axis `local_data` has this process's blocks, in order, or else the whole of
    `global_shape`. Processes that hold the same block must give the same values. The arguments may
    be pytrees, the first and the last as prefixes.
    """
    leaves, tree = flatten(local_data)
    shardings = spread_prefix(sharding, tree, "make_array_from_process_local_data sharding")
    is_shape = lambda x: x is None or (type(x) in (tuple, list) and all(map(np.isscalar, x)))
    given, prefix = flatten(global_shape, is_shape)
    numbers = spread_prefix(prefix.unflatten(range(len(given))), tree, "global_shape")
    return tree.unflatten(map(_from_local_data, shardings, leaves, [given[k] for k in numbers]))


def _local_starts(division: Division) -> list[list[int]]:
    return [sorted(set(starts)) for starts in zip(*division.own, strict=True)]


def _local_index(division: Division, corner: Corner) -> list[Any]:
    """Where a block lies when those of this process are put side by side."""
    places = zip(_local_starts(division), corner, division.block, strict=True)
    return [slice(starts.index(at) * n, (starts.index(at) + 1) * n) for starts, at, n in places]


def _from_local_data(sharding: Sharding, data: Any, shape: Sequence[int] | None) -> Value:
    if not isinstance(sharding, Sharding):
        problem = f"make_array_from_process_local_data needs a Sharding, and got {sharding!r:.200}."
        raise TypeError(explain(problem, "Pass NamedSharding(mesh, spec) first."))
    require_local_device("make_array_from_process_local_data", sharding._mesh)
    data = to_array(data)
    counts = tuple(map(sharding._mesh.count, sharding._split(data.ndim)))
    unit = divide(sharding, counts)
    own = list(map(len, _local_starts(unit)))
    if shape is None:
        if len({tuple(len(set(x)) for x in zip(*corners)) for _, corners in unit.held}) > 1:
            problem = "The processes hold unequal parts, so the global shape cannot be told."
            raise ValueError(explain(problem, "Pass global_shape."))
        shape = [n // held * count for n, held, count in zip(data.shape, own, counts, strict=True)]
    shape = tuple(shape)
    expected = tuple(n // count * held for n, count, held in zip(shape, counts, own))
    if len(shape) != data.ndim or any(n not in x for n, *x in zip(data.shape, shape, expected)):
        problem = (
            f"The local data has the shape {data.shape}, and this process's devices hold "
            f"{expected} of an array of {shape}."
        )
        raise ValueError(explain(problem, "Give each of its devices an equal part."))
    division, parts = divide(sharding, shape), {}
    for corner in division.own:
        choices = zip(division.place(corner), _local_index(division, corner), data.shape, shape)
        index = [whole if n == size else local for whole, local, n, size in choices]
        parts[corner] = _native.adopt(data.aval.update(division.block), data._value[(*index, ...)])
    return _joined(shape, sharding, parts)


def _require_blocks(shape: Sequence[int], parts: Sequence[Value]) -> None:
    for x in parts:
        if not x.aval.matches(block := parts[0].aval.update(shape, weak_type=False)):
            problem = f"Expected each part to be {block}, and got {x.aval}."
            fix = "Give the parts one dtype, and the sharding's shard_shape."
            raise ValueError(explain(problem, fix))


def _joined(shape: tuple[int, ...], sharding: Sharding, parts: Mapping[Corner, Value]) -> Value:
    require_local_device("Making an array", sharding._mesh)
    division = divide(sharding, shape)
    blocks = [to_array(parts[corner]) for corner in division.own]
    _require_blocks(division.block, blocks)
    aval = blocks[0].aval.update(shape, weak_type=False)
    if division.is_partial:
        from spile._impl.ops.parallel.processes.divided import DividedArray

        stack = np.stack([x._value for x in blocks])
        return DividedArray(shape, sharding, _native.adopt(aval.update(stack.shape), stack))
    whole = np.empty(shape, aval.storage_dtype)
    for corner, x in zip(division.own, blocks, strict=True):
        whole[division.place(corner)] = x._value
    return device_put(_native.adopt(aval, whole), sharding)


def _block(x: Value, corner: Corner) -> np.ndarray:
    division = divide(x.sharding, x.shape)
    if type(x) is ArrayImpl:
        return x._value[(*division.place(corner), ...)]
    return x._stack._value[division.own.index(corner), ...]


def local_part(x: Value) -> Value:
    """This process's blocks, side by side."""
    division = divide(x.sharding, x.shape)
    shape = [len(starts) * n for starts, n in zip(_local_starts(division), division.block)]
    part = np.empty(shape, x.aval.storage_dtype)
    for corner in division.own:
        part[(*_local_index(division, corner), ...)] = _block(x, corner)
    return _native.adopt(x.aval.update(shape), part)


@dataclasses.dataclass(frozen=True)
class Shard:
    """One device's part of an array. Devices that hold the same part count up in `replica_id`.

    `data` is None if the device is another process's.
    """

    device: Device
    index: tuple[slice, ...]
    replica_id: int
    data: Value


def _global_shards(self: Value) -> list[Shard]:
    shards: list[Shard] = []
    for device, index in self.sharding.devices_indices_map(self.shape).items():
        data = None
        if device.is_accelerator:  # It holds the whole array.
            data = placed(self, self._placement)
        elif is_local(device):
            block = _block(self, corner_of(index))
            sharding = SingleDeviceSharding(device, memory_kind=self.sharding.memory_kind)
            data = _native.adopt(self.aval.update(block.shape), block)
            data = _native.place(data, placement(sharding, self.committed))
        shards.append(Shard(device, index, sum(shard.index == index for shard in shards), data))
    return shards


def _is_ready(self: Value) -> bool:
    buffer = getattr(self, "_remote", None)
    return buffer.is_ready() if buffer else self.block_until_ready() is self


def _shards(self: Value) -> list[Shard]:
    return [shard for shard in _global_shards(self) if is_local(shard.device)]


for _name, _attribute in {
    "sharding": property(lambda self: spelled_out(self._placement).sharding),
    "format": property(lambda self: Format(Layout(tuple(range(self.ndim)), ()), self.sharding)),
    "committed": property(lambda self: spelled_out(self._placement).committed),
    "device": property(
        lambda self: (
            first_device(self.sharding) if self.sharding.num_devices == 1 else self.sharding
        )
    ),
    "devices": lambda self: self.sharding.device_set,
    "addressable_shards": property(_shards),
    "global_shards": property(_global_shards),
    "addressable_data": lambda self, index: _shards(self)[index].data,
    "is_fully_addressable": property(lambda self: self.sharding.is_fully_addressable),
    "is_ready": _is_ready,
    "is_fully_replicated": property(lambda self: self.sharding.is_fully_replicated),
}.items():
    setattr(ArrayImpl, _name, _attribute)
    setattr(PartialArray, _name, _attribute)
