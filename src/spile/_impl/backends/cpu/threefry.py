"""Threefry-2x32 with 20 rounds (Salmon et al., 2011), on pairs of words held in a uint64."""

from __future__ import annotations

from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.ssa import SsaValue, constant
from spile._impl.base.dtypes import float32, uint32, uint64
from spile._impl.ops.random import KEY_PARITY, ROTATIONS


def split_words(b: Builder, x: SsaValue) -> tuple[SsaValue, SsaValue]:
    """The low and the high half."""
    if x.origin[0] == "words":
        return x.origin[1], x.origin[2]
    if x.constant is not None:
        return b.resize(x, uint32), constant(x.constant >> 32, uint32, x.lanes)
    if x.origin[0] == "spread":
        return split_words(b, x.origin[1])
    return b.resize(x, uint32), b.resize(b.binary("lshr", x, 32), uint32)


def join_words(b: Builder, low: SsaValue, high: SsaValue) -> SsaValue:
    """A uint64 that remembers its halves, so that taking it apart again costs nothing."""
    joined = b.binary("or", b.resize(low, uint64), b.binary("shl", b.resize(high, uint64), 32))
    joined = SsaValue(joined.text, uint64, joined.lanes, joined.depth)
    joined.origin = ("words", low, high)
    return joined


def widen(b: Builder, low: SsaValue) -> SsaValue:
    return join_words(b, low, constant(0, uint32))


def move_word(b: Builder, x: SsaValue, upwards: bool) -> SsaValue:
    """A shift by 32 bits."""
    (low, high), zero = split_words(b, x), constant(0, uint32)
    return join_words(b, zero, low) if upwards else join_words(b, high, zero)


def either(b: Builder, x: SsaValue, y: SsaValue) -> SsaValue:
    """The bitwise or."""
    if not x.origin[0] == y.origin[0] == "words":
        return b.binary("or", x, y)
    halves = zip(split_words(b, x), split_words(b, y), strict=True)
    return join_words(b, *[b.binary("or", u, v) for u, v in halves])


def _fenced(b: Builder, x: SsaValue) -> SsaValue:
    """Takes no instruction, and ends LLVM's search for known bits, which would triple its time."""
    if x.lanes == 1:
        return x
    return b.bitcast(b.intrinsic("arithmetic.fence", b.bitcast(x, float32)), uint32)


def threefry2x32(b: Builder, key: SsaValue, counter: SsaValue) -> SsaValue:
    k0, k1 = split_words(b, key)
    schedule = (k0, k1, b.binary("xor", b.binary("xor", k0, k1), KEY_PARITY))
    x, y = split_words(b, counter)
    x, y = b.binary("add", x, k0), b.binary("add", y, k1)
    for group in range(1, 6):
        for rotation in ROTATIONS[(group - 1) % 2]:
            x = b.binary("add", x, y)
            y = _fenced(b, b.binary("xor", b.intrinsic("fshl", y, y, rotation), x))
        x = b.binary("add", x, schedule[group % 3])
        y = b.binary("add", y, b.binary("add", schedule[(group + 1) % 3], group))
    return join_words(b, *(b.spread(z, max(key.lanes, counter.lanes)) for z in (x, y)))
