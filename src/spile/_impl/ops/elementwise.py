"""Arithmetic, rounding, and the parts of complex numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.dtypes import COMPLEXES, FLOATS, INEXACT, INTEGERS, NUMBERS, UNSIGNED
from spile._impl.base.faults import NON_FINITE, nonzero_divisor
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ops.bitwise import bitwise_and, bitwise_or
from spile._impl.ops.compare import boolean, eq, ge, gt, le, lt, ne, select
from spile._impl.ops.pointwise import (
    REALS,
    Binary,
    Unary,
    adapt,
    binary,
    pointwise,
    scalar_like,
    unary,
)
from spile._impl.trace.basic import broadcast_to, transpose_sum, unbroadcast
from spile._impl.trace.core import Primitive, Value
from spile._impl.trace.rules import Zero, is_undefined_primal, zero_tangent
from spile._native import Array


def _same(t: Value, *_: Value) -> Value:
    return t


def _sum_jvp(declared: Primitive, primals: Sequence[Value], tangents: Sequence[Value]) -> Any:
    out = declared.bind(*primals)
    dx, dy = tangents
    if type(dy) is Zero:
        return out, broadcast_to(dx, out.aval.shape)
    if type(dx) is Zero:
        return out, broadcast_to(dy if declared is add_p else neg(dy), out.aval.shape)
    return out, declared.bind(dx, dy)


def _transpose_sub(cotangent: Value, x: Value, y: Value) -> list[Value]:
    for_x, for_y = transpose_sum(cotangent, x, y)
    return [for_x, None if for_y is None else neg(for_y)]


def _transpose_mul(cotangent: Value, x: Value, y: Value) -> list[Value]:
    if is_undefined_primal(x):
        return [unbroadcast(mul(cotangent, y), x.aval.shape), None]
    return [None, unbroadcast(mul(x, cotangent), y.aval.shape)]


def _remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(y == 0, x, np.fmod(x, y)) if x.dtype in INTEGERS else np.fmod(x, y)


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype not in INTEGERS:
        return np.divide(x, y)
    return np.where(y == 0, ~x.dtype.type(0), (x - np.fmod(x, y)) // y)


add_p: Primitive = pointwise(
    "add",
    NUMBERS,
    np.add,
    jvp=lambda xs, ts: _sum_jvp(add_p, xs, ts),
    transpose=transpose_sum,
    passes_on=NON_FINITE,
    is_index_arithmetic=True,
    is_partwise=True,
)
sub_p: Primitive = pointwise(
    "sub",
    NUMBERS,
    np.subtract,
    jvp=lambda xs, ts: _sum_jvp(sub_p, xs, ts),
    transpose=_transpose_sub,
    passes_on=NON_FINITE,
    is_index_arithmetic=True,
    is_partwise=True,
    right_identity=0,
)
neg_p = pointwise(
    "neg",
    NUMBERS,
    np.negative,
    lambda t, out, x: neg(t),
    transpose=lambda ct, x: [neg(ct)],
    can_make=(),
    passes_on=NON_FINITE,
    is_partwise=True,
)
mul_p = pointwise(
    "mul",
    NUMBERS,
    np.multiply,
    lambda t, out, x, y: mul(t, y),
    lambda t, out, x, y: mul(x, t),
    transpose=_transpose_mul,
    passes_on=NON_FINITE,
    is_index_arithmetic=True,
    right_identity=1,
)
div_p = pointwise(
    "div",
    NUMBERS,
    _divide,
    lambda t, out, x, y: div(t, y),
    lambda t, out, x, y: mul(t, neg(div(out, y))),  # Unlike x / y**2, it cannot overflow early.
    transpose=lambda ct, x, y: [unbroadcast(div(ct, y), x.aval.shape), None],
    passes_on=("nan",),
    preconditions=nonzero_divisor,
    right_identity=1,
)
rem_p = pointwise(
    "rem",
    REALS,
    _remainder,
    _same,
    lambda t, out, x, y: mul(t, round_even(div(sub(out, x), y))),
    preconditions=nonzero_divisor,
)

add = binary(add_p, "Elementwise `x + y`.")
sub: Binary = binary(sub_p, "Elementwise `x - y`.")
neg: Unary = unary(neg_p, "Elementwise `-x`.")
mul: Binary = binary(mul_p, "Elementwise `x * y`.")
div: Binary = binary(
    div_p, "Elementwise `x / y`. Integers round toward zero, and `x / 0` is all ones."
)
rem = binary(rem_p, "The remainder, with the sign of `x`. For integers `rem(x, 0)` is `x`.")


def _undefined(x: np.ndarray, at: np.ndarray, *, is_tangent: bool, maskable: bool) -> np.ndarray:
    return np.where((at != 0) & (x != 0) & is_tangent, np.nan, 0).astype(x.dtype)


def _expand_undefined(x: Value, at: Value, *, is_tangent: bool, maskable: bool) -> Value:
    is_lost = bitwise_and(ne(at, 0), ne(x, 0))
    return select(is_lost, scalar_like(x, math.nan if is_tangent else 0), 0)


def _transpose_undefined(
    cotangent: Value, x: Value, at: Value, *, is_tangent: bool, maskable: bool
) -> list[Value]:
    # Even a cotangent of 0 gives NaN: it may be the other half of a 0 times infinity.
    is_lost = bitwise_and(ne(at, 0), ne(cotangent, 0)) if maskable else ne(at, 0)
    lost = select(is_lost, scalar_like(cotangent, math.nan), 0)
    return [unbroadcast(broadcast_to(lost, get_aval(cotangent).shape), x.aval.shape), None]


undefined_p: Primitive = pointwise(
    "undefined",
    INEXACT,
    _undefined,
    lambda t, out, x, at, **params: undefined_p.bind(t, at, **params | {"is_tangent": True}),
    expand=_expand_undefined,
    transpose=_transpose_undefined,
)


def no_derivative(x: Value, at: Value) -> Value:
    """0, to add to a formula whose derivative by `x` would be a wrong number where `at` holds.

    There the derivative becomes NaN, except in forward mode along a direction that keeps `x` still.
    """
    return undefined_p.bind(x, select(at, scalar_like(x, 1), 0), is_tangent=False, maskable=False)


def lost_tangent(t: Value, at: Value) -> Value:
    """`t` times a slope that is NaN where `at` holds, and else 0. A masked result stays clean."""
    return undefined_p.bind(t, select(at, scalar_like(t, 1), 0), is_tangent=True, maskable=True)


def _abs_partial(t: Value, out: Value, x: Value) -> Value:
    if get_aval(x).dtype in COMPLEXES:
        # The direction jumps at 0. Taking it as constant would make `abs(x) ** 2` look flat.
        return real(mul(t, conj(add(sign(x), no_derivative(x, eq(out, 0))))))
    return mul(t, select(ge(x, 0), scalar_like(x, 1), -1))


def _sign(x: np.ndarray) -> np.ndarray:
    return np.where(x == 0, x, np.sign(x))


def _sign_jvp(primals: Sequence[Value], tangents: Sequence[Value]) -> Any:
    (x,), (t,), out = primals, tangents, sign(*primals)
    if out.aval.dtype not in COMPLEXES:
        return out, zero_tangent(out)
    turn = div(imag(mul(t, conj(out))), select(eq(x, 0), 1, abs(x)))
    return out, mul(out, complex(0, turn))


def _extremum(ufunc: np.ufunc, merge_signs: np.ufunc) -> Any:
    """NumPy leaves open which of two zeros wins; equal floats differ in their sign bit at most."""

    def reference(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        out = ufunc(x, y)
        if x.dtype in FLOATS and (tied := x == y).any():
            bits = f"u{x.itemsize}"
            return np.where(tied, merge_signs(x.view(bits), y.view(bits)).view(x.dtype), out)
        return out

    return reference


def _winner_partial(t: Value, out: Value, own: Value, other: Value) -> Value:
    """Operands that tie share the derivative."""
    share = select(eq(other, out), 0.5, scalar_like(out, 1))
    return mul(t, select(eq(own, out), share, 0))


def _second_winner_partial(t: Value, out: Value, x: Value, y: Value) -> Value:
    return _winner_partial(t, out, y, x)


_WINNER_PARTIALS = _winner_partial, _second_winner_partial

abs_p = pointwise(
    "abs",
    NUMBERS - UNSIGNED,
    np.abs,
    _abs_partial,
    result_dtype=dtypes.real_dtype,
    can_make=(),
    passes_on=NON_FINITE,
)
sign_p = pointwise("sign", NUMBERS, _sign, jvp=_sign_jvp, can_make=())
max_p = pointwise(
    "max",
    NUMBERS,
    _extremum(np.maximum, np.bitwise_and),
    *_WINNER_PARTIALS,
    can_make=(),
    passes_on=("nan",),
)
min_p = pointwise(
    "min",
    NUMBERS,
    _extremum(np.minimum, np.bitwise_or),
    *_WINNER_PARTIALS,
    can_make=(),
    passes_on=("nan",),
)
floor_p = pointwise("floor", FLOATS, np.floor, can_make=())
ceil_p = pointwise("ceil", FLOATS, np.ceil, can_make=())
round_p = pointwise("round", FLOATS, np.rint, can_make=())
nextafter_p = pointwise("nextafter", FLOATS, np.nextafter, _same)

abs = unary(abs_p, "The magnitude of each element.")
sign = unary(sign_p, "Elementwise `x / abs(x)`. Zeros and NaN stay as they are.")
floor = unary(floor_p, "Round down.")
ceil = unary(ceil_p, "Round up.")
round_even: Unary = unary(round_p, "Round to the nearest integer, and halves to the even one.")
nextafter = binary(nextafter_p, "The float next to `x` in the direction of `y`.")


def max(x: ArrayLike, y: ArrayLike) -> Array:
    """The larger of each pair of elements. NaN wins."""
    if get_aval(x).dtype == dtypes.bool_:
        return bitwise_or(x, y)
    return max_p.bind(adapt(x, y), adapt(y, x))


def min(x: ArrayLike, y: ArrayLike) -> Array:
    """The smaller of each pair of elements. NaN wins."""
    if get_aval(x).dtype == dtypes.bool_:
        return bitwise_and(x, y)
    return min_p.bind(adapt(x, y), adapt(y, x))


def truncate(x: Value) -> Value:
    """Round toward zero."""
    return select(lt(x, 0), ceil(x), floor(x))


def _clamp(low: np.ndarray, x: np.ndarray, high: np.ndarray) -> np.ndarray:
    return min_p.reference(np.asarray(max_p.reference(low, x)), high)  # type: ignore[misc]


clamp_p = pointwise(
    "clamp",
    REALS,
    _clamp,
    lambda t, out, low, x, high: select(bitwise_and(ge(low, x), lt(low, high)), t, 0),
    lambda t, out, low, x, high: select(bitwise_and(gt(x, low), lt(x, high)), t, 0),
    lambda t, out, low, x, high: select(le(high, max(low, x)), t, 0),
    expand=lambda low, x, high: min(max(low, x), high),
)


def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """Limit each element to `min` .. `max`."""
    return clamp_p.bind(adapt(min, x), x, adapt(max, x))


def _by_squaring(x: Any, exponent: int, multiply: Any) -> Any:
    if exponent == 1:
        return x
    half = _by_squaring(x, exponent // 2, multiply)
    even = multiply(half, half)
    return multiply(even, x) if exponent % 2 else even


def _integer_pow(x: np.ndarray, *, y: int) -> np.ndarray:
    if y == 0:
        return np.ones_like(x)
    power = _by_squaring(x, operator.abs(y), np.multiply)
    return power if y > 0 else x.dtype.type(1) / power


def _expand_integer_pow(x: Value, *, y: int) -> Value:
    if y == 0:
        return broadcast_to(scalar_like(x, 1), get_aval(x).shape)
    power = _by_squaring(x, operator.abs(y), mul)
    return power if y > 0 else div(1, power)


def _integer_pow_partial(t: Value, out: Value, x: Value, *, y: int) -> Value:
    if y == 0:
        return scalar_like(out, 0)
    return mul(t, mul(y, x if y == 2 else integer_pow(x, y - 1)))


integer_pow_p = pointwise(
    "integer_pow", NUMBERS, _integer_pow, _integer_pow_partial, expand=_expand_integer_pow
)
square_p = pointwise(
    "square", NUMBERS, np.square, lambda t, out, x: mul(t, mul(2, x)), expand=lambda x: mul(x, x)
)
is_finite_p = pointwise(
    "is_finite",
    FLOATS,
    np.isfinite,
    result_dtype=boolean,
    expand=lambda x: le(abs(x), float(ml_dtypes.finfo(get_aval(x).dtype).max)),
)
stop_gradient_p = pointwise(
    "stop_gradient", dtypes.ALL | {dtypes.key}, lambda x: x, expand=lambda x: x, can_make=()
)

square = unary(square_p, "Elementwise `x * x`.")
is_finite = unary(is_finite_p, "Whether each element is neither infinite nor NaN.")
stop_gradient = unary(stop_gradient_p, "The same values, which differentiation sees as constant.")


def integer_pow(x: ArrayLike, y: int) -> Array:
    """Elementwise `x ** y` by repeated multiplication, for a static integer `y`."""
    y = operator.index(y)
    if y < 0 and get_aval(x).dtype not in INEXACT:
        problem = f"Integers cannot be raised to negative powers, got integer_pow(x, {y})."
        raise TypeError(explain(problem, "Convert the base to a float."))
    return integer_pow_p.bind(x, y=y)


def reciprocal(x: ArrayLike) -> Array:
    """Elementwise `1 / x`."""
    return integer_pow(x, -1)


def _complex_dtype(dtype: dtypes.DType) -> dtypes.DType:
    return np.dtype(f"c{2 * dtype.itemsize}")


def _complex(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    out = np.empty(np.broadcast_shapes(x.shape, y.shape), _complex_dtype(x.dtype))
    out.real, out.imag = x, y
    return out


def _transpose_complex(cotangent: Value, x: Value, y: Value) -> list[Value]:
    return [*transpose_sum(real(cotangent), x), *transpose_sum(neg(imag(cotangent)), y)]


real_p = pointwise(
    "real",
    COMPLEXES,
    np.real,
    lambda t, out, x: real(t),
    result_dtype=dtypes.real_dtype,
    transpose=lambda ct, x: [complex(ct, 0)],
    can_make=(),
)
imag_p = pointwise(
    "imag",
    COMPLEXES,
    np.imag,
    lambda t, out, x: imag(t),
    result_dtype=dtypes.real_dtype,
    transpose=lambda ct, x: [complex(0, neg(ct))],
    can_make=(),
)
complex_p = pointwise(
    "complex",
    {dtypes.float32, dtypes.float64},
    _complex,
    lambda t, out, x, y: complex(t, 0),
    lambda t, out, x, y: complex(0, t),
    result_dtype=_complex_dtype,
    transpose=_transpose_complex,
    can_make=(),
)
conj_p = pointwise(
    "conj",
    COMPLEXES,
    np.conj,
    lambda t, out, x: conj(t),
    transpose=lambda ct, x: [conj(ct)],
    can_make=(),
)

real: Unary = unary(real_p, "The real part of each complex element.")
imag: Unary = unary(imag_p, "The imaginary part of each complex element.")
complex: Binary = binary(complex_p, "Elementwise `x + iy`.")


def conj(x: ArrayLike) -> Array:
    """The complex conjugate. The result is complex even if `x` is real."""
    return complex(x, 0) if get_aval(x).dtype in FLOATS else conj_p.bind(x)
