"""Products: plain, in groups, and of operands that are scaled block by block."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from spile import _arrays as jnp
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ops import dot as products
from spile._impl.ops.dot import DotDimensionNumbers
from spile._impl.ops.precision import PrecisionLike
from spile._impl.trace.basic import axes_past, broadcast_in_dim, without
from spile._impl.trace.core import Value, to_array
from spile._native import Array


def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Multiply, and sum over pairs of axes.

    `dimension_numbers` is `((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch))`. The
    result has the batch axes, then the other axes of `lhs`, then those of `rhs`.
    """
    return products.dot_general(lhs, rhs, dimension_numbers, precision, preferred_element_type)


def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """The product of vectors or matrices, or with `dimension_numbers` any `dot_general`."""
    if dimension_numbers is None:
        left, right = get_aval(lhs), get_aval(rhs)
        if not {left.ndim, right.ndim} <= {1, 2}:
            problem = f"Incompatible shapes for dot: got {left.shape} and {right.shape}."
            raise TypeError(explain(problem, "Pass vectors or matrices, or dimension_numbers."))
        dimension_numbers = ((left.ndim - 1,), (0,)), ((), ())
    return products.dot_general(lhs, rhs, dimension_numbers, precision, preferred_element_type)


def batch_matmul(lhs: ArrayLike, rhs: ArrayLike, precision: PrecisionLike = None) -> Array:
    """The products of two stacks of matrices."""
    left, right = get_aval(lhs), get_aval(rhs)
    if left.ndim < 2 or left.ndim != right.ndim:
        problem = f"batch_matmul got the shapes {left.shape} and {right.shape}."
        raise ValueError(explain(problem, "Pass arrays of one rank, at least 2."))
    batch = range(left.ndim - 2)
    return products.dot_general(
        lhs, rhs, (((left.ndim - 1,), (left.ndim - 2,)), (batch, batch)), precision
    )


@dataclasses.dataclass(frozen=True, init=False)
class RaggedDotDimensionNumbers:
    """The axes of a `dot_general`, the one of `lhs` that is cut into groups, and that of `rhs`
    which has an entry for each group.
    """

    dot_dimension_numbers: Any
    lhs_ragged_dimensions: tuple[int, ...]
    rhs_group_dimensions: tuple[int, ...]

    def __init__(
        self,
        dot_dimension_numbers: DotDimensionNumbers,
        lhs_ragged_dimensions: Sequence[int],
        rhs_group_dimensions: Sequence[int],
    ) -> None:
        vars(self).update(
            dot_dimension_numbers=tuple(tuple(map(tuple, x)) for x in dot_dimension_numbers),
            lhs_ragged_dimensions=tuple(lhs_ragged_dimensions),
            rhs_group_dimensions=tuple(rhs_group_dimensions),
        )


