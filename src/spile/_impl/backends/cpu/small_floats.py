"""Floats that the processor cannot convert, to and from float32, by integer arithmetic."""

from __future__ import annotations

import functools
from typing import NamedTuple

import ml_dtypes
import numpy as np

from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.ssa import SsaValue
from spile._impl.base.dtypes import DType, float32, int32


class _Format(NamedTuple):
    """The formats differ in how they spell the special values, so ml_dtypes is asked for those."""

    dropped: int  # Bits of a float32's fraction that it lacks.
    rebias: int  # What its exponent field lacks to be that of a float32.
    sign: int
    largest: int
    overflow: int  # Infinity, or else NaN.
    nan: int
    has_negative_zero: bool


def _bits_of(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


@functools.cache
def _format(dtype: DType) -> _Format:
    def code(x: float) -> int:
        with np.errstate(all="ignore"):
            return int(np.array(x, np.float32).astype(dtype).view(_bits_of(dtype)))

    info = ml_dtypes.finfo(dtype)
    dropped, sign = 23 - info.nmant, code(-1) ^ code(1)
    rebias = 127 - (code(1) >> info.nmant)
    specials = map(code, (float(info.max), np.inf, np.nan))
    return _Format(dropped, rebias, sign, *specials, code(-0.0) != 0)  # type: ignore[call-arg, arg-type]


def widen(b: Builder, x: SsaValue) -> SsaValue:
    form, info = _format(x.dtype), ml_dtypes.finfo(x.dtype)
    bits = b.cast("zext", b.bitcast(x, _bits_of(x.dtype)), int32)
    size = b.binary("and", bits, form.sign - 1)
    normal = b.binary("add", b.binary("shl", size, form.dropped), form.rebias << 23)
    tiny = b.binary("fmul", b.cast("sitofp", size, float32), float(info.smallest_subnormal))
    wide = b.select(b.compare("lt", size, 1 << info.nmant), tiny, b.bitcast(normal, float32))
    wide = b.select(b.compare("gt", size, form.largest), np.nan, wide)
    if form.overflow != form.nan:
        wide = b.select(b.compare("eq", size, form.overflow), np.inf, wide)
    wide = b.select(b.compare("ge", bits, form.sign), b.negate(wide), wide)
    if not form.has_negative_zero:
        wide = b.select(b.compare("eq", bits, form.nan), np.nan, wide)
    return wide


def narrow(b: Builder, x: SsaValue, dtype: DType) -> SsaValue:
    form, info = _format(dtype), ml_dtypes.finfo(dtype)
    bits = b.binary("and", b.bitcast(x, int32), 0x7FFFFFFF)
    size = b.bitcast(bits, float32)
    odd = b.binary("and", b.binary("lshr", bits, form.dropped), 1)
    half = (1 << form.dropped - 1) - 1 - (form.rebias << 23)
    normal = b.binary("ashr", b.binary("add", bits, b.binary("add", odd, half)), form.dropped)
    # Added to this, a subnormal number is rounded and lands in the last bits.
    anchor = np.float32(float(info.smallest_subnormal) * 2**23)
    tiny = b.bitcast(b.binary("fadd", size, float(anchor)), int32)
    tiny = b.binary("sub", tiny, int(anchor.view(int32)))
    code = b.select(b.compare("lt", size, float(info.smallest_normal)), tiny, normal)
    code = b.select(b.compare("gt", code, form.largest), form.overflow, code)
    is_negative = b.compare("lt", b.bitcast(x, int32), 0)
    if not form.has_negative_zero:
        is_negative = b.binary("and", is_negative, b.compare("ne", code, 0))
    code = b.select(is_negative, b.binary("or", code, form.sign), code)
    return b.bitcast(
        b.resize(b.select(b.compare("ne", x, x), form.nan, code), _bits_of(dtype)), dtype
    )
