"""The few primitives that transformations emit themselves, and helpers built from them."""

# mypy: allow-untyped-defs

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.faults import NON_FINITE
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape, ShapedArray, get_aval
from spile._impl.ir.sizes import Size, is_static
from spile._impl.trace import checks
from spile._impl.trace.core import Primitive, Value, literal, to_array
from spile._impl.trace.declare import Rules, linear, primitive
from spile._impl.trace.lowering import Element, ElementBuilder, Index
from spile._impl.trace.rules import Zero, is_undefined_primal
from spile._impl.trace.varying import pvary

T = TypeVar("T")
Axes = tuple[int, ...]
BatchAxes = Sequence[int | None]


def inserted(items: Sequence[T], position: int, item: T) -> tuple[T, ...]:
    return (*items[:position], item, *items[position:])


def without(items: Sequence[T], positions: Sequence[int]) -> tuple[T, ...]:
    return tuple(item for position, item in enumerate(items) if position not in positions)


def axes_past(axes: Iterable[int], new_axis: int) -> Axes:
    """What `axes` are called once `new_axis` has been inserted."""
    return tuple(axis + (axis >= new_axis) for axis in axes)


def inverse_permutation(permutation: Sequence[int]) -> Axes:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def add_any(x: Value, y: Value) -> Value:
    """The sum of two tangents of one type."""
    return x if get_aval(x).dtype == dtypes.float0 else add_any_p.bind(x, y)


def zeros(aval: ShapedArray) -> Value:
    """An array of zeros of this type."""
    if aval.dtype == dtypes.float0:
        if all(map(is_static, aval.shape)):
            return np.zeros(aval.shape, dtypes.float0)
        return broadcast_in_dim(np.zeros((), dtypes.float0), aval.shape, ())
    zero = broadcast_in_dim(literal(0, aval.dtype, aval.weak_type), aval.shape, ())
    return pvary(zero, aval.varying) if aval.varying else zero


def instantiate_zeros(tangent: Value) -> Value:
    """An array of zeros in place of a symbolic `Zero`. Any other tangent stays as it is."""
    return zeros(tangent.aval) if type(tangent) is Zero else tangent


def broadcast_in_dim(x: Value, shape: Sequence[Size], broadcast_dimensions: Sequence[int]) -> Value:
    """An array of `shape`, whose axis `broadcast_dimensions[i]` is axis i of `x`."""
    shape, dimensions = tuple(shape), tuple(broadcast_dimensions)
    if get_aval(x).shape == shape and dimensions == tuple(range(len(shape))):
        return to_array(x)
    return broadcast_in_dim_p.bind(x, shape=shape, broadcast_dimensions=dimensions)


def transpose(x: Value, permutation: Sequence[int]) -> Value:
    """Axis i of the result is axis `permutation[i]` of `x`."""
    permutation = tuple(map(operator.index, permutation))
    if permutation == tuple(range(get_aval(x).ndim)):
        return to_array(x)
    return transpose_p.bind(x, permutation=permutation)


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    shape = tuple(shape)
    return to_array(x) if get_aval(x).shape == shape else reshape_p.bind(x, new_sizes=shape)


