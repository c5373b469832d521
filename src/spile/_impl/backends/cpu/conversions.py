"""Conversions between dtypes: floats round once, to nearest even, and saturate into integers."""

from __future__ import annotations

import numpy as np

from spile._impl.backends.cpu import small_floats, threefry
from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.ssa import SsaValue, constant
from spile._impl.base.dtypes import (
    FLOAT8S,
    SHORT_FLOATS,
    DType,
    bfloat16,
    bool_,
    float16,
    float32,
    float64,
    uint16,
    uint32,
    uint64,
)


def convert(b: Builder, x: SsaValue, dtype: DType) -> SsaValue:
    if x.dtype == dtype:
        return x
    if x.dtype in SHORT_FLOATS:
        return convert(b, _widen(b, x), dtype)
    if dtype == bool_:
        return b.compare("ne", x, 0)
    if dtype in SHORT_FLOATS:
        # NumPy's float16 rounds a float64 once, and ml_dtypes' types by way of float32.
        exact = x.dtype == float64 and dtype == float16
        return _narrow(b, _round_to_odd(b, x) if exact else convert(b, x, float32), dtype)
    if x.dtype.kind == "f":
        if dtype.kind == "f":
            return b.cast("fpext" if dtype == float64 else "fptrunc", x, dtype)
        return _saturate(b, x, dtype)
    if dtype.kind == "f":
        return b.cast("sitofp" if x.dtype.kind == "i" else "uitofp", x, dtype)
    if x.origin[0] == "words" and dtype.itemsize <= 4:
        return b.resize(x.origin[1], dtype)
    if x.dtype == uint32 and dtype == uint64 and x.constant is None:
        return threefry.widen(b, x)
    return b.resize(x, dtype)


def _saturate(b: Builder, x: SsaValue, dtype: DType) -> SsaValue:
    """By selects, since LLVM's saturating intrinsics fall back to one lane at a time."""
    limits = np.iinfo(dtype)
    too_high = b.compare("ge", x, float(limits.max + 1))
    too_low = b.compare("le", x, float(limits.min))
    whole = b.cast("fptosi" if dtype.kind == "i" else "fptoui", x, dtype)
    whole = b.select(too_high, limits.max, b.select(too_low, limits.min, whole))
    return b.select(b.compare("ne", x, x), 0, whole)


def _half_type(lanes: int) -> str:
    return "half" if lanes == 1 else f"<{lanes} x half>"


def _widen(b: Builder, x: SsaValue) -> SsaValue:
    if x.dtype in FLOAT8S or (x.dtype == float16 and not b.target.converts_float16):
        return small_floats.widen(b, x)
    if x.dtype == bfloat16:
        return b.bitcast(b.binary("shl", b.cast("zext", x, uint32), 16), float32)
    half = b.pure(f"bitcast {x} to {_half_type(x.lanes)}", float16, x.lanes, [x])
    wide = constant(0, float32, x.lanes).type
    return b.pure(f"fpext {_half_type(x.lanes)} {half.text} to {wide}", float32, x.lanes, [half])


def _narrow(b: Builder, x: SsaValue, dtype: DType) -> SsaValue:
    if dtype in FLOAT8S or (dtype == float16 and not b.target.converts_float16):
        return small_floats.narrow(b, x, dtype)
    if dtype == float16:
        half = b.pure(f"fptrunc {x} to {_half_type(x.lanes)}", float16, x.lanes, [x])
        text = f"bitcast {_half_type(x.lanes)} {half.text} to {half.type}"
        return b.pure(text, float16, x.lanes, [half])
    bits = b.bitcast(x, uint32)
    odd = b.binary("and", b.binary("lshr", bits, 16), 1)
    rounded = b.binary("add", bits, b.binary("add", odd, 0x7FFF))
    rounded = b.select(b.compare("ne", x, x), b.binary("or", bits, 0x400000), rounded)
    return b.bitcast(b.resize(b.binary("lshr", rounded, 16), uint16), bfloat16)


def _round_to_odd(b: Builder, x: SsaValue) -> SsaValue:
    """A float32 whose last bit says if anything was lost, so a second rounding is exact."""
    nearest = b.cast("fptrunc", x, float32)
    size, nearest_size = (b.intrinsic("fabs", z) for z in (x, b.cast("fpext", nearest, float64)))
    overshot = b.compare("gt", nearest_size, size)
    inexact = b.binary("or", overshot, b.compare("lt", nearest_size, size))
    truncated = b.binary("sub", b.bitcast(nearest, uint32), b.resize(overshot, uint32))
    return b.bitcast(b.binary("or", truncated, b.resize(inexact, uint32)), float32)
