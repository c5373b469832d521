"""Grids of devices with named axes, and how the axes of an array are spread over them."""

from __future__ import annotations

import collections
import enum
import functools
import math
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from spile._impl.base import config
from spile._impl.base.absent import SEE_DOCS, absent_member
from spile._impl.base.placement.devices import Device, is_local
from spile._impl.base.placement.devices import devices as all_devices
from spile._impl.base.renaming import renamed
from spile._impl.base.source import explain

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
    """For each leading axis of an array: None, or the mesh axis or axes that it is divided over."""

    __slots__ = ("_parts",)
    UNCONSTRAINED = _Open.UNCONSTRAINED  # Leaves an axis to the compiler, which keeps it whole.

    reduced: frozenset[Hashable] = frozenset()  # These two belong to explicit sharding.
    unreduced = reduced

    def __init__(self, *parts: Any, reduced: Any = (), unreduced: Any = ()) -> None:
        if reduced or unreduced:
            problem = "spile lacks reduced and unreduced axes in a PartitionSpec."
            raise NotImplementedError(explain(problem, SEE_DOCS))
        groups = (tuple(part) if isinstance(part, (tuple, list)) else (part,) for part in parts)
        self._parts = tuple(names[0] if len(names) == 1 else names or None for names in groups)

    @property
    def partitions(self) -> tuple[Any, ...]:
        return self._parts

    def update(self, partitions: Sequence[Any] | None = None, **axes: Any) -> PartitionSpec:
        return PartitionSpec(*(self if partitions is None else partitions), **axes)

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
        return (
            isinstance(other, (PartitionSpec, tuple))
            and self._parts == PartitionSpec(*other)._parts
        )

    def __hash__(self) -> int:
        return hash(self._parts)

    def __repr__(self) -> str:
        return f"P{self._parts}"


def spec_of(split: Split) -> PartitionSpec:
    """The shortest spec that means `split`."""
    last = max((axis for axis, names in enumerate(split) if names), default=-1)
    return PartitionSpec(*split[: last + 1])


class _PartialEnum(enum.EnumType):
    def __getattr__(cls, name: str) -> Any:
        return absent_member(cls, "jax.sharding", name)


class AxisType(enum.Enum, metaclass=_PartialEnum):
    """Who decides how a mesh axis is used.

    Shardings are never part of types, so it is the compiler.
    """

    Auto = enum.auto()


class AbstractMesh:
    """The names and sizes of a mesh's axes."""

    are_all_axes_explicit = are_all_axes_manual = False
    explicit_axes: AxisNames = ()
    manual_axes: AxisNames = ()

    def __init__(self, axis_sizes: Sequence[int], axis_names: Any, axis_types: Any = None) -> None:
        self.axis_sizes, self.axis_names = tuple(axis_sizes), as_axis_names(axis_names)
        if not len(set(self.axis_names)) == len(self.axis_names) == len(self.axis_sizes):
            problem = (
                f"A mesh of shape {self.axis_sizes} cannot have the axis names {self.axis_names}."
            )
            raise ValueError(explain(problem, "Give each of its axes a name of its own."))
        self.axis_types = (AxisType.Auto,) * len(self.axis_names)
        if axis_types is not None and as_axis_names(axis_types) != self.axis_types:
            raise ValueError(
                explain(f"A mesh cannot have the axis types {axis_types}.", "Leave them out.")
            )
        self.shape = collections.OrderedDict(zip(self.axis_names, self.axis_sizes, strict=True))
        self.size, self.empty = math.prod(self.axis_sizes), not self.axis_names
        self.auto_axes, self.are_all_axes_auto = self.axis_names, not self.empty
        self.shape_tuple = tuple(self.shape.items())
        self._key: tuple[Any, ...] = self.axis_sizes, self.axis_names

    @property
    def abstract_mesh(self) -> AbstractMesh:
        return AbstractMesh(self.axis_sizes, self.axis_names)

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

    def update(self, devices: Any = None, axis_names: Any = None, axis_types: Any = None) -> Mesh:
        names = self.axis_names if axis_names is None else axis_names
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
        return Mesh(part, self.axis_names)

    @property
    def device_ids(self) -> np.ndarray:
        return np.reshape([device.id for device in self.flat_devices], self.axis_sizes)

    def __enter__(self) -> Mesh:
        _entered.stack.append(current_mesh(self))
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


def get_abstract_mesh() -> AbstractMesh:
    """The axes of the current mesh. With no mesh, there are none."""
    mesh = current_mesh.value
    return AbstractMesh((), ()) if mesh is None else mesh.abstract_mesh


def get_mesh() -> AbstractMesh:
    """The current mesh. If there is none, one without axes or devices."""
    return current_mesh.value or AbstractMesh((), ())


class set_mesh:
    """Make `mesh` the current one. In a `with` statement, the one before comes back afterwards."""

    def __init__(self, mesh: Mesh | None) -> None:
        self._before = current_mesh.value
        config.override(spile_mesh=_checked_mesh(mesh))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        config.override(spile_mesh=self._before)


@renamed("axis_shapes")
def make_mesh(
    axis_sizes: Sequence[int],
    axis_names: Sequence[str],
    axis_types: Any = None,
    *,
    devices: Sequence[Device] | None = None,
) -> Mesh:
    """A mesh of the first of `devices`, which are all of them by default."""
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
