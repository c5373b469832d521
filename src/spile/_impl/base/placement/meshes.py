"""Grids of devices with named axes, and how the axes of an array are spread over them."""

from __future__ import annotations

import collections
import enum
import functools
import math
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from spile._impl.base import config
from spile._impl.base.pickling import Block
from spile._impl.base.placement.devices import Device, is_local
from spile._impl.base.placement.devices import devices as all_devices
from spile._impl.base.renaming import renamed
from spile._impl.base.source import explain
from spile._native import current_trace

AxisNames = tuple[Hashable, ...]
Split = tuple[AxisNames, ...]  # For each axis of an array, the mesh axes that it is divided over.


class _Open(enum.Enum):
    UNCONSTRAINED = enum.auto()

    def __repr__(self) -> str:
        return self.name


def as_axis_names(names: Any) -> AxisNames:
    if names is None or names is _Open.UNCONSTRAINED:
        return ()
    return tuple(names) if isinstance(names, (tuple, list)) else (names,)


class PartitionSpec:
    """For each leading axis of an array: None, or the mesh axis or axes that it is divided over.

    An array always holds its whole value, so `reduced` and `unreduced` axes are only labels.
    """

    __slots__ = ("__dict__", "_parts")
    UNCONSTRAINED = _Open.UNCONSTRAINED  # Leaves an axis to the compiler, which keeps it whole.

    reduced: frozenset[Hashable] = frozenset()
    unreduced = reduced

    def __init__(self, *parts: Any, reduced: Any = (), unreduced: Any = ()) -> None:
        if reduced or unreduced:
            self.reduced, self.unreduced = frozenset(reduced), frozenset(unreduced)
        groups = (tuple(part) if isinstance(part, (tuple, list)) else (part,) for part in parts)
        self._parts = tuple(names[0] if len(names) == 1 else names or None for names in groups)

    @property
    def partitions(self) -> tuple[Any, ...]:
        return self._parts

    def update(self, partitions: Sequence[Any] | None = None, **axes: Any) -> PartitionSpec:
        return PartitionSpec(*(self if partitions is None else partitions), **vars(self) | axes)

    @renamed("self", "value")
    def index(self, part: Any) -> int:
        return self._parts.index(PartitionSpec(part)[0])

    @renamed("self", "value")
    def count(self, part: Any) -> int:
        return self._parts.count(PartitionSpec(part)[0])

    def __add__(self, other: Sequence[Any]) -> PartitionSpec:
        return PartitionSpec(*self, *other)

    def __radd__(self, other: Sequence[Any]) -> PartitionSpec:
        return PartitionSpec(*other, *self)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: Any) -> Any:
        return self._parts[index]

    def __eq__(self, other: object) -> bool:
        other = PartitionSpec(*other) if isinstance(other, tuple) else other
        return isinstance(other, PartitionSpec) and (self._parts, vars(self)) == (
            other._parts,
            vars(other),
        )

    def __hash__(self) -> int:
        return hash(self._parts)

    def __repr__(self) -> str:
        labels = [f"{name}={set(axes)}" for name, axes in vars(self).items() if axes]
        return f"P({', '.join([*map(repr, self), *labels])})" if labels else f"P{self._parts}"


def spec_of(split: Split) -> PartitionSpec:
    """The shortest spec that means `split`."""
    last = max((axis for axis, names in enumerate(split) if names), default=-1)
    return PartitionSpec(*split[: last + 1])


class AxisType(enum.Enum):
    """Who decides how a mesh axis is used: the compiler, the types of arrays, or `shard_map`.

    Devices share memory, so the first two compute alike.
    """

    Auto = enum.auto()
    Explicit = enum.auto()
    Manual = enum.auto()

    def __repr__(self) -> str:
        return self.name


class AbstractDevice(NamedTuple):
    """The kind of device that an abstract mesh stands for."""

    device_kind: str
    num_cores: int | None
    platform: str


