"""`x.at[index]`: reading with a mode, and updating without mutation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from spile._arrays._conversion import asarray
from spile._arrays._indexing import Selection
from spile._arrays._operands import as_array
from spile._arrays._shapes import broadcast_to
from spile._impl.api.control_flow.loops import fori_loop
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.renaming import renamed
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ops.arguments import warn
from spile._impl.ops.compare import select
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.pointwise import named
from spile._impl.ops.shape import filled
from spile._impl.trace.core import Value
from spile._native import Array

_FOR_BOOLEANS = {"add": "max", "max": "max", "mul": "min", "min": "min"}


def require_copy(name: str, inplace: bool, error: type[Exception] = ValueError) -> None:
    if inplace:
        problem = f"jnp.{name} cannot operate in-place: arrays are immutable."
        raise error(explain(problem, "Pass inplace=False, and use the result."))


def update(
    x: Value,
    index: Any,
    values: ArrayLike,
    combine: str,
    mode: Any = None,
    unique: bool = False,
    wrap: bool = True,
) -> Value:
    """Combine `values` with `x[index]`. The result has the type of `x`."""
    if type(values) not in dtypes.PYTHON_SCALARS:
        values = asarray(values) if isinstance(values, (list, tuple)) else as_array("x.at", values)
    own, given = x.aval, get_aval(values)
    dtype = dtypes.promote((own.dtype, own.weak_type), (given.dtype, given.weak_type))[0]
    if dtype != dtypes.promote((own.dtype, False))[0] and not own.weak_type:
        warn(
            "scatter inputs have incompatible types: cannot safely cast value from "
            f"dtype={given.dtype} to dtype={own.dtype}.",
            FutureWarning,
        )
    if combine == "set" or own.dtype == given.dtype:
        dtype = own.dtype
    if dtype == dtypes.bool_ and combine != "set":
        dtype, combine = dtypes.uint8, _FOR_BOOLEANS[combine]
    selection = Selection(own.shape, index)
    values = broadcast_to(convert_element_type(values, dtype, own.weak_type), selection.shape)
    out = selection.write(
        convert_element_type(x, dtype, own.weak_type), values, combine, mode, unique, wrap
    )
    return convert_element_type(out, own.dtype, own.weak_type)


class _Place(NamedTuple):
    """Where an update goes. Calling it makes the update."""

    where: Any
    mode: Any
    unique: bool
    wrap: bool

    def __call__(self, x: Value, values: ArrayLike, combine: str) -> Value:
        return update(x, self.where, values, combine, self.mode, self.unique, self.wrap)


def _method(name: str, doc: str, apply: Callable[..., Value]) -> Callable[..., Array]:
    def method(
        self: IndexedArray,
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        out_sharding: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        place = _Place(self.index, mode, unique_indices, wrap_negative_indices)
        return apply(place, self.array, values)

    return named(method, name, doc)


def _combining(combine: str, name: str, doc: str) -> Callable[..., Array]:
    return _method(name, doc, lambda scatter, x, values: scatter(x, values, combine))


def _subtract(scatter: Any, x: Value, values: ArrayLike) -> Value:
    values = as_array("subtract", values)
    # Negated as they are, narrow unsigned values would wrap.
    if values.dtype not in dtypes.INEXACT:
        values = convert_element_type(values, x.dtype)
    return scatter(x, -values, "add")


def apply_repeatedly(function: Callable[[Value], Value], x: Value, times: Value) -> Value:
    """Apply an elementwise function to each element as often as `times` says."""

    def once_more(done: Value, values: Value) -> Value:
        applied = convert_element_type(function(values), x.dtype, x.weak_type)
        return select(times > done, applied, values)

    return fori_loop(np.int32(0), times.max(initial=0), once_more, x)


def _apply(place: _Place, x: Value, function: Callable[[Value], Value]) -> Value:
    selection = Selection(x.shape, place.where)
    if selection.grid or 0 in x.shape:  # A position may be repeated.
        return apply_repeatedly(function, x, place(filled(np.int32(0), 0, x.shape), 1, "add"))
    applied = function(selection.read(x, "clip", None, place.wrap))
    return place(x, convert_element_type(applied, x.dtype, x.weak_type), "set")


class IndexedArray:
    """An array and an index. Each method but `get` returns the whole array, updated.

    An update out of range is dropped, unless `mode` is "clip". Repeated positions are all applied,
    in order.
    """

    __slots__ = ("array", "index")

    def __init__(self, array: Value, index: Any) -> None:
        self.array, self.index = array, index

    def __repr__(self) -> str:
        return f"{self.array!r}.at[{self.index!r}]"

    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        fill_value: Any = None,
        out_sharding: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """`x[index]`. Out of range it is clipped, or with `mode="fill"` gives `fill_value`."""
        selection = Selection(self.array.shape, self.index)
        return selection.read(self.array, mode or "clip", fill_value, wrap_negative_indices)

    set = _combining("set", "set", "`x[index] = values`.")
    add = _combining("add", "add", "`x[index] += values`.")
    multiply = mul = _combining("mul", "multiply", "`x[index] *= values`.")
    min = _combining("min", "min", "`x[index] = minimum(x[index], values)`.")
    max = _combining("max", "max", "`x[index] = maximum(x[index], values)`.")
    subtract = _method("subtract", "`x[index] -= values`.", _subtract)
    divide = _method(
        "divide", "`x[index] /= values`.", lambda scatter, x, y: x / scatter(filled(x, 1), y, "mul")
    )
    power = _method(
        "power",
        "`x[index] **= values`.",
        lambda scatter, x, y: x ** scatter(filled(x, 1), y, "mul"),
    )
    apply = renamed("self", "func")(
        _method("apply", "`x[index] = func(x[index])`, for an elementwise function.", _apply)
    )


class Indexer:
    """What `x.at` is."""

    __slots__ = ("array",)

    def __init__(self, array: Value) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> IndexedArray:
        return IndexedArray(self.array, index)
