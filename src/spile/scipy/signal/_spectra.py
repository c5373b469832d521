"""Spectra of overlapping segments of a signal."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

import spile.numpy as jnp
from spile._arrays._operands import promote_inexact
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import normalize_axis, require_choice
from spile._impl.trace.core import Value
from spile._native import Array

_EXTENSIONS: dict[str, dict[str, str]] = {
    "zeros": {},
    "constant": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


def detrend(
    data: ArrayLike, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: None = None
) -> Array:
    """Subtract the "constant" or the "linear" fit, the latter anew from each position in `bp`."""
    require_choice("The type of detrend", type, ("linear", "constant"))
    (data,) = promote_inexact("detrend", jnp.asarray(data))
    if type == "constant":
        return data - data.mean(axis, keepdims=True)
    rows, pieces = jnp.moveaxis(data, axis, -1), []
    edges = np.unique([0, *np.ravel(bp), rows.shape[-1]]).tolist()
    if edges[0] < 0 or edges[-1] > rows.shape[-1]:
        problem = f"The breakpoints {bp} do not all lie in a signal of length {rows.shape[-1]}."
        raise ValueError(explain(problem, "Give positions along the axis."))
    for start, stop in itertools.pairwise(edges):
        ramp = np.arange(stop - start) - (stop - start - 1) / 2
        ramp = (ramp / (np.linalg.norm(ramp) or 1)).astype(data.dtype)
        centred = detrend(rows[..., start:stop], type="constant")
        pieces.append(centred - (centred @ ramp)[..., None] * ramp)
    return jnp.moveaxis(jnp.concatenate(pieces, -1), -1, axis)


class _Segments:
    """How a signal is cut up: a window, the step between two, and the length of each transform."""

    def __init__(
        self,
        window: Any,
        nperseg: int | None,
        noverlap: int | None,
        nfft: int | None,
        like: Value,
        longest: int,
    ) -> None:
        if isinstance(window, (str, tuple)):
            import scipy.signal

            nperseg = min(256 if nperseg is None else nperseg, longest)
            window = scipy.signal.get_window(window, nperseg)
        self.window = jnp.asarray(window).astype(like.real.dtype)
        self.size = self.window.size
        self.step = self.size - (self.size // 2 if noverlap is None else noverlap)
        self.nfft = self.size if nfft is None else nfft
        fits = self.window.ndim == 1 and nperseg in (None, self.size) and self.size <= longest
        if not fits or self.step < 1 or self.nfft < self.size:
            problem = f"A window of {self.size} does not suit {nperseg=}, {noverlap=}, {nfft=}."
            raise ValueError(
                explain(problem, "Keep noverlap < nperseg <= nfft, within the signal.")
            )

    def positions(self, count: int) -> np.ndarray:
        return self.step * np.arange(count)[:, None] + np.arange(self.size)

    def transform(self, x: Value, trend: Any, one_sided: bool) -> Value:
        """From `[..., time]` to `[..., segment, frequency]`."""
        segments = x[..., self.positions((x.shape[-1] - self.size) // self.step + 1)]
        if trend:
            segments = trend(segments) if callable(trend) else detrend(segments, type=trend)
        return (jnp.fft.rfft if one_sided else jnp.fft.fft)(segments * self.window, self.nfft)

    def frequencies(self, fs: Value, one_sided: bool) -> Value:
        grid = jnp.fft.rfftfreq if one_sided else jnp.fft.fftfreq
        return grid(self.nfft, 1 / fs, dtype=self.window.dtype)


def _padded(x: Value, before: int, after: int, **options: Any) -> Value:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)], **options)


def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """Frequencies, times, and the spectra: with frequency in place of `axis`, and time last."""
    require_choice("boundary", boundary, (None, *_EXTENSIONS))
    (x,) = promote_inexact("stft", x)
    axis = normalize_axis(axis, x.ndim)
    x = jnp.moveaxis(x, axis, -1)
    cut, one_sided = (
        _Segments(window, nperseg, noverlap, nfft, x, x.shape[-1]),
        return_onesided and jnp.isrealobj(x),
    )
    if boundary is not None:
        x = _padded(x, cut.size // 2, cut.size // 2, **_EXTENSIONS[boundary])
    if padded:
        x = _padded(x, 0, (cut.size - x.shape[-1]) % cut.step % cut.size)
    spectra = cut.transform(x, detrend, one_sided) / cut.window.sum()
    starts = jnp.arange(spectra.shape[-2], dtype=cut.window.dtype) * cut.step
    times = (starts + (cut.size / 2 if boundary is None else 0)) / fs
    return cut.frequencies(fs, one_sided), times, jnp.moveaxis(spectra, -1, axis)


def istft(
    Zxx: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
) -> tuple[Array, Array]:
    """The times and the signal whose `stft` is nearest to `Zxx`."""
    (spectra,) = promote_inexact("istft", Zxx)
    time_axis, freq_axis = (normalize_axis(axis, spectra.ndim) for axis in (time_axis, freq_axis))
    spectra = jnp.moveaxis(spectra, (time_axis, freq_axis), (-2, -1))
    implied = 2 * (spectra.shape[-1] - 1) if input_onesided else spectra.shape[-1]
    nperseg = nperseg or implied
    nfft = nfft or (nperseg if input_onesided and nperseg == implied + 1 else implied)
    cut = _Segments(window, nperseg, noverlap, nfft, spectra, nperseg)
    segments = (jnp.fft.irfft if input_onesided else jnp.fft.ifft)(spectra, nfft)[..., :nperseg]
    positions = cut.positions(spectra.shape[-2])

    def overlapped(parts: Value) -> Value:
        total = jnp.zeros((*parts.shape[:-2], positions.max() + 1), parts.dtype)
        return total.at[..., positions].add(parts)

    weights = overlapped(jnp.broadcast_to(cut.window**2, positions.shape))
    x = overlapped(segments * cut.window * cut.window.sum()) / jnp.where(
        weights > 1e-10, weights, 1
    )
    x = x[..., nperseg // 2 : x.shape[-1] - nperseg // 2] if boundary else x
    times = jnp.arange(x.shape[-1], dtype=cut.window.dtype) / fs
    return times, jnp.moveaxis(x, -1, time_axis - (freq_axis < time_axis))


def csd(
    x: ArrayLike,
    y: ArrayLike | None,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """Frequencies, and the cross spectrum of two signals, averaged over segments."""
    require_choice("scaling", scaling, ("density", "spectrum"))
    require_choice("average", average, ("mean", "median"))
    signals = [
        jnp.moveaxis(s, axis, -1) for s in promote_inexact("csd", *([x] if y is None else [x, y]))
    ]
    length, one_sided = (
        max(s.shape[-1] for s in signals),
        return_onesided and jnp.isrealobj(signals[0]),
    )
    cut = _Segments(window, nperseg, noverlap, nfft, signals[0], length)
    spectra = [
        cut.transform(_padded(s, 0, length - s.shape[-1]), detrend, one_sided) for s in signals
    ]
    power = spectra[0].conj() * spectra[-1]
    power /= fs * (cut.window**2).sum() if scaling == "density" else cut.window.sum() ** 2
    if one_sided:  # All frequencies but the first and the highest stand for their negatives too.
        power = power.at[..., 1 : (cut.nfft + 1) // 2].multiply(2)
    if average == "mean":
        power = power.mean(-2)
    else:
        bias = sum((-1) ** k / (k + 1) for k in range((power.shape[-2] - 1) | 1))
        power = (jnp.median(power.real, -2) + 1j * jnp.median(power.imag, -2)) / bias
    return cut.frequencies(fs, one_sided), jnp.moveaxis(power, -1, axis)


def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """Frequencies, and the power spectrum of a signal, averaged over segments."""
    options = window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average
    frequencies, power = csd(x, None, fs, *options)
    return frequencies, power.real
