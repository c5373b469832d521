"""Discrete Fourier transforms. Those over several axes are composed from the one over an axis."""

# mypy: allow-untyped-defs

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.sizes import Size
from spile._impl.ops.calls.large import call_if_large
from spile._impl.ops.compare import eq, select
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.elementwise import conj, div, mul, real, rem
from spile._impl.ops.routines import routine_impl
from spile._impl.ops.shape import broadcasted_iota, concatenate, replaced, rev, slice_in_dim
from spile._impl.trace import checks
from spile._impl.trace.basic import move_axis
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.declare import Rules, linear, primitive
from spile._impl.trace.dialect import operation
from spile._impl.trace.lowering import RoutineCall
from spile._native import Array

_COMPLEX = {dtypes.float32: dtypes.complex64, dtypes.float64: dtypes.complex128}


class FftType(enum.IntEnum):
    """Complex to complex and its inverse, then real to complex and its inverse."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


def fft(x: ArrayLike, fft_type: Any, fft_lengths: Sequence[Size]) -> Array:
    """Transform the last axes, whose sizes on the side of the signal are `fft_lengths`."""
    kind, lengths, aval = _as_fft_type(fft_type), tuple(fft_lengths), get_aval(x)
    if kind == FftType.RFFT and aval.dtype in dtypes.COMPLEXES:
        problem = "only real valued inputs supported for rfft"
        raise ValueError(explain(problem, "Use fft, or take the real part."))
    if not lengths:
        return to_array(x)
    expected = (*lengths[:-1], lengths[-1] // 2 + 1) if kind == FftType.IRFFT else lengths
    if aval.shape[-len(lengths) :] != expected:
        problem = f"{kind.name} with lengths {lengths} cannot take an array of shape {aval.shape}."
        raise ValueError(explain(problem, f"Its last axes must have the sizes {expected}."))
    part = dtypes.float64 if dtypes.real_dtype(aval.dtype).itemsize == 8 else dtypes.float32
    x = convert_element_type(x, part if kind == FftType.RFFT else _COMPLEX[part])
    return call_if_large(transformed, x, fft_type=kind, fft_lengths=lengths)


@operation
def transformed(x: Value, *, fft_type: FftType, fft_lengths: Sequence[Size]) -> Value:
    kind, lengths, aval, last = fft_type, fft_lengths, x.aval, x.ndim - 1
    if kind != FftType.IRFFT:
        x = _along_last(x, kind, lengths[-1])
    for axis in range(aval.ndim - len(lengths), last):
        x = fft_p.bind(x, kind=FftType(kind % 2), length=aval.shape[axis], behind=last - axis)
    return _along_last(x, kind, lengths[-1]) if kind == FftType.IRFFT else x


def _along_last(x: Value, kind: FftType, length: Size) -> Value:
    """The primitive's real kinds take only even lengths."""
    if kind < FftType.RFFT or (length % 2 == 0 and length != 0):
        return fft_p.bind(x, kind=kind, length=length, behind=0)
    last = x.ndim - 1
    if kind == FftType.RFFT:
        whole = _along_last(convert_element_type(x, _COMPLEX[x.dtype]), FftType.FFT, length)
        return slice_in_dim(whole, 0, length // 2 + (length != 0), axis=last)
    mirrored = (
        conj(rev(slice_in_dim(x, 1, (length + 1) // 2, axis=last), [last])) if length != 0 else x
    )
    whole = slice_in_dim(concatenate([x, mirrored], last), 0, length, axis=last)
    return real(_along_last(whole, FftType.IFFT, length))


def _as_fft_type(given: Any) -> FftType:
    if not isinstance(given, str):
        return FftType(given)
    if given.upper() not in FftType.__members__:
        problem = f"Unknown FFT type {given!r}."
        raise ValueError(explain(problem, "Use 'fft', 'ifft', 'rfft' or 'irfft'."))
    return FftType[given.upper()]


def _result_type(x: ShapedArray, *, kind: FftType, length: Size, behind: int) -> ShapedArray:
    part, spectrum, axis = dtypes.real_dtype(x.dtype), length // 2 + 1, x.ndim - 1 - behind
    checks.require_dtype("fft", x.dtype, _COMPLEX if kind == FftType.RFFT else dtypes.COMPLEXES)
    checks.require_distinct_axes("fft", [axis], x.ndim)
    is_possible = kind < FftType.RFFT or (length % 2 == 0 and length != 0 and not behind)
    if not is_possible or x.shape[axis] != (spectrum if kind == FftType.IRFFT else length):
        problem = f"The fft primitive cannot take {x.shape} as {kind.name} of length {length}."
        raise ValueError(explain(problem, "Call lax.fft."))
    shape = replaced(x.shape, axis, spectrum if kind == FftType.RFFT else length)
    return ShapedArray(shape, part if kind == FftType.IRFFT else _COMPLEX[part])


def _routine(x: ShapedArray, *, kind: FftType, length: Size, behind: int) -> RoutineCall:
    axis, part = x.ndim - 1 - behind, dtypes.real_dtype(x.dtype)
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    return RoutineCall("fft", [part.itemsize, outer, length, inner, int(kind)])


@primitive("fft")
class fft_p(Rules):
    """The transform of a signal of that `length`, along the axis that has so many `behind` it."""

    result_type = _result_type
    routine = _routine
    impl = routine_impl(_result_type, _routine)
    jvp = linear

    def transpose(cotangent, x, *, kind, **params):
        if kind < FftType.RFFT:  # Its matrix is symmetric.
            return [fft_p.bind(cotangent, kind=kind, **params)]
        # All the frequencies but the two ends stand for their negatives too.
        rank, part, length = x.aval.ndim, dtypes.real_dtype(x.aval.dtype), params["length"]
        frequency = broadcasted_iota(dtypes.int32, (*[1] * (rank - 1), length // 2 + 1), rank - 1)
        size = convert_element_type(length, dtypes.int32)
        count = convert_element_type(
            select(eq(rem(mul(frequency, 2), size), 0), size, div(size, 2)), part
        )
        weight = convert_element_type(
            count if kind == FftType.RFFT else div(1, count), _COMPLEX[part]
        )
        if kind == FftType.RFFT:
            return [fft_p.bind(mul(conj(cotangent), weight), kind=FftType.IRFFT, **params)]
        return [mul(conj(fft_p.bind(cotangent, kind=FftType.RFFT, **params)), weight)]

    def batch(args, axes, **params):
        return fft_p.bind(move_axis(args[0], axes[0], 0), **params), 0
