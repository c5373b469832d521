"""Choosing elements by conditions and by positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ops import compare
from spile._impl.ops.arguments import (
    as_shape,
    as_size,
    concrete,
    requested_dtype,
    require_choice,
    static_size,
)
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.indexing import wrap_negative
from spile._impl.ops.shape import broadcasted_iota, filled, replaced
from spile._impl.trace.basic import batch_at, inserted, reshape
from spile._impl.trace.core import Tracer, Value
from spile.numpy._arithmetic import clip
from spile.numpy._at import require_copy, update
from spile.numpy._conversion import asarray
from spile.numpy._creation import zeros
from spile.numpy._dtypes import result_type
from spile.numpy._indexing import Selection
from spile.numpy._joining import stack
from spile.numpy._operands import (
    ArrayLike,
    align_ranks,
    as_array,
    broadcast_shapes,
    promote,
    reject_out,
    strong,
    truth,
)
from spile.numpy._reductions import cumsum
from spile.numpy._shapes import axis_or_flat, broadcast_to, ravel, resize


def where(
    condition: ArrayLike,
    x: ArrayLike = None,
    y: ArrayLike = None,
    /,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """`x` where `condition` holds and `y` elsewhere. With neither, it is `nonzero`."""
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
) -> Value:
    """The choice that goes with the first condition to hold."""
    if len(condlist) != len(choicelist) or not len(condlist):
        problem = f"select got {len(condlist)} conditions and {len(choicelist)} choices."
        raise ValueError(explain(problem, "Give one choice for each condition, and at least one."))
    out, *choices = promote("select", default, *choicelist)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        out = where(condition, choice, out)
    return out


def _positions(name: str, indices: ArrayLike) -> Value:
    """Integer indices. NumPy's stay on the host, where it can be seen whether any is negative."""
    indices = indices if isinstance(indices, np.ndarray) else as_array(name, indices)
    return indices.astype(np.int32) if indices.dtype == dtypes.bool_ else indices


def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: None = None,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: Any = None,
) -> Value:
    """Index one axis. Out of range gives `fill_value`, unless `mode` is "clip" or "wrap"."""
    reject_out("take", out)
    require_choice("The mode of take", mode, (None, "fill", "clip", "wrap"))
    (a, axis), indices = axis_or_flat(as_array("take", a), axis), _positions("take", indices)
    if a.shape[axis] == 0 and indices.size != 0:
        raise IndexError(
            explain("Cannot do a non-empty jnp.take() from an empty axis.", "Check the shape.")
        )
    if mode == "wrap":
        indices, mode = (
            strong(as_array("take", indices), dtypes.canonicalize(int)) % a.shape[axis],
            "clip",
        )
    selection = Selection(a.shape, (slice(None),) * axis + (indices,))
    return selection.read(a, mode, fill_value, wrap=mode != "clip")


def _along_axis(name: str, arr: Value, indices: Value, axis: int, wrap: bool) -> tuple[Value, ...]:
    """The index expression that takes `indices` along `axis`, and all of each other axis."""
    if indices.dtype not in dtypes.INTEGERS:
        raise TypeError(explain(f"{name} got indices of dtype {indices.dtype}.", "Use integers."))
    if indices.ndim != arr.ndim:
        problem = f"{name} got indices of rank {indices.ndim} for an array of rank {arr.ndim}."
        raise ValueError(explain(problem, "Add axes of size 1 to the indices."))
    broadcast_shapes(replaced(arr.shape, axis, 1), indices.shape)
    ones = (1,) * arr.ndim
    index = [
        broadcasted_iota(dtypes.int32, replaced(ones, d, n), d)
        for d, n in enumerate(arr.shape)
        if d != axis
    ]
    return inserted(index, axis, wrap_negative(indices, arr.shape[axis]) if wrap else indices)


def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: Any = None,
    fill_value: Any = None,
    *,
    wrap_negative_indices: bool | None = None,
) -> Value:
    """Index each line along `axis` with the matching line of `indices`."""
    arr, axis = axis_or_flat(as_array("take_along_axis", arr), axis)
    indices, wrap = as_array("take_along_axis", indices), wrap_negative_indices is not False
    index = _along_axis("take_along_axis", arr, indices, axis, wrap)
    return Selection(arr.shape, index).read(arr, mode, fill_value, wrap=False)


def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    inplace: bool = True,
    *,
    mode: Any = None,
) -> Value:
    """A copy of `arr` with `values` at the places that `take_along_axis` would read."""
    require_copy("put_along_axis", inplace)
    arr = as_array("put_along_axis", arr)
    lines, axis = axis_or_flat(arr, axis)
    index = _along_axis("put_along_axis", lines, as_array("put_along_axis", indices), axis, True)
    return reshape(update(lines, index, values, "set", mode, wrap=False), arr.shape)


def put(
    a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str | None = None, *, inplace: bool = True
) -> Value:
    """A copy of `a` with `v`, repeated as needed, at the flat positions `ind`."""
    require_copy("put", inplace)
    require_choice("The mode of put", mode, (None, "clip", "wrap"))
    a, ind, v = as_array("put", a), ravel(ind), ravel(v)
    if 0 in (a.size, ind.size, v.size):
        return a
    ind = ind % a.size if mode == "wrap" else clip(ind, 0, a.size - 1) if mode == "clip" else ind
    return reshape(ravel(a).at[ind].set(resize(v, ind.shape)), a.shape)


