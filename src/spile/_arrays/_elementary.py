"""Roots, exponentials, logarithms and trigonometry. Integers are converted to floats."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from spile._arrays._arithmetic import Unary, imag, one_operand, real, two_operands
from spile._arrays._operands import TO_INEXACT, as_array, lifted, strong
from spile._impl.api.differentiation.custom import SymbolicZero, custom_jvp
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops import elementwise, transcendental
from spile._impl.ops.compare import eq, select
from spile._impl.ops.convert import bitcast
from spile._impl.trace.core import Primitive, Value
from spile._native import Array


def _inexact(name: str, declared: Primitive, doc: str) -> Unary:
    return one_operand(name, declared.bind, TO_INEXACT, doc)


sqrt = _inexact(
    "sqrt",
    transcendental.sqrt_p,
    "The square root. That of a negative real number is NaN.\n"
    ">>> jnp.sqrt(jnp.array([4, 9]))\n"
    "Array([2., 3.], dtype=float32)",
)
cbrt = _inexact("cbrt", transcendental.cbrt_p, "The cube root.")
exp = _inexact(
    "exp",
    transcendental.exp_p,
    "The exponential function, `e ** x`.\n"
    ">>> print(jnp.exp(jnp.array([0, 1])).round(3))\n"
    "[1.    2.718]",
)
exp2 = _inexact("exp2", transcendental.exp2_p, "`2 ** x`.")
expm1 = _inexact("expm1", transcendental.expm1_p, "`exp(x) - 1`, accurate near 0.")
log = _inexact(
    "log",
    transcendental.log_p,
    "The natural logarithm. That of a negative real number is NaN.\n"
    ">>> jnp.log(jnp.array([1, 0, -1]))\n"
    "Array([  0., -inf,  nan], dtype=float32)",
)
log1p = _inexact("log1p", transcendental.log1p_p, "`log(1 + x)`, accurate near 0.")
sin = _inexact(
    "sin",
    transcendental.sin_p,
    "The sine of an angle in radians.\n"
    ">>> print(jnp.sin(jnp.array([0, jnp.pi / 6])).round(3))\n"
    "[0.  0.5]",
)
cos = _inexact(
    "cos",
    transcendental.cos_p,
    "The cosine of an angle in radians.\n"
    ">>> print(jnp.cos(jnp.array([0, jnp.pi / 3])).round(3))\n"
    "[1.  0.5]",
)
tan = _inexact("tan", transcendental.tan_p, "The tangent.")
arcsin = _inexact("arcsin", transcendental.asin_p, "The inverse sine.")
arccos = _inexact("arccos", transcendental.acos_p, "The inverse cosine.")
arctan = _inexact("arctan", transcendental.atan_p, "The inverse tangent.")
sinh = _inexact("sinh", transcendental.sinh_p, "The hyperbolic sine.")
cosh = _inexact("cosh", transcendental.cosh_p, "The hyperbolic cosine.")
tanh = _inexact(
    "tanh",
    transcendental.tanh_p,
    "The hyperbolic tangent, which rises from -1 to 1.\n"
    ">>> print(jnp.tanh(jnp.array([-20, 0, 1])).round(3))\n"
    "[-1.     0.     0.762]",
)
arcsinh = _inexact("arcsinh", transcendental.asinh_p, "The inverse hyperbolic sine.")
arccosh = _inexact("arccosh", transcendental.acosh_p, "The inverse hyperbolic cosine.")
arctanh = _inexact("arctanh", transcendental.atanh_p, "The inverse hyperbolic tangent.")


def _hypot(x: Value, y: Value) -> Value:
    if x.dtype in dtypes.COMPLEXES:
        raise ValueError(explain("hypot is for real numbers.", "Take magnitudes first."))
    return _radius(x, y)


@custom_jvp
def _radius(x: Value, y: Value) -> Value:
    x, y = abs(x), abs(y)
    large, small = elementwise.max(x, y), elementwise.min(x, y)
    length = large * sqrt(1 + elementwise.square(small / select(eq(large, 0), 1, large)))
    return select((x == math.inf) | (y == math.inf), math.inf, strong(length))


@functools.partial(_radius.defjvp, symbolic_zeros=True)
def _radius_jvp(primals: Any, tangents: Any) -> tuple[Value, Value]:
    """At the origin the operands share the derivative, as they do in `maximum`."""
    radius = _radius(*primals)
    is_zero = radius == 0

    def slope(x: Value) -> Value:
        cosine = select(abs(x) == math.inf, elementwise.sign(x), x / select(is_zero, 1, radius))
        return select(is_zero, 0.5, cosine) + elementwise.no_derivative(x, is_zero)

    terms = [t * slope(x) for x, t in zip(primals, tangents) if type(t) is not SymbolicZero]
    return radius, functools.reduce(elementwise.add, terms)


def _logaddexp2(x: Value, y: Value) -> Value:
    larger = elementwise.stop_gradient(elementwise.max(real(x), real(y)))
    shift = select(elementwise.is_finite(larger), larger, 0)
    rest = transcendental.logaddexp((x - shift) * _LN2, (y - shift) * _LN2) / _LN2
    return shift + rest if x.dtype in dtypes.COMPLEXES else strong(shift) + rest


def _logarithm(base: int, x: Value) -> Value:
    """The exponent is taken out first, so that a power of the base gives a whole number."""
    if x.dtype in dtypes.COMPLEXES:
        return strong(log(x) / math.log(base))
    wide = strong(x, dtypes.float32 if x.dtype.itemsize < 4 else None)
    info, integer = np.finfo(wide.dtype), np.dtype(f"i{wide.dtype.itemsize}")
    root_half = int(np.array(math.sqrt(0.5), wide.dtype).view(integer))
    bits = bitcast(abs(elementwise.stop_gradient(wide)), integer)
    exponent = ((bits - root_half) >> info.nmant).clip(info.minexp, -info.minexp)
    factor = bitcast((info.maxexp - 1 - exponent) << info.nmant, wide.dtype)
    rest, twos = log(wide * factor) * (1 / math.log(base)), strong(exponent, wide.dtype)
    if base == 2:
        return strong(rest + twos, x.dtype)
    return strong(rest + twos * _LOG10_2_TAIL + twos * _LOG10_2_HEAD, x.dtype)


# The head is so short that its product with an exponent is exact.
_LOG10_2_HEAD, _LOG10_2_TAIL = 1233 / 4096, 4.605038981195214e-06
_LN2 = math.log(2)

log2 = one_operand("log2", lambda x: _logarithm(2, x), TO_INEXACT, "The logarithm to base 2.")
log10 = one_operand("log10", lambda x: _logarithm(10, x), TO_INEXACT, "The logarithm to base 10.")
deg2rad = one_operand(
    "deg2rad", lambda x: strong(x * (math.pi / 180)), TO_INEXACT, "Degrees as radians."
)
rad2deg = one_operand(
    "rad2deg", lambda x: strong(x * (180 / math.pi)), TO_INEXACT, "Radians as degrees."
)
arctan2 = two_operands("arctan2", transcendental.atan2, TO_INEXACT, "The angle of `(x2, x1)`.")
hypot = two_operands("hypot", _hypot, TO_INEXACT, "`sqrt(x1**2 + x2**2)`, without overflow.")
logaddexp = two_operands(
    "logaddexp", transcendental.logaddexp, TO_INEXACT, "`log(exp(x1) + exp(x2))`."
)
logaddexp2 = two_operands("logaddexp2", _logaddexp2, TO_INEXACT, "`log2(2**x1 + 2**x2)`.")


def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The argument of a complex number."""
    z = as_array("angle", z)
    z = strong(z, dtypes.canonicalize(float)) if z.dtype in TO_INEXACT else z
    radians = arctan2(imag(z), real(z))
    return rad2deg(radians) if deg else radians


def sinc(x: ArrayLike, /) -> Array:
    """`sin(pi x) / (pi x)`."""
    angle = strong(lifted("sinc", x, TO_INEXACT)) * math.pi
    # Near 0 the quotient's derivative cancels, and the Taylor series' does not.
    near = abs(angle) < 1
    small, large = select(near, angle, 0), select(near, 1, angle)
    series, squared = 1, small * small
    for k in range(10, 0, -1):
        series = 1 - series * squared * (1 / (2 * k * (2 * k + 1)))
    return select(near, series, sin(large) / large)
