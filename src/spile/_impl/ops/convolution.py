"""Convolution, in one layout: `[group, batch, *space, in]` with `[group, *window, in, out]`."""

# mypy: allow-untyped-defs

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape, ShapedArray, get_aval
from spile._impl.ir.sizes import Size, is_static
from spile._impl.ops.calls.large import call_large
from spile._impl.ops.dot import bilinear_jvp, dot_general
from spile._impl.ops.pointwise import scalar_like
from spile._impl.ops.shape import (
    NO_PADDING,
    concatenate,
    dilated_size,
    pad,
    pad_in_dim,
    replaced,
    rev,
    slice_in_dim,
)
from spile._impl.ops.windows import window_positions, windows
from spile._impl.trace import checks
from spile._impl.trace.basic import move_axis, reshape, without, zeros
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.declare import Rules, primitive, unplaced
from spile._impl.trace.rules import is_undefined_primal
from spile._native import LARGE_SIZE, current_trace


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
    for axis, spread in enumerate(geometry["lhs_dilation"]):
        is_dense = geometry["window_strides"][axis] == geometry["rhs_dilation"][axis] == 1
        extents = (get_aval(lhs).shape[axis + 2], window[axis], *geometry["padding"][axis])
        if spread > 1 and is_dense and is_static(*extents) and min(extents[:2]) > 0:
            return _by_phases(lhs, rhs, axis, precision=precision, **geometry)
    seen = patches(lhs, window, **geometry)
    summed = range(len(window) + 2, seen.ndim)
    return _contract_groups(seen, rhs, summed, range(1, len(window) + 2), precision)


def _by_phases(lhs: Value, rhs: Value, axis: int, **params: Any) -> Value:
    """Convolve an input that is dilated along a spatial axis, without inserting the zeros.

    With a dilation of 2 and the taps `a b c`, one result in two meets the input at `a` and `c`, and
    the others at `b`. Each such phase is a plain convolution, and phases with as many taps are one
    convolution with more output channels. Their results are then interleaved.
    """
    result = _result_type(lhs, rhs, params)
    if result.size == 0:
        return zeros(result)
    spread, (before, _) = params["lhs_dilation"][axis], params["padding"][axis]
    size, width, channels = lhs.shape[axis + 2], rhs.shape[axis + 1], rhs.shape[-1]
    # Result o is in row and phase `divmod(o + shift, spread)`. It takes reversed tap
    # `j * spread + phase` times input `row - j`.
    shift, length = width - 1 - before, result.shape[axis + 2]
    first, last = shift // spread, (shift + length - 1) // spread
    rows, (whole, extra) = last - first + 1, divmod(width, spread)
    flipped, parts = rev(rhs, [axis + 1]), []
    for start, stop, taps in ((0, extra, whole + 1), (extra, spread, whole)):
        shape = (*replaced(result.shape, axis + 2, rows)[:-1], stop - start, channels)
        if start == stop:
            continue
        if not taps:
            parts.append(zeros(result.update(shape)))
            continue
        kernel = pad_in_dim(flipped, 0, axis + 1, (0, taps * spread - width, 0))
        kernel = slice_in_dim(split_axis(kernel, axis + 1, taps, spread), start, stop, 1, axis + 2)
        kernel = merge_into(rev(kernel, [axis + 1]), axis + 2, rhs.ndim - 1)
        plain = params | {
            "lhs_dilation": replaced(params["lhs_dilation"], axis, 1),
            "padding": replaced(params["padding"], axis, (taps - 1 - first, last + 1 - size)),
        }
        parts.append(reshape(_convolve(lhs, kernel, **plain), shape))
    joined = move_axis(concatenate(parts, result.ndim - 1), result.ndim - 1, axis + 3)
    joined, skipped = (
        reshape(joined, replaced(result.shape, axis + 2, rows * spread)),
        shift % spread,
    )
    return slice_in_dim(joined, skipped, skipped + length, 1, axis + 2)