def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Value:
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
    a: ArrayLike, choices: Sequence[ArrayLike], out: None = None, mode: str = "raise"
) -> Value:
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
    weights: ArrayLike = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    out_sharding: Any = None,
) -> Value:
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


def _owners(counts: Value, total: int) -> Value:
    """Lay `counts[i]` copies of each i end to end, and take `total` of them."""
    return cumsum(bincount(cumsum(counts, dtype=int), length=total))


def repeat(
    a: ArrayLike,
    repeats: ArrayLike,
    axis: int | None = None,
    *,
    total_repeat_length: int | None = None,
    out_sharding: Any = None,
) -> Value:
    """Repeat each element along `axis`. Traced `repeats` need `total_repeat_length`."""
    a, axis = axis_or_flat(as_array("repeat", a), axis)
    length = a.shape[axis]
    if total_repeat_length is not None:
        owners = _owners(broadcast_to(asarray(repeats), [length]), total_repeat_length)
        if length == 0:
            return filled(a, 0, replaced(a.shape, axis, 0))
        return take(a, owners, axis, mode="clip")
    repeats = concrete(repeats, "repeat without `total_repeat_length`")
    if np.ndim(repeats) == 0:
        count = as_size(repeats)
        return reshape(batch_at(a, None, count, axis + 1), replaced(a.shape, axis, length * count))
    return take(a, np.repeat(np.arange(length), np.asarray(repeats)), axis, mode="clip")


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> tuple[Value, ...]:
    """The positions of the nonzero elements along each axis. While tracing it needs `size`."""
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
    flat = _owners(ravel(mask), size)
    found = unravel_index(flat, [max(n, 1) for n in mask.shape])
    return tuple(
        where(flat < mask.size, x, 0 if fill is None else fill)
        for x, fill in zip(found, fills, strict=True)
    )


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Value:
    """`nonzero` of the flattened array."""
    return nonzero(ravel(a), size=size, fill_value=fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Value:
    """The positions of the nonzero elements, one in each row."""
    if np.ndim(a) == 0:
        return argwhere(ravel(a), size=size, fill_value=fill_value)[:, :0]
    return stack(nonzero(a, size=size, fill_value=fill_value), 1)


def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: Any = 0,
    out: None = None,
) -> Value:
    """The slices along `axis` for which `condition` holds. While tracing it needs `size`."""
    reject_out("compress", out)
    a, axis = axis_or_flat(as_array("compress", a), axis)
    (kept,) = nonzero(condition, size=size, fill_value=a.shape[axis])
    if size is None and np.ndim(condition) and np.asarray(condition)[a.shape[axis] :].any():
        raise ValueError(
            explain("condition contains entries that are out of bounds", "Shorten it.")
        )
    return take(strong(a), kept, axis, fill_value=fill_value)


def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: Any = 0
) -> Value:
    """The elements for which `condition` holds. While tracing it needs `size`."""
    return compress(ravel(condition), ravel(arr), size=size, fill_value=fill_value)


def delete(
    arr: ArrayLike, obj: Any, axis: int | None = None, *, assume_unique_indices: bool = False
) -> Value:
    """Leave out positions along `axis`. Traced ones need `assume_unique_indices`."""
    arr, axis = axis_or_flat(as_array("delete", arr), axis)
    length = arr.shape[axis]
    if isinstance(obj, Tracer) and assume_unique_indices and obj.dtype in dtypes.INTEGERS:
        kept = flatnonzero(filled(True, True, [length]).at[obj].set(False), size=length - obj.size)
    else:
        obj = obj if isinstance(obj, slice) else np.asarray(concrete(obj, "delete"))
        kept = np.delete(np.arange(length), obj)
    return take(arr, kept, axis, mode="clip")


def unravel_index(indices: ArrayLike, shape: Any) -> tuple[Value, ...]:
    """Flat positions as one position for each axis. Those out of range are clipped."""
    shape, flat = as_shape(shape), as_array("unravel_index", indices)
    total = math.prod(shape)
    flat = clip(where(flat < 0, flat + total, flat), 0, total - 1)
    return tuple(flat // math.prod(shape[d + 1 :]) % size for d, size in enumerate(shape))


def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Sequence[int],
    mode: str = "raise",
    order: str = "C",
    *,
    dtype: Any = None,
) -> Value:
    """One position for each axis as a flat position."""
    require_choice("mode", mode, ("raise", "wrap", "clip", "ignore"))
    require_choice("order", order, ("C", "F"))
    pairs = list(zip(multi_index, as_shape(dims), strict=True))
    common = result_type(dtypes.int32, *multi_index)
    flat = zeros((), requested_dtype(dtype, common if common in dtypes.INTEGERS else int))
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
        flat = flat * size + (
            index % size
            if mode == "wrap"
            else clip(index, 0, size - 1)
            if mode == "clip"
            else index
        )
    return flat
