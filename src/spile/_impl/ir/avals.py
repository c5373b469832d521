"""Abstract values: what is known of an array while it is traced."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from spile import _native
from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.base.placement.devices import Space
from spile._impl.base.placement.meshes import AbstractMesh, PartitionSpec, get_abstract_mesh
from spile._impl.base.placement.shardings import NamedSharding
from spile._impl.base.source import explain
from spile._impl.ir.sizes import Poly, Size

Shape = tuple[Size, ...]
Varying = frozenset[Hashable]  # The mesh axes over which a value may differ: see trace/varying.py.

_INTERNED_LIMIT = 50_000
_interned: dict[tuple[Shape, DType, bool, Varying], ShapedArray] = {}


class AbstractValue:
    """The type of a value in a jaxpr: all that tracing knows about it."""

    __slots__ = ()


class ManualAxisType(NamedTuple):
    """How a value depends on the axes of the enclosing `shard_map`."""

    varying: Varying = frozenset()
    unreduced: Varying = frozenset()
    reduced: Varying = frozenset()


class ShapedArray(AbstractValue):
    """A shape, a dtype and a weak-type flag. Equal ones are nearly always the same object."""

    __slots__ = (
        "_hash",
        "_layout",
        "dtype",
        "ndim",
        "shape",
        "size",
        "storage_dtype",
        "varying",
        "weak_type",
    )
    shape: Shape
    dtype: DType
    weak_type: bool
    varying: Varying
    ndim: int
    size: Size
    storage_dtype: np.dtype
    _hash: int
    _layout: Any  # The extension's digest of this type, filled when it first meets it.

    def __new__(
        cls,
        shape: Iterable[Size],
        dtype: Any,
        weak_type: bool = False,
        varying: Varying = frozenset(),
        *,
        sharding: Any = None,
        memory_space: Any = None,
        manual_axis_type: ManualAxisType | None = None,
    ) -> ShapedArray:
        shape = tuple(shape)
        if manual_axis_type is not None:
            varying = manual_axis_type.varying
        known = _interned.get((shape, dtype, weak_type, varying))
        if known is not None:
            return known
        shape = tuple(d if type(d) is Poly else operator.index(d) for d in shape)
        if not isinstance(dtype, dtypes.ExtendedDType):
            dtype = np.dtype(dtype)
        self = object.__new__(cls)
        key = (shape, dtype, bool(weak_type), varying)
        self.shape, self.dtype, self.weak_type, self.varying = key
        self.ndim, self.size = len(shape), math.prod(shape)
        self.storage_dtype = dtypes.storage_dtype(dtype)
        self._hash, self._layout = hash(key), None
        if len(_interned) >= _INTERNED_LIMIT:
            _interned.clear()
        return _interned.setdefault(key, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShapedArray, (self.shape, self.dtype, self.weak_type, self.varying)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            type(other) is ShapedArray
            and self.matches(other)
            and self.weak_type == other.weak_type
            and self.varying == other.varying
        )

    def matches(self, other: ShapedArray) -> bool:
        """Equal in shape and dtype."""
        return self.shape == other.shape and self.dtype == other.dtype

    @property
    def sharding(self) -> NamedSharding:
        """Always replicated, since a sharding is no part of a type."""
        mesh = get_abstract_mesh()
        return NamedSharding(
            mesh if mesh.explicit_axes else AbstractMesh((), ()), PartitionSpec(*[None] * self.ndim)
        )

    @property
    def memory_space(self) -> Space:
        """Always the device's, since where an array lies is no part of its type."""
        return Space.Device

    @property
    def manual_axis_type(self) -> ManualAxisType:
        return ManualAxisType(self.varying)

    mat = manual_axis_type

    def update(
        self,
        shape: Iterable[Size] | None = None,
        dtype: Any = None,
        weak_type: bool | None = None,
        varying: Varying | None = None,
    ) -> ShapedArray:
        return ShapedArray(
            self.shape if shape is None else shape,
            self.dtype if dtype is None else dtype,
            self.weak_type if weak_type is None else weak_type,
            self.varying if varying is None else varying,
        )

    def update_weak_type(self, weak_type: bool) -> ShapedArray:
        return self.update(weak_type=weak_type)

    def strip_weak_type(self) -> ShapedArray:
        return self.update(weak_type=False)

    def to_tangent_aval(self) -> ShapedArray:
        return self.update(dtype=dtypes.tangent_dtype(self.dtype))

    to_ct_aval = to_tangent_aval

    # As a part of a type of hijax, an array is its own only part.
    is_high = has_qdd = False
    normalize = strip_weak_type

    def lo_ty(self) -> list[ShapedArray]:
        return [self]

    def lower_val(self, val: Any) -> list[Any]:
        return [val]

    def raise_val(self, val: Any) -> Any:
        return val

    def str_short(self, short_dtypes: bool = False) -> str:
        name = dtypes.short_name(self.dtype)
        if not short_dtypes and self.dtype != dtypes.float0:
            name = self.dtype.name
        axes = f"{{V:{','.join(sorted(map(str, self.varying)))}}}" if self.varying else ""
        return f"{name}[{','.join(map(str, self.shape))}]{axes}"

    def __str__(self) -> str:
        return "~" * self.weak_type + self.str_short()

    def __repr__(self) -> str:
        return f"ShapedArray({self.str_short()}{', weak_type=True' * self.weak_type})"


