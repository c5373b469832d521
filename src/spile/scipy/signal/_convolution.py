"""Convolutions and correlations of arrays of one rank."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import spile.numpy as jnp
from spile import lax
from spile._arrays._operands import promote_inexact
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.sizes import Size, is_static
from spile._impl.ops.arguments import normalize_axes, require_choice
from spile._impl.trace.core import Value
from spile._native import Array

_FFT_TYPES = {dtypes.float32, dtypes.float64, *dtypes.COMPLEXES}
_TERMS_PER_BUTTERFLY = 48  # Multiply-adds of the direct sum that take as long.


def _operands(name: str, in1: Value, in2: Value, mode: str) -> list[Value]:
    require_choice(f"The mode of {name}", mode, ("full", "same", "valid"))
    x, y = promote_inexact(name, jnp.asarray(in1), jnp.asarray(in2))
    if x.ndim != y.ndim or not x.size or not y.size:
        problem = f"{name} got arrays of the shapes {x.shape} and {y.shape}."
        raise ValueError(explain(problem, "Give them one rank, and at least one element each."))
    return [x, y]


def _trimmed(pairs: Sequence[tuple[int, int]], mode: str) -> list[tuple[int, int]]:
    """How much the mode drops from each end of the full result, for axes of these two sizes."""
    if mode == "valid" and any(m < n for m, n in pairs) and any(m > n for m, n in pairs):
        problem = f"Neither array is at least as large as the other on every axis: {pairs}."
        raise ValueError(explain(problem, "Use the mode 'full' or 'same'."))
    if mode == "valid":
        return [(min(pair) - 1,) * 2 for pair in pairs]
    return [((n - 1) // 2, n // 2) if mode == "same" else (0, 0) for _, n in pairs]


def _fast_length(n: Size) -> Size:
    if not is_static(n):
        return n
    return min(odd << (-(-n // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15))


def fftconvolve(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Sequence[int] | None = None
) -> Array:
    """The convolution over `axes`, by Fourier transforms. Other axes broadcast."""
    x, y = _operands("fftconvolve", in1, in2, mode)
    axes = normalize_axes(axes, x.ndim)
    pairs = [(x.shape[axis], y.shape[axis]) for axis in axes]
    lengths = [_fast_length(m + n - 1) for m, n in pairs]
    if not axes:
        return x * y
    forward, back = (
        (jnp.fft.fftn, jnp.fft.ifftn) if jnp.iscomplexobj(x) else (jnp.fft.rfftn, jnp.fft.irfftn)
    )
    result = back(forward(x, lengths, axes) * forward(y, lengths, axes), lengths, axes)
    for axis, (m, n), (before, after) in zip(axes, pairs, _trimmed(pairs, mode), strict=True):
        result = lax.slice_in_dim(result, before, m + n - 1 - after, axis=axis)
    return result


def convolve(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """The "full" convolution, its middle of the "same" size as `in1`, or its "valid" part.

    "auto" takes Fourier transforms of long vectors of finite floats. The error of each result is
    then relative to the largest of them, and not to its own terms as with "direct".
    """
    require_choice("The method of convolve", method, ("auto", "direct", "fft"))
    if method == "fft":
        return fftconvolve(in1, in2, mode)
    x, y = _operands("convolve", in1, in2, mode)
    direct = functools.partial(_direct, mode=mode, precision=precision)
    if method == "auto" and precision is None and _is_faster_by_fft(in1, in2, mode):
        is_finite = jnp.isfinite(abs(x).sum() * abs(y).sum() * (x.size + y.size))  # Nor overflows.
        return lax.cond(is_finite, functools.partial(fftconvolve, mode=mode), direct, x, y)
    return direct(x, y)


def _is_faster_by_fft(in1: Value, in2: Value, mode: str) -> bool:
    """Integers are left out, since their sums are expected to be exact."""
    x, y = jnp.asarray(in1), jnp.asarray(in2)
    if x.ndim != 1 or not is_static(x.size, y.size) or not {x.dtype, y.dtype} <= _FFT_TYPES:
        return False
    full = x.size + y.size - 1
    results = full - sum(*_trimmed([(x.size, y.size)], mode))
    return results * min(x.size, y.size) > _TERMS_PER_BUTTERFLY * full * math.log2(full)


def _direct(x: Value, y: Value, mode: str, precision: Any) -> Value:
    trimmed = _trimmed(list(zip(x.shape, y.shape, strict=True)), mode)
    x, y = (x, y) if x.size >= y.size else (y, x)
    padding = [(n - 1 - before, n - 1 - after) for n, (before, after) in zip(y.shape, trimmed)]
    return lax.conv_general_dilated(
        x[None, None], jnp.flip(y)[None, None], (1,) * x.ndim, padding, precision=precision
    )[0, 0]


def correlate(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """The convolution with `in2` reversed and conjugated."""
    return convolve(in1, jnp.flip(jnp.conj(in2)), mode, method, precision)


def _require_plain(name: str, in1: Value, in2: Value, boundary: str, fillvalue: float) -> None:
    if boundary != "fill" or fillvalue != 0:
        problem = f"{name} only extends an array with zeros."
        raise NotImplementedError(
            explain(problem, "Pad it with jnp.pad, and use the mode 'valid'.")
        )
    if jnp.ndim(in1) != 2 or jnp.ndim(in2) != 2:
        raise ValueError(explain(f"{name} only takes matrices.", f"Use {name[:-2]}."))


def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: Any = None,
) -> Array:
    """`convolve`, for matrices."""
    _require_plain("convolve2d", in1, in2, boundary, fillvalue)
    return convolve(in1, in2, mode, precision=precision)


def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: Any = None,
) -> Array:
    """`correlate`, for matrices. Where "same" has two middles, it takes the later."""
    _require_plain("correlate2d", in1, in2, boundary, fillvalue)
    return jnp.flip(convolve(jnp.flip(in1), jnp.conj(in2), mode, precision=precision))
