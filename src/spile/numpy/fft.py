"""Discrete Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from spile._arrays._conversion import placed
from spile._arrays._creation import arange
from spile._arrays._operands import TO_INEXACT, as_array, lifted, strong
from spile._arrays._shapes import moveaxis, roll
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ops import fft as transforms
from spile._impl.ops.arguments import as_shape, normalize_axes, requested_dtype, require_choice
from spile._impl.ops.fft import FftType
from spile._impl.ops.pointwise import named
from spile._impl.ops.shape import pad_in_dim
from spile._impl.trace.core import Value
from spile._native import Array

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_INVERSES = (FftType.IFFT, FftType.IRFFT)


def _transform(
    name: str, kind: FftType, a: ArrayLike, s: Any, axes: Any, norm: str | None
) -> Value:
    require_choice("norm", norm, (None, "backward", "ortho", "forward"))
    a = lifted(name, a, TO_INEXACT)
    axes = normalize_axes(range(-len(s), 0) if axes is None and s is not None else axes, a.ndim)
    lengths = [a.shape[d] for d in axes] if s is None else list(as_shape(s))
    if s is None and kind is FftType.IRFFT and axes:
        lengths[-1] = 2 * (lengths[-1] - 1)
    if len(lengths) != len(axes) or any(n < 0 for n in lengths):
        problem = f"{name} got the lengths {lengths} for the axes {axes}."
        raise ValueError(explain(problem, "Give one nonnegative length for each axis."))
    if kind is FftType.RFFT and a.dtype in dtypes.COMPLEXES:
        raise ValueError(explain(f"{name} got complex values.", "Use the transform without the r."))
    if not axes:
        return a
    a = strong(
        a,
        dtypes.promote(
            (a.dtype, False), (dtypes.float32 if kind is FftType.RFFT else dtypes.complex64, False)
        )[0],
    )
    inputs = [*lengths[:-1], lengths[-1] // 2 + 1] if kind is FftType.IRFFT else lengths
    for axis, length in zip(axes, inputs, strict=True):
        a = pad_in_dim(a, 0, axis, (0, length - a.shape[axis], 0))
    last = range(-len(axes), 0)
    out = moveaxis(transforms.fft(moveaxis(a, axes, last), kind, lengths), last, axes)
    if norm in (None, "backward"):
        return out
    scale = math.prod(lengths) ** (0.5 if norm == "ortho" else 1.0)
    return out * scale if kind in _INVERSES else out / scale


def _family(stem: str, kind: FftType, what: str) -> tuple[Callable[..., Array], ...]:
    def one(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
        return _transform(stem, kind, a, None if n is None else [n], [axis], norm)

    def two(
        a: ArrayLike,
        s: Sequence[int] | None = None,
        axes: Sequence[int] = (-2, -1),
        norm: str | None = None,
    ) -> Array:
        if len(axes) != 2:
            raise ValueError(explain(f"{stem}2 got the axes {axes}.", f"Name two, or use {stem}n."))
        return _transform(f"{stem}2", kind, a, s, axes, norm)

    def many(
        a: ArrayLike,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = None,
        norm: str | None = None,
    ) -> Array:
        return _transform(f"{stem}n", kind, a, s, axes, norm)

    return (
        named(one, stem, f"{what}, along one axis that is cut or padded to `n` samples."),
        named(two, f"{stem}2", f"{what}, along two axes that are cut or padded to `s`."),
        named(many, f"{stem}n", f"{what}, along any axes, which are cut or padded to `s`."),
    )


fft, fft2, fftn = _family("fft", FftType.FFT, "The transform")
ifft, ifft2, ifftn = _family("ifft", FftType.IFFT, "The inverse transform")
rfft, rfft2, rfftn = _family("rfft", FftType.RFFT, "The half spectrum of a real signal")
irfft, irfft2, irfftn = _family("irfft", FftType.IRFFT, "The real signal with a half spectrum")


def _opposite(norm: str | None) -> str:
    return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm or "")


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The real spectrum of a Hermitian signal, of which `a` is one half."""
    return irfft(as_array("hfft", a).conj(), n, axis, _opposite(norm))


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `hfft`."""
    return rfft(a, n, axis, _opposite(norm)).conj()


def fftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Any = None
) -> Array:
    """The frequency of each result of `fft`, for `n` samples that lie `d` apart."""
    cycles = (arange(n) + n // 2) % n - n // 2
    return placed(strong(cycles, requested_dtype(dtype, float)) / (d * n), device)


def rfftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Any = None
) -> Array:
    """The frequency of each result of `rfft`, for `n` samples that lie `d` apart."""
    return placed(arange(n // 2 + 1, dtype=requested_dtype(dtype, float)) / (d * n), device)


def _half_turn(x: Value, axes: Any, direction: int) -> Value:
    axes = normalize_axes(axes, x.ndim)
    return roll(x, [direction * (x.shape[d] // 2) for d in axes], axes)


def fftshift(x: ArrayLike, axes: Any = None) -> Array:
    """Move frequency 0 to the middle."""
    return _half_turn(as_array("fftshift", x), axes, 1)


def ifftshift(x: ArrayLike, axes: Any = None) -> Array:
    """Move frequency 0 back to the start."""
    return _half_turn(as_array("ifftshift", x), axes, -1)
