"""Which devices hold which parts of an array.

Devices share their process's memory, so an array is stored whole. Its sharding is a label,
which decides where callbacks run, what `addressable_shards` shows and which arrays may be mixed.
The exception is an array that processes divide among them: see ops/parallel/processes.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from spile import _native
from spile._impl.base.placement import meshes
from spile._impl.base.placement.devices import (
    DEFAULT_MEMORY,
    Device,
    current_device,
    is_local,
    local_device,
    require_memory_kind,
)
from spile._impl.base.placement.meshes import AbstractMesh, Mesh, PartitionSpec, Split
from spile._impl.base.source import explain


class Sharding:
    """The base of shardings. A single device is a mesh with no axes."""

    def __init__(self, mesh: Any, spec: PartitionSpec, memory_kind: str | None) -> None:
        self._mesh, self._spec = mesh, spec
        self.memory_kind = require_memory_kind(memory_kind or DEFAULT_MEMORY)

    @property
    def device_set(self) -> set[Device]:
        return set(self._mesh.flat_devices)

    @property
    def addressable_devices(self) -> set[Device]:
        return set(self._mesh.local_devices)

    @property
    def is_fully_addressable(self) -> bool:
        return all(map(is_local, self._mesh.flat_devices))

    @property
    def has_addressable_devices(self) -> bool:
        return any(map(is_local, self._mesh.flat_devices))

    @property
    def num_devices(self) -> int:
        return self._mesh.size

    @property
    def is_fully_replicated(self) -> bool:
        return all(self._mesh.count(meshes.as_axis_names(part)) == 1 for part in self._spec)

    @functools.cached_property
    def _accelerator(self) -> Device | None:
        """The plug-in's device that holds the array, if it is not the CPU's."""
        if not isinstance(self._mesh, Mesh) or not any(x.is_accelerator for x in self.device_set):
            return None
        if self.num_devices > 1:
            problem = (
                f"An array cannot be spread over {self.num_devices} devices with accelerators."
            )
            raise NotImplementedError(explain(problem, "Put it on one of them."))
        return first_device(self)

    def _split(self, ndim: int, label: str = "the array") -> Split:
        return meshes.split_of(label, self._spec, ndim)

    def _like(self, spec: PartitionSpec, memory_kind: str | None = None) -> Sharding:
        """Another sharding over the same devices."""
        raise NotImplementedError

    def with_memory_kind(self, kind: str) -> Sharding:
        return self._like(self._spec, kind)

    def shard_shape(self, global_shape: Sequence[int], label: str = "the array") -> tuple[int, ...]:
        return meshes.block_shape(
            label, global_shape, self._split(len(global_shape), label), self._mesh
        )

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, tuple[slice, ...]]:
        self.shard_shape(global_shape)
        mesh, split = self._mesh, self._split(len(global_shape))
        places = zip(mesh.flat_devices, meshes.positions(mesh, mesh.axis_names), strict=True)
        return {device: meshes.block_index(global_shape, split, mesh, at) for device, at in places}

    def addressable_devices_indices_map(
        self, global_shape: Sequence[int]
    ) -> dict[Device, tuple[slice, ...]]:
        return {d: at for d, at in self.devices_indices_map(global_shape).items() if is_local(d)}

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        """Whether both put the same parts of an array of this rank in the same memories."""
        shape = (self.num_devices * other.num_devices,) * ndim
        same_parts = self.devices_indices_map(shape) == other.devices_indices_map(shape)
        return same_parts and self.memory_kind == other.memory_kind

    def _key(self) -> tuple[Any, ...]:
        return type(self), self._mesh, self._spec, self.memory_kind

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sharding) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@functools.cache
def _mesh_of(device: Device) -> Mesh:
    return Mesh(device, ())


class SingleDeviceSharding(Sharding):
    """The whole array on one device."""

    def __init__(self, device: Device, *, memory_kind: str | None = None) -> None:
        super().__init__(_mesh_of(device), PartitionSpec(), memory_kind)

    def _like(self, spec: PartitionSpec, memory_kind: str | None = None) -> Sharding:
        return SingleDeviceSharding(first_device(self), memory_kind=memory_kind)

    def __repr__(self) -> str:
        return (
            f"SingleDeviceSharding(device={first_device(self)!r}, memory_kind={self.memory_kind})"
        )


class NamedSharding(Sharding):
    """An array divided over the axes of `mesh` as `spec` says, and repeated over the others."""

    def __init__(
        self, mesh: AbstractMesh, spec: PartitionSpec, *, memory_kind: str | None = None
    ) -> None:
        if not isinstance(mesh, AbstractMesh) or not isinstance(spec, PartitionSpec):
            problem = (
                "NamedSharding takes a Mesh and a PartitionSpec, "
                f"and got {mesh!r:.99} and {spec!r:.99}."
            )
            raise TypeError(explain(problem, "Write NamedSharding(mesh, P('x'))."))
        meshes.require_known_axes("The spec of a NamedSharding", spec, mesh.axis_names)
        super().__init__(mesh, spec, memory_kind)
        self.mesh, self.spec = mesh, spec

    def _like(self, spec: PartitionSpec, memory_kind: str | None = None) -> Sharding:
        return NamedSharding(self.mesh, spec, memory_kind=memory_kind)

    def update(self, **changes: Any) -> NamedSharding:
        own: dict[str, Any] = {
            "mesh": self.mesh,
            "spec": self.spec,
            "memory_kind": self.memory_kind,
        }
        return NamedSharding(**own | changes)

    def __repr__(self) -> str:
        return f"NamedSharding(mesh={self.mesh}, spec={self.spec}, memory_kind={self.memory_kind})"


def first_device(sharding: Sharding) -> Device:
    """One of this process's, if the sharding has any."""
    devices = sharding._mesh.flat_devices
    return next(filter(is_local, devices), devices[0])


