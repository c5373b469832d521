"""Elementwise arithmetic, rounding and bit operations, with promotion and broadcasting."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from spile._arrays._operands import (
    AS_GIVEN,
    TO_INEXACT,
    TO_NUMBER,
    Lift,
    as_array,
    broadcast_shapes,
    lifted,
    promote_pair,
    reject_out,
    strong,
)
from spile._impl.api.library import compiled_if_large, large_from
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops import bitwise, elementwise, transcendental
from spile._impl.ops.compare import eq, lt, ne, select
from spile._impl.ops.convert import bitcast, convert_element_type
from spile._impl.ops.pointwise import named, scalar_like
from spile._impl.ops.shape import filled
from spile._impl.trace.core import Value
from spile._native import Array, ArrayImpl

Operation = Callable[..., Value]
Unary = Callable[[ArrayLike], Array]
Binary = Callable[[ArrayLike, ArrayLike], Array]


def _docstring(doc: str, operands: str, shape: str) -> str:
    """`doc` is a summary, whose further lines, if it has any, are an example."""
    summary, *example = doc.split("\n")
    text = (
        f"{summary}\n\nArgs:\n    {operands}\n\n"
        f"Returns:\n    An array {shape}, computed element by element."
    )
    return "\n    ".join([f"{text}\n\nExamples:", *example]) if example else text


def one_operand(name: str, operation: Operation, lift: Lift, doc: str) -> Unary:
    def function(x: ArrayLike, /) -> Array:
        return operation(lifted(name, x, lift))

    return named(function, name, _docstring(doc, "x: An array or a scalar.", "shaped like `x`"))


def two_operands(
    name: str, operation: Operation, lift: Lift, doc: str, for_booleans: Operation | None = None
) -> Binary:
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        x1, x2 = promote_pair(name, x1, x2, lift)
        if for_booleans is not None and x1.aval.dtype.kind == "b":
            return for_booleans(x1, x2)
        return operation(x1, x2)

    operands = "x1: An array or a scalar.\n    x2: Another, which broadcasts with `x1`."
    return named(function, name, _docstring(doc, operands, "of the shape to which they broadcast"))


def _only_for(kinds: Any, operation: Operation) -> Operation:
    """An operation that leaves arrays of other dtypes as they are."""
    return lambda x: operation(x) if x.aval.dtype in kinds else x


def _signs_differ(rest: Value, divisor: Value) -> Value:
    return bitwise.bitwise_and(ne(rest, 0), ne(lt(rest, 0), lt(divisor, 0)))


def _truncated_remainder(x: Value, y: Value) -> Value:
    return elementwise.rem(x, select(eq(y, 0), 1, y) if y.dtype in dtypes.INTEGERS else y)


def _remainder(x: Value, y: Value) -> Value:
    rest = _truncated_remainder(x, y)
    if x.dtype in dtypes.UNSIGNED:
        return rest
    return select(_signs_differ(rest, y), elementwise.add(rest, y), rest)


def _floor_divide(x: Value, y: Value) -> Value:
    if x.dtype in dtypes.UNSIGNED:
        return elementwise.div(x, y)
    rest = elementwise.rem(x, y)
    if x.dtype in dtypes.SIGNED:
        quotient = elementwise.div(x, y)
        too_high = bitwise.bitwise_and(ne(rest, 0), ne(elementwise.sign(x), elementwise.sign(y)))
        return select(too_high, elementwise.sub(quotient, 1), quotient)
    quotient = elementwise.div(elementwise.sub(x, select(eq(y, 0), 0, rest)), y)
    return elementwise.round_even(
        select(_signs_differ(rest, y), elementwise.sub(quotient, 1), quotient)
    )


def _right_shift(x: Value, y: Value) -> Value:
    if x.dtype in dtypes.UNSIGNED:
        return bitwise.shift_right_logical(x, y)
    return bitwise.shift_right_arithmetic(x, y)


def _bit_count(x: Value) -> Value:
    return convert_element_type(bitwise.population_count(absolute(x)), dtypes.uint8)


def _sign_bit(x: Value) -> Value:
    if x.dtype in dtypes.COMPLEXES:
        raise ValueError(explain("A complex number has no sign bit.", "Take its real part."))
    return lt(bitcast(x, np.dtype(f"i{x.dtype.itemsize}")) if x.dtype in dtypes.FLOATS else x, 0)


def _copy_sign(x: Value, y: Value) -> Value:
    return select(ne(_sign_bit(x), _sign_bit(y)), elementwise.neg(x), x)


def _imaginary_part(x: Value) -> Value:
    return elementwise.imag(x) if x.dtype in dtypes.COMPLEXES else filled(x, 0)


_SIGNED = dtypes.NUMBERS - dtypes.UNSIGNED
_or, _and = bitwise.or_p.bind, bitwise.and_p.bind

add = two_operands("add", elementwise.add_p.bind, AS_GIVEN, "`x1 + x2`.", _or)
subtract = two_operands("subtract", elementwise.sub_p.bind, AS_GIVEN, "`x1 - x2`.")
divide = two_operands("divide", elementwise.div_p.bind, TO_INEXACT, "`x1 / x2`, never an integer.")
floor_divide = two_operands("floor_divide", _floor_divide, TO_NUMBER, "`x1 / x2`, rounded down.")
remainder = two_operands("remainder", _remainder, TO_NUMBER, "The remainder, signed as `x2`.")
fmod = two_operands("fmod", _truncated_remainder, TO_NUMBER, "The remainder, signed as `x1`.")
maximum = two_operands(
    "maximum",
    elementwise.max_p.bind,
    AS_GIVEN,
    "The larger of two values. It is NaN if either is.\n"
    ">>> jnp.maximum(jnp.array([1, 5, 3]), 2)\n"
    "Array([2, 5, 3], dtype=int32)",
    _or,
)
minimum = two_operands(
    "minimum",
    elementwise.min_p.bind,
    AS_GIVEN,
    "The smaller of two values. It is NaN if either is.\n"
    ">>> jnp.minimum(jnp.array([1, 5, 3]), 2)\n"
    "Array([1, 2, 2], dtype=int32)",
    _and,
)
float_power = two_operands("float_power", transcendental.pow, TO_INEXACT, "`x1 ** x2`, inexactly.")
nextafter = two_operands("nextafter", elementwise.nextafter, TO_INEXACT, "One step toward `x2`.")
copysign = two_operands("copysign", _copy_sign, TO_INEXACT, "`x1` with the sign bit of `x2`.")
bitwise_and = two_operands("bitwise_and", _and, AS_GIVEN, "`x1 & x2`.")
bitwise_or = two_operands("bitwise_or", _or, AS_GIVEN, "`x1 | x2`.")
bitwise_xor = two_operands("bitwise_xor", bitwise.xor_p.bind, AS_GIVEN, "`x1 ^ x2`.")
left_shift = two_operands("left_shift", bitwise.shift_left_p.bind, TO_NUMBER, "`x1 << x2`.")
right_shift = two_operands("right_shift", _right_shift, TO_NUMBER, "`x1 >> x2`.")

negative = one_operand("negative", elementwise.neg_p.bind, AS_GIVEN, "`-x`.")
positive = one_operand("positive", lambda x: x, AS_GIVEN, "`+x`.")
absolute = one_operand(
    "absolute",
    _only_for(_SIGNED, elementwise.abs),
    AS_GIVEN,
    "The magnitude. That of a complex number is real.\n"
    ">>> jnp.abs(jnp.array([-2, 0, 3]))\n"
    "Array([2, 0, 3], dtype=int32)",
)
fabs = one_operand("fabs", elementwise.abs, TO_INEXACT, "The magnitude, as a float.")
sign = one_operand("sign", elementwise.sign, AS_GIVEN, "`x / abs(x)`. Zeros and NaN stay.")
signbit = one_operand("signbit", _sign_bit, TO_NUMBER, "Whether the sign bit is set.")
square = one_operand(
    "square",
    elementwise.square,
    TO_NUMBER,
    "The square, `x * x`.\n>>> jnp.square(jnp.array([-2, 3]))\nArray([4, 9], dtype=int32)",
)
reciprocal = one_operand("reciprocal", elementwise.reciprocal, TO_INEXACT, "`1 / x`.")
floor = one_operand("floor", _only_for(dtypes.INEXACT, elementwise.floor), AS_GIVEN, "Round down.")
ceil = one_operand("ceil", _only_for(dtypes.INEXACT, elementwise.ceil), AS_GIVEN, "Round up.")
invert = one_operand("invert", bitwise.not_p.bind, AS_GIVEN, "`~x`.")
bitwise_count = one_operand("bitwise_count", _bit_count, TO_NUMBER, "The set bits of `abs(x)`.")
real = one_operand(
    "real", _only_for(dtypes.COMPLEXES, elementwise.real), AS_GIVEN, "The real part."
)
imag = one_operand("imag", _imaginary_part, AS_GIVEN, "The imaginary part.")
conjugate = one_operand(
    "conjugate", _only_for(dtypes.COMPLEXES, elementwise.conj), AS_GIVEN, "The conjugate."
)


def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 * x2`. A boolean array of the result's shape masks: False gives 0, even with NaN."""
    a, b = promote_pair("multiply", x1, x2)
    if a.aval.dtype.kind == "b":
        return _and(a, b)
    if a is not x1 and _is_mask(x1, b):
        return select(x1, b, scalar_like(a, 0))
    if b is not x2 and _is_mask(x2, a):
        return select(x2, a, scalar_like(b, 0))
    return elementwise.mul_p.bind(a, b)


