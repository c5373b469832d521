"""Differences, integrals, interpolation and convolution of sampled functions."""

from __future__ import annotations

import math
from typing import Any, cast

import numpy as np

from spile._arrays._dtypes import result_type
from spile._arrays._joining import concatenate
from spile._arrays._operands import TO_INEXACT, as_array, lifted, promote
from spile._arrays._selection import where
from spile._arrays._shapes import broadcast_to, moveaxis, ravel
from spile._arrays._sorting import argsort, searchsorted
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import (
    normalize_axes,
    normalize_axis,
    requested_dtype,
    require_choice,
    static_size,
)
from spile._impl.ops.convolution import conv_general_dilated_p
from spile._impl.ops.dot import bind_product
from spile._impl.ops.precision import PrecisionLike, precision_pair
from spile._impl.ops.shape import replaced, slice_in_dim
from spile._impl.trace.core import Value
from spile._native import Array


def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    """Subtract from each element the one before it.

    Args:
        a: The array.
        n: How many times to do so.
        axis: The axis along which elements are neighbours.
        prepend: Values to put before `a` along the axis first.
        append: Values to put after it.

    Returns:
        An array that is shorter by `n` along the axis.

    Examples:
        >>> jnp.diff(jnp.array([1, 4, 9, 16]))
        Array([3, 5, 7], dtype=int32)
    """
    a, n = as_array("diff", a), static_size(n, "The order of diff")
    if n < 0:
        raise ValueError(
            explain(f"order must be non-negative but got {n}", "Use cumsum to undo diff.")
        )
    if n == 0:
        return a
    axis = normalize_axis(axis, a.ndim)
    parts = [as_array("diff", x) for x in (prepend, a, append) if x is not None]
    a = concatenate(
        [x if x.ndim else broadcast_to(x, replaced(a.shape, axis, 1)) for x in parts], axis
    )
    for _ in range(n):
        if a.shape[axis] != 0:
            later, earlier = slice_in_dim(a, 1, None, 1, axis), slice_in_dim(a, 0, -1, 1, axis)
            a = later != earlier if a.dtype == dtypes.bool_ else later - earlier
    return a


def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Array:
    """The differences of the flattened array, between two optional extras."""
    steps = diff(ravel(ary))
    return concatenate([x for x in (to_begin, steps, to_end) if x is not None], None, steps.dtype)


def _slope(f: Value, spacing: Value) -> Value:
    """The derivative along the last axis: central within, and one-sided at the ends."""
    if f.shape[-1] < 2 or spacing.shape not in ((), f.shape[-1:]):
        problem = f"gradient got {f.shape[-1]} samples, with a spacing of shape {spacing.shape}."
        raise ValueError(explain(problem, "It needs two or more, and a step or their coordinates."))
    if spacing.ndim:
        steps = diff(spacing)
        slopes = diff(f) / steps
        inner = (slopes[..., :-1] * steps[1:] + slopes[..., 1:] * steps[:-1]) / (
            steps[:-1] + steps[1:]
        )
        return concatenate([slopes[..., :1], inner, slopes[..., -1:]], -1)
    first, last = (diff(ends) / spacing for ends in (f[..., :2], f[..., -2:]))
    return concatenate([first, (f[..., 2:] - f[..., :-2]) * 0.5 / spacing, last], -1)


def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Any = None, edge_order: int | None = None
) -> Any:
    """The numerical derivative along each axis, given a step or coordinates for each or for all."""
    if edge_order not in (None, 1):
        raise NotImplementedError(
            explain("The ends are only of first order.", "Leave edge_order out.")
        )
    f, *spacings = promote("gradient", f, *(varargs or [1]), lift=TO_INEXACT)
    axes = normalize_axes(axis, f.ndim)
    if len(spacings) not in (1, len(axes)):
        raise TypeError(
            explain(
                f"gradient got {len(spacings)} spacings for {len(axes)} axes.",
                "Give one, or one each.",
            )
        )
    out = [
        moveaxis(_slope(moveaxis(f, d, -1), h), -1, d)
        for d, h in zip(axes, spacings * len(axes), strict=False)
    ]
    return out[0] if len(out) == 1 else out


