"""Taking floats apart and putting them together, with AVX-512's instructions if possible."""

from __future__ import annotations

import functools
import math

import numpy as np

from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.math.number import Number, fma
from spile._impl.backends.cpu.ssa import SsaValue, constant
from spile._impl.base.dtypes import DType, float32, int32, uint8, uint16

# In fixed point, since importing `fractions` takes as long as compiling a small program.
_PLACES = 256
ONE = 1 << _PLACES
LN2 = ONE * 69314718055994530941723212145817656807550013436025525412068 // 10**59
HALF_PI = ONE * 157079632679489661923132169163975144209858469968755291048747 // 10**59

_CURRENT_ROUNDING = 4
_NEAR_ONE_OR_NAN = 0b1011  # For getmant: a result in [0.75, 1.5), and NaN for a negative number.


@functools.cache
def words(value: int, dtype: DType, count: int, positive: bool = False) -> tuple[float, ...]:
    """Ever smaller floats whose sum is `value / ONE`."""
    if count == 0:
        return ()
    word = dtype.type(value / ONE)
    if positive and math.ldexp(word, _PLACES) > value:
        word = np.nextafter(word, dtype.type(0))
    return float(word), *words(value - int(math.ldexp(word, _PLACES)), dtype, count - 1, positive)


def _shifter(x: Number) -> float:
    """Adding this rounds to an integer, and leaves it in the lowest bits. It is a multiple of 4."""
    return 1.5 * 2.0**x.format.nmant + x.format.maxexp


def round_product(x: Number, factor: Number | float) -> tuple[Number, Number]:
    """The integer `n` nearest `x * factor`, as a float, and as bits that end in `n + bias + 1`."""
    shifted = fma(x, factor, _shifter(x))
    return shifted - _shifter(x), shifted.bits


def power_of_two(n: Number, offset: int = 0) -> Number:
    """`2 ** (n + offset)` for a whole `n`. The result must be a normal number."""
    return ((n + (_shifter(n) - 1 + offset)).bits << n.format.nmant).as_float()


def scale(x: Number, n: Number) -> Number:
    """`x * 2 ** n`, rounded once, for a whole `n` of less than twice the largest exponent."""
    if x.b.target.has_avx512:
        return Number(x.b, _avx512(x.b, "scalef", [x.value, n.value]))
    first, second = halves_of_power(n)
    return x * first * second


def halves_of_power(n: Number) -> tuple[Number, Number]:
    """Two normal numbers whose product is `2 ** n`, which itself may be out of range."""
    twice_biased = (n + (_shifter(n) + n.format.maxexp - 2)).bits
    half, width = twice_biased >> 1, n.format.nmant
    return (half << width).as_float(), ((twice_biased - half) << width).as_float()


def is_positive_normal(x: Number) -> Number:
    smallest = x.format.smallest_normal
    low, high = np.array([smallest, np.inf], x.dtype).view(x.bits.dtype).tolist()
    return x.bits - low < high - low


def split_normal(x: Number, low: float = 0.75) -> tuple[Number, Number]:
    """A positive normal number as `m * 2 ** e`, with `low <= m < 2 * low`. Returns `m` and `e`."""
    width, bias = x.format.nmant, x.format.maxexp - 1
    start, one = np.array([low, 1], x.dtype).view(x.bits.dtype).tolist()
    moved = x.bits + (one - start)
    mantissa = ((moved & (2**width - 1)) + start).as_float()
    exponent = ((moved >> width) | x.like(2.0**width).bits).as_float() - (2.0**width + bias)
    return mantissa, exponent


def split_positive(x: Number) -> tuple[Number, Number]:
    """`split_normal`. AVX-512 takes any number: 0 and infinity show in `e`, and NaN in `m`."""
    b = x.b
    if not b.target.has_avx512:
        return split_normal(x)
    mantissa = _avx512(b, "getmant", [x.value], _NEAR_ONE_OR_NAN)
    whole, part = (Number(b, _avx512(b, "getexp", [v])) for v in (x.value, mantissa))
    return Number(b, mantissa), whole - part


def _avx512(b: Builder, name: str, operands: list[SsaValue], *immediates: int) -> SsaValue:
    """An intrinsic that exists only for whole registers, on any number of lanes."""
    dtype, lanes = operands[0].dtype, operands[0].lanes
    size, fewest = lanes * dtype.itemsize, 16 // dtype.itemsize
    if size > 64:
        low, high = (
            _avx512(b, name, [b.shuffle(x, half) for x in operands], *immediates)
            for half in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return b.shuffle(low, range(lanes), high)
    if 1 < lanes < fewest:
        doubled = [b.shuffle(x, [*range(lanes)] * 2) for x in operands]
        return b.shuffle(_avx512(b, name, doubled, *immediates), range(lanes))
    letter, width = "s" if dtype == float32 else "d", max(lanes, fewest)
    unused = SsaValue("poison", dtype, width, 0)
    if lanes == 1:
        texts = [f"insertelement {unused}, {x}, i32 0" for x in operands]
        operands = [b.pure(text, dtype, width, operands) for text in texts]
        operands = [operands[0], operands[-1]]  # The first gives the upper lanes of the result.
    every_lane = constant(0xFFFF, uint16) if lanes == 16 else constant(0xFF, uint8)
    arguments = [*operands, *[constant(k, int32) for k in immediates], unused, every_lane]
    if lanes == 1 or size == 64:
        arguments.append(constant(_CURRENT_ROUNDING, int32))
    suffix = f"s{letter}" if lanes == 1 else f"p{letter}.{8 * size}"
    result = b.call(f"llvm.x86.avx512.mask.{name}.{suffix}", dtype, width, *arguments)
    return b.extract(result, 0) if lanes == 1 else result