def _is_mask(x: Value, factor: Value) -> bool:
    is_boolean = getattr(x, "dtype", None) is dtypes.bool_
    return is_boolean and broadcast_shapes(x.shape, factor.shape) == x.shape


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """`(x1 // x2, x1 % x2)`."""
    x1, x2 = promote_pair("divmod", x1, x2, TO_NUMBER)
    return _floor_divide(x1, x2), _remainder(x1, x2)


def _known_integer(x: Value) -> int | None:
    is_scalar = isinstance(x, (ArrayImpl, np.ndarray, np.generic)) and x.ndim == 0
    is_integer = isinstance(x, int) or (is_scalar and x.dtype in dtypes.INTEGERS)
    return operator.index(x) if is_integer else None


@large_from(math.inf)  # A trace would hide the value of an exponent that is an array.
def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Compute `x1 ** x2` for each element.

    Args:
        x1: The bases.
        x2: The exponents. A concrete integer becomes repeated multiplication.

    Returns:
        An array of the shape to which the two broadcast.

    Examples:
        >>> jnp.power(jnp.array([1, 2, 3]), 2)
        Array([1, 4, 9], dtype=int32)
    """
    exponent = _known_integer(x2)
    return _power(x1, x2 if exponent is None else exponent)


@compiled_if_large
def _power(x1: Value, x2: Value) -> Array:
    if (exponent := _known_integer(x2)) is not None:
        return elementwise.integer_pow(lifted("power", x1, TO_NUMBER), exponent)
    strong_exponent = hasattr(x2, "dtype") and not getattr(x2, "weak_type", False)
    base = _known_integer(x1)
    x1, x2 = promote_pair("power", x1, x2, TO_NUMBER)
    if x1.dtype in dtypes.INEXACT:
        return transcendental.pow(x1, strong(x2) if strong_exponent else x2)
    bits = 8 * x1.dtype.itemsize
    if base is not None and 1 < base < 2**bits and base.bit_count() == 1:
        shifted = bitwise.shift_left(scalar_like(x2, 1), elementwise.mul(x2, base.bit_length() - 1))
        return strong(select(bitwise.bitwise_or(lt(x2, 0), lt(bits, x2)), 0, shifted))
    return _integer_power(x1, x2)


def _integer_power(base: Value, exponent: Value) -> Value:
    """Square and multiply over every bit. A negative exponent gives the truncated quotient."""
    bits = 8 * base.dtype.itemsize
    if type(exponent) is ArrayImpl and exponent._value.min(initial=0) == 0:
        bits = max(int(exponent._value.max(initial=0)).bit_length(), 1)
    vanishes = bitwise.bitwise_and(lt(exponent, 0), ne(absolute(base), 1))
    result = scalar_like(base, 1)
    for bit in range(bits):
        is_set = ne(bitwise.bitwise_and(bitwise.shift_right_logical(exponent, bit), 1), 0)
        result = select(is_set, elementwise.mul(result, base), result)
        base = elementwise.mul(base, base)
    return strong(select(vanishes, 0, result))


def trunc(x: ArrayLike) -> Array:
    """Round toward 0."""
    x = lifted("trunc", x, AS_GIVEN)
    return elementwise.truncate(x) if x.dtype in dtypes.INEXACT else x


def rint(x: ArrayLike, /) -> Array:
    """Round to the nearest integer, as a float. Halves go to the even one."""
    x = as_array("rint", x)
    return round(x) if x.dtype in dtypes.INEXACT else strong(x, dtypes.canonicalize(float))


def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Round to `decimals` places. Halves go to the even digit."""
    reject_out("round", out)
    a, decimals = as_array("round", a), operator.index(decimals)
    if a.dtype in dtypes.INTEGERS:
        if decimals < 0:
            problem = "integer np.round not implemented for decimals < 0"
            raise NotImplementedError(explain(problem, "Convert the array to a float first."))
        return a
    if a.dtype in dtypes.COMPLEXES:
        return elementwise.complex(round(real(a), decimals), round(imag(a), decimals))
    if decimals == 0:
        return elementwise.round_even(a)
    wide = strong(a, dtypes.float32) if a.dtype == dtypes.float16 else a
    rounded = elementwise.div(
        elementwise.round_even(elementwise.mul(wide, 10.0**decimals)), 10.0**decimals
    )
    return strong(rounded, a.dtype)


