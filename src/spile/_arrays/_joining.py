"""Joining arrays, and cutting them apart."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._arrays._operands import as_array, promote, reject_out
from spile._arrays._shapes import atleast_1d, atleast_2d, atleast_3d, expand_dims, ravel
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ops import shape as rearrange
from spile._impl.ops.arguments import concrete, normalize_axis, requested_dtype, static_size
from spile._impl.ops.convert import convert_element_type
from spile._impl.trace.core import Value
from spile._native import Array

Arrays = Sequence[ArrayLike] | Array | np.ndarray  # An array stands for its rows.


def _of_one_dtype(name: str, arrays: Any, dtype: Any) -> list[Value]:
    arrays = list(arrays)
    if not arrays:
        raise ValueError(explain(f"Need at least one array to {name}.", "Pass one or more."))
    if dtype is None:
        return promote(name, *arrays)
    return [convert_element_type(as_array(name, x), requested_dtype(dtype)) for x in arrays]


def concatenate(arrays: Arrays, axis: int | None = 0, dtype: DTypeLike | None = None) -> Array:
    """Join arrays along an axis that they already have.

    Args:
        arrays: A sequence of arrays whose shapes differ only along `axis`.
        axis: The axis to join along. With None, the arrays are flattened first.
        dtype: The dtype of the result, by default the one to which the arrays promote.

    Returns:
        One array.

    Examples:
        >>> jnp.concatenate([jnp.array([1, 2]), jnp.array([3])])
        Array([1, 2, 3], dtype=int32)
    """
    arrays = _of_one_dtype("concatenate", arrays, dtype)
    if axis is None:
        return rearrange.concatenate([ravel(x) for x in arrays], 0)
    if arrays[0].ndim == 0:
        raise ValueError(explain("Zero-dimensional arrays cannot be concatenated.", "Use stack."))
    return rearrange.concatenate(arrays, normalize_axis(axis, arrays[0].ndim))


def concat(arrays: Arrays, /, *, axis: int | None = 0) -> Array:
    """The array API's name for `concatenate`."""
    return concatenate(arrays, axis)


def stack(arrays: Arrays, axis: int = 0, out: None = None, dtype: DTypeLike | None = None) -> Array:
    """Join arrays of one shape along a new axis.

    Args:
        arrays: A sequence of arrays.
        axis: The position of the new axis in the result.
        out: Must be None, since arrays are immutable.
        dtype: The dtype of the result, by default the one to which the arrays promote.

    Returns:
        An array with one more axis than each of them.

    Examples:
        >>> jnp.stack([jnp.array([1, 2]), jnp.array([3, 4])], axis=1)
        Array([[1, 3],
               [2, 4]], dtype=int32)
    """
    reject_out("stack", out)
    arrays = _of_one_dtype("stack", arrays, dtype)
    if len(shapes := {x.shape for x in arrays}) > 1:
        problem = f"All input arrays must have the same shape, got {list(shapes)}."
        raise ValueError(explain(problem, "Broadcast them first, or use concatenate."))
    axis = normalize_axis(axis, arrays[0].ndim + 1)
    return rearrange.stacked(*arrays, axis=axis)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices along one axis."""
    x = as_array("unstack", x)
    return tuple(rearrange.unstacked(x, axis=normalize_axis(axis, x.ndim)))


def vstack(tup: Arrays, dtype: DTypeLike | None = None) -> Array:
    """Join arrays as rows."""
    return concatenate([atleast_2d(x) for x in tup], 0, dtype)


def hstack(tup: Arrays, dtype: DTypeLike | None = None) -> Array:
    """Join vectors end to end, and other arrays along axis 1."""
    arrays = [atleast_1d(x) for x in tup]
    return concatenate(arrays, 1 if arrays and arrays[0].ndim > 1 else 0, dtype)


def dstack(tup: Arrays, dtype: DTypeLike | None = None) -> Array:
    """Join arrays along axis 2."""
    return concatenate([atleast_3d(x) for x in tup], 2, dtype)


def column_stack(tup: Arrays) -> Array:
    """Join arrays along axis 1, with vectors as columns."""
    return concatenate([atleast_2d(x).T if np.ndim(x) < 2 else x for x in tup], 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr` followed by `values`."""
    return concatenate([arr, values], axis)


def block(arrays: Any) -> Array:
    """Assemble an array from nested lists of blocks. The innermost run along the last axis."""
    return _assemble(arrays)[0]


def _assemble(blocks: Any) -> tuple[Value, int]:
    if not isinstance(blocks, (list, tuple)):
        return as_array("block", blocks), 0
    parts = [_assemble(x) for x in blocks]
    if isinstance(blocks, tuple) or len({depth for _, depth in parts}) != 1:
        raise ValueError(explain("block got uneven nesting.", "Nest non-empty lists to one depth."))
    depth = parts[0][1] + 1
    rank = max(depth, *(x.ndim for x, _ in parts))
    return concatenate([expand_dims(x, range(rank - x.ndim)) for x, _ in parts], -depth), depth


def _split(name: str, ary: ArrayLike, places: Any, axis: int, evenly: bool) -> list[Value]:
    ary = as_array(name, ary)
    axis = normalize_axis(axis, ary.ndim)
    length, places = ary.shape[axis], concrete(places, name)
    if isinstance(places, (tuple, list)) or np.ndim(places):
        edges = [0, *(static_size(edge, name) for edge in places), length]
        return rearrange.split(ary, [b - a for a, b in itertools.pairwise(edges)], axis)
    count = static_size(places, name)
    if count < 1 or (evenly and length % count != 0):
        problem = f"array split does not result in an equal division: {length} into {count}."
        raise ValueError(explain(problem, "Use array_split, with a positive number of pieces."))
    return rearrange.split(
        ary, [length // count + (i < length % count) for i in range(count)], axis
    )


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut an array into pieces along an axis.

    Args:
        ary: The array.
        indices_or_sections: A number of equal pieces, which must divide the axis, or a sequence of
            positions at which to cut. It must be static.
        axis: The axis to cut.

    Returns:
        A list of arrays.

    Examples:
        >>> jnp.split(jnp.arange(5), [2])
        [Array([0, 1], dtype=int32), Array([2, 3, 4], dtype=int32)]
    """
    return _split("split", ary, indices_or_sections, axis, evenly=True)


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Like `split`, but the first pieces may be one longer than the rest."""
    return _split("array_split", ary, indices_or_sections, axis, evenly=False)


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along axis 0."""
    return split(ary, indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along axis 1, or along a vector."""
    return split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along axis 2."""
    return split(ary, indices_or_sections, 2)
