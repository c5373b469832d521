"""NumPy's indexing: from an index expression to a slice, a gather or a scatter."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from spile._arrays._conversion import asarray
from spile._arrays._operands import as_array, broadcast_shapes
from spile._impl.base import dtypes
from spile._impl.base.errors import NonConcreteBooleanIndexError
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import Shape
from spile._impl.ir.sizes import Poly, Size
from spile._impl.ops import shape as rearrange
from spile._impl.ops.arguments import as_size, gather_mode, scatter_mode
from spile._impl.ops.convert import convert_element_type, position_dtype
from spile._impl.ops.elementwise import add, mul
from spile._impl.ops.indexing import gather, scatter, wrap_negative
from spile._impl.trace.basic import (
    broadcast_in_dim,
    broadcast_to,
    inverse_permutation,
    reshape,
    transpose,
)
from spile._impl.trace.core import Value, concrete_value
from spile._impl.trace.dialect import operation
from spile._native import Array


class Run(NamedTuple):
    """The positions that a slice takes, from the lowest, and whether it takes them backwards."""

    start: Size
    count: Size
    step: int
    backwards: bool


def _run_of(item: slice, size: Size) -> Run:
    if item.start is None and item.stop is None and item.step is None:
        return Run(0, size, 1, False)
    try:
        start, stop, step = (
            x if x is None else as_size(x) for x in (item.start, item.stop, item.step)
        )
    except TypeError as error:
        if not any(isinstance(x, Array) for x in (item.start, item.stop, item.step)):
            raise
        problem = f"Slice entries must be static integers. Got {item}."
        raise IndexError(explain(problem, "Use lax.dynamic_slice for a moving window.")) from error
    step = 1 if step is None else operator.index(step)
    if step == 0:
        raise ValueError(explain("slice step cannot be zero", "Use a nonzero step."))
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(position: Size | None, default: Size) -> Size:
        if position is None:
            return default
        return (
            sizes.maximum(position + size, low) if position < 0 else sizes.minimum(position, high)
        )

    if step > 0:
        first, span = (first := bound(start, low)), bound(stop, high) - first
    else:
        first, span = (first := bound(start, high)), first - bound(stop, low)
    count = sizes.maximum((span + abs(step) - 1) // abs(step), 0)
    if count == 0 or count == 1:
        return Run(first if count else 0, count, 1, False)
    return Run(first if step > 0 else first + (count - 1) * step, count, abs(step), step < 0)


def _as_entry(item: Any) -> Any:
    """None, Ellipsis, a slice, a size, a boolean NumPy array, or an integer array."""
    if item is None or item is Ellipsis or type(item) in (int, slice, Poly):
        return item
    if hasattr(item, "__jax_array__"):
        item = item.__jax_array__()
    elif isinstance(item, (list, tuple, range)):
        traced = any(isinstance(x, Array) for x in item)
        item = asarray(item) if traced else np.array(item, None if np.size(item) else np.int32)
    elif not isinstance(item, (Array, np.ndarray)):
        item = np.asarray(
            item.__index__() if isinstance(item, int) and type(item) is not bool else item
        )
    if item.dtype == dtypes.bool_:
        if (mask := concrete_value(item)) is None:
            problem = f"Array boolean indices must be concrete; got {item.aval}."
            raise NonConcreteBooleanIndexError(explain(problem, "Use jnp.where(mask, x, y)."))
        return np.asarray(mask)
    if item.dtype not in dtypes.INTEGERS:
        problem = f"Indexer must have integer or boolean type, got indexer with type {item.dtype}."
        raise TypeError(explain(problem, "Convert it with astype(int)."))
    return int(item) if isinstance(item, np.ndarray) and item.ndim == 0 else item


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, np.ndarray) and entry.dtype == dtypes.bool_


def _axes_taken(entry: Any) -> int:
    return 0 if entry is None or entry is Ellipsis else entry.ndim if _is_mask(entry) else 1


@operation
def read_windows(
    x: Value, *starts: Value, axes: Any, sizes: Any, mode: str, fill_value: Any, shape: Shape
) -> Value:
    """`gather`, with the windows reshaped to `shape`."""
    return reshape(gather(x, starts, axes, sizes, mode, fill_value), shape)


@operation
def write_windows(
    x: Value,
    values: Value,
    *starts: Value,
    axes: Any,
    sizes: Any,
    combine: str,
    mode: str,
    unique_indices: bool,
) -> Value:
    """`scatter`, with `values` reshaped to windows of `sizes`."""
    values = reshape(values, (*starts[0].shape, *sizes))
    return scatter(x, values, starts, axes, combine, mode, unique_indices)


class Selection:
    """The elements of an array of some shape that an index expression names.

    Each axis has a `Run`, or positions: a size or an integer array. All the positions broadcast to
    `grid`. The result has the grid's axes, one axis for each run, and those that None adds.
    """

    def __init__(self, shape: Shape, index: Any) -> None:
        if isinstance(index, list):
            problem = "Using a non-tuple sequence for multidimensional indexing is not allowed."
            raise TypeError(explain(problem, "Use x[jnp.array(seq)] or x[tuple(seq)]."))
        entries = [_as_entry(item) for item in (index if isinstance(index, tuple) else (index,))]
        spare = len(shape) - sum(map(_axes_taken, entries))
        ellipses = sum(entry is Ellipsis for entry in entries)
        if spare < 0:
            problem = f"Too many indices: {len(shape) - spare} for an array of shape {shape}."
            raise IndexError(explain(problem, "Check the array's shape."))
        if ellipses > 1:
            raise IndexError(
                explain("an index can only have a single ellipsis ('...')", "Use ':'.")
            )
        self.source = shape
        self.by_axis: list[Any] = []
        self._grid_shapes: list[Shape] = []
        sizes_out: list[Size] = []
        advanced: list[int] = []
        self._runs_before_grid = place = 0
        for number, entry in enumerate(entries if ellipses else [*entries, Ellipsis]):
            if entry is None:
                sizes_out.append(1)
            elif entry is Ellipsis or type(entry) is slice:
                for item in [slice(None)] * spare if entry is Ellipsis else [entry]:
                    self.by_axis.append(_run_of(item, shape[len(self.by_axis)]))
                    sizes_out.append(self.by_axis[-1].count)
            else:
                if not advanced:
                    self._runs_before_grid, place = len(self.by_axis), len(sizes_out)
                advanced.append(number)
                self._add_positions(entry)
        if advanced and advanced[-1] - advanced[0] >= len(advanced):
            self._runs_before_grid = place = 0  # Positions that are not adjacent lead the result.
        self.grid = broadcast_shapes(*self._grid_shapes)
        self.shape = (*sizes_out[:place], *self.grid, *sizes_out[place:])

    def _add_positions(self, entry: Any) -> None:
        if not _is_mask(entry):
            self.by_axis.append(entry)
            self._grid_shapes.append(getattr(entry, "shape", ()))
            return
        expected = self.source[len(self.by_axis) :][: entry.ndim]
        if any(given not in (0, size) for given, size in zip(entry.shape, expected, strict=True)):
            problem = f"boolean index did not match shape of indexed array: got {entry.shape}."
            raise IndexError(explain(problem, f"Use a mask of shape {expected}."))
        self.by_axis += np.nonzero(entry) if entry.ndim else ()
        self._grid_shapes.append((int(np.count_nonzero(entry)),))

    def read(
        self, x: Value, mode: Any = "clip", fill_value: Any = None, wrap: bool = True
    ) -> Value:
        mode, fill_value = gather_mode(mode, x.dtype, fill_value)
        if 0 in self.shape:
            return rearrange.filled(x, 0, self.shape)
        runs = self._as_runs(wrap)
        if runs is not None:
            limits = [run.start + (run.count - 1) * run.step + 1 for run in runs]
            box = rearrange.slice(
                x, [run.start for run in runs], limits, [run.step for run in runs]
            )
            box = rearrange.rev(box, [axis for axis, run in enumerate(runs) if run.backwards])
            return reshape(box, self.shape)
        if 0 in self.source:
            if mode == "fill":
                return rearrange.filled(x, fill_value, self.shape)
            problem = f"index is out of bounds for axis {self.source.index(0)} with size 0"
            raise IndexError(explain(problem, "An empty array has no element to take."))
        windows = _Windows(self, wrap)
        is_in_order = windows.is_in_order()
        out = read_windows(
            x,
            *windows.starts,
            axes=windows.axes,
            sizes=windows.sizes,
            mode=mode,
            fill_value=fill_value,
            shape=self.shape if is_in_order else windows.compact,
        )
        if is_in_order:
            return out
        return reshape(transpose(rearrange.rev(out, windows.backwards), windows.order), self.shape)

    def write(
        self, x: Value, values: Value, combine: str, mode: Any, unique: bool, wrap: bool
    ) -> Value:
        """`values` has the dtype of `x` and the selection's shape."""
        mode = scatter_mode(mode)
        if 0 in self.shape or 0 in self.source:
            return x
        if not self.source:
            row = Selection((1,), slice(None)).write(
                reshape(x, [1]), reshape(values, [1]), combine, mode, unique, wrap
            )
            return reshape(row, ())
        windows = _Windows(self, wrap)
        if not windows.is_in_order():
            values = reshape(values, [windows.compact[axis] for axis in windows.order])
            values = rearrange.rev(
                transpose(values, inverse_permutation(windows.order)), windows.backwards
            )
        return write_windows(
            x,
            values,
            *windows.starts,
            axes=windows.axes,
            sizes=windows.sizes,
            combine=combine,
            mode=mode,
            unique_indices=unique or not self.grid,
        )

    def _as_runs(self, wrap: bool) -> list[Run] | None:
        """One run for each axis, if every position is a constant in range."""
        runs = []
        for entry, size in zip(self.by_axis, self.source, strict=True):
            if type(entry) in (int, Poly):
                position = entry + size if wrap and entry < 0 else entry
                if not (
                    sizes.is_nonnegative(position) and sizes.is_nonnegative(size - 1 - position)
                ):
                    return None
                entry = Run(position, 1, 1, False)
            elif type(entry) is not Run:
                return None
            runs.append(entry)
        return runs