class AbstractMesh:
    """The names, sizes and types of a mesh's axes. Meshes that differ only in types are equal."""

    abstract_device: AbstractDevice | None = None
    explicit_axes: AxisNames = ()
    manual_axes: AxisNames = ()
    are_all_axes_explicit = are_all_axes_manual = False

    def __init__(
        self,
        axis_sizes: Sequence[int],
        axis_names: Any,
        axis_types: Any = None,
        *,
        abstract_device: AbstractDevice | None = None,
    ) -> None:
        self.abstract_device = abstract_device
        self.axis_sizes, self.axis_names = tuple(axis_sizes), as_axis_names(axis_names)
        if not len(set(self.axis_names)) == len(self.axis_names) == len(self.axis_sizes):
            problem = (
                f"A mesh of shape {self.axis_sizes} cannot have the axis names {self.axis_names}."
            )
            raise ValueError(explain(problem, "Give each of its axes a name of its own."))
        types = self.axis_types = as_axis_names(axis_types) or (AxisType.Auto,) * len(
            self.axis_names
        )
        if len(types) != len(self.axis_names) or not all(type(x) is AxisType for x in types):
            problem = f"A mesh with the axes {self.axis_names} cannot have the types {axis_types}."
            raise ValueError(explain(problem, "Give one jax.sharding.AxisType for each axis."))
        self.auto_axes, self.explicit_axes, self.manual_axes = (
            tuple(name for name, own in zip(self.axis_names, types) if own is kind)
            for kind in AxisType
        )
        self.are_all_axes_auto, self.are_all_axes_explicit, self.are_all_axes_manual = (
            set(types) == {kind} for kind in AxisType
        )
        self.shape = collections.OrderedDict(zip(self.axis_names, self.axis_sizes, strict=True))
        self.size, self.empty = math.prod(self.axis_sizes), not self.axis_names
        self.shape_tuple = tuple(self.shape.items())
        self._key: tuple[Any, ...] = self.axis_sizes, self.axis_names

    @property
    def abstract_mesh(self) -> AbstractMesh:
        return AbstractMesh.update(self)

    def update(
        self, axis_sizes: Any = None, axis_names: Any = None, axis_types: Any = None, **options: Any
    ) -> AbstractMesh:
        """An abstract mesh with these changes."""
        names = as_axis_names(axis_names) or self.axis_names
        types = axis_types or (self.axis_types if len(names) == len(self.axis_names) else None)
        options = {"abstract_device": self.abstract_device} | options
        return AbstractMesh(axis_sizes or self.axis_sizes, names, types, **options)

    def update_axis_types(self, name_to_type: dict[Hashable, AxisType]) -> AbstractMesh:
        """An abstract mesh in which these axes have other types."""
        types = tuple(map(name_to_type.get, self.axis_names, self.axis_types))
        return AbstractMesh.update(self, axis_types=types)

    def count(self, names: AxisNames) -> int:
        return math.prod(self.shape[name] for name in names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AbstractMesh) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        axes = ", ".join(f"{name!r}: {size}" for name, size in self.shape.items())
        return f"{type(self).__name__}({axes})"


class Mesh(AbstractMesh):
    """An array of devices whose axes have names. In a `with` block it is the current mesh."""

    def __init__(self, devices: Any, axis_names: Any, axis_types: Any = None) -> None:
        self.devices = np.array(devices, dtype=object)
        self.devices.flags.writeable = False
        self.flat_devices: list[Device] = list(self.devices.flat)
        if (
            not all(isinstance(d, Device) for d in self.flat_devices)
            or not 0 < len({*self.flat_devices}) == self.devices.size
        ):
            problem = f"A mesh needs distinct devices, and got {self.flat_devices}."
            raise ValueError(explain(problem, "Reshape np.array(jax.devices()), or use make_mesh."))
        super().__init__(self.devices.shape, axis_names, axis_types)
        self._key = (*self._key, *self.flat_devices)

    def update(self, devices: Any = None, axis_names: Any = None, axis_types: Any = None) -> Mesh:  # type: ignore[override]
        names = self.axis_names if axis_names is None else as_axis_names(axis_names)
        axis_types = axis_types or (self.axis_types if len(names) == len(self.axis_names) else None)
        return Mesh(self.devices if devices is None else devices, names, axis_types)

    @property
    def local_devices(self) -> list[Device]:
        return list(filter(is_local, self.flat_devices))

    @functools.cached_property
    def is_multi_process(self) -> bool:
        return len({device.process_index for device in self.flat_devices}) > 1

    @functools.cached_property
    def local_mesh(self) -> Mesh:
        """The part of the grid that is this process's."""
        own = np.reshape(list(map(is_local, self.flat_devices)), self.axis_sizes)
        part = self.devices[np.ix_(*map(np.unique, own.nonzero()))] if own.ndim else self.devices
        if not own.any() or part.size != own.sum():
            problem = f"The devices of this process are not a box in the mesh {self.device_ids}."
            raise ValueError(explain(problem, "Give each process a block of rows and columns."))
        return Mesh(part, self.axis_names, self.axis_types)

    @property
    def device_ids(self) -> np.ndarray:
        return np.reshape([device.id for device in self.flat_devices], self.axis_sizes)

    def __enter__(self) -> Mesh:
        chosen = {"spile_mesh": self, "spile_abstract_mesh": _abstract_mesh.check(self)}
        _entered.stack.append(config.overriding(chosen))
        _entered.stack[-1].__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.stack.pop().__exit__(None, None, None)


class _Entered(threading.local):
    def __init__(self) -> None:
        self.stack: list[Any] = []


_entered = _Entered()


def _checked_mesh(mesh: Any) -> Mesh | None:
    if mesh is not None and not isinstance(mesh, Mesh):
        raise ValueError(explain(f"Expected a Mesh, and got {mesh!r:.200}.", "Use jax.make_mesh."))
    return mesh


