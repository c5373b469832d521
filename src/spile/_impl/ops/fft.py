"""Discrete Fourier transforms. All are composed from the complex one along a last axis."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.sizes import Size
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.elementwise import conj, real
from spile._impl.ops.routines import routine_impl
from spile._impl.ops.shape import concatenate, rev, slice_in_dim
from spile._impl.trace import checks
from spile._impl.trace.basic import move_axis
from spile._impl.trace.core import Value
from spile._impl.trace.declare import Rules, linear, primitive
from spile._impl.trace.lowering import RoutineCall


class FftType(enum.IntEnum):
    """Complex to complex and its inverse, then real to complex and its inverse."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


def fft(x: Value, fft_type: Any, fft_lengths: Sequence[Size]) -> Value:
    """Transform the last axes, whose sizes on the side of the signal are `fft_lengths`."""
    kind, lengths, aval = _as_fft_type(fft_type), tuple(fft_lengths), get_aval(x)
    if kind == FftType.RFFT and aval.dtype in dtypes.COMPLEXES:
        problem = "only real valued inputs supported for rfft"
        raise ValueError(explain(problem, "Use fft, or take the real part."))
    if not lengths:
        return x
    half, last = lengths[-1] // 2 + 1, aval.ndim - 1
    expected = (*lengths[:-1], half) if kind == FftType.IRFFT else lengths
    if aval.shape[-len(lengths) :] != expected:
        problem = f"{kind.name} with lengths {lengths} cannot take an array of shape {aval.shape}."
        raise ValueError(explain(problem, f"Its last axes must have the sizes {expected}."))
    is_double = dtypes.real_dtype(aval.dtype).itemsize == 8
    x = convert_element_type(x, dtypes.complex128 if is_double else dtypes.complex64)
    inverse = kind in (FftType.IFFT, FftType.IRFFT)
    if kind != FftType.IRFFT:
        x = fft_p.bind(x, inverse=inverse)
    if kind == FftType.RFFT and lengths[-1] != 0:
        x = slice_in_dim(x, 0, half, axis=last)
    for axis in range(aval.ndim - len(lengths), last):
        x = move_axis(fft_p.bind(move_axis(x, axis, last), inverse=inverse), last, axis)
    if kind != FftType.IRFFT:
        return x
    mirrored = conj(rev(slice_in_dim(x, 1, (lengths[-1] + 1) // 2, axis=last), [last]))
    return real(fft_p.bind(concatenate([x, mirrored], last), inverse=True))


def _as_fft_type(given: Any) -> FftType:
    if not isinstance(given, str):
        return FftType(given)
    if given.upper() not in FftType.__members__:
        problem = f"Unknown FFT type {given!r}."
        raise ValueError(explain(problem, "Use 'fft', 'ifft', 'rfft' or 'irfft'."))
    return FftType[given.upper()]


def _result_type(x: ShapedArray, *, inverse: bool) -> ShapedArray:
    checks.require_dtype("fft", x.dtype, dtypes.COMPLEXES)
    checks.require_distinct_axes("fft", [x.ndim - 1], x.ndim)
    return x.strip_weak_type()


def _routine(x: ShapedArray, *, inverse: bool) -> RoutineCall:
    return RoutineCall(
        "fft", [x.dtype.itemsize, math.prod(x.shape[:-1]), x.shape[-1], int(inverse)]
    )


@primitive("fft")
class fft_p(Rules):
    """The transform along the last axis. Its matrix is symmetric, so it is its own transpose."""

    result_type = _result_type
    routine = _routine
    impl = routine_impl(_result_type, _routine)
    jvp = linear

    def transpose(cotangent, x, *, inverse):
        return [fft_p.bind(cotangent, inverse=inverse)]

    def batch(args, axes, *, inverse):
        return fft_p.bind(move_axis(args[0], axes[0], 0), inverse=inverse), 0