def require_local_device(user: str, mesh: Mesh) -> None:
    if not any(map(is_local, mesh.flat_devices)):
        problem = f"{user} got only devices of other processes: {mesh.flat_devices}."
        raise ValueError(explain(problem, "Use jax.local_devices(), or a mesh that has some."))


class Placement(NamedTuple):
    """Where an array lies. One that is not committed follows the default device when it is used."""

    sharding: Sharding
    committed: bool


@functools.lru_cache(maxsize=4096)
def placement(sharding: Sharding, committed: bool) -> Placement | None:
    """The `_placement` of an array: equal ones are one object, and the usual one is None."""
    is_usual = not committed and sharding == SingleDeviceSharding(local_device(0))
    return None if is_usual else Placement(sharding, committed)


def spelled_out(where: Placement | None) -> Placement:
    return where or Placement(SingleDeviceSharding(local_device(0)), False)


def default_placement() -> Placement | None:
    return placement(SingleDeviceSharding(current_device()), False)


def placed(x: Any, where: Placement | None, copy: bool = False) -> Any:
    """The same elements at `where`. Among the CPU's devices they are copied only if asked."""
    if where is not None and (accelerator := where.sharding._accelerator):
        return accelerator.hold(x, where)
    return _native.place(x, where, copy)


def common_home(name: str, operands: Sequence[Placement | None]) -> Placement | None:
    """Replicated over the devices to which operands are committed. None if none is."""
    committed = [where.sharding for where in operands if where and where.committed]
    for other in committed[1:]:
        if other._mesh.flat_devices != committed[0]._mesh.flat_devices:
            first, second = (
                [str(x._accelerator)] if x._accelerator else x._mesh.device_ids.ravel().tolist()
                for x in (committed[0], other)
            )
            problem = (
                f"Received incompatible devices for {name}: "
                f"one argument is on the devices {first} and another on {second}."
            )
            raise ValueError(explain(problem, "Move one with jax.device_put."))
    return placement(committed[0]._like(PartitionSpec()), True) if committed else None


def inherited(
    shape: Sequence[Any], operands: Sequence[tuple[Sequence[Any], Placement | None]]
) -> Placement | None:
    """A result is divided like the first divided operand that has its shape, if there is one."""
    for own, where in operands:
        if where and own == shape and not where.sharding.is_fully_replicated:
            return placement(where.sharding.with_memory_kind(DEFAULT_MEMORY), True)
    return None