current_mesh = config.define("spile_mesh", None, _checked_mesh)


def _with_types(mesh: Any) -> tuple[AbstractMesh, AxisNames] | None:
    """Settings are compared, and a mesh's equality leaves its types out."""
    if mesh is not None and not isinstance(mesh, AbstractMesh):
        problem = f"Expected an AbstractMesh, and got {mesh!r:.200}."
        raise ValueError(explain(problem, "Pass mesh.abstract_mesh."))
    return None if mesh is None else (mesh, mesh.axis_types)


_abstract_mesh = config.define("spile_abstract_mesh", None, _with_types)


def get_abstract_mesh() -> AbstractMesh:
    """The axes of the current mesh. Those of an enclosing `shard_map` are manual."""
    enclosing = [axis for axis in current_trace().axes if axis.mesh is not None]
    mesh = enclosing[-1].mesh if enclosing else (_abstract_mesh.value or [AbstractMesh((), ())])[0]
    return mesh.update_axis_types({axis.name: AxisType.Manual for axis in enclosing})


def use_abstract_mesh(mesh: AbstractMesh) -> Block:
    """For a `with` block, in which `get_abstract_mesh` gives this mesh."""
    return _abstract_mesh(mesh)


def get_mesh() -> AbstractMesh:
    """The current mesh. If there is none, one without axes or devices."""
    return current_mesh.value or AbstractMesh((), ())


class set_mesh:
    """Make `mesh` the current one. In a `with` statement, the one before comes back afterwards."""

    def __init__(self, mesh: Mesh | None) -> None:
        self._before = {x.name: x.value for x in (current_mesh, _abstract_mesh)}
        config.override(
            spile_mesh=_checked_mesh(mesh), spile_abstract_mesh=_abstract_mesh.check(mesh)
        )

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        config.override(**self._before)


@renamed("axis_shapes")
def make_mesh(
    axis_sizes: Sequence[int],
    axis_names: Sequence[str],
    axis_types: Any = None,
    *,
    devices: Sequence[Device] | None = None,
) -> Mesh:
    """A mesh of the first of `devices`, which are all of them by default. Its axes are explicit."""
    axis_types = axis_types or (AxisType.Explicit,) * len(as_axis_names(axis_names))
    available, count = list(all_devices() if devices is None else devices), math.prod(axis_sizes)
    if count > len(available):
        problem = (
            f"Number of devices {len(available)} must be >= the product of mesh_shape "
            f"{tuple(axis_sizes)}."
        )
        raise ValueError(
            explain(problem, f"Call jax.config.update('jax_num_cpu_devices', {count}).")
        )
    return Mesh(
        np.array(available[:count], dtype=object).reshape(axis_sizes), axis_names, axis_types
    )


def require_known_axes(label: str, spec: PartitionSpec, known: AxisNames) -> None:
    used = [name for part in spec for name in as_axis_names(part)]
    if len(set(used)) != len(used) or not set(used) <= set(known):
        problem = f"{label} is {spec}, and must name each of the mesh axes {known} at most once."
        raise ValueError(explain(problem, "Correct the PartitionSpec."))


def split_of(label: str, spec: PartitionSpec, ndim: int) -> Split:
    if len(spec) > ndim:
        problem = f"The spec {spec} is too long for {label}, which has rank {ndim}."
        raise ValueError(explain(problem, "Give it at most one entry for each axis."))
    return tuple(map(as_axis_names, spec)) + ((),) * (ndim - len(spec))


def block_shape(
    label: str, shape: Sequence[Any], split: Split, mesh: AbstractMesh
) -> tuple[Any, ...]:
    """The shape of one device's part."""
    for axis, (size, names) in enumerate(zip(shape, split, strict=True)):
        if size % mesh.count(names) != 0:
            problem = (
                f"Axis {axis} of {label} has size {size}, which is not evenly divisible by "
                f"{mesh.count(names)}, the size of the mesh axis {' and '.join(map(repr, names))}."
            )
            raise ValueError(explain(problem, "Pad the array, or change the mesh or the spec."))
    return tuple(size // mesh.count(names) for size, names in zip(shape, split, strict=True))


def block_index(
    shape: Sequence[int], split: Split, mesh: AbstractMesh, position: dict[Hashable, int]
) -> tuple[slice, ...]:
    """Where in the whole array lies the part of the device at `position` on the mesh's axes."""
    index = []
    for size, names in zip(shape, split, strict=True):
        start, step = 0, size
        for name in names:
            step //= mesh.shape[name]
            start += position[name] * step
        index.append(slice(None) if step == size else slice(start, start + step))
    return tuple(index)


def positions(mesh: AbstractMesh, names: AxisNames) -> list[dict[Hashable, int]]:
    """Every position on these axes of the mesh, in row-major order."""
    return [
        dict(zip(names, at, strict=True)) for at in np.ndindex(*map(mesh.shape.__getitem__, names))
    ]