def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Array:
    """The integral by the trapezoidal rule, at the points `x` or in steps of `dx`."""
    y = moveaxis(lifted("trapezoid", y, TO_INEXACT), axis, -1)
    if x is not None:
        x = lifted("trapezoid", x, TO_INEXACT)
        dx = diff(x if x.ndim == 1 else moveaxis(x, axis, -1))
    elif np.ndim(dx) == y.ndim:
        dx = moveaxis(dx, axis, -1)
    return 0.5 * (dx * (y[..., 1:] + y[..., :-1])).sum(-1)


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: Any = None,
    right: Any = None,
    period: ArrayLike | None = None,
) -> Array:
    """Interpolate linearly between known points.

    Args:
        x: The positions at which values are wanted.
        xp: A vector of the known positions, in ascending order.
        fp: A vector of the values there.
        left: The value below `xp[0]`, by default `fp[0]`. "extrapolate" continues the first
            segment.
        right: The value above `xp[-1]`, likewise.
        period: If given, positions repeat with this period, as angles do.

    Returns:
        An array shaped like `x`.

    Examples:
        >>> jnp.interp(jnp.array([0.5, 3.0]), jnp.array([0.0, 1.0]), jnp.array([10.0, 20.0]))
        Array([15., 20.], dtype=float32)
    """
    (x, xp), fp = promote("interp", x, xp, lift=TO_INEXACT), lifted("interp", fp, TO_INEXACT)
    if xp.ndim != 1 or xp.shape != fp.shape or xp.size == 0 or x.dtype in dtypes.COMPLEXES:
        problem = f"interp got the points {xp.aval} and the values {fp.aval}."
        raise ValueError(explain(problem, "Pass vectors of one length, and real points."))
    if period is not None:
        period = abs(cast(Value, period))
        x, order = x % period, argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp, fp = (
            concatenate([xp[-1:] - period, xp, xp[:1] + period]),
            concatenate([fp[-1:], fp, fp[:1]]),
        )
    after = searchsorted(xp, x, "right").clip(1, xp.size - 1)
    start, width = fp[after - 1], xp[after] - xp[after - 1]
    fraction = (x - xp[after - 1]) / where(width == 0, 1, width)
    out = where(width == 0, start, start + fraction * (fp[after] - start))
    for given, outside, end in ((left, x < xp[0], fp[0]), (right, x > xp[-1], fp[-1])):
        if isinstance(given, str):
            require_choice("The value outside interp's range", given, ("extrapolate",))
        elif period is None:
            out = where(outside, end if given is None else given, out)
    return out


def unwrap(
    p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, period: ArrayLike = 2 * math.pi
) -> Array:
    """Add multiples of `period`, so that no step is larger than `discont` or half a period."""
    p = moveaxis(as_array("unwrap", p).astype(result_type(p, period)), axis, -1)
    whole, period = p.dtype in dtypes.INTEGERS, cast(Value, period)
    steps, half = diff(p), period // 2 if whole else period / 2
    wrapped = (steps + half) % period - half
    wrapped = where((2 * wrapped == -period) & (steps > 0), half, wrapped)
    jumps = where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    return moveaxis(concatenate([p[..., :1], p[..., 1:] + jumps.cumsum(-1)], -1), -1, axis)


def _vectors(name: str, a: ArrayLike, v: ArrayLike, mode: str) -> list[Value]:
    require_choice(f"The mode of {name}", mode, ("full", "same", "valid"))
    vectors = promote(name, a, v, lift=TO_INEXACT)
    if any(x.ndim != 1 or x.size == 0 for x in vectors):
        problem = f"{name} got the shapes {[x.shape for x in vectors]}."
        raise ValueError(explain(problem, "Pass vectors that are not empty."))
    return vectors


def _slide(signal: Value, kernel: Value, mode: str, precision: PrecisionLike, dtype: Any) -> Value:
    reach = kernel.size - 1
    edges = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}[
        mode
    ]
    plain = dict.fromkeys(["window_strides", "lhs_dilation", "rhs_dilation"], (1,))
    operands = signal.reshape(1, 1, -1, 1), kernel.reshape(1, -1, 1, 1)
    return ravel(
        bind_product(
            conv_general_dilated_p,
            *operands,
            requested_dtype(dtype),
            padding=(edges,),
            precision=precision_pair(precision),
            **plain,
        )
    )


def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "full",
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The convolution of two vectors."""
    a, v = _vectors("convolve", a, v, mode)
    a, v = (v, a) if a.size < v.size else (a, v)
    return _slide(a, v[::-1], mode, precision, preferred_element_type)


def correlate(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "valid",
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The cross-correlation of two vectors, with `v` conjugated."""
    a, v = _vectors("correlate", a, v, mode)
    if a.size < v.size:
        return _slide(v.conj(), a, mode, precision, preferred_element_type)[::-1]
    return _slide(a, v.conj(), mode, precision, preferred_element_type)
