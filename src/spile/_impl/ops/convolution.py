"""Convolution, in one layout: `[group, batch, *space, in]` with `[group, *window, in, out]`."""

# mypy: allow-untyped-defs

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape, ShapedArray, get_aval
from spile._impl.ir.sizes import Size
from spile._impl.ops.dot import bilinear_jvp, dot_general
from spile._impl.ops.pointwise import scalar_like
from spile._impl.ops.shape import NO_PADDING, dilated_size, pad, rev
from spile._impl.ops.windows import window_positions, windows
from spile._impl.trace import checks
from spile._impl.trace.basic import move_axis, reshape, without
from spile._impl.trace.core import Value
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.rules import is_undefined_primal


def merge_into(x: Value, source: int, destination: int) -> Value:
    """Remove axis `source`, making it the major part of what is then axis `destination`."""
    x = move_axis(x, source, destination)
    shape = get_aval(x).shape
    merged = shape[destination] * shape[destination + 1]
    return reshape(x, (*shape[:destination], merged, *shape[destination + 2 :]))


def split_axis(x: Value, axis: int, major: Size, minor: Size) -> Value:
    shape = get_aval(x).shape
    return reshape(x, (*shape[:axis], major, minor, *shape[axis + 1 :]))


def patches(
    lhs: Value,
    window: Shape,
    window_strides: Sequence[int],
    padding: Sequence[tuple[Size, Size]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
) -> Value:
    """`[group, batch, *position, *offset, channel]`, which keeps channels innermost."""
    edges = [(*pair, spread - 1) for pair, spread in zip(padding, lhs_dilation, strict=True)]
    padded = pad(lhs, scalar_like(lhs, 0), [NO_PADDING, NO_PADDING, *edges, NO_PADDING])
    channels = padded.shape[-1]
    out = windows(
        padded, (1, 1, *window, channels), (1, 1, *window_strides, 1), (1, 1, *rhs_dilation, 1)
    )
    return reshape(out, (*out.shape[: padded.ndim - 1], *window, channels))


def _contract_groups(
    lhs: Value, rhs: Value, lhs_axes: range, rhs_axes: range, precision: Any
) -> Value:
    """Contract within each group. With one group this is a plain product, with no batch axis."""
    if get_aval(lhs).shape[0] != 1:
        return dot_general(lhs, rhs, ((lhs_axes, rhs_axes), ([0], [0])), precision)
    lhs, rhs = (reshape(x, get_aval(x).shape[1:]) for x in (lhs, rhs))
    contracting = [d - 1 for d in lhs_axes], [d - 1 for d in rhs_axes]
    out = dot_general(lhs, rhs, (contracting, ((), ())), precision)
    return reshape(out, (1, *out.shape))


def _convolve(lhs: Value, rhs: Value, *, precision: Any, **geometry: Any) -> Value:
    window = get_aval(rhs).shape[1:-2]
    seen = patches(lhs, window, **geometry)
    summed = range(len(window) + 2, seen.ndim)
    return _contract_groups(seen, rhs, summed, range(1, len(window) + 2), precision)


def _for_input(
    cotangent: Value,
    kernel: Value,
    shape: Shape,
    window_strides: Sequence[int],
    padding: Sequence[tuple[Size, Size]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    precision: Any,
) -> Value:
    """Convolve with the mirrored kernel, with the strides and the input's dilation exchanged."""
    window, positions = get_aval(kernel).shape[1:-2], get_aval(cotangent).shape[2:-1]
    edges = []
    for d, (before, _) in enumerate(padding):
        reach = dilated_size(window[d], rhs_dilation[d]) - 1
        uncovered = dilated_size(shape[d + 2], lhs_dilation[d]) - dilated_size(
            positions[d], window_strides[d]
        )
        edges.append((reach - before, uncovered + before))
    mirrored = move_axis(rev(kernel, range(1, len(window) + 1)), len(window) + 1, len(window) + 2)
    return conv_general_dilated_p.bind(
        cotangent,
        mirrored,
        window_strides=lhs_dilation,
        padding=tuple(edges),
        lhs_dilation=window_strides,
        rhs_dilation=rhs_dilation,
        precision=precision,
    )


@primitive("conv_general_dilated")
class conv_general_dilated_p(Rules):
    """The correlation of each group's padded, dilated input with its dilated kernel."""

    impl = _convolve
    expand = _convolve

    def result_type(lhs, rhs, *, window_strides, padding, lhs_dilation, rhs_dilation, precision):
        dtype = checks.require_same_dtype("conv_general_dilated", lhs, rhs)
        geometry = {
            "window_strides": window_strides,
            "lhs_dilation": lhs_dilation,
            "rhs_dilation": rhs_dilation,
        }
        checks.require_one_per_axis(
            "conv_general_dilated", lhs.ndim - 3, padding=padding, **geometry
        )
        if min((*window_strides, *lhs_dilation, *rhs_dilation), default=1) < 1:
            problem = f"conv_general_dilated got {geometry}."
            raise TypeError(explain(problem, "Make strides and dilations positive."))
        space = zip(lhs.shape[2:-1], lhs_dilation, padding, strict=True)
        padded = [dilated_size(size, spread) + sum(edges) for size, spread, edges in space]
        checks.require_valid_shape("The padding of conv_general_dilated", tuple(padded))
        positions = window_positions(padded, rhs.shape[1:-2], window_strides, rhs_dilation)
        shape = (*lhs.shape[:2], *positions, rhs.shape[-1])
        return ShapedArray(shape, dtype, lhs.weak_type and rhs.weak_type)

    def jvp(primals, tangents, **params):
        return bilinear_jvp(conv_general_dilated_p, primals, tangents, **params)

    def transpose(cotangent, lhs, rhs, *, precision, **geometry):
        if is_undefined_primal(lhs):
            return [
                _for_input(cotangent, rhs, lhs.aval.shape, precision=precision, **geometry),
                None,
            ]
        # The forward pass's own patches, contracted over the batch and the positions.
        seen, summed = (
            patches(lhs, rhs.aval.shape[1:-2], **geometry),
            range(1, rhs.aval.ndim - 1),
        )
        return [None, _contract_groups(seen, cotangent, summed, summed, precision)]

    def batch(args, axes, **params):
        (lhs, rhs), (left, right) = args, axes
        if left is not None and right is not None:
            target, member, size = 0, without(lhs.shape, [left]), lhs.shape[left]
            lhs, rhs = merge_into(lhs, left, 0), merge_into(rhs, right, 0)
        elif left is not None:
            target, member, size = 1, without(lhs.shape, [left]), lhs.shape[left]
            lhs = merge_into(lhs, left, 1)
        else:
            target, member, size = rhs.ndim - 2, without(rhs.shape, [right]), rhs.shape[right]
            rhs = merge_into(rhs, right, target)
        out = conv_general_dilated_p.bind(lhs, rhs, **params)
        return split_axis(out, target, size, member[target]), target
