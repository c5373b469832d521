"""Primitives that rearrange elements by static rules. Lowered, they only change an index."""

# mypy: allow-untyped-defs

from __future__ import annotations

import builtins
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.dtypes import DType
from spile._impl.base.faults import NON_FINITE
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.sizes import Size
from spile._impl.ops.arguments import as_size, normalize_axes, normalize_axis
from spile._impl.ops.compare import select
from spile._impl.ops.convert import position_dtype
from spile._impl.ops.pointwise import adapt, scalar_like
from spile._impl.trace import checks
from spile._impl.trace.basic import (
    axes_past,
    batch_at,
    batch_size,
    broadcast_in_dim,
    inserted,
    instantiate_zeros,
    reduce_sum,
    reshape,
    without,
)
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.declare import Rules, linear, primitive
from spile._impl.trace.dialect import operation
from spile._impl.trace.lowering import Element, ElementBuilder, Index
from spile._impl.trace.rules import is_undefined_primal
from spile._native import Array

Padding = tuple[Size, Size, int]  # Before, after, and between elements.
NO_PADDING: Padding = (0, 0, 0)


def replaced(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


def dilated_size(size: Size, dilation: int) -> Size:
    span = (size - 1) * dilation + 1
    return span if dilation == 1 else sizes.maximum(span, 0)


def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Remove axes of size 1."""
    shape = get_aval(array).shape
    dimensions = normalize_axes(dimensions, len(shape))
    if any(shape[axis] != 1 for axis in dimensions):
        problem = f"cannot select an axis to squeeze out which has size not equal to one: {shape}"
        raise ValueError(explain(problem, f"The axes {dimensions} must all have size 1."))
    return squeezed(array, dimensions=tuple(sorted(dimensions)))


@operation
def squeezed(array: Value, *, dimensions: Sequence[int]) -> Value:
    return reshape(array, without(get_aval(array).shape, dimensions))


@operation
def reshaped(array: Value, *, shape: Sequence[Size]) -> Value:
    """A reshape that the user asked for, which is not to be shown as adding or removing axes."""
    return reshape(array, shape)


def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Insert axes of size 1, which become the result's `dimensions`."""
    shape = list(get_aval(array).shape)
    for axis in sorted(normalize_axes(dimensions, len(shape) + len(dimensions))):
        shape.insert(axis, 1)
    return reshape(array, shape)


def filled(like: Value, value: Any, shape: Sequence[Size] | None = None) -> Value:
    """An array of the type of `like` that holds `value` everywhere."""
    shape = get_aval(like).shape if shape is None else shape
    return broadcast_in_dim(scalar_like(like, value), shape, ())


def broadcasted_iota(dtype: DType, shape: Sequence[Size], dimension: int) -> Value:
    """An array in which each element is its own position along `dimension`."""
    return iota_p.bind(dtype=np.dtype(dtype), shape=tuple(shape), dimension=dimension)


def positions_along(shape: Sequence[Size], axis: int) -> Value:
    """An iota to index with, which does not wrap around however long the axis is."""
    return broadcasted_iota(position_dtype(shape[axis]), shape, axis)


def slice(
    operand: ArrayLike,
    start_indices: Sequence[Size],
    limit_indices: Sequence[Size],
    strides: Sequence[int] | None = None,
) -> Array:
    """`operand[start:limit:stride]` on every axis. All three are static and nonnegative."""
    starts, limits = tuple(map(as_size, start_indices)), tuple(map(as_size, limit_indices))
    unit = (1,) * len(starts)
    steps = unit if strides is None else tuple(map(operator.index, strides))
    shape = get_aval(operand).shape
    if steps != unit:
        for size, start, limit, step in zip(shape, starts, limits, steps):
            if step > 1 and sizes.is_static(start, limit):
                _require_slice(size, start, limit, step)
    elif limits == shape and starts == (0,) * len(limits):
        return to_array(operand)
    return slice_p.bind(operand, start_indices=starts, limit_indices=limits, strides=steps)


def slice_in_dim(
    operand: ArrayLike, start_index: Size, limit_index: Size, stride: int = 1, axis: int = 0
) -> Array:
    """Slice one axis. A bound may be None, or count from the end."""
    shape = get_aval(operand).shape
    axis = normalize_axis(axis, len(shape))
    start = 0 if start_index is None else _from_end(start_index, shape[axis])
    limit = shape[axis] if limit_index is None else _from_end(limit_index, shape[axis])
    starts, strides = (0,) * len(shape), (1,) * len(shape)
    return slice(
        operand,
        replaced(starts, axis, start),
        replaced(shape, axis, limit),
        replaced(strides, axis, stride),
    )


def _from_end(index: Size, size: Size) -> Size:
    index = as_size(index)
    return index + size if sizes.is_nonnegative(index) is False else index


def index_in_dim(operand: ArrayLike, index: Size, axis: int = 0, keepdims: bool = True) -> Array:
    """Take one static position of one axis."""
    shape = get_aval(operand).shape
    axis = normalize_axis(axis, len(shape))
    start = _from_end(index, shape[axis])
    if not 0 <= start < shape[axis]:
        problem = f"index {index} is out of bounds for axis {axis} with size {shape[axis]}"
        raise IndexError(explain(problem, "Check the array's shape."))
    row = slice_in_dim(operand, start, start + 1, 1, axis)
    return row if keepdims else reshape(row, without(shape, [axis]))


def split(operand: ArrayLike, sizes: Sequence[Size], axis: int = 0) -> list[Array]:
    """Cut one axis into pieces of the given sizes."""
    shape = get_aval(operand).shape
    axis = normalize_axis(axis, len(shape))
    sizes = tuple(map(as_size, sizes))
    if sum(sizes) != shape[axis] or any(size < 0 for size in sizes):
        problem = f"Cannot split an axis of size {shape[axis]} into pieces of sizes {sizes}."
        raise ValueError(explain(problem, "Use nonnegative sizes that add up to the axis."))
    return pieces(operand, sizes=sizes, axis=axis)


@operation
def pieces(operand: Value, *, sizes: Sequence[Size], axis: int) -> list[Value]:
    edges = itertools.accumulate(sizes, initial=0)
    return [slice_in_dim(operand, *piece, 1, axis) for piece in itertools.pairwise(edges)]


@operation
def stacked(*operands: Value, axis: int) -> Value:
    return concatenate([expand_dims(x, [axis]) for x in operands], axis)


@operation
def unstacked(x: Value, *, axis: int) -> list[Value]:
    return [index_in_dim(x, i, axis, keepdims=False) for i in range(get_aval(x).shape[axis])]


def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Reverse the given axes."""
    dimensions = tuple(map(operator.index, dimensions))
    return rev_p.bind(operand, dimensions=dimensions) if dimensions else to_array(operand)


def concatenate(operands: Sequence[ArrayLike], dimension: int) -> Array:
    """Join arrays along an existing axis."""
    if len(operands) == 0:
        raise ValueError(explain("Need at least one array to concatenate.", "Pass one or more."))
    if len(operands) == 1 and 0 <= dimension < get_aval(operands[0]).ndim:
        return to_array(operands[0])
    return concatenate_p.bind(*operands, dimension=operator.index(dimension))


def pad(operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[Padding]) -> Array:
    """Add `(before, after, between)` elements on each axis. Negative edges remove elements."""
    config = tuple((as_size(a), as_size(b), operator.index(c)) for a, b, c in padding_config)
    if config == (NO_PADDING,) * get_aval(operand).ndim:
        return to_array(operand)
    return pad_p.bind(operand, adapt(padding_value, operand), padding_config=config)


def pad_in_dim(operand: Value, value: Any, axis: int, padding: Padding) -> Value:
    """Pad one axis with a Python number."""
    config = replaced([NO_PADDING] * get_aval(operand).ndim, axis, padding)
    return pad(operand, scalar_like(operand, value), config)


@primitive("iota")
class iota_p(Rules):
    """Count along one axis."""

    is_index_arithmetic = True

    def result_type(*, dtype, shape, dimension):
        checks.require_dtype("iota", dtype, dtypes.NUMBERS)
        checks.require_distinct_axes("iota", [dimension], len(shape), ValueError)
        checks.require_valid_shape("iota", shape)
        return ShapedArray(shape, dtype)

    def reference(*, dtype, shape, dimension):
        counts = np.arange(shape[dimension]).astype(dtype)
        return np.broadcast_to(
            counts.reshape(replaced([1] * len(shape), dimension, len(counts))), shape
        )

    def batch(args, axes, **params):
        return iota_p.bind(**params), None

    def element(b, index, *, dtype, shape, dimension):
        return b.from_index(index[dimension], dtype)


def _require_slice(size: Size, start: Size, limit: Size, step: int, slack: int = 0) -> None:
    if step < 1 or not sizes.assume_nonnegative(start, limit - start + slack, size - limit):
        problem = f"Cannot slice {start}:{limit}:{step} from an axis of size {size}."
        raise TypeError(explain(problem, "Keep 0 <= start <= limit <= size, stride > 0."))


@primitive("slice")
class slice_p(Rules):
    """A static, strided box of the operand."""

    jvp = linear
    is_partwise = True

    def result_type(x, *, start_indices, limit_indices, strides):
        checks.require_one_per_axis(
            "slice",
            x.ndim,
            start_indices=start_indices,
            limit_indices=limit_indices,
            strides=strides,
        )
        shape = []
        for size, start, limit, step in zip(
            x.shape, start_indices, limit_indices, strides, strict=True
        ):
            # A symbolic limit lies just past the last element: with none, before the start.
            _require_slice(size, start, limit, step, slack=step - 1)
            shape.append((limit - start + step - 1) // step)
        return x.update(shape)

    def reference(x, *, start_indices, limit_indices, strides):
        return x[
            tuple(
                map(builtins.slice, start_indices, map(max, start_indices, limit_indices), strides)
            )
        ]

    def transpose(cotangent, x, *, start_indices, limit_indices, strides):
        taken = zip(x.aval.shape, get_aval(cotangent).shape, start_indices, strides, strict=True)
        config = [
            (start, size - start - dilated_size(n, step), step - 1)
            for size, n, start, step in taken
        ]
        return [pad(cotangent, scalar_like(cotangent, 0), config)]

    def batch(args, axes, *, start_indices, limit_indices, strides):
        (x,), (axis,) = args, axes
        limits = inserted(limit_indices, axis, x.shape[axis])
        return slice(x, inserted(start_indices, axis, 0), limits, inserted(strides, axis, 1)), axis

    def element(b, index, x, *, start_indices, limit_indices, strides):
        return b.read(
            x,
            [
                start + i * step
                for start, i, step in zip(start_indices, index, strides, strict=True)
            ],
        )


@primitive("rev")
class rev_p(Rules):
    """Reverse `x` along `dimensions`. Linear, and its own transpose."""

    jvp = linear
    passes_on = NON_FINITE
    is_index_arithmetic = True
    is_partwise = True

    def result_type(x, *, dimensions):
        checks.require_distinct_axes("rev", dimensions, x.ndim)
        return x

    def reference(x, *, dimensions):
        return np.flip(x, dimensions)

    def transpose(cotangent, x, *, dimensions):
        return [rev(cotangent, dimensions)]

    def batch(args, axes, *, dimensions):
        return rev(args[0], axes_past(dimensions, axes[0])), axes[0]

    def element(b, index, x, *, dimensions):
        return b.read(
            x, [x.shape[d] - 1 - i if d in dimensions else i for d, i in enumerate(index)]
        )


@primitive("concatenate")
class concatenate_p(Rules):
    """Join the operands along `dimension`."""

    passes_on = NON_FINITE
    is_partwise = True

    def result_type(*operands, dimension):
        first = operands[0]
        checks.require_distinct_axes("concatenate", [dimension], first.ndim)
        dtype = checks.require_same_dtype("concatenate", *operands)
        if len({(x.ndim, without(x.shape, [dimension])) for x in operands}) > 1:
            shapes = ", ".join(str(x.shape) for x in operands)
            problem = f"Cannot concatenate arrays with shapes {shapes} along axis {dimension}."
            raise TypeError(explain(problem, "Make their ranks and their other axes equal."))
        shape = replaced(first.shape, dimension, sum(x.shape[dimension] for x in operands))
        return ShapedArray(shape, dtype, all(x.weak_type for x in operands))

    def reference(*operands, dimension):
        return np.concatenate(operands, dimension)

    def jvp(primals, tangents, *, dimension):
        tangents = [instantiate_zeros(t) for t in tangents]
        return concatenate(primals, dimension), concatenate(tangents, dimension)

    def transpose(cotangent, *operands, dimension):
        avals = [x.aval if is_undefined_primal(x) else get_aval(x) for x in operands]
        pieces = split(cotangent, [aval.shape[dimension] for aval in avals], dimension)
        return [
            piece if is_undefined_primal(x) else None
            for x, piece in zip(operands, pieces, strict=True)
        ]

    def batch(args, axes, *, dimension):
        size, target = batch_size(args, axes), next(axis for axis in axes if axis is not None)
        operands = [batch_at(x, axis, size, target) for x, axis in zip(args, axes, strict=True)]
        return concatenate(operands, dimension + (dimension >= target)), target

    def element(b, index, *operands, dimension):
        return _read_joined(b, index, [x for x in operands if x.shape[dimension] != 0], dimension)


def _read_joined(b: ElementBuilder, index: Index, operands: Sequence[Any], axis: int) -> Element:
    if len(operands) == 1:
        return b.read(operands[0], index)
    left, right = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    past_left = index[axis] - sum(x.shape[axis] for x in left)
    return b.choose(
        [past_left],
        lambda: _read_joined(b, replaced(index, axis, past_left), right, axis),
        lambda: _read_joined(b, index, left, axis),
    )


@primitive("pad")
class pad_p(Rules):
    """Surround and interleave `x` with a scalar."""

    is_partwise = True

    def result_type(x, value, *, padding_config):
        dtype = checks.require_same_dtype("pad", x, value)
        checks.require_one_per_axis("pad", x.ndim, padding_config=padding_config)
        shape = _padded_shape(x.shape, padding_config)
        negative = not sizes.assume_nonnegative(*shape)
        if value.ndim or negative or any(between < 0 for _, _, between in padding_config):
            problem = f"Cannot pad {x.str_short()} with {value.str_short()} by {padding_config}."
            fix = "Pad with a scalar, and keep the interior padding and the sizes nonnegative."
            raise ValueError(explain(problem, fix))
        return ShapedArray(shape, dtype, x.weak_type and value.weak_type)

    def reference(x, value, *, padding_config):
        grown = [(max(before, 0), max(after, 0), gap) for before, after, gap in padding_config]
        out = np.full(_padded_shape(x.shape, grown), value, x.dtype)
        inside, kept = [], []
        for size, (before, after, gap) in zip(out.shape, padding_config, strict=True):
            inside.append(builtins.slice(max(before, 0), size - max(after, 0), gap + 1))
            kept.append(builtins.slice(max(-before, 0), size + min(after, 0)))
        out[tuple(inside)] = x
        return out[tuple(kept)]

    def jvp(primals, tangents, *, padding_config):
        return pad(*primals, padding_config), pad(*map(instantiate_zeros, tangents), padding_config)

    def transpose(cotangent, x, value, *, padding_config):
        for_x = for_value = None
        if is_undefined_primal(x):
            undone = [(-before, -after, 0) for before, after, _ in padding_config]
            for_x = _crop_or_pad(cotangent, undone, [gap + 1 for _, _, gap in padding_config])
        if is_undefined_primal(value):
            shape = x.aval.shape if is_undefined_primal(x) else get_aval(x).shape
            outside = select(_is_padding(shape, padding_config), cotangent, 0)
            for_value = reduce_sum(outside, range(len(shape)))
        return [for_x, for_value]

    def batch(args, axes, *, padding_config):
        (x, value), (axis, value_axis) = args, axes
        if value_axis is None:
            return pad(x, value, inserted(padding_config, axis, NO_PADDING)), axis
        x, config = batch_at(x, axis, value.shape[0], 0), (NO_PADDING, *padding_config)
        padded = pad(x, scalar_like(x, 0), config)
        values = broadcast_in_dim(value, padded.shape, [0])
        return select(_is_padding(get_aval(x).shape, config), values, padded), 0

    def element(b, index, x, value, *, padding_config):
        if 0 in x.shape:
            return b.read(value, [])
        tests, source = [], []
        for i, size, (before, after, gap) in zip(index, x.shape, padding_config, strict=True):
            if not sizes.is_nonnegative(-before):
                tests.append(i - before)
            if not sizes.is_nonnegative(-after):
                tests.append(dilated_size(size, gap + 1) - 1 - (i - before))
            if gap:
                tests.append(-((i - before) % (gap + 1)))
            source.append((i - before) // (gap + 1) if gap else i - before)
        if not tests:
            return b.read(x, source)
        return b.choose(tests, lambda: b.read(x, source), lambda: b.read(value, []))


def _padded_shape(shape: Sequence[Size], config: Sequence[Padding]) -> list[Size]:
    pairs = zip(shape, config, strict=True)
    return [before + dilated_size(size, gap + 1) + after for size, (before, after, gap) in pairs]


def _is_padding(shape: Sequence[Size], config: Sequence[Padding]) -> Value:
    return pad(filled(False, False, shape), True, config)


def _crop_or_pad(x: Value, edges: Sequence[Padding], strides: Sequence[int]) -> Value:
    """Pad the edges with zeros and then take every few elements, by a slice where that serves."""
    if all(
        sizes.is_nonnegative(-before) and sizes.is_nonnegative(-after) for before, after, _ in edges
    ):
        limits = [size + edge[1] for size, edge in zip(get_aval(x).shape, edges, strict=True)]
        return slice(x, [-before for before, _, _ in edges], limits, strides)
    x = pad(x, scalar_like(x, 0), edges)
    return slice(x, [0] * x.ndim, x.shape, strides)