class _Windows:
    """A selection as the operands of gather and scatter.

    A contiguous run lies within each window, and a strided one adds an axis to the grid. Without
    their axes of size 1 the windows have the shape `compact`, which `order` puts in the result's
    order once the axes `backwards` are reversed.
    """

    def __init__(self, selection: Selection, wrap: bool) -> None:
        runs = {axis: run for axis, run in enumerate(selection.by_axis) if type(run) is Run}
        strided = [axis for axis, run in runs.items() if run.step != 1]
        rank = len(selection.grid)
        self.grid = (*selection.grid, *[runs[axis].count for axis in strided])
        self.sizes = [
            runs[d].count if d in runs and d not in strided else 1
            for d in range(len(selection.source))
        ]
        self.axes: list[int] = []
        self.starts: list[Value] = []
        for axis, (entry, size) in enumerate(zip(selection.by_axis, selection.source, strict=True)):
            if axis in strided:
                dtype = position_dtype(size)
                counts = rearrange.broadcasted_iota(dtype, self.grid, rank + strided.index(axis))
                step, first = (convert_element_type(n, dtype) for n in (entry.step, entry.start))
                start = add(mul(counts, step), first)
            elif axis not in runs:
                start = _start_array(entry, size, wrap)
                start = broadcast_in_dim(start, self.grid, range(rank - start.ndim, rank))
            elif entry.count != size or (axis == 0 and len(runs) == len(self.sizes)):
                start = broadcast_to(
                    convert_element_type(entry.start, position_dtype(size)), self.grid
                )
            else:
                continue
            self.axes.append(axis)
            self.starts.append(start)
        held = strided + [axis for axis in runs if axis not in strided]
        self.compact = (*selection.grid, *[runs[axis].count for axis in held])
        places = [rank + held.index(axis) for axis in runs]
        before = selection._runs_before_grid
        self.order = [*places[:before], *range(rank), *places[before:]]
        self.backwards = [rank + held.index(axis) for axis, run in runs.items() if run.backwards]

    def is_in_order(self) -> bool:
        return not self.backwards and self.order == sorted(self.order)