def reduce_sum(x: Value, axes: Sequence[int]) -> Value:
    """Sum over `axes`, in the operand's own dtype."""
    return reduce_sum_p.bind(x, axes=tuple(axes)) if len(axes) else to_array(x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    if source == destination:
        return x
    permutation = list(range(get_aval(x).ndim))
    destination %= len(permutation)
    permutation.insert(destination, permutation.pop(source))
    return transpose(x, permutation)


def batch_at(x: Value, axis: int | None, size: Size, destination: int) -> Value:
    """`x` with its batch axis at `destination`. If it has none, it is broadcast along a new one."""
    if axis is not None:
        return move_axis(x, axis, destination)
    shape = get_aval(x).shape
    destination %= len(shape) + 1
    kept = axes_past(range(len(shape)), destination)
    return broadcast_in_dim(x, inserted(shape, destination, size), kept)


def batch_size(args: Sequence[Value], axes: BatchAxes) -> Size:
    return next(get_aval(x).shape[a] for x, a in zip(args, axes, strict=True) if a is not None)


def broadcast_to(x: Value, shape: Shape) -> Value:
    """NumPy's broadcasting, which aligns the last axes."""
    own = get_aval(x).shape
    if own == shape:
        return x
    return broadcast_in_dim(x, shape, range(len(shape) - len(own), len(shape)))


def unbroadcast(cotangent: Value, shape: Shape) -> Value:
    """The transpose of the broadcast that an elementwise primitive applies to an operand."""
    full = get_aval(cotangent).shape
    if full == shape:
        return cotangent
    stretched = [axis for axis, size in enumerate(full) if not shape or shape[axis] != size]
    return reshape(reduce_sum(cotangent, stretched), shape)


def batch_elementwise(
    declared: Primitive, args: Sequence[Value], axes: BatchAxes, **params: Any
) -> tuple[Value, int]:
    """The batch axis stays where the operand of highest rank has it."""
    operands = [(x, get_aval(x).shape, axis) for x, axis in zip(args, axes, strict=True)]
    rank = max(len(shape) - (axis is not None) for _, shape, axis in operands)
    target = next((axis for _, shape, axis in operands if len(shape) > rank), None) or 0

    def align(x: Value, shape: Shape, axis: int | None) -> Value:
        if axis is None:
            return reshape(x, inserted(shape, target, 1)) if shape else x
        if len(shape) == 1:
            return reshape(x, inserted((1,) * rank, target, shape[0]))
        return move_axis(x, axis, target)

    return declared.bind(*itertools.starmap(align, operands), **params), target


def batch_reduction(
    declared: Primitive,
    args: Sequence[Value],
    batch_axes: Sequence[int],
    *,
    axes: Axes,
    **rest: Any,
) -> tuple[Value, int]:
    (x,), (axis,) = args, batch_axes
    result = declared.bind(x, axes=axes_past(axes, axis), **rest)
    return result, axis - sum(reduced < axis for reduced in axes)


def reduction_type(name: str, x: ShapedArray, axes: Axes) -> ShapedArray:
    checks.require_distinct_axes(name, axes, x.ndim, ValueError)
    return x.update(without(x.shape, axes))


@primitive("add_any")
class add_any_p(Rules):
    """Accumulates tangents and cotangents."""

    elementwise = True
    reference = np.add
    passes_on = NON_FINITE
    is_partwise = True

    def result_type(x, y):
        if x is y:
            return x
        dtype = checks.require_same_dtype("add_any", x, y)
        shape = checks.broadcast_shape("add_any", x, y)
        return ShapedArray(shape, dtype, x.weak_type and y.weak_type)

    def jvp(primals, tangents):
        out = add_any_p.bind(*primals)
        present = [t for t in tangents if type(t) is not Zero]
        if len(present) == 2:
            return out, add_any_p.bind(*present)
        return out, broadcast_to(present[0], get_aval(out).shape)

    def transpose(cotangent, x, y):
        return transpose_sum(cotangent, x, y)

    def batch(args, axes):
        return batch_elementwise(add_any_p, args, axes)


def transpose_sum(cotangent: Value, *terms: Value) -> list[Value]:
    return [unbroadcast(cotangent, x.aval.shape) if is_undefined_primal(x) else None for x in terms]


@primitive("broadcast_in_dim")
class broadcast_in_dim_p(Rules):
    """Add axes, and stretch those of size 1."""

    jvp = linear
    passes_on = NON_FINITE
    is_index_arithmetic = True
    is_partwise = True

    def result_type(x, *, shape, broadcast_dimensions):
        dimensions = broadcast_dimensions
        checks.require_one_per_axis("broadcast_in_dim", x.ndim, broadcast_dimensions=dimensions)
        checks.require_distinct_axes("broadcast_in_dim", dimensions, len(shape))
        checks.require_valid_shape("broadcast_in_dim", shape)
        fits = all(size in (1, shape[d]) for size, d in zip(x.shape, dimensions, strict=True))
        if not fits or list(dimensions) != sorted(dimensions):
            problem = (
                f"broadcast_in_dim cannot place {x.shape} on the axes {dimensions} of {shape}."
            )
            raise TypeError(explain(problem, "List axes in order, each of the same size or 1."))
        return x.update(shape)

    def reference(x, *, shape, broadcast_dimensions):
        aligned = [1] * len(shape)
        for axis, size in zip(broadcast_dimensions, x.shape, strict=True):
            aligned[axis] = size
        out = np.empty(shape, x.dtype)
        out[...] = x.reshape(aligned)
        return out

    def transpose(cotangent, x, *, shape, broadcast_dimensions):
        own = dict(zip(broadcast_dimensions, x.aval.shape, strict=True))
        stretched = [axis for axis, size in enumerate(shape) if own.get(axis, 1) != size]
        return [reshape(reduce_sum(cotangent, stretched), x.aval.shape)]

    def batch(args, axes, *, shape, broadcast_dimensions):
        (x,), (axis,) = args, axes
        target = broadcast_dimensions[axis - 1] + 1 if axis else 0
        dimensions = inserted(axes_past(broadcast_dimensions, target), axis, target)
        return broadcast_in_dim(x, inserted(shape, target, x.shape[axis]), dimensions), target

    def element(b, index, x, *, shape, broadcast_dimensions):
        pairs = zip(x.shape, broadcast_dimensions, strict=True)
        return b.read(x, [0 if size == 1 else index[axis] for size, axis in pairs])


@primitive("transpose")
class transpose_p(Rules):
    """Permute axes."""

    jvp = linear
    passes_on = NON_FINITE
    is_partwise = True

    def result_type(x, *, permutation):
        checks.require_one_per_axis("transpose", x.ndim, permutation=permutation)
        checks.require_distinct_axes("transpose", permutation, x.ndim)
        return x.update([x.shape[axis] for axis in permutation])

    def reference(x, *, permutation):
        return x.transpose(permutation)

    def transpose(cotangent, x, *, permutation):
        return [transpose(cotangent, inverse_permutation(permutation))]

    def batch(args, axes, *, permutation):
        (x,), (axis,) = args, axes
        return transpose(x, inserted(axes_past(permutation, axis), axis, axis)), axis

    def element(b, index, x, *, permutation):
        return b.read(x, [index[axis] for axis in inverse_permutation(permutation)])


@primitive("reshape")
class reshape_p(Rules):
    """The same elements, in row-major order, under another shape."""

    jvp = linear
    passes_on = NON_FINITE
    is_index_arithmetic = True
    is_partwise = True

    def result_type(x, *, new_sizes):
        checks.require_valid_shape("reshape", new_sizes)
        if math.prod(new_sizes) != x.size:
            problem = f"cannot reshape array of shape {x.shape} into shape {new_sizes}."
            raise TypeError(explain(problem, "Keep the number of elements the same."))
        return x.update(new_sizes)

    def reference(x, *, new_sizes):
        return x.reshape(new_sizes)

    def transpose(cotangent, x, *, new_sizes):
        return [reshape(cotangent, x.aval.shape)]

    def batch(args, axes, *, new_sizes):
        (x,), (axis,) = args, axes
        size, before = x.shape[axis], math.prod(x.shape[:axis])
        # The batch axis need not move if the new shape has a boundary where it lies.
        boundaries = _prefix_products(new_sizes)
        if x.size != 0 and before in boundaries:
            target = boundaries.index(before)
            return reshape(x, inserted(new_sizes, target, size)), target
        return reshape(move_axis(x, axis, 0), (size, *new_sizes)), 0

    def element(b, index, x, *, new_sizes):
        return _read_reshaped(b, index, x, new_sizes)


def _prefix_products(shape: Shape) -> list[Size]:
    return list(itertools.accumulate(shape, operator.mul, initial=1))


def _read_reshaped(b: ElementBuilder, index: Index, x: Any, new_sizes: Shape) -> Element:
    """Match runs of axes with equal products, so that only axes that merge or split divide."""
    old_ends, new_ends = _prefix_products(x.shape), _prefix_products(new_sizes)
    source: list[Size] = [0] * len(x.shape)
    start, offset = 0, 0
    for position, size, end in zip(index, new_sizes, new_ends[1:], strict=True):
        if size == 1:
            continue
        offset = offset * size + position
        if end in old_ends:
            stop = old_ends.index(end)
            outermost, *inner = (axis for axis in range(start, stop) if x.shape[axis] != 1)
            for axis in reversed(inner):
                offset, source[axis] = offset // x.shape[axis], offset % x.shape[axis]
            source[outermost] = offset
            start, offset = stop, 0
    return b.read(x, source)


@primitive("reduce_sum")
class reduce_sum_p(Rules):
    """Sum over `axes`."""

    reduction = "add"
    jvp = linear
    passes_on = NON_FINITE
    is_partwise = True

    def result_type(x, *, axes):
        checks.require_dtype("reduce_sum", x.dtype, dtypes.NUMBERS)
        return reduction_type("reduce_sum", x, axes)

    def reference(x, *, axes):
        # NumPy sums pairwise along the last axis only; a wider accumulator is as good on any.
        return np.add.reduce(x, axes, accumulator_dtype(x.dtype)).astype(x.dtype, copy=False)

    def transpose(cotangent, x, *, axes):
        return [broadcast_in_dim(cotangent, x.aval.shape, without(range(x.aval.ndim), axes))]

    def batch(args, batch_axes, *, axes):
        return batch_reduction(reduce_sum_p, args, batch_axes, axes=axes)


def accumulator_dtype(dtype: np.dtype) -> np.dtype:
    if dtype in dtypes.FLOATS:
        return dtypes.float64
    return dtypes.complex128 if dtype in dtypes.COMPLEXES else dtype
