"""Choosing elements by conditions, and finding and counting positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from spile._arrays._arithmetic import clip
from spile._arrays._at import require_copy, update
from spile._arrays._conversion import asarray
from spile._arrays._creation import zeros
from spile._arrays._dtypes import result_type
from spile._arrays._joining import stack
from spile._arrays._operands import (
    align_ranks,
    as_array,
    broadcast_shapes,
    promote,
    reject_out,
    strong,
    truth,
)
from spile._arrays._reductions import cumsum
from spile._arrays._shapes import ravel
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ir.sizes import is_static
from spile._impl.ops import compare
from spile._impl.ops.arguments import (
    as_shape,
    concrete,
    requested_dtype,
    require_choice,
    static_size,
)
from spile._impl.ops.convert import convert_element_type
from spile._impl.trace.basic import reshape
from spile._impl.trace.core import Value
from spile._native import Array


@overload
def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /) -> Array: ...
@overload
def where(
    condition: ArrayLike, /, *, size: int | None = ..., fill_value: Any = ...
) -> tuple[Array, ...]: ...
def where(
    condition: ArrayLike,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    /,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """Take `x` where a condition holds, and `y` elsewhere.

    Both are computed. An infinite or NaN derivative in the one that is not taken still makes the
    gradient NaN, so give that one safe inputs.

    Args:
        condition: An array of booleans. Given alone, it is passed to `nonzero`.
        x: The values to take where it is true.
        y: The values to take where it is false.
        size: For `nonzero`, if there is no `x` or `y`.
        fill_value: Likewise.

    Returns:
        An array of the shape to which the three broadcast, or else the result of `nonzero`.

    Examples:
        >>> x = jnp.array([-1.0, 2.0, -3.0])
        >>> jnp.where(x > 0, x, 0)
        Array([0., 2., 0.], dtype=float32)
    """
    if x is None and y is None:
        return nonzero(condition, size=size, fill_value=fill_value)
    if size is not None or fill_value is not None:
        raise ValueError(
            explain(
                "where got a mixture of its two forms.",
                "With x and y, pass no size or fill_value.",
            )
        )
    operands = truth("where", condition), *promote("where", y, x)
    broadcast_shapes(*[operand.aval.shape for operand in operands])
    return compare.select_n_p.bind(*align_ranks(*operands))


def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    """The choice that goes with the first condition to hold."""
    if len(condlist) != len(choicelist) or not len(condlist):
        problem = f"select got {len(condlist)} conditions and {len(choicelist)} choices."
        raise ValueError(explain(problem, "Give one choice for each condition, and at least one."))
    out, *choices = promote("select", default, *choicelist)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        out = where(condition, choice, out)
    return out


def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Array:
    """A copy of `arr` with `vals`, in turn and repeated as needed, where `mask` holds."""
    require_copy("place", inplace)
    arr, mask, vals = as_array("place", arr), ravel(truth("place", mask)), ravel(vals)
    if mask.size != arr.size or (vals.size == 0 and arr.size != 0):
        problem = f"place got {mask.size} flags and {vals.size} values for {arr.size} elements."
        raise ValueError(explain(problem, "Give one flag for each element, and some values."))
    if arr.size == 0:
        return arr
    chosen = convert_element_type(vals, arr.dtype, arr.weak_type)[(cumsum(mask) - 1) % vals.size]
    return reshape(where(mask, chosen, ravel(arr)), arr.shape)


def choose(
    a: ArrayLike,
    choices: Sequence[ArrayLike] | Array | np.ndarray,
    out: None = None,
    mode: str = "raise",
) -> Array:
    """Elementwise `choices[a]`."""
    reject_out("choose", out)
    require_choice("The mode of choose", mode, ("raise", "wrap", "clip"))
    a, cases = as_array("choose", a), promote("choose", *choices)
    if a.dtype not in dtypes.INTEGERS:
        raise ValueError(explain(f"choose got positions of dtype {a.dtype}.", "Use integers."))
    if mode == "raise":
        known = np.asarray(concrete(a, 'choose with mode="raise"'))
        if ((known < 0) | (known >= len(cases))).any():
            raise ValueError(explain("invalid entry in choice array", 'Use mode="clip" or "wrap".'))
    a = a % len(cases) if mode == "wrap" else clip(a, 0, len(cases) - 1)
    return strong(compare.select_n(*align_ranks(a, *cases)))


def bincount(
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    out_sharding: Any = None,
) -> Array:
    """How often each integer occurs. Negative ones count as 0; those past `length` do not."""
    x = as_array("bincount", x)
    x = strong(x, dtypes.int32) if x.dtype == dtypes.bool_ else x
    if x.dtype not in dtypes.INTEGERS:
        raise TypeError(explain(f"bincount got an array of dtype {x.dtype}.", "Use integers."))
    weights = as_array("bincount", 1 if weights is None else weights)
    if x.ndim != 1 or weights.shape not in ((), x.shape):
        problem = f"bincount got the shapes {x.shape} and {weights.shape}."
        raise ValueError(explain(problem, "Pass a vector, and weights of the same length."))
    if length is None:
        largest = (
            np.asarray(concrete(x, "bincount without `length`")).astype(np.int64).max(initial=-1)
        )
        length = max(static_size(minlength, "minlength"), int(largest) + 1)
    counts = zeros(static_size(length, "The length of bincount"), weights.dtype)
    return update(counts, clip(x, 0), weights, "add", wrap=False)


def repeated_positions(counts: Value, total: int) -> Value:
    """Lay `counts[i]` copies of each i end to end, and take `total` of them."""
    return cumsum(bincount(cumsum(counts, dtype=int), length=total))


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
    """Find the positions of the elements that are not zero.

    Args:
        a: The array.
        size: The length to which the result is cut or padded. It is needed under `jit` and `vmap`,
            where shapes cannot depend on values.
        fill_value: What the positions are padded with, by default 0.

    Returns:
        A tuple with a vector of indices for each axis, which can be used to index `a`.

    Examples:
        >>> jnp.nonzero(jnp.array([0, 5, 0, 7]), size=3, fill_value=-1)
        (Array([ 1,  3, -1], dtype=int32),)
    """
    if size is None:
        a = np.asarray(
            concrete(
                a if isinstance(a, np.ndarray) else as_array("nonzero", a), "nonzero without `size`"
            )
        )
        return tuple(map(asarray, np.nonzero(a)))
    mask, size = truth("nonzero", a), static_size(size, "The size of nonzero")
    fills = fill_value if isinstance(fill_value, tuple) else (fill_value,) * mask.ndim
    if mask.ndim == 0 or len(fills) != mask.ndim:
        problem = f"nonzero got an array of shape {mask.shape} and the fill value {fill_value}."
        raise ValueError(
            explain(problem, "It needs an axis, and one fill value in all or for each.")
        )
    flat = repeated_positions(ravel(mask), size)
    found = unravel_index(flat, [max(n, 1) for n in mask.shape])
    return tuple(
        where(flat < mask.size, x, 0 if fill is None else fill)
        for x, fill in zip(found, fills, strict=True)
    )


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """`nonzero` of the flattened array."""
    return nonzero(ravel(a), size=size, fill_value=fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The positions of the nonzero elements, one in each row."""
    if np.ndim(a) == 0:
        return argwhere(ravel(a), size=size, fill_value=fill_value)[:, :0]
    return stack(nonzero(a, size=size, fill_value=fill_value), 1)