def _start_array(positions: Any, size: Size, wrap: bool) -> Value:
    if type(positions) is int:
        positions = max(min(positions, 2**63 - 1), 1 - 2**63)
    elif isinstance(positions, np.ndarray):
        limits = np.iinfo(dtypes.canonicalize(positions.dtype))
        if positions.size and not limits.min <= positions.min() <= positions.max() <= limits.max:
            positions = positions.clip(limits.min, limits.max)
        wrap = wrap and bool((positions < 0).any())
        positions = as_array("An index", positions)
    if wrap or not isinstance(positions, Array):
        return wrap_negative(positions, size if wrap else 0)
    return positions


def leading_positions(shape: Shape, index: Any) -> list[int]:
    """The positions in `x[i]` or `x[i, j]`, counted from 0, if all are Python ints in range.

    Python loops index this way at every step, and a `Selection` costs more than the work itself.
    """
    entries = index if type(index) is tuple else (index,)
    if len(entries) > len(shape):
        return []
    positions: list[int] = []
    for entry in entries:
        size = shape[len(positions)]
        if type(entry) is not int or type(size) is not int or not -size <= entry < size:
            return []
        positions.append(entry % size)
    return positions


def write_at(x: Value, positions: list[int], values: Value, combine: str, mode: Any) -> Value:
    """`Selection.write`, for `leading_positions`."""
    rank = len(positions)
    return write_windows(
        x,
        values,
        *[convert_element_type(position, position_dtype(position)) for position in positions],
        axes=list(range(rank)),
        sizes=[1] * rank + list(x.shape[rank:]),
        combine=combine,
        mode=scatter_mode(mode),
        unique_indices=True,
    )


def get_item(x: Value, index: Any) -> Value:
    """`x[index]`. A position out of range is moved to the nearest one that is in range."""
    shape = x.aval.shape
    if starts := leading_positions(shape, index):
        rest = shape[len(starts) :]
        if (limits := (*[start + 1 for start in starts], *rest)) != shape or any(starts):
            first, unit = (*starts, *[0] * len(rest)), (1,) * len(shape)
            x = rearrange.slice_p.bind(x, start_indices=first, limit_indices=limits, strides=unit)
        return reshape(x, rest)
    return Selection(shape, index).read(x)
