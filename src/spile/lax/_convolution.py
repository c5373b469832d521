"""Convolutions in any layout, on top of the primitive's single one."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import Shape, get_aval
from spile._impl.ir.sizes import Size
from spile._impl.ops import convolution
from spile._impl.ops.arguments import as_shape, requested_dtype
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.convolution import merge_into, split_axis
from spile._impl.ops.dot import bind_product, dot_general
from spile._impl.ops.precision import PrecisionLike, precision_pair
from spile._impl.ops.shape import dilated_size, rev
from spile._impl.ops.windows import padtype_to_pads, window_positions
from spile._impl.trace import checks
from spile._impl.trace.basic import Axes, inverse_permutation, move_axis, reshape, transpose
from spile._impl.trace.core import Value
from spile._impl.trace.dialect import operation
from spile._native import Array

Edges = tuple[tuple[Size, Size], ...]
PaddingLike = str | Sequence[tuple[Size, Size]]


class ConvDimensionNumbers(NamedTuple):
    """Each array's batch (for the kernel, output) axis, its feature axis, then its spatial ones."""

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


ConvGeneralDilatedDimensionNumbers = tuple[str, str, str] | ConvDimensionNumbers | None


def conv_general_permutations(dimension_numbers: Sequence[str]) -> tuple[Axes, ...]:
    """The axes that layouts such as `("NHWC", "HWIO", "NHWC")` stand for."""
    space = [letter for letter in dimension_numbers[1] if letter not in "OI"]
    orders = [[*leading, *space] for leading in ("NC", "OI", "NC")]
    for layout, order in zip(dimension_numbers, orders, strict=True):
        if sorted(layout) != sorted(set(order)):
            problem = f"The convolution layouts {tuple(dimension_numbers)} are not valid."
            raise TypeError(
                explain(problem, "Use N and C, or O and I, and the same other letters, once each.")
            )
    return tuple(
        tuple(map(layout.index, order))
        for layout, order in zip(dimension_numbers, orders, strict=True)
    )


def conv_dimension_numbers(
    lhs_shape: Shape, rhs_shape: Shape, dimension_numbers: Any
) -> ConvDimensionNumbers:
    """Any description of a convolution's layouts, as axes. None means `NC...`, `OI...`, `NC...`."""
    if dimension_numbers is None:
        dimension_numbers = ConvDimensionNumbers(*[tuple(range(len(lhs_shape)))] * 3)
    if {len(lhs_shape), len(rhs_shape)} != set(map(len, dimension_numbers)) or len(
        lhs_shape
    ) != len(rhs_shape):
        problem = f"Cannot convolve the shapes {lhs_shape} and {rhs_shape} as {dimension_numbers}."
        raise TypeError(explain(problem, "The input, the kernel and all layouts need one rank."))
    if isinstance(dimension_numbers, ConvDimensionNumbers):
        return dimension_numbers
    return ConvDimensionNumbers(*conv_general_permutations(dimension_numbers))


def _factors(given: Sequence[int] | None, rank: int) -> Axes:
    return (1,) * rank if given is None else tuple(map(operator.index, given))


def _edges(
    padding: PaddingLike, space: Shape, window: Shape, strides: Axes, dilation: Axes
) -> Edges:
    checks.require_one_per_axis(
        "A convolution", len(space), window_strides=strides, dilation=dilation
    )
    if isinstance(padding, str):
        return tuple(
            padtype_to_pads(space, list(map(dilated_size, window, dilation)), strides, padding)
        )
    try:
        return tuple((before, after) for before, after in map(as_shape, padding))
    except (TypeError, ValueError):
        problem = f"padding must be a string or a sequence of (low, high) pairs, got {padding}."
        raise ValueError(explain(problem, "Give one pair for each spatial axis.")) from None


def _geometry(
    space: Shape,
    window: Shape,
    strides: Any,
    padding: PaddingLike,
    lhs_dilation: Any,
    rhs_dilation: Any,
) -> dict[str, Any]:
    strides, lhs_dilation, rhs_dilation = (
        _factors(x, len(space)) for x in (strides, lhs_dilation, rhs_dilation)
    )
    if isinstance(padding, str) and any(factor != 1 for factor in lhs_dilation):
        problem = "String padding is not implemented for transposed convolution."
        raise ValueError(explain(problem, "Give the padding as pairs, or use conv_transpose."))
    padding = _edges(padding, space, window, strides, rhs_dilation)
    return {
        "window_strides": strides,
        "padding": padding,
        "lhs_dilation": lhs_dilation,
        "rhs_dilation": rhs_dilation,
    }


