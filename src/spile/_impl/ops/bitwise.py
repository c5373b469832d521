"""Operations on the bits of integers and booleans."""

from __future__ import annotations

import numpy as np

from spile._impl.base.dtypes import INTEGERS
from spile._impl.ops.convert import unsigned_like
from spile._impl.ops.pointwise import BITS, binary, pointwise, unary


def _unsigned(x: np.ndarray) -> np.ndarray:
    return x.view(unsigned_like(x.dtype))


# NumPy's shifts treat negative and over-wide counts as ours do: every bit is shifted out.
def _shift_right_logical(x: np.ndarray, count: np.ndarray) -> np.ndarray:
    return np.right_shift(_unsigned(x), _unsigned(count)).view(x.dtype)


def _shift_right_arithmetic(x: np.ndarray, count: np.ndarray) -> np.ndarray:
    signed = f"i{x.itemsize}"
    return np.right_shift(x.view(signed), count.view(signed)).view(x.dtype)


def _population_count(x: np.ndarray) -> np.ndarray:
    return np.bitwise_count(_unsigned(x)).astype(x.dtype)


def _count_leading_zeros(x: np.ndarray) -> np.ndarray:
    smeared = _unsigned(x)
    for count in (1, 2, 4, 8, 16, 32):
        smeared = smeared | (smeared >> count)
    return np.bitwise_count(~smeared).astype(x.dtype)


and_p = pointwise("and", BITS, np.bitwise_and, is_index_arithmetic=True)
or_p = pointwise("or", BITS, np.bitwise_or, is_index_arithmetic=True)
xor_p = pointwise("xor", BITS, np.bitwise_xor)
not_p = pointwise("not", BITS, np.invert, is_index_arithmetic=True)
shift_left_p = pointwise("shift_left", INTEGERS, np.left_shift)
shift_right_logical_p = pointwise("shift_right_logical", INTEGERS, _shift_right_logical)
shift_right_arithmetic_p = pointwise("shift_right_arithmetic", INTEGERS, _shift_right_arithmetic)
population_count_p = pointwise("population_count", INTEGERS, _population_count)
clz_p = pointwise("clz", INTEGERS, _count_leading_zeros)

bitwise_and = binary(and_p, "Elementwise `x & y`.", "bitwise_and")
bitwise_or = binary(or_p, "Elementwise `x | y`.", "bitwise_or")
bitwise_xor = binary(xor_p, "Elementwise `x ^ y`.", "bitwise_xor")
bitwise_not = unary(not_p, "Elementwise `~x`.", "bitwise_not")
shift_left = binary(shift_left_p, "Elementwise `x << y`. A count out of range gives 0.")
shift_right_logical = binary(shift_right_logical_p, "Shift right, filling with zeros.")
shift_right_arithmetic = binary(shift_right_arithmetic_p, "Shift right, copying the top bit.")
population_count = unary(population_count_p, "How many bits of each element are set.")
clz = unary(clz_p, "How many zero bits lead each element.")