def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    """The fractional and the whole part, both signed as `x`."""
    reject_out("modf", out)
    x = lifted("modf", x, TO_INEXACT)
    whole = elementwise.truncate(x)
    return elementwise.sub(x, whole), whole


def clip(
    arr: ArrayLike | None = None, /, min: ArrayLike | None = None, max: ArrayLike | None = None
) -> Array:
    """Limit each element to a range.

    Args:
        arr: The array.
        min: The lower limit, which broadcasts with `arr`, or None for no limit.
        max: The upper limit, likewise. It wins if it is below `min`.

    Returns:
        The array, with each element outside the range replaced by the nearer limit.

    Examples:
        >>> jnp.clip(jnp.array([-5, 2, 9]), 0, 3)
        Array([0, 2, 3], dtype=int32)
    """
    arr = as_array("clip", arr)
    arr = arr if min is None else maximum(min, arr)
    arr = arr if max is None else minimum(max, arr)
    if arr.dtype in dtypes.COMPLEXES:
        raise ValueError(explain("Complex values cannot be clipped.", "Clip their parts."))
    return arr


def _precedes(x: Value, y: Value) -> Value:
    if x.dtype in dtypes.COMPLEXES:
        return select(eq(real(x), real(y)), lt(imag(x), imag(y)), lt(real(x), real(y)))
    return lt(x, y)


def fmax(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The larger of each pair, and the one that is not NaN if the other is."""
    x1, x2 = promote_pair("fmax", x1, x2)
    return select(bitwise.bitwise_or(_precedes(x2, x1), ne(x2, x2)), x1, x2)


def fmin(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The smaller of each pair, and the one that is not NaN if the other is."""
    x1, x2 = promote_pair("fmin", x1, x2)
    return select(bitwise.bitwise_or(_precedes(x1, x2), ne(x2, x2)), x1, x2)


def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    x1, x2 = promote_pair("heaviside", x1, x2, TO_INEXACT)
    return select(eq(x1, 0), strong(x2), select(lt(x1, 0), 0, elementwise.sign(x1)))
