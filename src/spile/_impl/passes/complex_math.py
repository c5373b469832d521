"""Elementwise functions of complex numbers, in terms of their real and imaginary parts.

The formulas avoid early overflow and cancellation, and the sign of a zero chooses the side of a
branch cut. They bind only primitives that need no expansion.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from spile._impl.ir.avals import get_aval
from spile._impl.ops import bitwise, compare, elementwise, transcendental
from spile._impl.ops.convert import bitcast
from spile._impl.ops.pointwise import scalar_like
from spile._impl.trace.core import Value


def _lifted(function: Callable[..., Value]) -> Callable[..., Real]:
    return lambda *args: Real(function(*[x.value if type(x) is Real else x for x in args]))


class Real:
    """A real or boolean array whose operators bind one primitive each."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def like(self, number: float) -> Real:
        return Real(scalar_like(self.value, number))

    @property
    def format(self) -> np.finfo:
        return np.finfo(get_aval(self.value).dtype)

    __add__ = __radd__ = _lifted(elementwise.add)
    __mul__ = __rmul__ = _lifted(elementwise.mul)
    __sub__ = _lifted(elementwise.sub)
    __rsub__ = _lifted(lambda x, y: elementwise.sub(y, x))
    __truediv__ = _lifted(elementwise.div)
    __neg__ = _lifted(elementwise.neg)
    __abs__ = _lifted(elementwise.abs)
    __lt__ = _lifted(compare.lt)
    __gt__ = _lifted(compare.gt)
    __and__ = _lifted(bitwise.bitwise_and)
    __or__ = _lifted(bitwise.bitwise_or)
    __invert__ = _lifted(bitwise.bitwise_not)
    equals = _lifted(compare.eq)
    is_nan = _lifted(lambda x: compare.ne(x, x))


class Complex(NamedTuple):
    re: Real
    im: Real


where = _lifted(compare.select)
_max, _min = _lifted(elementwise.max), _lifted(elementwise.min)
_sqrt = _lifted(transcendental.sqrt)
_exp = _lifted(transcendental.exp)
_exp2 = _lifted(transcendental.exp2)
_expm1 = _lifted(transcendental.expm1)
_log = _lifted(transcendental.log)
_log1p = _lifted(transcendental.log1p)
_sin = _lifted(transcendental.sin)
_cos = _lifted(transcendental.cos)
_tan = _lifted(transcendental.tan)
_sinh = _lifted(transcendental.sinh)
_cosh = _lifted(transcendental.cosh)
_asinh = _lifted(transcendental.asinh)
_atan2 = _lifted(transcendental.atan2)


def _signed_like(size: Real, sign: Real) -> Real:
    bits = Real(bitcast(sign.value, np.dtype(f"i{sign.format.bits // 8}")))
    return where(bits < 0, -size, size)


def _product(growing: Real, factor: Real) -> Real:
    """A product that is zero if `factor` is, even where `growing` has overflowed."""
    return where(factor.equals(0) & abs(growing).equals(math.inf), factor, growing * factor)


def choose(mask: Real, then: tuple[Any, Any], otherwise: Complex) -> Complex:
    return Complex(where(mask, then[0], otherwise.re), where(mask, then[1], otherwise.im))


def _times_i(z: Complex) -> Complex:
    return Complex(-z.im, z.re)


