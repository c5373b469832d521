"""Making arrays from Python and NumPy data, and changing their dtype."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from spile._arrays._operands import as_array
from spile._impl.api.placement.transfers import device_put
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.dtypes import DType
from spile._impl.base.placement.devices import default_device
from spile._impl.base.placement.transfer import check_host_to_device
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.sizes import Poly
from spile._impl.ops.arguments import requested_dtype, warn
from spile._impl.ops.convert import cast, convert_element_type, stage
from spile._impl.ops.shape import concatenate
from spile._impl.trace.basic import reshape
from spile._impl.trace.core import Tracer, Value, literal
from spile._impl.trace.eager import eager_trace
from spile._impl.trace.staging import handed_over
from spile._native import Array, ArrayImpl, adopt, current_trace, place


def placed(x: Value, device: Any) -> Value:
    """`x` on `device`, if one is named."""
    if device is None:
        return x
    return device_put(x, device)


def array(
    object: Any,
    dtype: DTypeLike | None = None,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Make an array from nested sequences, a NumPy array, a scalar or another array.

    Arrays never change: write `x.at[i].set(v)` in place of `x[i] = v`. Floats and integers have 32
    bits, unless the option `jax_enable_x64` is set.

    Args:
        object: The values. Later changes to it do not reach the result.
        dtype: The dtype of the result. By default it follows from the values.
        copy: Whether an array that already has the right dtype is copied.
        order: Must be "K" or None. Arrays are always row-major.
        ndmin: The least number of axes. Axes of size 1 are put in front to reach it.
        device: The device or sharding on which to put the result.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array with these values.

    Examples:
        >>> jnp.array([[1, 2], [3, 4]])
        Array([[1, 2],
               [3, 4]], dtype=int32)
        >>> jnp.array([1, 2], dtype=float)
        Array([1., 2.], dtype=float32)
    """
    if order not in (None, "K"):
        problem = f"Arrays are always row-major, so order cannot be {order!r}."
        raise NotImplementedError(explain(problem, 'Leave it as "K".'))
    out = _convert(object, requested_dtype(dtype))
    if copy and out is object and type(out) is ArrayImpl:
        out = place(out, out._placement)  # Deleting or donating one leaves the other.
    if out.aval.ndim < ndmin:
        out = reshape(out, (1,) * (ndmin - out.ndim) + out.shape)
    return placed(out, device)