def _has_many_patches(results: Shape, kernel: Shape) -> bool:
    """Whether NumPy, which would store every patch, should leave the work to compiled code."""
    count = math.prod(results[:-1]) * math.prod(kernel[1:-1])
    return current_trace().runs_at_once and is_static(count) and count >= LARGE_SIZE


def _result_type(lhs: Value, rhs: Value, params: dict[str, Any]) -> ShapedArray:
    return conv_general_dilated_p.abstract_eval(get_aval(lhs), get_aval(rhs), **params)[0]


def _run(lhs: Value, rhs: Value, **params: Any) -> Value:
    result = _result_type(lhs, rhs, params)
    if _has_many_patches(result.shape, get_aval(rhs).shape):
        return call_large(_convolve, unplaced(to_array(lhs)), unplaced(to_array(rhs)), **params)
    return _convolve(to_array(lhs), to_array(rhs), **params)


def _mirrored(kernel: Value) -> Value:
    last = get_aval(kernel).ndim - 1
    return move_axis(rev(kernel, range(1, last - 1)), last - 1, last)


def _for_kernel(
    lhs: Value, cotangent: Value, window: Shape, precision: Any, **geometry: Any
) -> Value:
    """The forward pass's own patches, contracted over the batch and the positions."""
    if math.prod(geometry["lhs_dilation"]) > math.prod(geometry["window_strides"]):
        # Those are mostly zeros, and the patches of the convolution that goes back are not.
        back = _transposed(get_aval(lhs).shape, window, get_aval(cotangent).shape, **geometry)
        return _mirrored(_for_kernel(cotangent, lhs, window, precision, **back))
    summed = range(1, len(window) + 2)
    return _contract_groups(patches(lhs, window, **geometry), cotangent, summed, summed, precision)


def _transposed(
    shape: Shape,
    window: Shape,
    results: Shape,
    window_strides: Sequence[int],
    padding: Sequence[tuple[Size, Size]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
) -> dict[str, Any]:
    """The geometry that leads from `results` back to `shape`, with the mirrored kernel."""
    positions, edges = results[2:-1], []
    for d, (before, _) in enumerate(padding):
        reach = dilated_size(window[d], rhs_dilation[d]) - 1
        uncovered = dilated_size(shape[d + 2], lhs_dilation[d]) - dilated_size(
            positions[d], window_strides[d]
        )
        edges.append((reach - before, uncovered + before))
    return {
        "window_strides": lhs_dilation,
        "padding": tuple(edges),
        "lhs_dilation": window_strides,
        "rhs_dilation": rhs_dilation,
    }


@primitive("conv_general_dilated")
class conv_general_dilated_p(Rules):
    """The correlation of each group's padded, dilated input with its dilated kernel."""

    impl = _run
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
        results = get_aval(cotangent).shape
        if is_undefined_primal(lhs):
            back = _transposed(lhs.aval.shape, get_aval(rhs).shape[1:-2], results, **geometry)
            kernel = _mirrored(rhs)
            return [
                conv_general_dilated_p.bind(cotangent, kernel, precision=precision, **back),
                None,
            ]
        args = lhs, cotangent, rhs.aval.shape[1:-2], precision
        if _has_many_patches(results, rhs.aval.shape):
            return [None, call_large(_for_kernel, *args, **geometry)]
        return [None, _for_kernel(*args, **geometry)]

    def batch(args, axes, **params):
        (lhs, rhs), (left, right) = args, axes
        if left is not None and right is not None:
            target, element, size = 0, without(lhs.shape, [left]), lhs.shape[left]
            lhs, rhs = merge_into(lhs, left, 0), merge_into(rhs, right, 0)
        elif left is not None:
            target, element, size = 1, without(lhs.shape, [left]), lhs.shape[left]
            lhs = merge_into(lhs, left, 1)
        else:
            target, element, size = rhs.ndim - 2, without(rhs.shape, [right]), rhs.shape[right]
            rhs = merge_into(rhs, right, target)
        out = conv_general_dilated_p.bind(lhs, rhs, **params)
        return split_axis(out, target, size, element[target]), target
