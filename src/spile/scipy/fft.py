"""The discrete cosine transform of type 2, and its inverse."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

import spile.numpy as jnp
from spile._arrays._operands import promote_inexact
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import normalize_axes, require_choice
from spile._impl.trace.core import Value
from spile._native import Array

__all__ = ["dct", "dctn", "idct", "idctn"]


def _makhoul(n: int, norm: str | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order of elements whose Fourier transform, turned and scaled, gives the cosine one."""
    k = np.arange(n)
    orthonormal = np.sqrt(np.where(k == 0, 1, 2) / n)
    scale = orthonormal if norm == "ortho" else np.full(n, 2 / n if norm == "forward" else 2)
    return np.concatenate([k[::2], k[1::2][::-1]]), np.exp(-0.5j * math.pi * k / n), scale


def _forward(x: Value, norm: str | None) -> Value:
    order, turn, scale = _makhoul(x.shape[-1], norm)
    spectrum = jnp.fft.fft(x[..., order])
    return (spectrum * (turn * scale).astype(spectrum.dtype)).real


def _backward(y: Value, norm: str | None) -> Value:
    order, turn, scale = _makhoul(y.shape[-1], norm)
    spectrum = y + 0j
    weights = np.where(np.arange(len(order)) == 0, 1, 2) / (turn * scale)
    return jnp.fft.ifft(spectrum * weights.astype(spectrum.dtype)).real[..., np.argsort(order)]


def _along(
    transform: Callable[[Value, str | None], Value],
    x: Value,
    type: int,
    sizes: Sequence[int | None] | None,
    axes: Sequence[int] | None,
    norm: str | None,
) -> Value:
    if type != 2:
        raise NotImplementedError(explain(f"There is no DCT of type {type}.", "Use type 2."))
    require_choice("norm", norm, (None, "backward", "ortho", "forward"))
    (x,) = promote_inexact("dct", x)
    if jnp.iscomplexobj(x):
        real, imaginary = (_along(transform, p, type, sizes, axes, norm) for p in (x.real, x.imag))
        return real + 1j * imaginary
    axes = normalize_axes(range(-len(sizes), 0) if axes is None and sizes else axes, x.ndim)
    for axis, size in zip(axes, [None] * len(axes) if sizes is None else sizes, strict=True):
        rows = jnp.moveaxis(x, axis, -1)[..., :size]
        if size is not None:
            rows = jnp.pad(rows, [(0, 0)] * (x.ndim - 1) + [(0, size - rows.shape[-1])])
        x = jnp.moveaxis(transform(rows, norm), -1, axis)
    return x


def dct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Array:
    """The transform along `axis`, which is first cut or padded to length `n`."""
    return _along(_forward, x, type, [n], [axis], norm)


def idct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Array:
    """The inverse of `dct`."""
    return _along(_backward, x, type, [n], [axis], norm)


def dctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> Array:
    """`dct` along each of `axes`, with the lengths `s`."""
    return _along(_forward, x, type, s, axes, norm)


def idctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> Array:
    """The inverse of `dctn`."""
    return _along(_backward, x, type, s, axes, norm)
