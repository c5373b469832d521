"""Sliding windows, on which pooling and convolution are built."""

# mypy: allow-untyped-defs

from __future__ import annotations

import functools
from collections.abc import Sequence

from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import Shape, get_aval
from spile._impl.ir.sizes import Size
from spile._impl.ops.indexing import strided_view
from spile._impl.ops.shape import dilated_size, index_in_dim, pad_in_dim, slice_in_dim
from spile._impl.trace import checks
from spile._impl.trace.basic import (
    add_any,
    inserted,
    move_axis,
    reduce_sum,
    reshape,
    transpose,
    zeros,
)
from spile._impl.trace.core import Value
from spile._impl.trace.declare import Rules, linear, primitive

_MOST_LINES = 32  # Of a window, whose cotangents are added by an equation each.


def windows(
    x: Value, window: Sequence[Size], strides: Sequence[int], dilation: Sequence[int]
) -> Value:
    """`out[*position, *offset] = x[position * stride + offset * dilation]`, where that fits."""
    return windows_p.bind(x, window=tuple(window), strides=tuple(strides), dilation=tuple(dilation))


def window_positions(
    shape: Sequence[Size], window: Sequence[Size], strides: Sequence[int], dilation: Sequence[int]
) -> Shape:
    """How many windows fit along each axis."""
    return tuple(
        sizes.maximum((size - dilated_size(width, spread)) // stride + 1, 0)
        for size, width, stride, spread in zip(shape, window, strides, dilation, strict=True)
    )


def padtype_to_pads(
    in_shape: Sequence[Size],
    window_shape: Sequence[Size],
    window_strides: Sequence[int],
    padding: str,
) -> list[tuple[Size, Size]]:
    """The padding before and after each axis that "VALID", "SAME" or "SAME_LOWER" stands for."""
    kind = padding.upper()
    if kind not in ("VALID", "SAME", "SAME_LOWER"):
        problem = f"Unrecognized padding type: {padding!r}."
        raise RuntimeError(explain(problem, 'Use "VALID", "SAME" or "SAME_LOWER".'))
    pads = []
    for size, width, stride in zip(in_shape, window_shape, window_strides, strict=True):
        last_start = ((size + stride - 1) // stride - 1) * stride
        total = 0 if kind == "VALID" else sizes.maximum(last_start + width - size, 0)
        before = total // 2 if kind == "SAME" else total - total // 2
        pads.append((before, total - before))
    return pads


@primitive("windows")
class windows_p(Rules):
    """Every window of an operand that is already padded."""

    jvp = linear
    is_partwise = True

    def result_type(x, *, window, strides, dilation):
        checks.require_one_per_axis(
            "A window", x.ndim, sizes=window, strides=strides, dilation=dilation
        )
        checks.require_valid_shape("A window", window)
        if min((*strides, *dilation), default=1) < 1:
            problem = f"A window cannot have the strides {strides} and the dilation {dilation}."
            raise TypeError(explain(problem, "Make them positive."))
        return x.update(window_positions(x.shape, window, strides, dilation) + window)

    def reference(x, *, window, strides, dilation):
        shape = window_positions(x.shape, window, strides, dilation) + window
        steps = [a * b for a, b in zip(x.strides * 2, strides + dilation, strict=True)]
        return strided_view(x, shape, steps)

    def transpose(cotangent, x, *, window, strides, dilation):
        rank = x.aval.ndim
        if get_aval(cotangent).size == 0:
            return [zeros(x.aval)]
        total = transpose(cotangent, [d + half for d in range(rank) for half in (0, rank)])
        for axis, size in enumerate(x.aval.shape):
            total = _overlap_add(total, axis, size, strides[axis], dilation[axis])
        return [total]

    def batch(args, axes, *, window, strides, dilation):
        (x,), (axis,) = args, axes
        out = windows(x, *(inserted(items, axis, 1) for items in (window, strides, dilation)))
        return reshape(out, out.shape[: x.ndim] + window), axis

    def element(b, index, x, *, window, strides, dilation):
        rank = len(window)
        return b.read(
            x, [index[d] * strides[d] + index[rank + d] * dilation[d] for d in range(rank)]
        )


def _overlap_add(x: Value, axis: int, size: Size, outer_step: int, inner_step: int) -> Value:
    """Merge `axis` and the next, adding `[i, j]` to position `i * outer_step + j * inner_step`."""
    shape = get_aval(x).shape
    outer, inner = shape[axis : axis + 2]

    def spread(line: Value, start: int, step: int) -> Value:
        after = size - start - dilated_size(line.shape[axis], step)
        return pad_in_dim(line, 0, axis, (start, after, step - 1))

    if outer == 1:
        return spread(index_in_dim(x, 0, axis, keepdims=False), 0, inner_step)
    span = dilated_size(inner, inner_step)
    if inner != 1 and sizes.is_nonnegative(outer_step - span):
        tiles = pad_in_dim(x, 0, axis + 1, (0, outer_step - span, inner_step - 1))
        return spread(reshape(tiles, (*shape[:axis], outer * outer_step, *shape[axis + 2 :])), 0, 1)
    if sizes.is_static(outer) and (not sizes.is_static(inner) or outer < inner):
        return _overlap_add(move_axis(x, axis, axis + 1), axis, size, inner_step, outer_step)
    if sizes.is_static(inner, size) and inner > _MOST_LINES and inner_step == 1 < outer_step:
        # Windows that overlap do so by whole strides, so a stride can be taken for one element.
        pieces, count = -(-inner // outer_step), outer + (inner - 1) // outer_step
        x = pad_in_dim(x, 0, axis + 1, (0, pieces * outer_step - inner, 0))
        x = reshape(x, (*shape[: axis + 1], pieces, outer_step, *shape[axis + 2 :]))
        total = _overlap_add(x, axis, count, 1, 1)
        return spread(reshape(total, (*shape[:axis], count * outer_step, *shape[axis + 2 :])), 0, 1)
    if sizes.is_static(inner, size) and inner > _MOST_LINES:
        # Rows that are written `inner_step` longer than they are read each start that much later.
        after = size + inner_step - dilated_size(outer, outer_step)
        rows = pad_in_dim(move_axis(x, axis, axis + 1), 0, axis + 1, (0, after, outer_step - 1))
        flat = reshape(rows, (*shape[:axis], inner * (size + inner_step), *shape[axis + 2 :]))
        flat = slice_in_dim(flat, 0, inner * size, 1, axis)
        return reduce_sum(reshape(flat, (*shape[:axis], inner, size, *shape[axis + 2 :])), [axis])
    lines = (index_in_dim(x, j, axis + 1, keepdims=False) for j in range(int(inner)))
    return functools.reduce(
        add_any, (spread(line, j * inner_step, outer_step) for j, line in enumerate(lines))
    )
