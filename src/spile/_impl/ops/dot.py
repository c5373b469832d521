"""Contractions of two arrays."""

# mypy: allow-untyped-defs

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.base.faults import NON_FINITE
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.precision import (
    DotAlgorithm,
    DotAlgorithmPreset,
    PrecisionLike,
    precision_pair,
)
from spile._impl.trace import checks
from spile._impl.trace.basic import (
    Axes,
    add_any,
    axes_past,
    inverse_permutation,
    transpose,
    without,
)
from spile._impl.trace.core import Primitive, Value
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.dialect import operation
from spile._impl.trace.rules import Zero, is_undefined_primal

_LONGEST_CHAIN = 512
_SMALL_RESULT = 2**16

DotDimensionNumbers = tuple[
    tuple[Sequence[int], Sequence[int]], tuple[Sequence[int], Sequence[int]]
]


def dot_general(
    lhs: Value,
    rhs: Value,
    dimension_numbers: DotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
) -> Value:
    """Multiply, and sum over pairs of axes.

    `dimension_numbers` is `((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch))`. The
    result has the batch axes, then the other axes of `lhs`, then those of `rhs`.
    """
    numbers = tuple(
        [
            (tuple(map(operator.index, a)), tuple(map(operator.index, b)))
            for a, b in dimension_numbers
        ]
    )
    preferred = (
        None if preferred_element_type is None else dtypes.as_requested(preferred_element_type)
    )
    if type(precision) is str:
        precision = DotAlgorithmPreset.__members__.get(precision, precision)
    if isinstance(precision, DotAlgorithmPreset):
        precision = precision.value
    if isinstance(precision, DotAlgorithm):
        return _by_algorithm(lhs, rhs, numbers, precision, preferred)
    params = {"dimension_numbers": numbers, "precision": precision_pair(precision)}
    dtype = get_aval(lhs).dtype
    if dtype == get_aval(rhs).dtype != dtypes.bool_ and (preferred is None or preferred == dtype):
        return dot_general_p.bind(lhs, rhs, preferred_element_type=preferred, **params)
    return mixed_product(lhs, rhs, preferred_element_type=preferred, **params)


@operation
def mixed_product(lhs: Value, rhs: Value, **params: Any) -> Value:
    """A product whose operands are converted first. JAX's primitive takes them as they are."""
    return bind_product(dot_general_p, lhs, rhs, params["preferred_element_type"], **params)


def _by_algorithm(
    lhs: Value, rhs: Value, numbers: Any, algorithm: DotAlgorithm, result: DType
) -> Value:
    if result is None:
        result, _ = dtypes.promote(*[(x.dtype, x.weak_type) for x in map(get_aval, (lhs, rhs))])
    if algorithm.lhs_component_count == 1:
        lhs = convert_element_type(lhs, algorithm.lhs_precision_type)
    if algorithm.rhs_component_count == 1:
        rhs = convert_element_type(rhs, algorithm.rhs_precision_type)
    lhs, rhs = (convert_element_type(x, algorithm.accumulation_type) for x in (lhs, rhs))
    return convert_element_type(dot_general(lhs, rhs, numbers), result)


def bind_product(declared: Any, lhs: Value, rhs: Value, result: DType, **params: Any) -> Value:
    """Bind a sum of products on operands of one dtype, wide enough for them and for the result."""
    left, right = get_aval(lhs), get_aval(rhs)
    dtype = left.dtype
    if dtype == right.dtype and dtype != dtypes.bool_ and (result is None or result == dtype):
        return declared.bind(lhs, rhs, **params)
    types = [(x.dtype, x.weak_type) for x in (left, right)]
    if result is None:
        result = dtypes.promote(*types)[0]
    dtype, weak_type = dtypes.promote(*[(_promotable(t), is_weak) for t, is_weak in types])
    dtype = dtypes.promote((dtype, False), (_promotable(result), False))[0]
    dtype = dtypes.int32 if dtype == dtypes.bool_ else dtype
    if params.get("preferred_element_type") is not None:
        params["preferred_element_type"] = dtype
    operands = [convert_element_type(x, dtype, weak_type) for x in (lhs, rhs)]
    return convert_element_type(declared.bind(*operands, **params), result, weak_type)


def _promotable(dtype: DType) -> DType:
    return dtypes.float32 if dtype in dtypes.FLOAT8S else dtype


def bilinear_jvp(
    declared: Primitive, primals: Sequence[Value], tangents: Sequence[Value], **params: Any
) -> Any:
    (x, y), (dx, dy) = primals, tangents
    out = declared.bind(x, y, **params)
    if type(dx) is Zero:
        return out, declared.bind(x, dy, **params)
    if type(dy) is Zero:
        return out, declared.bind(dx, y, **params)
    return out, add_any(declared.bind(dx, y, **params), declared.bind(x, dy, **params))


def _free_axes(ndim: int, contracting: Axes, batch: Axes) -> Axes:
    return without(range(ndim), contracting + batch)


def _as_matrices(x: np.ndarray, *groups: Axes) -> np.ndarray:
    shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
    x = x.transpose(sum(groups, ())).reshape(shape)
    return x.astype(np.float32) if x.dtype in dtypes.SHORT_FLOATS else x


