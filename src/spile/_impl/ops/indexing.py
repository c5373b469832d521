"""Reading and writing windows at positions that are data.

Both primitives take one integer array of starts for each of `axes`, all of one shape S. A window
has a size on every axis of the operand, the whole of it on those not in `axes`, and the windows
together have the shape S + sizes.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.base.faults import Precondition
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape, ShapedArray, get_aval
from spile._impl.ir.sizes import Poly, Size, assume_nonnegative, is_nonnegative
from spile._impl.ops.compare import eq, lt, select
from spile._impl.ops.convert import convert_element_type, position_dtype
from spile._impl.ops.elementwise import add, div, max, mul
from spile._impl.ops.pointwise import scalar_like
from spile._impl.ops.shape import filled, positions_along
from spile._impl.ops.zero_signs import order_zeros
from spile._impl.trace import checks
from spile._impl.trace.basic import (
    Axes,
    BatchAxes,
    accumulator_dtype,
    axes_past,
    batch_at,
    batch_size,
    broadcast_in_dim,
    inserted,
    instantiate_zeros,
    reshape,
    zeros,
)
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.rules import Zero, is_undefined_primal

_COMBINERS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
MOST_COLLISIONS, _MOST_SHORT_COLLISIONS = 512, 4


def _combined(combine: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    ufunc = _COMBINERS[combine]
    return order_zeros(ufunc(x, y), ufunc, lambda marks: marks(x) | marks(y))


def scatter_accumulator(dtype: DType, collisions: Size) -> DType:
    """The dtype in which to add or multiply, if this many updates may meet in one element."""
    if dtype in dtypes.INEXACT and not is_nonnegative(MOST_COLLISIONS - collisions):
        return accumulator_dtype(dtype)
    is_short = dtype in dtypes.SHORT_FLOATS and not is_nonnegative(
        _MOST_SHORT_COLLISIONS - collisions
    )
    return dtypes.float32 if is_short else dtype


def strided_view(x: np.ndarray, shape: Sequence[Any], strides: Sequence[int]) -> np.ndarray:
    """By way of raw bytes, since NumPy cannot describe every 8-bit float to `as_strided`."""
    raw = x.view(np.uint8) if x.itemsize == 1 else x
    return as_strided(raw, shape, strides, writeable=False).view(x.dtype)


def gather(
    operand: Value,
    starts: Sequence[Value],
    axes: Sequence[int],
    sizes: Sequence[Size],
    mode: str = "clip",
    fill_value: Any = None,
) -> Value:
    """Read windows. One out of range is moved inside ("clip") or all `fill_value` ("fill")."""
    if not axes:
        return to_array(operand)
    return gather_p.bind(
        operand, *starts, axes=tuple(axes), sizes=tuple(sizes), mode=mode, fill_value=fill_value
    )


def scatter(
    operand: Value,
    updates: Value,
    starts: Sequence[Value],
    axes: Sequence[int],
    combine: str = "set",
    mode: str = "clip",
    unique_indices: bool = False,
) -> Value:
    """Write windows in order. One that sticks out is moved inside ("clip") or skipped ("drop")."""
    unique = bool(unique_indices) or get_aval(starts[0]).ndim == 0
    return scatter_p.bind(
        operand,
        updates,
        *starts,
        axes=tuple(axes),
        combine=combine,
        mode=mode,
        unique_indices=unique,
    )


def wrap_negative(index: Value, size: Size) -> Value:
    """An index that may count from the end of an axis, as one that does not."""
    if type(index) is Poly or isinstance(index, (int, np.integer)):
        index = index if type(index) is Poly else int(index)
        index = index + size if index < 0 else index
        return convert_element_type(index, position_dtype(index))
    dtype = get_aval(index).dtype
    if dtype not in dtypes.SIGNED:
        return index
    if dtype.itemsize < (wide := position_dtype(size)).itemsize:
        index = convert_element_type(index, dtype := wide)
    return select(lt(index, 0), add(index, convert_element_type(size, dtype, True)), index)


def take_along(operand: Value, index: Value, axis: int) -> Value:
    """`out[..., i, ...] = operand[..., index[..., i, ...], ...]`, for indices that are in range."""
    shape = get_aval(index).shape
    axes = range(len(shape))
    starts = [index if d == axis else positions_along(shape, d) for d in axes]
    return reshape(gather(operand, starts, axes, [1] * len(shape)), shape)


def _check_windows(
    name: str, operand: ShapedArray, starts: Sequence[ShapedArray], axes: Axes, sizes: Shape
) -> None:
    checks.require_distinct_axes(name, axes, operand.ndim)
    checks.require_one_per_axis(name, operand.ndim, sizes=sizes)
    checks.require_one_per_axis(name, len(axes), starts=starts)
    for start in starts:
        checks.require_dtype(f"An index of {name}", start.dtype, dtypes.INTEGERS)
        if start.shape != starts[0].shape:
            problem = f"{name} got indices of the shapes {[x.shape for x in starts]}."
            raise TypeError(explain(problem, "Broadcast them to one shape."))
    for axis, (size, whole) in enumerate(zip(sizes, operand.shape, strict=True)):
        # An axis that is as long as one of the indices' is empty only if there is no window.
        fits = (size == 1 and whole in starts[0].shape) if axis in axes else False
        fits = fits or assume_nonnegative(size, whole - size)
        if not (fits if axis in axes else size == whole):
            problem = f"{name} cannot fit a window of shape {sizes} in an array of {operand.shape}."
            raise TypeError(explain(problem, "Make the window no larger than the array."))


def _clip_starts(
    shape: Shape, starts: Sequence[np.ndarray], axes: Axes, sizes: Shape
) -> tuple[list[Any], Any]:
    """The starts moved into range, and which windows were in range already."""
    clipped, valid = [], True
    for start, axis in zip(starts, axes, strict=True):
        last = shape[axis] - sizes[axis]
        if start.ndim == 0:
            inside = 0 if (position := int(start)) < 0 else min(position, last)
            clipped.append(inside)
            valid = valid and inside == position
        else:
            last = min(last, np.iinfo(start.dtype).max)
            clipped.append(np.minimum(np.maximum(start, 0), last).astype(np.intp))
            valid = valid & (clipped[-1] == start)
    return clipped, valid


def _single_window(starts: Sequence[int], axes: Axes, sizes: Shape) -> tuple[slice, ...]:
    window = [slice(None)] * len(sizes)
    for start, axis in zip(starts, axes, strict=True):
        window[axis] = slice(start, start + sizes[axis])
    return tuple(window)


def _batch_starts(starts: Sequence[Value], axes: BatchAxes, size: Size) -> list[Value]:
    return [batch_at(start, axis, size, 0) for start, axis in zip(starts, axes, strict=True)]


def _batch_positions(start: Value) -> Value:
    return positions_along(get_aval(start).shape, 0)


def _windows_fit(
    shape: Shape, window: Shape, axes: Sequence[int], first: int
) -> list[Precondition]:
    """The operands from `first` on are where the windows start, along each of `axes`."""
    return [
        Precondition("bounds", position, axis, shape[axis] - window[axis])
        for position, axis in enumerate(axes, first)
    ]


@primitive("gather")
class gather_p(Rules):
    """Read the windows of shape `sizes` at `starts`."""

    def result_type(operand, *starts, axes, sizes, mode, fill_value):
        _check_windows("gather", operand, starts, axes, sizes)
        return operand.update(starts[0].shape + sizes)

    def preconditions(x, *starts, axes, sizes, **_):
        return _windows_fit(x, sizes, axes, first=1)

    def reference(operand, *starts, axes, sizes, mode, fill_value):
        clipped, valid = _clip_starts(operand.shape, starts, axes, sizes)
        if starts[0].ndim == 0:
            window = operand[_single_window(clipped, axes, sizes)]
            return window if valid or mode == "clip" else np.full_like(window, fill_value)
        positions = [operand.shape[axis] - sizes[axis] + 1 for axis in axes]
        strides = [operand.strides[axis] for axis in axes]
        every_window = strided_view(operand, (*positions, *sizes), (*strides, *operand.strides))
        out = every_window[tuple(clipped)]
        if mode == "fill":
            out[~valid] = fill_value
        return out

    def jvp(primals, tangents, *, fill_value, **params):
        out = gather_p.bind(*primals, fill_value=fill_value, **params)
        fill_value = None if fill_value is None else 0
        return out, gather_p.bind(tangents[0], *primals[1:], fill_value=fill_value, **params)

    def transpose(cotangent, operand, *starts, axes, sizes, mode, fill_value):
        mode = "clip" if mode == "clip" else "drop"
        total = scatter(zeros(operand.aval), cotangent, starts, axes, "add", mode)
        return [total] + [None] * len(starts)

    def batch(args, batch_axes, *, axes, sizes, **params):
        (operand, *starts), (axis, *start_axes) = args, batch_axes
        size = batch_size(args, batch_axes)
        if all(start_axis is None for start_axis in start_axes):
            out = gather(
                operand, starts, axes_past(axes, axis), inserted(sizes, axis, size), **params
            )
            return out, get_aval(starts[0]).ndim + axis
        starts = _batch_starts(starts, start_axes, size)
        if axis is None:
            return gather(operand, starts, axes, sizes, **params), 0
        shape = get_aval(starts[0]).shape + sizes
        if size == 0:
            return filled(operand, 0, shape), 0
        starts, axes = [_batch_positions(starts[0]), *starts], (axis, *axes_past(axes, axis))
        return reshape(gather(operand, starts, axes, inserted(sizes, axis, 1), **params), shape), 0

    def element(b, index, operand, *starts, axes, sizes, mode, fill_value):
        rank = len(starts[0].shape)
        source, tests = list(index[rank:]), []
        for start, axis in zip(starts, axes, strict=True):
            position, last = b.read(start, index[:rank]), operand.shape[axis] - sizes[axis]
            source[axis] += b.to_index(position, last)
            if mode == "fill":
                tests.append(b.in_range(position, last))
        value = b.read(operand, source)
        if mode == "clip":
            return value
        valid = functools.reduce(lambda x, y: b.apply("and", dtypes.bool_, x, y), tests)
        return b.apply(
            "select_n", operand.dtype, valid, b.constant(fill_value, operand.dtype), value
        )


@primitive("scatter")
class scatter_p(Rules):
    """Combine `updates` with the windows at `starts`, in the row-major order of the starts."""

    def result_type(operand, updates, *starts, axes, combine, mode, unique_indices):
        dtype = checks.require_same_dtype("scatter", operand, updates)
        if combine != "set":
            checks.require_dtype(f"scatter-{combine}", dtype, dtypes.NUMBERS)
        rank = starts[0].ndim
        _check_windows("scatter", operand, starts, axes, updates.shape[rank:])
        if updates.shape[:rank] != starts[0].shape:
            problem = f"scatter got updates of shape {updates.shape} at {starts[0].shape} indices."
            raise TypeError(explain(problem, "Give one update for each index."))
        return operand.update(weak_type=operand.weak_type and updates.weak_type)

    def preconditions(x, updates, *starts, axes, **_):
        return _windows_fit(x, updates[len(updates) - len(x) :], axes, first=2)

    def reference(operand, updates, *starts, axes, combine, mode, unique_indices):
        sizes = updates.shape[starts[0].ndim :]
        clipped, valid = _clip_starts(operand.shape, starts, axes, sizes)
        out = operand.copy()
        if starts[0].ndim == 0:
            window = _single_window(clipped, axes, sizes)
            if valid or mode == "clip":
                out[window] = (
                    updates if combine == "set" else _combined(combine, out[window], updates)
                )
            return out
        steps = [math.prod(out.shape[axis + 1 :]) for axis in range(out.ndim)]
        corners = sum(start * steps[axis] for start, axis in zip(clipped, axes, strict=True))
        if mode == "drop" and not valid.all():
            corners, updates = corners[valid], updates[valid]
        offsets = sum(
            i * step for i, step in zip(np.indices(sizes, sparse=True), steps, strict=True)
        )
        positions = np.add.outer(corners, offsets).ravel()
        if combine == "set":
            out.reshape(-1)[positions] = updates.ravel()
            return out
        collisions = starts[0].size if combine in ("add", "mul") and not unique_indices else 1
        wide = scatter_accumulator(out.dtype, collisions)
        out, terms = out.astype(wide, copy=False), updates.astype(wide, copy=False)
        _COMBINERS[combine].at(out.reshape(-1), positions, terms.ravel())
        out = out.astype(operand.dtype, copy=False)

        def any_term(marks):
            present = np.array(marks(operand), order="C")
            present.reshape(-1)[positions[marks(updates).ravel()]] = True
            return present

        return order_zeros(out, _COMBINERS[combine], any_term)

    def jvp(primals, tangents, **params):
        out, starts = scatter_p.bind(*primals, **params), primals[2:]
        windows = _Windows(get_aval(primals[1]), starts, **params)
        return out, windows.tangent(out, *primals[:2], *tangents[:2])

    def transpose(cotangent, operand, updates, *starts, **params):
        windows = _Windows(getattr(updates, "aval", None) or get_aval(updates), starts, **params)
        for_updates = windows.for_updates(cotangent) if is_undefined_primal(updates) else None
        for_operand = (
            windows.for_operand(cotangent, updates) if is_undefined_primal(operand) else None
        )
        return [for_operand, for_updates] + [None] * len(starts)

    def batch(args, batch_axes, *, axes, **params):
        (operand, updates, *starts), (axis, updates_axis, *start_axes) = args, batch_axes
        size, target = batch_size(args, batch_axes), axis or 0
        operand, axes = batch_at(operand, axis, size, target), axes_past(axes, target)
        if all(start_axis is None for start_axis in start_axes):
            updates = batch_at(updates, updates_axis, size, get_aval(starts[0]).ndim + target)
            return scatter(operand, updates, starts, axes, **params), target
        if size == 0:
            return operand, target
        starts = _batch_starts(starts, start_axes, size)
        updates = batch_at(updates, updates_axis, size, 0)
        shape = inserted(get_aval(updates).shape, get_aval(starts[0]).ndim + target, 1)
        starts, axes = [_batch_positions(starts[0]), *starts], (target, *axes)
        return scatter(operand, reshape(updates, shape), starts, axes, **params), target


class _Windows:
    """The places that one scatter touches, and its derivatives in terms of them."""

    def __init__(
        self,
        updates: ShapedArray,
        starts: Sequence[Value],
        axes: Axes,
        combine: str,
        mode: str,
        unique_indices: bool,
    ) -> None:
        self.updates, self.starts, self.axes = updates, starts, axes
        self.combine, self.mode, self.unique = combine, mode, unique_indices
        self.grid = get_aval(starts[0]).shape

    def read(self, array: Value, dropped: int = 0) -> Value:
        sizes = self.updates.shape[len(self.grid) :]
        if self.mode == "clip":
            return gather(array, self.starts, self.axes, sizes)
        return gather(array, self.starts, self.axes, sizes, "fill", dropped)

    def write(self, array: Value, updates: Value, combine: str) -> Value:
        return scatter(array, updates, self.starts, self.axes, combine, self.mode, self.unique)

    def tangent(self, out: Value, operand: Value, updates: Value, dx: Value, du: Value) -> Value:
        if self.combine == "mul":
            return self._product_tangent(operand, updates, dx, du)
        if self.combine == "add" and type(du) is Zero:
            return dx
        dx, du = instantiate_zeros(dx), instantiate_zeros(du)
        if self.combine in ("set", "add"):
            return self.write(dx, du, self.combine)
        # All the values that tie for an extreme share its derivative.
        kept, won = eq(operand, out), eq(updates, self.read(out))
        one = scalar_like(out, 1)
        ties = self.write(select(kept, one, 0), select(won, one, 0), "add")
        return div(self.write(select(kept, dx, 0), select(won, du, 0), "add"), max(ties, 1))

    def _product_tangent(self, operand: Value, updates: Value, dx: Value, du: Value) -> Value:
        if type(du) is Zero:
            return self.write(dx, updates, "mul")
        if not self.unique:
            problem = "scatter_mul gradients are only implemented if `unique_indices=True`."
            raise NotImplementedError(explain(problem, "Pass it, if no index is repeated."))
        base = zeros(dx.aval) if type(dx) is Zero else self.write(dx, updates, "mul")
        return self.write(base, mul(du, self.read(operand)), "add")

    def for_operand(self, cotangent: Value, updates: Value) -> Value:
        if self.combine == "set":
            return self.write(cotangent, zeros(self.updates), "set")
        return self.write(cotangent, updates, "mul") if self.combine == "mul" else cotangent

    def for_updates(self, cotangent: Value) -> Value:
        received = self.read(cotangent)
        if self.combine != "set" or self.unique:
            return received
        # Of the updates that meet in one place, only the last one is seen.
        numbers = reshape(positions_along([math.prod(self.grid)], 0), self.grid)
        numbers = broadcast_in_dim(numbers, self.updates.shape, range(len(self.grid)))
        last = self.write(filled(numbers, -1, get_aval(cotangent).shape), numbers, "set")
        return select(eq(self.read(last, -1), numbers), received, 0)
