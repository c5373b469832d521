"""Mutable arrays. `trace/mutable.py` explains how they pass through transformations."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spile import _native
from spile._impl.api.jit import jit
from spile._impl.base import dtypes, errors
from spile._impl.base.placement.shardings import placed
from spile._impl.base.pytrees.nodes import register_pytree_node
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.indexing import gather, scatter, wrap_negative
from spile._impl.trace import mutable
from spile._impl.trace.basic import broadcast_to, reshape, zeros
from spile._impl.trace.core import Tracer, Value, concrete_value, to_array
from spile._impl.trace.eager import eager_trace, is_within
from spile._native import ArrayImpl, current_trace

_COPIED_BYTES = 1 << 16  # Outside jit, copying a smaller array is better than compiling its update.


def _of_inner(name: str) -> Any:
    return property(operator.attrgetter(f"inner_aval.{name}"), doc="That of the array.")


@dataclasses.dataclass(frozen=True)
class AbstractRef(mutable.StateType):
    """The type of a `Ref`."""

    inner_aval: ShapedArray
    memory_space: Any = None
    kind: Any = None
    owns_memory = True
    shape, dtype, ndim, size = map(_of_inner, ("shape", "dtype", "ndim", "size"))
    weak_type, sharding = _of_inner("weak_type"), _of_inner("sharding")

    def str_short(self, short_dtypes: bool = False, mesh_axis_types: bool = False) -> str:
        """The type as text."""
        return f"Ref{{{self.inner_aval.str_short(short_dtypes)}}}"

    __repr__ = str_short

    def array_types(self) -> list[ShapedArray]:
        return [self.inner_aval]

    def build(self, values: Sequence[Value]) -> Ref:
        return new_ref(*values)

    def contents(self, x: Ref) -> list[Value]:
        return [_shared(_cell(x)._value)]

    def store(self, x: Ref, values: Sequence[Value]) -> None:
        cell, value = _cell(x, writes=True), to_array(*values)
        if isinstance(value, Tracer) and not is_within(cell._home, value._trace):
            problem = (
                f"A reference from outside a transformation was given {value._describe()}: a "
                "mapped value on an unbatched reference, or a differentiated one on a plain one."
            )
            fix = "Make the reference a transformed argument, or use lax.stop_gradient."
            raise ValueError(explain(problem, fix))
        if value.aval.weak_type != (old := cell._value.aval).weak_type:
            value = convert_element_type(value, old.dtype, old.weak_type)
        cell._value = _shared(value)


def _shared(x: Value) -> Value:
    """Another array with the same memory. While both live, an update of either makes a copy."""
    return placed(x, x._placement) if type(x) is ArrayImpl else x


def _cell(ref: Ref, writes: bool = False) -> Ref:
    if type(ref) is not Ref:
        problem = f"Expected a Ref, and got {ref!r:.200}."
        raise TypeError(explain(problem, "Make one with jax.new_ref."))
    if ref._home.ended:
        problem = "A reference escaped from the transformation in which it was made."
        raise errors.UnexpectedTracerError(
            explain(problem, "Make it outside, or return its value.")
        )
    if ref._value is None:
        problem = "This reference has been frozen or freed."
        raise ValueError(explain(problem, "Use the array that freeze gave."))
    return mutable.locate(ref, writes)


def _of_type(name: str) -> Any:
    return property(lambda self: getattr(self.aval, name), doc="That of the array.")


class Ref:
    """An array that can be written to. `new_ref` makes one, and `ref[...]` reads all of it."""

    # The extension reads and writes `_value`, whose array no one else holds. `_home` is the trace
    # under which the reference was made.
    __slots__ = ("__weakref__", "_home", "_value")
    _home: Any
    _value: Any
    __array_ufunc__ = None

    def __init__(self, aval: AbstractRef, refs: Value) -> None:
        self._value, self._home = _shared(to_array(refs)), current_trace()
        mutable.adopt(self)

    aval = property(lambda self: AbstractRef(_cell(self)._value.aval), doc="Its type.")
    shape, dtype, ndim, size = map(_of_type, ("shape", "dtype", "ndim", "size"))
    sharding = property(lambda self: _cell(self)._value.sharding, doc="Where the array lies.")

    def __len__(self) -> int:
        return len(_cell(self)._value)

    def __iter__(self) -> Iterator[Value]:
        return iter(self[...])

    def __getitem__(self, idx: Any) -> Value:
        value = _shared(_cell(self)._value)
        if idx is Ellipsis or (type(idx) is tuple and not idx):
            return value
        if not _has_slice(idx := _checked(idx, value.shape)):
            return value[idx]
        starts, sizes, shape = _window(idx, value.shape)
        return reshape(gather(value, starts, range(value.ndim), sizes), shape)

    def __setitem__(self, idx: Any, x: Value) -> None:
        value = self._value
        if type(idx) is int and _is_large(value) and 0 <= idx < value.aval.shape[0]:
            _set_row(self, idx, x)
        else:
            _write(self, idx, x, "set")

    def addupdate(self, x: Value, idx: Any = ()) -> None:
        """Add `x` at `idx`. Unlike `ref[idx] += x`, it adds once for each repeat of an index."""
        _write(self, idx, x, "add")

    def unsafe_buffer_pointer(self) -> int:
        """The address of the elements, which stays the same while updates are in place."""
        return int(_cell(self)._value.unsafe_buffer_pointer())

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError(explain("NumPy cannot convert a Ref.", _READ_IT))

    def __reduce__(self) -> tuple[Any, ...]:
        return new_ref, (self[...],)

    def __repr__(self) -> str:
        if self._value is None or self._home.ended:
            return "Ref(<no longer usable>)"
        value = _cell(self)._value
        return repr(self.aval) if isinstance(value, Tracer) else "Ref" + repr(value)[len("Array") :]


_READ_IT = "Read its value with ref[...]."
mutable.register(Ref, operator.attrgetter("aval"), _READ_IT)
_native.install(reference_type=Ref)


@dataclasses.dataclass(frozen=True)
class Slice:
    """An index of a reference, for `size` elements from a `start` that may be traced."""

    start: Any
    size: int


register_pytree_node(
    Slice, lambda x: ((x.start,), x.size), lambda size, xs: Slice(next(iter(xs)), size)
)


def ds(start: Any, size: int | None = None, stride: int | None = None) -> Slice | slice:
    """`start:start + size` as an index of a reference, where `start` may be traced."""
    if size is None:
        return slice(start)
    if stride in (None, 1):
        return Slice(start, operator.index(size))
    return slice(start, start + size * stride, stride)


def _has_slice(idx: tuple[Any, ...]) -> bool:
    return Slice in map(type, idx)


def _is_integer(x: Any) -> bool:
    return type(x) is int or (getattr(x, "shape", None) == () and x.dtype in dtypes.INTEGERS)


def _is_window(idx: tuple[Any, ...]) -> bool:
    return all(
        type(x) is Slice or _is_integer(x) or (type(x) is slice and x.step in (None, 1))
        for x in idx
    )


def _checked(idx: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    """As a tuple. Where each item takes one axis, it has one for each, and known ones must fit."""
    idx = idx if type(idx) is tuple else (idx,)
    given = tuple(x for x in idx if x is not Ellipsis)
    if len(given) > len(shape) or len(idx) > len(given) + 1 or not _is_window(given):
        return idx
    first = next((k for k, x in enumerate(idx) if x is Ellipsis), len(idx))
    idx = given[:first] + (slice(None),) * (len(shape) - len(given)) + given[first:]
    for x, size in zip(idx, shape, strict=True):
        start, count = (x.start, x.size) if type(x) is Slice else (x, 1)
        if type(x) is not slice and (known := concrete_value(start)) is not None:
            if not -size <= int(known) <= size - count or int(known) < 0 < int(known) + count:
                problem = f"Out of bound indexer: {x} for an axis of size {size}."
                raise ValueError(explain(problem, "Check the index."))
    return idx


def _window(idx: tuple[Any, ...], shape: Sequence[Any]) -> tuple[list[Value], list[Any], Any]:
    """The starts and the sizes of what an index selects, and the shape that it gives."""
    if not _is_window(idx):
        problem = "An index with jax.ds can hold only integers and slices with no step besides."
        raise NotImplementedError(explain(problem, "Use start + jnp.arange(size)."))
    parts = [_as_slice(x, size) for x, size in zip(idx, shape, strict=True)]
    starts = [wrap_negative(getattr(x, "start", x), size) for x, size in zip(parts, shape)]
    sizes = [x.size if type(x) is Slice else 1 for x in parts]
    return starts, sizes, tuple(x.size for x in parts if type(x) is Slice)


def _as_slice(x: Any, size: int) -> Any:
    if type(x) is not slice:
        return x
    span = range(size)[x]
    return Slice(span.start, len(span))


def _is_large(value: Value) -> bool:
    return (
        type(value) is ArrayImpl
        and value.aval.size * value.aval.storage_dtype.itemsize > _COPIED_BYTES
        and current_trace() is eager_trace
    )


def _write(ref: Ref, idx: Any, x: Value, combine: str) -> None:
    value = _cell(ref, writes=True)._value
    idx = _checked(idx, value.shape)
    if not _is_large(value) or (combine == "set" and _is_whole(idx)):
        _update(ref, idx, x, combine)
    elif _is_window(idx):  # One compilation serves every start.
        _update_in_place(ref, tuple(map(_as_slice, idx, value.shape)), x, combine, ())
    elif any(getattr(item, "dtype", None) == dtypes.bool_ or type(item) is bool for item in idx):
        _update(ref, idx, x, combine)
    else:
        arrays = [item if hasattr(item, "dtype") else None for item in idx]
        static = [None if hasattr(item, "dtype") else _Static.of(item) for item in idx]
        _update_in_place(ref, arrays, x, combine, tuple(static))


@dataclasses.dataclass(frozen=True)
class _Static:
    """An item of an index, compared by its text, since a slice has no hash."""

    text: str
    item: Any = dataclasses.field(compare=False)

    @classmethod
    def of(cls, item: Any) -> _Static:
        return cls(repr(item), item)


def _is_whole(idx: tuple[Any, ...]) -> bool:
    return all(type(x) is slice and x == slice(None) for x in idx)


def _update(ref: Ref, idx: Any, x: Value, combine: str, static: Sequence[Any] = ()) -> None:
    value, x = _shared(_cell(ref, writes=True)._value), to_array(x)
    idx = (
        tuple(fixed.item if fixed else item for item, fixed in zip(idx, static)) if static else idx
    )
    if x.dtype != value.dtype:
        pair = (x.dtype, x.aval.weak_type), (value.dtype, False)
        if not x.aval.weak_type or dtypes.promote(*pair)[0] != value.dtype:
            problem = f"Invalid dtype: a reference of {value.dtype} was given a value of {x.dtype}."
            raise ValueError(explain(problem, "Convert the value with astype."))
        x = convert_element_type(x, value.dtype)
    if _has_slice(idx):
        starts, sizes, shape = _window(idx, value.shape)
        window = reshape(_fitted(x, shape), tuple(sizes))
        new = scatter(value, window, starts, range(value.ndim), combine, "drop")
    elif _is_whole(idx) and len(idx) == value.ndim:
        new = _fitted(x, value.shape) if combine == "set" else value + _fitted(x, value.shape)
    else:
        new = getattr(value.at[idx], combine)(x)
    ref.aval.store(ref, [new])


def _fitted(x: Value, shape: Any) -> Value:
    if x.ndim > len(shape) or any(n not in (1, m) for n, m in zip(x.shape[::-1], shape[::-1])):
        problem = (
            f"Invalid shape: a value of shape {x.shape} was written to a part of shape {shape}."
        )
        raise ValueError(explain(problem, "Give one that broadcasts to that."))
    return broadcast_to(x, shape)


_update_in_place = jit(_update, static_argnums=(3, 4))
_set_row = jit(functools.partial(_write, combine="set"))


def new_ref(init_val: Value, *, memory_space: Any = None, kind: Any = None) -> Ref:
    """A reference that starts with this value. The keywords are for Pallas, and change nothing."""
    return Ref(AbstractRef(get_aval(init_val)), init_val)


def empty_ref(ty: Any, memory_space: Any = None) -> Ref:
    """A reference with the shape and dtype of `ty`. It starts as zeros."""
    return new_ref(zeros(ShapedArray(ty.shape, dtypes.as_requested(ty.dtype))))


def freeze(ref: Ref) -> Value:
    """The value of a reference, which can no longer be used. Nothing is copied."""
    cell = _cell(ref, writes=True)
    if cell is not ref or ref._home is not current_trace():
        problem = "A reference can be frozen or freed only in the function that made it."
        raise ValueError(explain(problem, _READ_IT))
    value, ref._value = ref._value, None
    return value


def free_ref(ref: Ref) -> tuple[()]:
    """Release the memory of a reference, which can no longer be used."""
    freeze(ref)
    return ()


def get(ref: Ref, idx: Any = None) -> Value:
    """`ref[idx]`, and with None the whole value."""
    return _cell(ref)[... if idx is None else idx]


def set(ref: Ref, idx: Any, value: Value) -> None:
    """`ref[idx] = value`, and with None for the whole of it."""
    _write(ref, ... if idx is None else idx, value, "set")


def swap(ref: Ref, idx: Any, value: Value, _function_name: str = "ref_swap") -> Value:
    """Write `value` at `idx`, and give what was there."""
    old = get(ref, idx)
    set(ref, idx, value)
    return old


def addupdate(ref: Ref, idx: Any, x: Value) -> None:
    """Add `x` at `idx`, once for each repeat of an index."""
    _write(ref, ... if idx is None else idx, x, "add")
