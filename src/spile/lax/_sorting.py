"""Sorting arrays together, and taking the largest elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ops.arguments import as_size, normalize_axis
from spile._impl.ops.sorting import (
    largest_first,
    ordering_keys,
    permute,
    sorted_together,
)
from spile._impl.trace import checks
from spile._impl.trace.basic import move_axis
from spile._impl.trace.core import Value
from spile._impl.trace.dialect import operation
from spile._native import Array


def sort(
    operand: ArrayLike | Sequence[ArrayLike],
    dimension: int = -1,
    is_stable: bool = True,
    num_keys: int = 1,
) -> Any:
    """Sort an array, or several by the first `num_keys` of them. It is always stable."""
    if not isinstance(operand, Sequence):
        return sort([operand], dimension, is_stable, num_keys)[0]
    if not 1 <= num_keys <= len(operand):
        problem = f"sort got num_keys={num_keys} for {len(operand)} operands."
        raise ValueError(explain(problem, "Use from one to all of them as keys."))
    if len(shapes := {get_aval(x).shape for x in operand}) > 1:
        problem = f"Arguments to sort must have equal shapes, got {sorted(shapes)}."
        raise TypeError(explain(problem, "Broadcast them first."))
    axis = normalize_axis(dimension, get_aval(operand[0]).ndim)
    return tuple(sorted_together(*operand, axis=axis, num_keys=num_keys, is_stable=is_stable))


def sort_key_val(
    keys: ArrayLike, values: ArrayLike, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, Array]:
    """Sort `keys`, and move `values` with them."""
    return sort((keys, values), dimension, is_stable)


def _extremes(operand: Value, k: int, axis: int, largest: bool) -> list[Value]:
    shape, k = get_aval(operand).shape, as_size(k)
    axis = normalize_axis(axis, len(shape))
    if not 0 <= k <= shape[axis]:
        problem = f"Cannot take {k} elements along axis {axis} of an array of shape {shape}."
        raise ValueError(explain(problem, "Keep k between 0 and the size of the axis."))
    checks.require_dtype("top_k", get_aval(operand).dtype, dtypes.ALL - dtypes.COMPLEXES)
    (key,) = ordering_keys(move_axis(operand, axis, len(shape) - 1), merge_zeros=False)
    order = move_axis(largest_first(key if largest else ~key, k), len(shape) - 1, axis)
    return [permute(operand, order, axis), order]


@operation
def largest(operand: Value, *, k: int, axis: int = -1) -> list[Value]:
    return _extremes(operand, k, axis, largest=True)


@operation
def nearly_extreme(
    operand: Value, *, k: int, reduction_dimension: int = -1, is_max_k: bool, **hints: Any
) -> list[Value]:
    return _extremes(operand, k, reduction_dimension, is_max_k)


def top_k(operand: ArrayLike, k: int, *, axis: int = -1, is_stable: bool = True) -> list[Array]:
    """Find the `k` largest elements along an axis. Any NaN counts as the largest.

    Args:
        operand: The array to search.
        k: How many to find. It must be static.
        axis: The axis to search along.
        is_stable: Ignored. Earlier elements always win ties.

    Returns:
        The elements in descending order, and their positions.

    Examples:
        >>> values, positions = lax.top_k(jnp.array([3, 9, 1, 7]), 2)
        >>> print(values, positions)
        [9 7] [1 3]
    """
    return largest(operand, k=as_size(k), axis=normalize_axis(axis, get_aval(operand).ndim))


def approx_max_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Array]:
    """`top_k`. The result is exact, whatever recall is asked for."""
    return nearly_extreme(
        operand,
        k=k,
        reduction_dimension=reduction_dimension,
        recall_target=recall_target,
        is_max_k=True,
        reduction_input_size_override=reduction_input_size_override,
        aggregate_to_topk=aggregate_to_topk,
    )


def approx_min_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Array]:
    """The `k` smallest elements and their positions. The result is exact."""
    return nearly_extreme(
        operand,
        k=k,
        reduction_dimension=reduction_dimension,
        recall_target=recall_target,
        is_max_k=False,
        reduction_input_size_override=reduction_input_size_override,
        aggregate_to_topk=aggregate_to_topk,
    )