def _rotated(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """`-i function(i z)`, which turns an odd hyperbolic function into its circular twin."""

    def twin(z: Complex) -> Complex:
        re, im = function(_times_i(z))
        return Complex(im, -re)

    return twin


def _is_zero(z: Complex) -> Real:
    return z.re.equals(0) & z.im.equals(0)


def equal(z: Complex, w: Complex) -> Real:
    return z.re.equals(w.re) & z.im.equals(w.im)


def multiply(z: Complex, w: Complex) -> Complex:
    return Complex(z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re)


def divide(z: Complex, w: Complex) -> Complex:
    """Smith's method, which divides through by the larger part of `w`."""
    turn = abs(w.re) < abs(w.im)
    z, w = choose(turn, (z.im, -z.re), z), choose(turn, (w.im, -w.re), w)
    ratio = w.im / w.re
    size = w.re + w.im * ratio
    quotient = Complex((z.re + z.im * ratio) / size, (z.im - z.re * ratio) / size)
    return choose(_is_zero(w), (z.re / abs(w.re), z.im / abs(w.re)), quotient)


def _scaled(z: Complex) -> tuple[Complex, Real, Real]:
    """`z` times a power of four that keeps its squares in range, its modulus, and the power."""
    larger = _max(abs(z.re), abs(z.im))
    limit, step = 2.0 ** (z.re.format.maxexp * 3 // 8), 2.0 ** (z.re.format.maxexp * 11 // 16)
    scale = where(larger > limit, 1 / step, where(larger < 1 / limit, step, larger.like(1)))
    re, im = z.re * scale, z.im * scale
    infinite = abs(re).equals(math.inf) | abs(im).equals(math.inf)
    return Complex(re, im), where(infinite, math.inf, _sqrt(re * re + im * im)), scale


def modulus(z: Complex) -> Real:
    _, size, scale = _scaled(z)
    return size / scale


def sign(z: Complex) -> Complex:
    scaled, size, _ = _scaled(z)
    return choose(_is_zero(z), z, Complex(scaled.re / size, scaled.im / size))


def _extreme(is_max: bool) -> Callable[[Complex, Complex], Complex]:
    def extreme(z: Complex, w: Complex) -> Complex:
        """By real parts, then by imaginary ones. A NaN in either part wins."""
        low, high = (z, w) if is_max else (w, z)
        beaten = (low.re < high.re) | (low.re.equals(high.re) & (low.im < high.im))
        z_is_nan, w_is_nan = (x.re.is_nan() | x.im.is_nan() for x in (z, w))
        return choose((beaten | w_is_nan) & ~z_is_nan, w, z)

    return extreme


def sqrt(z: Complex) -> Complex:
    scaled, size, scale = _scaled(z)
    larger = _sqrt(0.5 * (abs(scaled.re) + size)) / _sqrt(scale)
    smaller = where(_is_zero(z), 0, abs(z.im) / (2 * larger))
    root = choose(z.re < 0, (smaller, larger), Complex(larger, smaller))
    return choose(
        abs(z.im).equals(math.inf), (math.inf, z.im), Complex(root.re, _signed_like(root.im, z.im))
    )


def exp(z: Complex) -> Complex:
    near_overflow = z.re > math.log(z.re.format.max) - 1
    first = _exp(where(near_overflow, 0.5 * z.re, z.re))
    second = where(near_overflow, first, 1)
    return Complex(first * _cos(z.im) * second, _product(second, _product(first, _sin(z.im))))


def exp2(z: Complex) -> Complex:
    size, angle = _exp2(z.re), math.log(2) * z.im
    return Complex(size * _cos(angle), _product(size, _sin(angle)))


def expm1(z: Complex) -> Complex:
    half_sine = _sin(0.5 * z.im)
    return Complex(_expm1(z.re) * _cos(z.im) - 2 * half_sine * half_sine, exp(z).im)


def log(z: Complex) -> Complex:
    larger, smaller = _max(abs(z.re), abs(z.im)), _min(abs(z.re), abs(z.im))
    _, size, scale = _scaled(z)
    near_circle = 0.5 * _log1p((larger - 1) * (larger + 1) + smaller * smaller)
    re = where((larger > 0.6) & (larger < 2), near_circle, _log(size) - _log(scale))
    return Complex(re, _atan2(z.im, z.re))


def log1p(z: Complex) -> Complex:
    far = log(Complex(1 + z.re, z.im))
    near = 0.5 * _log1p(z.re * (2 + z.re) + z.im * z.im)
    return Complex(where(_max(abs(z.re), abs(z.im)) < 0.5, near, far.re), far.im)


def power(z: Complex, w: Complex) -> Complex:
    result = choose(_is_zero(z) & (w.re > 0), (0, 0), exp(multiply(w, log(z))))
    return choose(_is_zero(w), (1, 0), result)


def sinh(z: Complex) -> Complex:
    return Complex(_sinh(z.re) * _cos(z.im), _product(_cosh(z.re), _sin(z.im)))


def cosh(z: Complex) -> Complex:
    return Complex(_cosh(z.re) * _cos(z.im), _product(_sinh(z.re), _sin(z.im)))


def tanh(z: Complex) -> Complex:
    t, s = _tan(z.im), _sinh(z.re)
    secant_squared = 1 + t * t
    below = 1 + secant_squared * s * s
    saturated = _signed_like(t.like(1), z.re), 4 * t / secant_squared * _exp(-2 * abs(z.re))
    result = Complex(secant_squared * _cosh(z.re) * s / below, t / below)
    return choose(abs(z.re) > 0.4 * z.re.format.nmant, saturated, result)


# The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987).


def _roots_of_one_minus_and_plus(z: Complex) -> tuple[Complex, Complex]:
    return sqrt(Complex(1 - z.re, -z.im)), sqrt(Complex(1 + z.re, z.im))


def asin(z: Complex) -> Complex:
    u, v = _roots_of_one_minus_and_plus(z)
    return Complex(_atan2(z.re, u.re * v.re - u.im * v.im), _asinh(u.re * v.im - u.im * v.re))


def acos(z: Complex) -> Complex:
    u, v = _roots_of_one_minus_and_plus(z)
    return Complex(2 * _atan2(u.re, v.re), _asinh(v.re * u.im - v.im * u.re))


def acosh(z: Complex) -> Complex:
    re, im = acos(z)
    return Complex(abs(im), _signed_like(re, z.im))


def atanh(z: Complex) -> Complex:
    x = abs(z.re)
    distance = modulus(Complex(1 - x, z.im))
    near_pole = 0.5 * (_log(modulus(Complex(1 + x, z.im))) - _log(distance))
    re = where(distance < 0.25, near_pole, 0.25 * _log1p(4 * (x / distance / distance)))
    im = 0.5 * _atan2(z.im, 0.5 * ((1 - x) * (1 + x) - z.im * z.im))
    return Complex(_signed_like(re, z.re), im)


FORMULAS: dict[str, Callable[..., Complex | Real]] = {
    "complex": Complex,
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "conj": lambda z: Complex(z.re, -z.im),
    "eq": equal,
    "ne": lambda z, w: ~equal(z, w),
    "mul": multiply,
    "div": divide,
    "abs": modulus,
    "sign": sign,
    "max": _extreme(is_max=True),
    "min": _extreme(is_max=False),
    "sqrt": sqrt,
    "exp": exp,
    "exp2": exp2,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "pow": power,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "sin": _rotated(sinh),
    "cos": lambda z: cosh(_times_i(z)),
    "tan": _rotated(tanh),
    "asin": asin,
    "acos": acos,
    "atan": _rotated(atanh),
    "asinh": _rotated(asin),
    "acosh": acosh,
    "atanh": atanh,
}
