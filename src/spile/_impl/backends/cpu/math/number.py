"""Values with arithmetic operators, so that formulas read as formulas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from spile._impl.backends.cpu.conversions import convert
from spile._impl.backends.cpu.instructions import Builder, Operand
from spile._impl.backends.cpu.ssa import SsaValue, constant
from spile._impl.base.dtypes import DType, float32


def _unwrap(x: Number | float) -> Operand:
    return x.value if isinstance(x, Number) else x


class Number:
    """Floats, their bits, or a mask. Each operator is one instruction, rounded by itself."""

    __slots__ = ("b", "value")

    def __init__(self, b: Builder, value: SsaValue) -> None:
        self.b, self.value = b, value

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def format(self) -> np.finfo:
        return np.finfo(self.dtype)

    def by_width(self, single: float, double: float) -> float:
        return single if self.dtype == float32 else double

    def like(self, value: float) -> Number:
        return Number(self.b, constant(value, self.dtype, self.value.lanes))

    def astype(self, dtype: DType) -> Number:
        return Number(self.b, convert(self.b, self.value, dtype))

    @property
    def bits(self) -> Number:
        return Number(self.b, self.b.bitcast(self.value, np.dtype(f"u{self.dtype.itemsize}")))

    def as_float(self) -> Number:
        return Number(self.b, self.b.bitcast(self.value, np.dtype(f"f{self.dtype.itemsize}")))

    def _arithmetic(self, opcode: str, other: Number | float) -> Number:
        return Number(self.b, self.b.arithmetic(opcode, self.value, _unwrap(other)))

    def _binary(self, opcode: str, other: Number | float) -> Number:
        return Number(self.b, self.b.binary(opcode, self.value, _unwrap(other)))

    def compare(self, relation: str, other: Number | float) -> Number:
        return Number(self.b, self.b.compare(relation, self.value, _unwrap(other)))

    def intrinsic(self, name: str, *others: Number | float) -> Number:
        return Number(self.b, self.b.intrinsic(name, self.value, *map(_unwrap, others)))

    def __add__(self, other: Number | float) -> Number:
        return self._arithmetic("add", other)

    def __sub__(self, other: Number | float) -> Number:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> Number:
        return self.like(other) - self

    def __mul__(self, other: Number | float) -> Number:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Number | float) -> Number:
        return self._binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Number:
        return self.like(other) / self

    def __neg__(self) -> Number:
        return Number(self.b, self.b.negate(self.value))

    def __abs__(self) -> Number:
        return self.intrinsic("fabs")

    def __and__(self, other: Number | int) -> Number:
        return self._binary("and", other)

    def __or__(self, other: Number | int) -> Number:
        return self._binary("or", other)

    def __xor__(self, other: Number | int) -> Number:
        return self._binary("xor", other)

    def __lshift__(self, count: int) -> Number:
        return self._binary("shl", count)

    def __rshift__(self, count: int) -> Number:
        return self._binary("lshr", count)

    def __lt__(self, other: Number | float) -> Number:
        return self.compare("lt", other)

    def __gt__(self, other: Number | float) -> Number:
        return self.compare("gt", other)

    __radd__ = __add__
    __rmul__ = __mul__


def fma(x: Number, y: Number | float, z: Number | float) -> Number:
    """`x * y + z`, rounded once."""
    return x.intrinsic("fma", y, z)


def sqrt(x: Number) -> Number:
    return x.intrinsic("sqrt")


def copysign(size: Number, sign: Number) -> Number:
    return size.intrinsic("copysign", sign)


def where(mask: Number, then: Number | float, otherwise: Number | float) -> Number:
    return Number(mask.b, mask.b.select(mask.value, _unwrap(then), _unwrap(otherwise)))


def at_most(x: Number, limit: float) -> Number:
    """The smaller of the two, or NaN if `x` is. One instruction on x86."""
    return where(x > limit, limit, x)


def clamp(x: Number, low: float, high: float) -> Number:
    return at_most(where(x < low, low, x), high)


def flip_sign(x: Number, bits: Number) -> Number:
    """`-x` where the top one of `bits` is set, and `x` elsewhere."""
    return (x.bits ^ (bits & x.like(-0.0).bits)).as_float()


def polynomial(x: Number, table: Mapping[DType, Sequence[float]], leading: int = 0) -> Number:
    """The `leading` terms are added last, one at a time, which is slower and rounds less."""
    coefficients = table[x.dtype]
    result = estrin(x, coefficients[leading:])
    for coefficient in reversed(coefficients[:leading]):
        result = fma(x, result, coefficient)
    return result


def estrin(x: Number, coefficients: Sequence[float]) -> Number:
    """A polynomial, lowest power first, as a tree whose depth is the logarithm of its degree."""
    terms = [x.like(c) for c in coefficients]
    while True:
        pairs = [fma(x, terms[k + 1], terms[k]) for k in range(0, len(terms) - 1, 2)]
        terms = pairs + terms[2 * len(pairs) :]
        if len(terms) == 1:
            return terms[0]
        x = x * x
        if len(terms) == 3:  # As deep as a tree would be, and it needs no further square.
            return fma(x, fma(x, terms[2], terms[1]), terms[0])