def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: PaddingLike,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """Correlate a padded, dilated input with a dilated kernel, in groups of features or samples."""
    checks.require_same_dtype("conv_general_dilated", get_aval(lhs), get_aval(rhs))
    left, right = get_aval(lhs).shape, get_aval(rhs).shape
    numbers = conv_dimension_numbers(left, right, dimension_numbers)
    space, window = (
        tuple(shape[d] for d in spec[2:]) for shape, spec in zip((left, right), numbers)
    )
    return convolved(
        lhs,
        rhs,
        **_geometry(space, window, window_strides, padding, lhs_dilation, rhs_dilation),
        dimension_numbers=numbers,
        feature_group_count=feature_group_count,
        batch_group_count=batch_group_count,
        precision=precision_pair(precision),
        preferred_element_type=requested_dtype(preferred_element_type),
        out_sharding=None,
    )


@operation
def convolved(
    lhs: Value,
    rhs: Value,
    *,
    dimension_numbers: ConvDimensionNumbers,
    feature_group_count: int,
    batch_group_count: int,
    precision: Any,
    preferred_element_type: Any,
    out_sharding: Any,
    **geometry: Any,
) -> Value:
    (n, c, *space), (o, i, *window), out_spec = dimension_numbers
    lhs, rhs = transpose(lhs, (n, *space, c)), transpose(rhs, (*window, i, o))
    groups, last = feature_group_count * batch_group_count, lhs.ndim - 1
    (batch, features), (inputs, outputs) = (lhs.shape[0], lhs.shape[-1]), rhs.shape[-2:]
    if (
        min(feature_group_count, batch_group_count) != 1
        or features != inputs * feature_group_count
        or outputs % groups != 0
        or batch % batch_group_count != 0
    ):
        problem = (
            f"Cannot convolve {batch} samples of {features} features with a kernel from {inputs} "
            f"to {outputs}, in {feature_group_count} feature and {batch_group_count} batch groups."
        )
        raise ValueError(
            explain(problem, "Check the layouts. Groups must be of one kind and equal.")
        )
    if feature_group_count == 1:
        lhs = split_axis(lhs, 0, groups, batch // groups)
    else:
        lhs = move_axis(split_axis(lhs, last, groups, inputs), last, 0)
    rhs = _groups_first(rhs, groups)
    out = bind_product(
        convolution.conv_general_dilated_p,
        lhs,
        rhs,
        preferred_element_type,
        precision=precision,
        **geometry,
    )
    out = reshape(out, out.shape[1:]) if groups == 1 else merge_into(out, 0, last)
    return transpose(out, inverse_permutation((out_spec[0], *out_spec[2:], out_spec[1])))


def _groups_first(kernel: Value, groups: int) -> Value:
    if groups == 1:
        return reshape(kernel, (1, *kernel.shape))
    last = kernel.ndim - 1
    return move_axis(split_axis(kernel, last, groups, kernel.shape[-1] // groups), last, 0)


def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: str,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`conv_general_dilated` in the default layouts, without dilation."""
    return conv_with_general_padding(
        lhs, rhs, window_strides, padding, None, None, precision, preferred_element_type
    )


def conv_with_general_padding(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: PaddingLike,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`conv_general_dilated` in the default layouts."""
    return conv_general_dilated(
        lhs,
        rhs,
        window_strides,
        padding,
        lhs_dilation,
        rhs_dilation,
        None,
        1,
        1,
        precision,
        preferred_element_type,
    )


def _transposed_edges(width: Size, stride: int, padding: Any) -> tuple[Size, Size]:
    """The padding that makes a convolution the transpose of one with `padding`."""
    if not isinstance(padding, str):
        return width - 1 - padding[0], width - 1 - padding[1]
    if padding == "VALID":
        return width - 1, sizes.maximum(width, stride) - 1
    if padding != "SAME":
        raise ValueError(explain(f"Invalid padding mode: {padding}", 'Use "SAME" or "VALID".'))
    total = width + stride - 2
    before = width - 1 if stride >= width else (total + 1) // 2
    return before, total - before


def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: PaddingLike,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    transpose_kernel: bool = False,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    use_consistent_padding: bool = False,
) -> Array:
    """A convolution whose input is dilated by `strides`. By default features come last.

    With `use_consistent_padding`, explicit padding is that of the convolution being transposed.
    """
    shape, rank = get_aval(rhs).shape, get_aval(lhs).ndim - 2
    if dimension_numbers is None:
        features_last = (0, rank + 1, *range(1, rank + 1))
        dimension_numbers = ConvDimensionNumbers(
            features_last, (rank + 1, rank, *range(rank)), features_last
        )
    numbers = conv_dimension_numbers(get_aval(lhs).shape, shape, dimension_numbers)
    outputs, inputs, *window = numbers.rhs_spec
    if isinstance(padding, str) or use_consistent_padding:
        widths = map(dilated_size, [shape[axis] for axis in window], _factors(rhs_dilation, rank))
        padding = list(
            map(
                _transposed_edges,
                widths,
                strides,
                [padding] * rank if isinstance(padding, str) else padding,
            )
        )
    if transpose_kernel:
        rhs, numbers = rev(rhs, window), numbers._replace(rhs_spec=(inputs, outputs, *window))
    return conv_general_dilated(
        lhs,
        rhs,
        (1,) * rank,
        padding,
        strides,
        rhs_dilation,
        numbers,
        1,
        1,
        precision,
        preferred_element_type,
    )


def conv_general_dilated_patches(
    lhs: ArrayLike,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: PaddingLike,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """What a convolution sees at each position, as features: by channel, then by offset."""
    window = as_shape(filter_shape)
    (n, c, *space), _, out_spec = conv_dimension_numbers(
        get_aval(lhs).shape, (1, 1, *window), dimension_numbers
    )
    lhs = transpose(lhs, (n, *space, c))
    geometry = _geometry(
        lhs.shape[1:-1], window, window_strides, padding, lhs_dilation, rhs_dilation
    )
    out = move_axis(
        convolution.patches(reshape(lhs, (1, *lhs.shape)), window, **geometry), -1, lhs.ndim
    )
    out = reshape(out, (*out.shape[1 : lhs.ndim], lhs.shape[-1] * math.prod(window)))
    out = transpose(out, inverse_permutation((out_spec[0], *out_spec[2:], out_spec[1])))
    return convert_element_type(out, requested_dtype(preferred_element_type, out.dtype))


def conv_general_dilated_local(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: PaddingLike,
    filter_shape: Sequence[int],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    precision: PrecisionLike = None,
) -> Array:
    """A convolution with a kernel for each position, along the spatial axes of `rhs`."""
    numbers = conv_dimension_numbers(get_aval(lhs).shape, get_aval(rhs).shape, dimension_numbers)
    patches = conv_general_dilated_patches(
        lhs, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation, numbers
    )
    (n, c, *space), (_, i, *places) = numbers.out_spec, numbers.rhs_spec
    out = dot_general(patches, rhs, (([c], [i]), (space, places)), precision)
    return transpose(out, inverse_permutation((*space, n, c)))


def conv_shape_tuple(
    lhs_shape: Shape,
    rhs_shape: Shape,
    strides: Sequence[int],
    pads: PaddingLike,
    batch_group_count: int = 1,
) -> Shape:
    """The shape of a convolution in the default layouts."""
    space, window, ones = lhs_shape[2:], rhs_shape[2:], _factors(None, len(strides))
    edges = _edges(pads, space, window, tuple(strides), ones)
    padded = [size + sum(pair) for size, pair in zip(space, edges, strict=True)]
    return (
        lhs_shape[0] // batch_group_count,
        rhs_shape[0],
        *window_positions(padded, window, strides, ones),
    )


def _arranged(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)


def conv_transpose_shape_tuple(
    lhs_shape: Shape,
    rhs_shape: Shape,
    window_strides: Sequence[int],
    padding: PaddingLike,
    dimension_numbers: Any,
) -> Shape:
    """The shape of `conv_transpose`."""
    lhs_spec, rhs_spec, out_spec = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    (batch, features, *space), kernel = (
        _arranged(lhs_shape, lhs_spec),
        _arranged(rhs_shape, rhs_spec),
    )
    if isinstance(padding, str):
        padding = [
            _transposed_edges(*pair, padding)
            for pair in zip(kernel[2:], window_strides, strict=True)
        ]
    dilated = (batch, features, *map(dilated_size, space, window_strides))
    return _arranged(
        conv_shape_tuple(dilated, kernel, [1] * len(space), padding), inverse_permutation(out_spec)
    )


def conv_general_shape_tuple(
    lhs_shape: Shape,
    rhs_shape: Shape,
    window_strides: Sequence[int],
    padding: PaddingLike,
    dimension_numbers: Any,
) -> Shape:
    """The shape of a convolution in any layouts."""
    lhs_spec, rhs_spec, out_spec = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    shape = conv_shape_tuple(
        _arranged(lhs_shape, lhs_spec), _arranged(rhs_shape, rhs_spec), window_strides, padding
    )
    return _arranged(shape, inverse_permutation(out_spec))