def asarray(
    a: Any,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Like `array`, but an array of the right dtype is returned as it is.

    Args:
        a: An array, a NumPy array, a scalar or nested sequences.
        dtype: The dtype of the result. By default it follows from the values.
        order: Must be "K" or None. Arrays are always row-major.
        copy: True always makes a copy, and None makes one only if it is needed.
        device: The device or sharding on which to put the result.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array with the values of `a`.

    Examples:
        >>> x = jnp.asarray(np.array([1.0, 2.0]))
        >>> x, jnp.asarray(x) is x
        (Array([1., 2.], dtype=float32), True)
    """
    return array(a, dtype, copy, order, device=device)


def copy(a: ArrayLike, order: str | None = None) -> Array:
    """An equal array that outlives the deletion of `a`."""
    return array(as_array("copy", a), order=order)


def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = False, device: Any = None) -> Array:
    """Convert to `dtype`, or to the default float if that is None."""
    x, dtype = as_array("astype", x), requested_dtype(dtype, float)
    if x.aval.dtype in dtypes.COMPLEXES and dtype not in dtypes.COMPLEXES | {dtypes.bool_}:
        warn(
            "Casting complex values to real discards the imaginary part",
            np.exceptions.ComplexWarning,
        )
    out = convert_element_type(x, dtype)
    return array(out, device=device) if copy else placed(out, device)


def _convert(x: Any, dtype: DType) -> Value:
    if isinstance(x, Array):
        x = x if isinstance(x, Tracer) else stage(x)
        return x if dtype is None else convert_element_type(x, dtype)
    if type(x) in dtypes.PYTHON_SCALARS:
        if dtype is None:
            return stage(x)
        exact = type(x) is int and dtype in dtypes.NUMBERS  # One that does not fit is an error.
        return stage(literal(x, dtype) if exact else convert_element_type(x, dtype))
    if type(x) is Poly or hasattr(x, "__jax_array__"):
        return _convert(as_array("array", x), dtype)
    if isinstance(x, (list, tuple)):
        return _from_sequence(x, dtype)
    if x is None:
        raise ValueError(explain("None is not a valid value for jnp.array", "Use jnp.nan."))
    host = np.asarray(x)
    if host.dtype == dtypes.float0 and dtype is not None:
        host = np.zeros(host.shape, dtype)
    own = dtypes.canonicalize(host.dtype)
    if dtype is None or dtype == own:
        return stage(handed_over(host))
    with np.errstate(all="ignore"):
        return _from_fresh(cast(host, dtype))


def _from_fresh(host: np.ndarray) -> Value:
    """Take over a NumPy array that nobody else holds."""
    if current_trace() is not eager_trace or default_device.value is not None:
        # Only as an array of ours does it keep 64 bits that were asked for.
        is_wide = dtypes.canonicalize(host.dtype) != host.dtype
        return stage(adopt(ShapedArray(host.shape, host.dtype), host) if is_wide else host)
    check_host_to_device(explicit=True)
    return adopt(ShapedArray(host.shape, host.dtype), host)


def _item_types(items: Any) -> set[type]:
    # Counting is faster than hashing, and long lists are nearly always of one type.
    if len(items) > 100 and operator.countOf(map(type, items), type(items[0])) == len(items):
        return {type(items[0])}
    return set(map(type, items))


def _leaf_types(items: Any, kinds: set[type]) -> set[type]:
    """The types at the bottom of nested sequences, given those at the top."""
    nested = {kind for kind in kinds if issubclass(kind, (list, tuple))}
    if not nested:
        return kinds
    return (kinds - nested).union(
        *[_leaf_types(x, _item_types(x)) for x in items if type(x) in nested]
    )


def _leaves(items: Any) -> Iterator[Any]:
    for x in items:
        yield from _leaves(x) if isinstance(x, (list, tuple)) else [x]


def _from_sequence(items: Any, dtype: DType) -> Value:
    top = _item_types(items)
    kinds = _leaf_types(items, top)
    if type(None) in kinds:
        return _convert(None, dtype)
    if kinds <= dtypes.PYTHON_SCALARS.keys():
        widest = next((kind for kind in (complex, float, int, bool) if kind in kinds), float)
        own = dtypes.canonicalize(widest)
        if dtype is not None and widest in (float, complex) and dtype not in dtypes.COMPLEXES:
            return _convert(np.array(items, widest), dtype)
        dtype = own if dtype is None else dtype
        flat = top == kinds
        return _from_fresh(
            np.fromiter(items, dtype, len(items)) if flat else np.array(items, dtype)
        )
    leaves = [x if type(x) in dtypes.PYTHON_SCALARS else _leaf(x) for x in _leaves(items)]
    if dtype is None:
        avals = {get_aval(x) for x in leaves}
        dtype = dtypes.promote(*[(aval.dtype, aval.weak_type) for aval in avals])[0]
    if dtype in dtypes.INTEGERS:
        np.array([x for x in leaves if type(x) is int], dtype)  # Raises if one does not fit.
    on_host = all(issubclass(kind, (np.ndarray, np.generic, int, float, complex)) for kind in kinds)
    if on_host:
        return _convert(np.array(items), dtype)
    return _stack_nested(items, iter(leaves), dtype)


def _leaf(x: Any) -> Any:
    return x if isinstance(x, (Array, np.ndarray, np.generic)) else _convert(x, None)


def _stack_nested(items: Any, leaves: Iterator[Any], dtype: DType) -> Value:
    if not isinstance(items, (list, tuple)):
        return convert_element_type(next(leaves), dtype)
    if not items:
        return _from_fresh(np.zeros(0, dtype))
    rows = [_stack_nested(x, leaves, dtype) for x in items]
    return concatenate([reshape(row, (1, *row.shape)) for row in rows], 0)