def ragged_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    ragged_dot_dimension_numbers: RaggedDotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: ArrayLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """A product in which one axis of `lhs` is cut into runs of `group_sizes`.

    Along a free axis each run meets its own entry of `rhs`. Along a contracted one each has its own
    result, on a new first axis. Along a batch axis the groups change nothing.
    """
    lhs, rhs, group_sizes = map(to_array, (lhs, rhs, group_sizes))
    numbers, options = ragged_dot_dimension_numbers, (precision, preferred_element_type)
    (summed, rhs_summed), (batch, rhs_batch) = numbers.dot_dimension_numbers
    ragged, grouped = numbers.lhs_ragged_dimensions, numbers.rhs_group_dimensions
    free = without(range(lhs.ndim), summed + batch)
    if len(ragged) != 1 or ragged[0] not in range(lhs.ndim) or len(grouped) != (ragged[0] in free):
        problem = f"ragged_dot_general got the ragged axes {ragged} and the group axes {grouped}."
        fix = "Name one ragged axis, and one group axis if that is neither contracted nor batched."
        raise TypeError(explain(problem, fix))
    if ragged[0] in batch:
        return dot_general(lhs, rhs, numbers.dot_dimension_numbers, *options)
    order = (*batch, *(free if grouped else summed))
    outer = order[: order.index(ragged[0])]
    count = rhs.shape[grouped[0]] if grouped else group_sizes.shape[-1]
    has_each_group = group_offset is not None or group_sizes.shape[-1:] == (count,)
    if group_sizes.shape[:-1] not in ((), tuple(lhs.shape[d] for d in outer)) or not has_each_group:
        problem = f"ragged_dot got the shapes {lhs.shape}, {rhs.shape} and {group_sizes.shape}."
        raise TypeError(explain(problem, "Give a size for each group, along the last axis."))
    group = (group_sizes.cumsum(-1)[..., None] <= jnp.arange(lhs.shape[ragged[0]])).sum(-2)
    axes = (*outer[: group.ndim - 1], *ragged)
    group = broadcast_in_dim(
        group.transpose(map(axes.index, sorted(axes))), lhs.shape, sorted(axes)
    )
    chosen = jnp.arange(count) + (0 if group_offset is None else group_offset)
    parts = jnp.where(jnp.expand_dims(chosen, range(1, lhs.ndim + 1)) == group, lhs, 0)
    pairs = ((0,) * len(grouped) + axes_past(summed, 0), grouped + rhs_summed)
    out = dot_general(parts, rhs, (pairs, (axes_past(batch, 0), rhs_batch)), *options)
    return out if grouped else jnp.moveaxis(out, len(batch), 0)


_ROWS_IN_GROUPS = RaggedDotDimensionNumbers((((1,), (1,)), ((), ())), [0], [0])


def ragged_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: ArrayLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """Multiply each run of `group_sizes[g]` rows of `lhs` by `rhs[g]`. Rows past them give 0."""
    lhs, rhs, group_sizes = map(to_array, (lhs, rhs, group_sizes))
    if (lhs.ndim, rhs.ndim, group_sizes.ndim) != (2, 3, 1):
        problem = f"ragged_dot got the shapes {lhs.shape}, {rhs.shape} and {group_sizes.shape}."
        raise TypeError(explain(problem, "Pass [rows, inner], [groups, inner, columns], [groups]."))
    return ragged_dot_general(
        lhs, rhs, group_sizes, _ROWS_IN_GROUPS, precision, preferred_element_type, group_offset
    )


def _scaled(x: Value, scale: Value, summed: Sequence[int]) -> Value:
    x = jnp.asarray(x, jnp.float32)
    if scale is None:
        return x
    fits = lambda axis, size, blocks: (
        blocks and size % blocks == 0 if axis in summed else size == blocks
    )
    if scale.ndim != x.ndim or not all(map(fits, range(x.ndim), x.shape, scale.shape)):
        problem = (
            f"An operand of the shape {x.shape} cannot have scales of the shape {scale.shape}."
        )
        raise TypeError(explain(problem, "Give one for each block along the contracted axes."))
    for axis in summed:
        scale = jnp.repeat(scale, x.shape[axis] // scale.shape[axis], axis)
    return x * scale.astype(jnp.float32)


def scaled_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    lhs_scale: ArrayLike | None = None,
    rhs_scale: ArrayLike | None = None,
    dimension_numbers: DotDimensionNumbers | None = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """A product, by default of stacks of matrices and in bfloat16, whose operands have a scale for
    each block along the contracted axes.
    """
    if dimension_numbers is None:
        batch = range(jnp.ndim(lhs) - 2)
        dimension_numbers = ((jnp.ndim(lhs) - 1,), (jnp.ndim(rhs) - 2,)), (batch, batch)
    operands = map(_scaled, (lhs, rhs), (lhs_scale, rhs_scale), dimension_numbers[0])
    out = dot_general(next(operands), next(operands), dimension_numbers)
    return out.astype(jnp.bfloat16 if preferred_element_type is None else preferred_element_type)
