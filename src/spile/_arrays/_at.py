"""`x.at[index]`: reading with a mode, and updating without mutation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from spile._arrays._conversion import asarray
from spile._arrays._indexing import Selection, leading_positions, write_at
from spile._arrays._operands import as_array
from spile._arrays._shapes import broadcast_to
from spile._impl.api.control_flow.loops import scan
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.renaming import renamed
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape, get_aval
from spile._impl.ops.arguments import scatter_mode, warn
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.indexing import gather, scatter
from spile._impl.ops.pointwise import named
from spile._impl.ops.shape import filled, positions_along
from spile._impl.trace.basic import reshape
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
    x = convert_element_type(x, dtype, own.weak_type)
    values = convert_element_type(values, dtype, own.weak_type)
    if wrap and 0 not in own.shape and (positions := leading_positions(own.shape, index)):
        values = broadcast_to(values, own.shape[len(positions) :])
        out = write_at(x, positions, values, combine, mode)
    else:
        selection = Selection(own.shape, index)
        out = selection.write(x, broadcast_to(values, selection.shape), combine, mode, unique, wrap)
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
    return _method(name, doc, lambda place, x, values: place(x, values, combine))


def _subtract(place: _Place, x: Value, values: ArrayLike) -> Value:
    values = as_array("subtract", values)
    # Negated as they are, narrow unsigned values would wrap.
    if values.dtype not in dtypes.INEXACT:
        values = convert_element_type(values, x.dtype)
    return place(x, -values, "add")


def numbered(shape: Shape) -> Value:
    """Each element's position in the flattened array."""
    return reshape(positions_along([math.prod(shape)], 0), shape)


def apply_in_turn(function: Callable[..., Value], x: Value, places: Value, *others: Value) -> Value:
    """`x.flat[place] = function(x.flat[place], *other)` for each place. One of -1 is skipped."""

    def step(flat: Value, item: list[Value]) -> tuple[Value, None]:
        place, *operands = item
        applied = function(reshape(gather(flat, [place], [0], [1]), ()), *operands)
        applied = reshape(convert_element_type(applied, x.dtype, x.weak_type), [1])
        return scatter(flat, applied, [place], [0], mode="drop"), None

    if x.size == 0 or places.size == 0:
        return x
    items = [reshape(y, [y.size]) for y in (places, *others)]
    return reshape(scan(step, reshape(x, [x.size]), items)[0], x.shape)


def _apply(place: _Place, x: Value, function: Callable[[Value], Value]) -> Value:
    selection = Selection(x.shape, place.where)
    if selection.grid or 0 in x.shape:  # A position may be repeated.
        mode = "clip" if scatter_mode(place.mode) == "clip" and x.size != 0 else "fill"
        return apply_in_turn(function, x, selection.read(numbered(x.shape), mode, -1, place.wrap))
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
        "divide", "`x[index] /= values`.", lambda place, x, y: x / place(filled(x, 1), y, "mul")
    )
    power = _method(
        "power",
        "`x[index] **= values`.",
        lambda place, x, y: x ** place(filled(x, 1), y, "mul"),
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
