"""The product of sparse matrices with dense columns.

The matrix is `values` [*batch, entries] with a *pattern*: either coordinates [*batch, entries, 2],
or compressed rows, which are columns [*batch, entries] and starts [*batch, rows + 1]. The dense
operand is [*batch, inner, *width]. A batch axis of size 1 is broadcast.

A negative index counts from the end. An entry with any other index out of range is padding.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from spile._impl.base import dtypes
from spile._impl.ir.avals import Shape
from spile._impl.ir.sizes import Size
from spile._impl.ops.bitwise import bitwise_and
from spile._impl.ops.compare import ge, lt, select
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.cumulative import cumsum
from spile._impl.ops.elementwise import add, complex_p, imag, max, mul, real, sub
from spile._impl.ops.indexing import gather, scatter, wrap_negative
from spile._impl.ops.routines import routine_impl
from spile._impl.ops.shape import expand_dims, filled, index_in_dim, positions_along
from spile._impl.trace import checks
from spile._impl.trace.basic import (
    add_any,
    broadcast_in_dim,
    broadcast_to,
    move_axis,
    reduce_sum,
    reshape,
)
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.declare import Rules, linear, primitive
from spile._impl.trace.lowering import RoutineCall
from spile._impl.trace.rules import Zero, is_undefined_primal


def sparse_product(
    values: Value, pattern: Sequence[Value], x: Value, rows: Size, transposed: bool = False
) -> Value:
    """[*batch, rows, *width], from the matrix or its transpose."""
    return sparse_product_p.bind(values, *pattern, x, rows=rows, transposed=transposed)


def rows_of_entries(starts: Value, entries: Size) -> Value:
    """The row of each entry of a batch of compressed rows. It is out of range for padding."""
    batch, rows = starts.shape[0], starts.shape[1] - 1
    counts = filled(starts, 0, (batch, entries))
    if not counts.size:
        return counts
    places = [positions_along(starts.shape, 0), max(starts, 0)]
    counts = scatter(
        counts, filled(starts, 1, (*starts.shape, 1, 1)), places, (0, 1), "add", "drop"
    )
    passed = cumsum(counts, 1)
    return select(lt(passed, 1), rows, sub(passed, 1))


def _coordinates(
    pattern: Sequence[Value], rows: Size, inner: Size, transposed: bool
) -> tuple[Value, Value, Value]:
    """The row and the column of each entry, after any transposition, and whether both exist."""
    if len(pattern) == 1:
        pair = [index_in_dim(pattern[0], k, 2, False) for k in (0, 1)]
    else:
        pair = [rows_of_entries(pattern[1], pattern[0].shape[1]), pattern[0]]
    row, column = pair[::-1] if transposed else pair
    row, column = wrap_negative(row, rows), wrap_negative(column, inner)
    row_exists, column_exists = (
        bitwise_and(ge(x, 0), lt(x, convert_element_type(size, x.dtype)))
        for x, size in ((row, rows), (column, inner))
    )
    return row, column, bitwise_and(row_exists, column_exists)


def _take_rows(x: Value, index: Value) -> Value:
    taken = gather(x, [positions_along(index.shape, 0), index], (0, 1), (1, 1, x.shape[2]))
    return reshape(taken, (*index.shape, x.shape[2]))


def _batch_of(operands: Sequence[Any]) -> Shape:
    sizes = zip(*[x.shape[: operands[0].ndim - 1] for x in operands], strict=True)
    return tuple(next((n for n in axis if n != 1), 1) for axis in sizes)


def _with_one_batch_axis(x: Value, batch: Shape, is_dense: bool = False) -> Value:
    """And with one axis for the width of a dense operand."""
    rest = x.shape[len(batch) :]
    flat = (rest[0], math.prod(rest[1:])) if is_dense else rest
    return reshape(broadcast_to(x, batch + rest), (math.prod(batch), *flat))


def by_scatter(*args: Value, rows: Size, transposed: bool) -> Value:
    """The product by other primitives, for any dtype and any back end."""
    batch, x = _batch_of(args), args[-1]
    total = filled(x, 0, (*batch, rows, *x.shape[len(batch) + 1 :]))
    if 0 in (total.size, args[0].size, x.size):
        return total
    values, *pattern = (_with_one_batch_axis(y, batch) for y in args[:-1])
    x = _with_one_batch_axis(x, batch, is_dense=True)
    row, column, exists = _coordinates(pattern, rows, x.shape[1], transposed)
    terms = _take_rows(x, column)
    terms = mul(terms, broadcast_in_dim(values, terms.shape, (0, 1)))
    terms = reshape(terms, (*row.shape, 1, 1, x.shape[2]))
    places = [positions_along(row.shape, 0), select(exists, row, -1)]
    flat = _with_one_batch_axis(total, batch, is_dense=True)
    return reshape(scatter(flat, terms, places, (0, 1), "add", "drop"), total.shape)


def _by_parts(values: Value, *others: Value, **params: Any) -> Value:
    *pattern, x = others
    rr, ri, ir, ii = (
        sparse_product(a, pattern, b, **params)
        for a in (real(values), imag(values))
        for b in (real(x), imag(x))
    )
    return complex_p.bind(sub(rr, ii), add(ri, ir))


def _expand(*args: Value, **params: Any) -> Value:
    (values, *pattern, x), dtype = args, args[0].dtype
    if dtype in dtypes.COMPLEXES:
        return _by_parts(*args, **params)
    if dtype in dtypes.SHORT_FLOATS:
        values, x = (convert_element_type(y, dtypes.float32) for y in (values, x))
        return convert_element_type(sparse_product(values, pattern, x, **params), dtype)
    if dtype not in dtypes.FLOATS:
        return by_scatter(*args, **params)
    if _fits_routine(args):
        return NotImplemented
    batch = _batch_of(args)
    values, *pattern, x = (
        broadcast_to(y, batch + y.shape[len(batch) :]) if is_spread else y
        for group in ([values], pattern, [x])
        for is_spread in [any(n != 1 for y in group for n in y.shape[: len(batch)])]
        for y in group
    )
    return sparse_product(values, pattern, x, **params)


def _fits_routine(operands: Sequence[Any]) -> bool:
    """Whether the values, the pattern and x are each shared by all of the batch or by none."""
    batch = _batch_of(operands)
    shapes = [y.shape[: len(batch)] for y in operands]
    return shapes[1] == shapes[-2] and set(shapes) <= {batch, (1,) * len(batch)}


def _result_type(*avals, rows, transposed):
    (values, *pattern, x), first = avals, avals[0].ndim - 1
    checks.require_same_dtype("A sparse product", values, x)
    checks.require_dtype("A sparse product", x.dtype, dtypes.NUMBERS)
    index_dtype = checks.require_same_dtype("A sparse product", pattern[0], pattern[-1])
    checks.require_dtype("A sparse index", index_dtype, [dtypes.int32, dtypes.int64])
    if first >= 0 and rows >= 0 and all(y.ndim > first for y in avals):
        batch, entries = _batch_of(avals), values.shape[first]
        forms = [(entries, 2)], [(entries,), ((x.shape[first] if transposed else rows) + 1,)]
        broadcasts = all(n in (1, m) for y in avals for n, m in zip(y.shape, batch, strict=False))
        if broadcasts and [y.shape[first:] for y in pattern] in forms:
            return x.update((*batch, rows, *x.shape[first + 1 :]), weak_type=False)
    raise TypeError(f"A sparse product of {rows} rows cannot have the operands {list(avals)}.")


def _routine(*avals, rows, transposed):
    (values, *pattern, x), first = avals, avals[0].ndim - 1
    kind = [values.dtype.itemsize, pattern[0].dtype.itemsize, len(pattern) - 1, int(transposed)]
    sizes = [values.shape[first], rows, x.shape[first], math.prod(x.shape[first + 1 :])]
    batches = [_batch_of(avals), *[y.shape[:first] for y in (values, pattern[0], x)]]
    return RoutineCall("sparse_product", [*kind, *sizes, *map(math.prod, batches)])


_run = routine_impl(_result_type, _routine)


def _sum_to(total: Value, shape: Shape) -> Value:
    axes = tuple(k for k, n in enumerate(shape) if n != total.shape[k])
    return reshape(reduce_sum(total, axes), shape) if axes else total


@primitive("sparse_product")
class sparse_product_p(Rules):
    """Linear in the values, which come first, and in the dense operand, which comes last."""

    result_type, routine, expand = _result_type, _routine, _expand

    def impl(*args, **params):
        result = _expand(*map(to_array, args), **params)
        return _run(*args, **params) if result is NotImplemented else result

    def jvp(primals, tangents, **params):
        values, *pattern, x = primals
        pairs = [
            pair
            for pair in [(tangents[0], x), (values, tangents[-1])]
            if Zero not in map(type, pair)
        ]
        terms = [sparse_product(a, pattern, b, **params) for a, b in pairs]
        return sparse_product(values, pattern, x, **params), functools.reduce(add_any, terms)

    def transpose(cotangent, *args, rows, transposed):
        values, *pattern, x = args
        fixed = [None] * len(pattern)
        if is_undefined_primal(x):
            inner = x.aval.shape[values.ndim - 1]
            total = sparse_product(values, pattern, cotangent, inner, not transposed)
            return [None, *fixed, _sum_to(total, x.aval.shape)]
        if 0 in (cotangent.size, x.size, values.aval.size):
            return [Zero(values.aval), *fixed, None]
        batch = cotangent.shape[: values.aval.ndim - 1]
        pattern = [_with_one_batch_axis(y, batch) for y in pattern]
        cotangent, x = (_with_one_batch_axis(y, batch, is_dense=True) for y in (cotangent, x))
        row, column, exists = _coordinates(pattern, rows, x.shape[1], transposed)
        total = reduce_sum(mul(_take_rows(cotangent, row), _take_rows(x, column)), (2,))
        total = reshape(select(exists, total, 0), (*batch, row.shape[1]))
        return [_sum_to(total, values.aval.shape), *fixed, None]

    def batch(args, axes, **params):
        *matrix, x = args
        if all(axis is None for axis in axes[:-1]):  # More columns for the same matrix.
            last = x.ndim - 1
            return sparse_product_p.bind(*matrix, move_axis(x, axes[-1], last), **params), last
        pairs = zip(args, axes, strict=True)
        operands = [expand_dims(y, [0]) if k is None else move_axis(y, k, 0) for y, k in pairs]
        return sparse_product_p.bind(*operands, **params), 0


@primitive("todense")
class todense_p(Rules):
    """The identity. It marks where `sparsify` is to make a sparse value dense."""

    jvp = linear

    def result_type(x):
        return x

    def reference(x):
        return x

    def transpose(cotangent, x):
        return [cotangent]

    def batch(args, axes):
        return todense_p.bind(*args), axes[0]

    def expand(x):
        return x
