"""Many windows at positions that are data, as XLA's gather and scatter name them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from spile._arrays._at import apply_in_turn, numbered
from spile._arrays._joining import stack
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape, get_aval
from spile._impl.ir.sizes import Size
from spile._impl.ops import indexing
from spile._impl.ops.arguments import GatherScatterMode, as_shape, gather_mode, scatter_mode
from spile._impl.ops.elementwise import neg
from spile._impl.ops.pointwise import named
from spile._impl.ops.shape import filled, positions_along
from spile._impl.trace import checks
from spile._impl.trace.basic import Axes, inverse_permutation, reshape, transpose, without
from spile._impl.trace.core import Value, literal, to_array
from spile._impl.trace.dialect import operation
from spile._native import Array
from spile.lax._arrays import unstack


class GatherDimensionNumbers(NamedTuple):
    """Which axes of a gather's result run within a window, and which axes its indices address."""

    offset_dims: Axes  # Of the result: those that run within a window.
    collapsed_slice_dims: Axes  # Of the operand: one element wide, and left out of the result.
    start_index_map: Axes  # Of the operand: one for each entry of an index vector.
    operand_batching_dims: Axes = ()  # Of the operand: each is paired with one of the next.
    start_indices_batching_dims: Axes = ()  # Of the indices.


class ScatterDimensionNumbers(NamedTuple):
    """Which axes of the updates run within a window, and which axes the indices address."""

    update_window_dims: Axes  # Of the updates: those that run within a window.
    inserted_window_dims: Axes  # Of the operand: one element wide, and absent from the updates.
    scatter_dims_to_operand_dims: Axes  # Of the operand: one for each entry of an index vector.
    operand_batching_dims: Axes = ()  # Of the operand: each is paired with one of the next.
    scatter_indices_batching_dims: Axes = ()  # Of the indices.


class _Layout:
    """XLA's dimension numbers in the terms of our primitives.

    The windows' axes are those of `grid` and then the operand's `kept` ones. In XLA's array these
    are the axes `order`.
    """

    def __init__(self, name: str, operand: Value, indices: Value, numbers: Any) -> None:
        within, collapsed, addressed, batching, index_batching = map(tuple, numbers)
        whole, index = get_aval(operand), get_aval(indices)
        checks.require_dtype(f"An index of {name}", index.dtype, dtypes.INTEGERS)
        self.grid, self.dropped = index.shape[:-1], collapsed + batching
        self.kept = without(range(whole.ndim), self.dropped)
        rank = len(self.grid) + len(within)
        checks.require_distinct_axes(name, within, rank)
        checks.require_distinct_axes(name, self.dropped, whole.ndim)
        checks.require_distinct_axes(name, index_batching, len(self.grid))
        if (
            index.shape[-1:] != (len(addressed),)
            or len(within) != len(self.kept)
            or list(within) != sorted(within)
            or [whole.shape[d] for d in batching] != [self.grid[d] for d in index_batching]
        ):
            problem = f"{numbers} does not fit an array {whole.shape} and indices {index.shape}."
            raise TypeError(explain(problem, "Account for every axis once, in order."))
        self.order = without(range(rank), within) + within
        elements = [positions_along(self.grid, axis) for axis in index_batching]
        self.starts, self.axes = [*unstack(indices, -1), *elements], [*addressed, *batching]

    def window_of(self, updates: Shape) -> Shape:
        """One window's size along each axis of the operand, for updates in our order."""
        within = dict(zip(self.kept, updates[len(self.grid) :], strict=True))
        return tuple(within.get(axis, 1) for axis in range(len(self.kept) + len(self.dropped)))

    def address_partial_axes(self, shape: Shape, sizes: Shape) -> None:
        """A window that no index moves along an axis starts there at 0."""
        for axis, (whole, size) in enumerate(zip(shape, sizes, strict=True)):
            if not self.axes or (size != whole and axis not in self.axes):
                self.starts.append(filled(literal(0, dtypes.int32), 0, self.grid))
                self.axes.append(axis)


