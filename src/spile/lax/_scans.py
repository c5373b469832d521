"""Running results of associative functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from spile import _arrays as jnp
from spile._impl.api.control_flow.loops import scan
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.sizes import is_static
from spile._impl.ops import cumulative, transcendental
from spile._impl.ops.arguments import normalize_axis
from spile._impl.ops.shape import (
    index_in_dim,
    replaced,
    rev,
    slice_in_dim,
)
from spile._impl.trace.basic import reshape
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.dialect import operation
from spile._native import Array, flatten


def associative_scan(
    fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0
) -> Any:
    """Compute the running results of an associative function, in logarithmic depth.

    Args:
        fn: A function of two values for which `fn(fn(a, b), c)` equals `fn(a, fn(b, c))`. It is
            given many elements at once, so it must work elementwise along `axis`.
        elems: An array, or a pytree of arrays that have the same size along `axis`.
        reverse: Whether to start from the last element.
        axis: The axis to run along.

    Returns:
        A value shaped like `elems`, whose element `i` combines the elements up to and including
        `i`.

    Examples:
        >>> lax.associative_scan(jnp.maximum, jnp.array([1, 3, 2, 5, 4]))
        Array([1, 3, 3, 5, 5], dtype=int32)
    """
    arrays, tree = flatten(elems)
    arrays = [to_array(x) for x in arrays]
    axis = normalize_axis(axis, arrays[0].ndim)
    if len({x.shape[axis] for x in arrays}) > 1:
        problem = f"associative_scan got the shapes {[x.shape for x in arrays]}."
        raise ValueError(explain(problem, f"Make them agree on axis {axis}."))

    def combine(left: list[Value], right: list[Value]) -> list[Value]:
        return tree.flatten_up_to(fn(tree.unflatten(left), tree.unflatten(right)))

    def take(xs: list[Value], start: int, stop: int | None, step: int = 1) -> list[Value]:
        return [slice_in_dim(x, start, stop, step, axis) for x in xs]

    def running(xs: list[Value]) -> list[Value]:
        count = xs[0].shape[axis]
        if count < 2:
            return xs
        # The totals of neighbouring pairs give the odd positions, and those the even ones.
        odd = running(combine(take(xs, 0, -1, 2), take(xs, 1, None, 2)))
        even = take(xs, 0, 1)
        if count > 2:
            later = combine(take(odd, 0, (count - 1) // 2), take(xs, 2, None, 2))
            even = [jnp.concatenate(pair, axis) for pair in zip(even, later, strict=True)]
        return [_interleave(*pair, axis) for pair in zip(even, odd, strict=True)]

    flipped = [axis] if reverse else []
    return tree.unflatten([rev(x, flipped) for x in running([rev(x, flipped) for x in arrays])])


def _interleave(even: Value, odd: Value, axis: int) -> Value:
    pairs = odd.shape[axis]
    both = jnp.stack([slice_in_dim(even, 0, pairs, 1, axis), odd], axis + 1)
    both = reshape(both, replaced(odd.shape, axis, 2 * pairs))
    return (
        both
        if even.shape[axis] == pairs
        else jnp.concatenate([both, index_in_dim(even, -1, axis)], axis)
    )


def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running `log(sum(exp(x)))`, without overflow."""
    operand = to_array(operand)
    return running_logsumexp(
        operand, axis=normalize_axis(axis, operand.ndim), reverse=bool(reverse)
    )


@operation
def running_logsumexp(operand: Value, *, axis: int, reverse: bool) -> Value:
    if is_static(operand.shape[axis]):
        return associative_scan(transcendental.logaddexp, operand, reverse, axis)
    rows = jnp.moveaxis(operand, axis, 0)
    nothing = jnp.full_like(rows, -math.inf, shape=rows.shape[1:])
    _, totals = scan(
        lambda total, row: (jnp.logaddexp(total, row),) * 2, nothing, rows, reverse=reverse
    )
    return jnp.moveaxis(totals, 0, axis)


def cummax(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running maximum, from the end if `reverse`. Real parts count first."""
    if to_array(operand).dtype.kind == "c":
        return associative_scan(jnp.maximum, operand, reverse, axis)
    return cumulative.cummax(operand, axis, reverse)


def cummin(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running minimum, from the end if `reverse`. Real parts count first."""
    if to_array(operand).dtype.kind == "c":
        return associative_scan(jnp.minimum, operand, reverse, axis)
    return cumulative.cummin(operand, axis, reverse)