def _multiply(lhs: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """`lhs @ rhs`. BLAS adds its terms in a few long chains, so a long sum is made pairwise."""
    terms = lhs.shape[-1]
    if terms <= 2 * _LONGEST_CHAIN or lhs.dtype.kind not in "fc":
        return lhs @ rhs
    # Two vectors have a chain in each lane, and large matrices are multiplied block by block.
    count = lhs.size // terms * (rhs.shape[-1] if rhs.ndim > 1 else 1)
    longest = _LONGEST_CHAIN * (16 if count == 1 or count > _SMALL_RESULT else 1)

    def pairwise(start: int, end: int) -> np.ndarray:
        if end - start <= longest:
            right = rhs[start:end] if rhs.ndim == 1 else rhs[..., start:end, :]
            return lhs[..., start:end] @ right
        middle = start + (end - start) // 128 * 64
        return pairwise(start, middle) + pairwise(middle, end)

    return pairwise(0, terms)


@primitive("dot_general")
class dot_general_p(Rules):
    """A batched contraction of operands that have the result's dtype."""

    passes_on = NON_FINITE

    def result_type(lhs, rhs, *, dimension_numbers, precision, preferred_element_type):
        (lhs_sum, rhs_sum), (lhs_batch, rhs_batch) = dimension_numbers
        dtype = checks.require_same_dtype("dot_general", lhs, rhs)
        checks.require_dtype("dot_general", dtype, dtypes.NUMBERS)
        checks.require_distinct_axes("dot_general", lhs_sum + lhs_batch, lhs.ndim)
        checks.require_distinct_axes("dot_general", rhs_sum + rhs_batch, rhs.ndim)
        for kind, pair in zip(("contracting", "batch"), dimension_numbers, strict=True):
            left, right = (
                tuple(x.shape[d] for d in axes) for x, axes in zip((lhs, rhs), pair, strict=True)
            )
            if left != right:
                problem = f"dot_general requires {kind} dimensions to have the same shape"
                fix = f"Check the operands, which have the shapes {lhs.shape} and {rhs.shape}."
                raise TypeError(explain(f"{problem}, got {left} and {right}.", fix))
        shape = (
            *[lhs.shape[axis] for axis in lhs_batch],
            *without(lhs.shape, lhs_sum + lhs_batch),
            *without(rhs.shape, rhs_sum + rhs_batch),
        )
        return ShapedArray(shape, dtype, lhs.weak_type and rhs.weak_type)

    def reference(lhs, rhs, *, dimension_numbers, **params):
        (lhs_sum, rhs_sum), (lhs_batch, rhs_batch) = dimension_numbers
        is_plain = (lhs_sum, rhs_sum, lhs_batch) == ((lhs.ndim - 1,), (0,), ()) and rhs.ndim <= 2
        if is_plain and lhs.ndim <= 2 and lhs.itemsize > 2:
            return _multiply(lhs, rhs)
        rows = _free_axes(lhs.ndim, lhs_sum, lhs_batch)
        columns = _free_axes(rhs.ndim, rhs_sum, rhs_batch)
        left = _as_matrices(lhs, lhs_batch, rows, lhs_sum)
        out = _multiply(left, _as_matrices(rhs, rhs_batch, rhs_sum, columns))
        shape = [lhs.shape[d] for d in lhs_batch + rows] + [rhs.shape[d] for d in columns]
        return out.reshape(shape).astype(lhs.dtype, copy=False)

    def jvp(primals, tangents, **params):
        return bilinear_jvp(dot_general_p, primals, tangents, **params)

    def transpose(cotangent, lhs, rhs, *, dimension_numbers, **params):
        (lhs_sum, rhs_sum), (lhs_batch, rhs_batch) = dimension_numbers
        left, right = (x.aval if is_undefined_primal(x) else get_aval(x) for x in (lhs, rhs))
        rows = _free_axes(left.ndim, lhs_sum, lhs_batch)
        columns = _free_axes(right.ndim, rhs_sum, rhs_batch)
        every = tuple(range(get_aval(cotangent).ndim))
        batch, middle = every[: len(lhs_batch)], len(lhs_batch) + len(rows)
        # The operands keep their sides, so that a plain matrix product needs no transposition.
        if is_undefined_primal(lhs):
            numbers = (every[middle:], columns), (batch, rhs_batch)
            out = dot_general_p.bind(cotangent, rhs, dimension_numbers=numbers, **params)
            order = lhs_batch + rows + _in_order_of(rhs_sum, lhs_sum)
            return [transpose(out, inverse_permutation(order)), None]
        numbers = (rows, every[len(batch) : middle]), (lhs_batch, batch)
        out = dot_general_p.bind(lhs, cotangent, dimension_numbers=numbers, **params)
        order = rhs_batch + _in_order_of(lhs_sum, rhs_sum) + columns
        return [None, transpose(out, inverse_permutation(order))]

    def batch(args, axes, *, dimension_numbers, **params):
        (lhs, rhs), (left, right) = args, axes
        (lhs_sum, rhs_sum), (lhs_batch, rhs_batch) = dimension_numbers
        if left is not None:
            lhs_sum, lhs_batch = axes_past(lhs_sum, left), axes_past(lhs_batch, left)
        if right is not None:
            rhs_sum, rhs_batch = axes_past(rhs_sum, right), axes_past(rhs_batch, right)
        if right is None:
            target = len(lhs_batch) + _free_axes(lhs.ndim, lhs_sum, lhs_batch).index(left)
        elif left is None:
            target = get_aval(lhs).ndim - len(lhs_sum)
            target += _free_axes(rhs.ndim, rhs_sum, rhs_batch).index(right)
        else:
            lhs_batch, rhs_batch, target = (left, *lhs_batch), (right, *rhs_batch), 0
        numbers = (lhs_sum, rhs_sum), (lhs_batch, rhs_batch)
        return dot_general_p.bind(lhs, rhs, dimension_numbers=numbers, **params), target


def _in_order_of(keys: Axes, partners: Axes) -> Axes:
    return tuple(partner for _, partner in sorted(zip(keys, partners, strict=True)))