def gather(
    operand: ArrayLike,
    start_indices: ArrayLike,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[Size],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: Any = None,
    fill_value: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Read windows of `slice_sizes`. The last axis of `start_indices` holds each one's start."""
    return gathered(
        operand,
        start_indices,
        dimension_numbers=GatherDimensionNumbers(*map(tuple, dimension_numbers)),
        slice_sizes=as_shape(slice_sizes),
        unique_indices=bool(unique_indices),
        indices_are_sorted=bool(indices_are_sorted),
        mode=GatherScatterMode.from_any(mode or "promise_in_bounds"),
        fill_value=fill_value,
    )


@operation
def gathered(
    operand: Value,
    start_indices: Value,
    *,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Shape,
    mode: Any = None,
    fill_value: Any = None,
    **hints: bool,
) -> Value:
    aval, sizes = get_aval(operand), tuple(slice_sizes)
    checks.require_one_per_axis("gather", aval.ndim, slice_sizes=sizes)
    layout = _Layout("gather", operand, start_indices, dimension_numbers)
    if any(sizes[axis] != 1 for axis in layout.dropped) and 0 not in layout.grid:
        problem = f"gather cannot collapse the axes {layout.dropped} of windows of shape {sizes}."
        raise TypeError(explain(problem, "Give those axes the slice size 1."))
    shape = (*layout.grid, *[sizes[axis] for axis in layout.kept])
    if 0 in shape:
        windows = filled(operand, 0, shape)
    else:
        layout.address_partial_axes(aval.shape, sizes)
        options = gather_mode(mode or "clip", aval.dtype, fill_value)
        windows = indexing.gather(operand, layout.starts, layout.axes, sizes, *options)
    return transpose(reshape(windows, shape), inverse_permutation(layout.order))


def index_take(src: ArrayLike, idxs: Sequence[ArrayLike], axes: Sequence[int]) -> Array:
    """Take positions `idxs[k][i]` on each of `axes`, for every i. They wrap around."""
    shape = get_aval(src).shape
    indices = stack([index % shape[axis] for index, axis in zip(idxs, axes, strict=True)], 1)
    within = tuple(range(1, len(shape) - len(axes) + 1))
    sizes = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return gather(src, indices, GatherDimensionNumbers(within, tuple(axes), tuple(axes)), sizes)


def _scatter(
    operand: Value,
    indices: Value,
    updates: Value,
    numbers: Any,
    combine: str,
    mode: Any,
    unique: bool,
) -> Value:
    if (
        combine in ("min", "max")
        and get_aval(operand).dtype == get_aval(updates).dtype == dtypes.bool_
    ):
        operand, updates = (to_array(x).astype(dtypes.uint8) for x in (operand, updates))
        return _scatter(operand, indices, updates, numbers, combine, mode, unique).astype(bool)
    layout, aval = _Layout("scatter", operand, indices, numbers), get_aval(operand)
    updates = transpose(updates, layout.order)
    if updates.size == 0 or aval.size == 0:
        return to_array(operand)
    sizes = layout.window_of(updates.shape)
    layout.address_partial_axes(aval.shape, sizes)
    updates = reshape(updates, updates.shape[: len(layout.grid)] + sizes)
    return indexing.scatter(
        operand, updates, layout.starts, layout.axes, combine, scatter_mode(mode), unique
    )


@operation
def scattered(
    operand: Value,
    indices: Value,
    updates: Value,
    *,
    combine: str,
    dimension_numbers: ScatterDimensionNumbers,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Any = None,
) -> Value:
    updates, combine = (neg(updates), "add") if combine == "sub" else (to_array(updates), combine)
    return _scatter(operand, indices, updates, dimension_numbers, combine, mode, unique_indices)


def _scatter_function(name: str, combine: str, verb: str) -> Callable[..., Array]:
    def function(
        operand: Value,
        scatter_indices: Value,
        updates: Value,
        dimension_numbers: ScatterDimensionNumbers,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        out_sharding: Any = None,
    ) -> Array:
        return scattered(
            operand,
            scatter_indices,
            updates,
            combine=combine,
            dimension_numbers=ScatterDimensionNumbers(*map(tuple, dimension_numbers)),
            indices_are_sorted=bool(indices_are_sorted),
            unique_indices=bool(unique_indices),
            mode=GatherScatterMode.from_any(mode),
        )

    return named(
        function, name, f"{verb} windows, in order. By default one out of range is skipped."
    )


scatter = _scatter_function("scatter", "set", "Replace")
scatter_add = _scatter_function("scatter_add", "add", "Add to")
scatter_sub = _scatter_function("scatter_sub", "sub", "Subtract from")
scatter_mul = _scatter_function("scatter_mul", "mul", "Multiply")
scatter_min = _scatter_function("scatter_min", "min", "Take the minimum with")
scatter_max = _scatter_function("scatter_max", "max", "Take the maximum with")


def scatter_apply(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    func: Callable[[Value], Value],
    dimension_numbers: ScatterDimensionNumbers,
    *,
    update_shape: Sequence[Size] = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Apply an elementwise function to windows, once for each time that an element is named."""
    x, shape = to_array(operand), as_shape(update_shape)
    layout = _Layout("scatter", x, scatter_indices, dimension_numbers)
    checks.require_one_per_axis("scatter_apply", len(layout.order), update_shape=shape)
    if 0 in shape or x.size == 0:
        return x
    sizes = layout.window_of(tuple(shape[axis] for axis in layout.order))
    layout.address_partial_axes(x.shape, sizes)
    options = ("clip", None) if scatter_mode(mode) == "clip" else ("fill", -1)
    places = indexing.gather(numbered(x.shape), layout.starts, layout.axes, sizes, *options)
    return apply_in_turn(func, x, places)
