"""Extending an array at its edges or within, and trimming it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from spile._arrays import _reductions
from spile._arrays._arithmetic import round
from spile._arrays._conversion import array, asarray
from spile._arrays._creation import arange, linspace
from spile._arrays._functional import apply_along_axis
from spile._arrays._operands import as_array
from spile._arrays._quantiles import median
from spile._arrays._selection import where
from spile._arrays._shapes import axis_or_flat, broadcast_to, flip, moveaxis
from spile._arrays._sorting import argsort, searchsorted, sort
from spile._arrays._taking import take
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.sizes import Poly, Size
from spile._impl.ops import shape as rearrange
from spile._impl.ops.arguments import concrete, normalize_axes, require_choice
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.shape import NO_PADDING, replaced, slice_in_dim
from spile._impl.trace.core import Value
from spile._native import Array

_STATISTICS: dict[str, Callable[..., Value]] = {
    "maximum": _reductions.max,
    "minimum": _reductions.min,
    "mean": _reductions.mean,
    "median": median,
}
_OPTIONS = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(["reflect", "symmetric"], ("reflect_type", "even")),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
    **dict.fromkeys(["edge", "wrap", "empty"], (None, 0)),
}


def _nested(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return (
        [_nested(x) for x in value] if isinstance(value, (tuple, list)) or np.ndim(value) else value
    )


def _pairs(label: str, value: Any, ndim: int) -> list[tuple[Any, Any]]:
    """A value for before and after each axis, from one value, one pair, or one entry an axis."""
    rows = _nested(value)
    rows = rows if isinstance(rows, list) else [rows]
    rows = rows if all(isinstance(row, list) for row in rows) else [rows]
    if len(rows) not in (1, ndim) or any(
        len(row) not in (1, 2) or isinstance(row[0], list) for row in rows
    ):
        problem = f"jnp.pad: {label} = {value} does not fit an array of rank {ndim}."
        raise ValueError(explain(problem, "Give one value, one pair, or a pair for each axis."))
    return [(row[0], row[-1]) for row in (rows * ndim)[:ndim]]


def _width(width: Any) -> Size:
    width = concrete(width, "pad_width")
    if type(width) is not Poly and np.asarray(width).dtype not in dtypes.INTEGERS:
        raise TypeError(explain("`pad_width` must be of integral type.", "Use integers."))
    if width < 0:
        raise ValueError(explain("index can't contain negative values", "Crop with a slice."))
    return width if type(width) is Poly else int(width)


def pad(
    array: ArrayLike, pad_width: Any, mode: str | Callable[..., Value] = "constant", **kwargs: Any
) -> Array:
    """Add elements at the edges of an array.

    Args:
        array: The array.
        pad_width: How many to add: one number, one `(before, after)` pair, or a pair for each axis.
            It must be static.
        mode: What they hold: "constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp",
            "maximum", "minimum", "mean", "median" or "empty", which gives zeros.
        **kwargs: The options of the mode: `constant_values`, `end_values`, `stat_length` or
            `reflect_type`.

    Returns:
        A larger array of the same rank.

    Examples:
        >>> jnp.pad(jnp.array([1, 2, 3]), (1, 2))
        Array([0, 1, 2, 3, 0, 0], dtype=int32)
        >>> jnp.pad(jnp.array([1, 2, 3]), 1, mode="wrap")
        Array([3, 1, 2, 3, 1], dtype=int32)
    """
    x = as_array("pad", array)
    widths = [(_width(a), _width(b)) for a, b in _pairs("pad_width", pad_width, x.ndim)]
    if callable(mode):
        x = pad(x, widths)
        for axis, pair in enumerate(widths):
            x = apply_along_axis(mode, axis, x, pair, axis, kwargs)
        return x
    if mode not in _OPTIONS:
        raise NotImplementedError(
            explain(f"Unknown padding mode {mode!r}.", f"Use one of {list(_OPTIONS)}.")
        )
    keyword, default = _OPTIONS[mode]
    if unknown := kwargs.keys() - {keyword}:
        problem = f"unsupported keyword arguments for mode {mode!r}: {unknown}"
        raise ValueError(explain(problem, "Leave them out."))
    option = kwargs.get(keyword or "", default)
    if keyword == "reflect_type":
        require_choice(keyword, option, ("even", "odd"))
    if mode in ("constant", "empty") and not isinstance(_nested(option), list):
        return rearrange.pad(x, _element(option, x), [(*pair, 0) for pair in widths])
    for axis, options in enumerate(_pairs(keyword or mode, option, x.ndim)):
        if widths[axis] != (0, 0):
            x = _pad_axis(x, axis, widths[axis], mode, options)
    return x


def _element(value: ArrayLike, like: Value) -> Value:
    return convert_element_type(value, like.dtype, like.weak_type)


def _pad_axis(
    x: Value, axis: int, widths: tuple[Size, Size], mode: str, options: tuple[Any, Any]
) -> Value:
    if mode == "constant":
        for edges, value in zip([(widths[0], 0, 0), (0, widths[1], 0)], options, strict=True):
            x = rearrange.pad(x, _element(value, x), replaced([NO_PADDING] * x.ndim, axis, edges))
        return x
    if x.shape[axis] == 0:
        raise ValueError(
            explain(f"Cannot extend the empty axis {axis} by {mode!r}.", 'Use "constant".')
        )
    # What precedes an array is what follows its mirror image, mirrored.
    before = flip(_continuation(flip(x, axis), axis, widths[0], mode, options[0]), axis)
    return rearrange.concatenate(
        [before, x, _continuation(x, axis, widths[1], mode, options[1])], axis
    )


def _continuation(x: Value, axis: int, width: Size, mode: str, option: Any) -> Value:
    """The `width` elements that follow `x`."""
    length, edge = x.shape[axis], slice_in_dim(x, -1, None, 1, axis)
    if width == 0 or mode == "edge" or (mode == "reflect" and length == 1):
        return broadcast_to(edge, replaced(x.shape, axis, width))
    if mode == "linear_ramp":
        ramp = linspace(option, edge.squeeze(axis), width, False, dtype=x.dtype, axis=axis)
        return _element(flip(ramp, axis), x)
    if mode in _STATISTICS:
        if option == 0:
            raise ValueError(
                explain("stat_length of 0 yields no value for padding", "Use 1 or more.")
            )
        start = 0 if option is None else max(length - option, 0)
        value = _STATISTICS[mode](slice_in_dim(x, start, None, 1, axis), axis, keepdims=True)
        value = round(value) if x.dtype in dtypes.INTEGERS else value
        return broadcast_to(_element(value, x), replaced(x.shape, axis, width))
    if mode == "wrap":
        source = x
    else:
        source = slice_in_dim(flip(x, axis), int(mode == "reflect"), None, 1, axis)
        source = 2 * edge - source if option == "odd" else source
    if (missing := width - source.shape[axis]) <= 0:
        return slice_in_dim(source, 0, width, 1, axis)
    # Extending what has been extended keeps the pattern, and doubles the reach each time.
    rest = _continuation(rearrange.concatenate([x, source], axis), axis, missing, mode, option)
    return rearrange.concatenate([source, rest], axis)


def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    """Insert `values` before the positions `obj` along `axis`."""
    arr, axis = axis_or_flat(as_array("insert", arr), axis)
    length = arr.shape[axis]
    places = arange(*obj.indices(length)) if isinstance(obj, slice) else asarray(obj)
    if places.ndim > 1 or (places.size and places.dtype not in dtypes.INTEGERS):
        problem = f"jnp.insert cannot take positions of the type {places.aval}."
        raise ValueError(explain(problem, "Pass a slice, an integer, or a vector of integers."))
    values = array(as_array("insert", values), arr.dtype, ndmin=arr.ndim)
    values = moveaxis(values, 0, axis) if places.ndim == 0 else values
    places = places.astype(int).ravel()
    places = broadcast_to(places, values.shape[axis]) if places.size == 1 else places
    count = places.size
    places = where(places < 0, places + length, places).clip(0, length)
    places = places.at[argsort(places)].add(arange(count))
    leading, positions = (slice(None),) * axis, arange(length + count)
    if length == 0:
        out = rearrange.filled(arr, 0, replaced(arr.shape, axis, count))
    else:  # An element moves on by the number of places before it.
        out = take(arr, positions - searchsorted(sort(places), positions), axis, mode="clip")
    return out.at[(*leading, places)].set(values)


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Any = None) -> Array:
    """Remove the zeros at the front ("f") and the back ("b") of axes. It cannot be traced."""
    filt, trim = concrete(as_array("trim_zeros", filt), "trim_zeros"), trim.lower()
    require_choice("trim", trim, ("f", "b", "fb", "bf"))
    found, box = np.argwhere(np.asarray(filt)), [slice(None)] * filt.ndim
    for d in normalize_axes(axis, filt.ndim):
        start, stop = (
            (found[:, d].min(), found[:, d].max() + 1) if len(found) else (filt.shape[d], 0)
        )
        box[d] = slice(start if "f" in trim else None, stop if "b" in trim else None)
    return filt[tuple(box)]