class Description:
    """Stands for an array without having a value. It can be traced, but not computed with."""

    __slots__ = ()
    shape: Shape
    dtype: DType
    weak_type: bool


def get_aval(x: Any) -> ShapedArray:
    """The type of an array, a tracer, a NumPy value or a Python scalar."""
    if isinstance(x, _native.Array):
        return x.aval
    if isinstance(x, (np.ndarray, np.generic)):
        return ShapedArray(x.shape, dtypes.canonicalize(x.dtype))
    for python_type, dtype in dtypes.PYTHON_SCALARS.items():
        if isinstance(x, python_type):
            return ShapedArray((), dtypes.canonicalize(dtype), python_type is not bool)
    if isinstance(x, Description):
        return ShapedArray(x.shape, dtypes.as_requested(x.dtype), x.weak_type)
    if handler := handler_of(x, type_handlers):
        return handler(x)
    problem = f"Argument {x!r:.200} of type {type(x)} is not a valid JAX type."
    raise TypeError(explain(problem, "Pass an array or a scalar, or mark the argument as static."))


def _numpy_type(x: Any) -> ShapedArray:
    return ShapedArray(x.shape, dtypes.canonicalize(x.dtype))


# A library makes a class of its own an operand by entering it here: with a function that gives an
# instance's type, and one that gives its value. It may borrow those of a class that is here.
Handlers = dict[type, Callable[[Any], Any]]
_BUILT_IN = (*dtypes.PYTHON_SCALARS, _native.ArrayImpl)
type_handlers: Handlers = {**dict.fromkeys(_BUILT_IN, get_aval), np.ndarray: _numpy_type}
value_handlers: Handlers = {**dict.fromkeys(_BUILT_IN, lambda x: x), np.ndarray: np.asarray}


def handler_of(x: Any, handlers: Handlers) -> Callable[[Any], Any] | None:
    return next((handlers[cls] for cls in type(x).__mro__ if cls in handlers), None)


def registered_value(x: Any) -> Any:
    """The array or number that an instance of a library's class stands for."""
    handler = handler_of(x, value_handlers)
    return handler(x) if handler else x


def mapped_aval(size: Size, axis: int | None, aval: ShapedArray) -> ShapedArray:
    """The type of one slice along `axis`."""
    return aval if axis is None else aval.update(aval.shape[:axis] + aval.shape[axis + 1 :])


def unmapped_aval(size: Size, axis: int | None, aval: ShapedArray) -> ShapedArray:
    """The type of `size` such values, stacked along `axis`."""
    return aval if axis is None else aval.update((*aval.shape[:axis], size, *aval.shape[axis:]))