def unravel_index(indices: ArrayLike, shape: Any) -> tuple[Array, ...]:
    """Flat positions as one position for each axis. Those out of range are clipped."""
    shape, flat = as_shape(shape), as_array("unravel_index", indices)
    # The number of elements may not fit the dtype. What is left over tells which way it is out.
    positions = []
    for size in reversed(shape):
        flat, position = divmod(flat, size)
        positions.append(position)
    below, above = flat < (-1 if flat.dtype in dtypes.SIGNED else 0), flat > 0
    return tuple(
        where(above, size - 1, where(below, 0, position))
        for size, position in zip(shape, reversed(positions), strict=True)
    )


def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Sequence[int],
    mode: str = "raise",
    order: str = "C",
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """One position for each axis as a flat position."""
    require_choice("mode", mode, ("raise", "wrap", "clip", "ignore"))
    require_choice("order", order, ("C", "F"))
    pairs = list(zip(multi_index, as_shape(dims), strict=True))
    common = result_type(dtypes.int32, *multi_index)
    flat = zeros((), requested_dtype(dtype, common if common in dtypes.INTEGERS else int))
    total = math.prod(size for _, size in pairs)
    if flat.dtype in dtypes.INTEGERS and is_static(total) and total - 1 > np.iinfo(flat.dtype).max:
        problem = f"{flat.dtype} cannot hold a flat position among {total} elements."
        raise ValueError(explain(problem, "Pass a wider dtype."))
    for index, size in pairs if order == "C" else pairs[::-1]:
        if mode == "raise":
            known = np.asarray(concrete(index, 'ravel_multi_index with mode="raise"'))
            if ((known < 0) | (known >= size)).any():
                raise ValueError(explain("invalid entry in coordinates array", 'Use mode="clip".'))
        index = as_array("ravel_multi_index", index)
        if index.dtype not in dtypes.INTEGERS:
            raise TypeError(
                explain(f"Positions cannot be of dtype {index.dtype}.", "Use integers.")
            )
        index = strong(index, flat.dtype)
        if mode in ("wrap", "clip"):
            index = index % size if mode == "wrap" else clip(index, 0, size - 1)
        flat = flat * size + index
    return flat
