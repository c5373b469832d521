"""Roots, exponentials, trigonometry and the error function.

Derivatives are written so that they keep their relative accuracy in the tails.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

import ml_dtypes
import numpy as np

from spile._impl.base.array_types import ArrayLike
from spile._impl.base.dtypes import COMPLEXES, FLOATS, INEXACT, INTEGERS
from spile._impl.base.faults import NON_FINITE
from spile._impl.ir.avals import get_aval
from spile._impl.ops.bitwise import bitwise_and
from spile._impl.ops.compare import eq, lt, select
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.elementwise import (
    abs,
    add,
    clamp,
    complex,
    div,
    imag,
    lost_tangent,
    max,
    min,
    mul,
    neg,
    no_derivative,
    real,
    stop_gradient,
    sub,
)
from spile._impl.ops.pointwise import Unary, adapt, binary, named, pointwise, unary
from spile._impl.trace.core import Primitive, Value
from spile._native import Array


def _special(name: str) -> Callable[[np.ndarray], np.ndarray]:
    def reference(x: np.ndarray) -> np.ndarray:
        import scipy.special  # Slow to import, and rarely needed.

        return getattr(scipy.special, name)(x)

    return _in_single(reference)


def _in_single(reference: Callable[..., Any]) -> Callable[[np.ndarray], np.ndarray]:
    """Compute 16-bit floats in 32 bits, and round once."""
    return lambda x: reference(x if x.itemsize > 2 else x.astype("f4")).astype(x.dtype, copy=False)


def _log1p(x: np.ndarray) -> np.ndarray:
    if x.dtype not in COMPLEXES:
        return np.log1p(x)
    # NumPy forms 1 + x for complex numbers, which loses the real part of small ones.
    near_zero = np.log1p(x.real * (2 + x.real) + x.imag**2) / 2 + 1j * np.angle(1 + x)
    return np.where(np.abs(x) < 0.5, near_zero, np.log(1 + x)).astype(x.dtype)


def _power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype in FLOATS and y.size == 1 and y == 0.5:
        # NumPy would take a square root, which differs at -0 and at minus infinity.
        x = np.where(x == -np.inf, -x, x + x.dtype.type(0))
    return np.power(x, y)


def _square(x: Value) -> Value:
    return mul(x, x)


def _one_minus_square(x: Value) -> Value:
    return mul(sub(1, x), add(1, x))


def _is_complex(x: Value) -> bool:
    return get_aval(x).dtype in COMPLEXES


def _shifted(x: Value, amount: float) -> Value:
    """`x + amount`. A complex sum could lose the sign of a zero, which picks the side of a cut."""
    return complex(add(real(x), amount), imag(x)) if _is_complex(x) else add(x, amount)


def _asin_slope(x: Value) -> Value:
    if _is_complex(x):
        return div(1, mul(sqrt(_shifted(neg(x), 1)), sqrt(_shifted(x, 1))))
    return rsqrt(_one_minus_square(x))


def _acosh_partial(t: Value, out: Value, x: Value) -> Value:
    return div(t, mul(sqrt(_shifted(x, -1)), sqrt(_shifted(x, 1))))


def _tanh_partial(t: Value, out: Value, x: Value) -> Value:
    if _is_complex(x):
        return mul(t, _one_minus_square(out))
    decay = exp(mul(-2, abs(x)))
    return mul(t, div(mul(4, decay), _square(add(1, decay))))


def _scale(magnitude: Value, least: float | None = None) -> Value:
    """A constant near `magnitude`, to divide by so that squares stay in range."""
    limits = ml_dtypes.finfo(get_aval(magnitude).dtype)
    return clamp(least or float(limits.tiny), stop_gradient(magnitude), float(limits.max))


def _asinh_partial(t: Value, out: Value, x: Value) -> Value:
    if _is_complex(x):
        return mul(t, _asin_slope(complex(neg(imag(x)), real(x))))
    scale = _scale(abs(x), least=1)
    inverse = div(1, scale)
    return mul(t, mul(inverse, rsqrt(add(_square(div(x, scale)), _square(inverse)))))


def _over_squared_radius(numerator: Value, x: Value, y: Value) -> Value:
    scale = _scale(max(abs(x), abs(y)))
    radius = add(_square(div(x, scale)), _square(div(y, scale)))
    return div(div(div(numerator, scale), radius), scale)


def _pow_base_partial(t: Value, out: Value, x: Value, y: Value) -> Value:
    base = select(bitwise_and(eq(x, 0), eq(y, 0)), 1, x)  # x ** 0 is flat at 0 too.
    return mul(t, mul(y, pow_p.bind(base, sub(y, 1))))


def _pow_exponent_partial(t: Value, out: Value, x: Value, y: Value) -> Value:
    is_zero = eq(x, 0)
    # At 0, x log(x) is infinitely steep, and 0 ** y jumps.
    steep = no_derivative(x, bitwise_and(is_zero, eq(y, 1)))
    jump = lost_tangent(t, bitwise_and(is_zero, eq(y, 0)))
    return add(mul(t, add(mul(out, log(select(is_zero, 1, x))), steep)), jump)


def _bell(x: Value) -> Value:
    return mul(2 / math.sqrt(math.pi), exp(neg(_square(x))))


sqrt_p = pointwise(
    "sqrt", INEXACT, np.sqrt, lambda t, y, x: mul(t, div(0.5, y)), passes_on=NON_FINITE
)
cbrt_p = pointwise("cbrt", FLOATS, np.cbrt, lambda t, y, x: mul(t, div(1 / 3, _square(y))))
exp_p = pointwise("exp", INEXACT, np.exp, lambda t, y, x: mul(t, y), passes_on=("nan",))
exp2_p = pointwise("exp2", INEXACT, np.exp2, lambda t, y, x: mul(t, mul(math.log(2), y)))
expm1_p = pointwise(
    "expm1",
    INEXACT,
    np.expm1,
    lambda t, y, x: mul(t, exp(x)),
    passes_on=("nan",),
)
log_p = pointwise("log", INEXACT, np.log, lambda t, y, x: div(t, x), passes_on=NON_FINITE)
log1p_p = pointwise(
    "log1p",
    INEXACT,
    _log1p,
    lambda t, y, x: div(t, add(x, 1)),
    passes_on=("nan",),
)
sin_p = pointwise("sin", INEXACT, np.sin, lambda t, y, x: mul(t, cos(x)), passes_on=NON_FINITE)
cos_p = pointwise(
    "cos",
    INEXACT,
    np.cos,
    lambda t, y, x: mul(t, neg(sin(x))),
    passes_on=NON_FINITE,
)
tan_p = pointwise("tan", INEXACT, np.tan, lambda t, y, x: mul(t, add(1, _square(y))))
asin_p = pointwise("asin", INEXACT, np.arcsin, lambda t, y, x: mul(t, _asin_slope(x)))
acos_p = pointwise("acos", INEXACT, np.arccos, lambda t, y, x: mul(t, neg(_asin_slope(x))))
atan_p = pointwise("atan", INEXACT, np.arctan, lambda t, y, x: div(t, add(1, _square(x))))
sinh_p = pointwise("sinh", INEXACT, np.sinh, lambda t, y, x: mul(t, cosh(x)))
cosh_p = pointwise("cosh", INEXACT, np.cosh, lambda t, y, x: mul(t, sinh(x)))
tanh_p = pointwise("tanh", INEXACT, np.tanh, _tanh_partial, passes_on=("nan",))
asinh_p = pointwise("asinh", INEXACT, np.arcsinh, _asinh_partial)
acosh_p = pointwise("acosh", INEXACT, np.arccosh, _acosh_partial)
atanh_p = pointwise("atanh", INEXACT, np.arctanh, lambda t, y, x: div(t, _one_minus_square(x)))
erf_p = pointwise(
    "erf",
    FLOATS,
    _special("erf"),
    lambda t, y, x: mul(t, _bell(x)),
    passes_on=("nan",),
)
erfc_p = pointwise("erfc", FLOATS, _special("erfc"), lambda t, y, x: mul(t, neg(_bell(x))))
erf_inv_p = pointwise("erf_inv", FLOATS, _special("erfinv"), lambda t, y, x: div(t, _bell(y)))
pow_p = pointwise(
    "pow",
    INEXACT,
    _power,
    _pow_base_partial,
    _pow_exponent_partial,
    right_identity=1,
)
atan2_p = pointwise(
    "atan2",
    FLOATS,
    np.arctan2,
    lambda t, out, y, x: mul(t, _over_squared_radius(x, x, y)),
    lambda t, out, y, x: mul(t, _over_squared_radius(neg(y), x, y)),
)
rsqrt_p = pointwise(
    "rsqrt",
    INEXACT,
    _in_single(lambda x: 1 / np.sqrt(x)),
    lambda t, y, x: mul(t, mul(-0.5, div(y, x))),
    expand=lambda x: div(1, sqrt(x)),
)


def _expand_logistic(x: Value) -> Value:
    """`x` and `-x` have one exponential, so the value and the derivative share it."""
    if _is_complex(x):
        return div(1, add(1, exp(neg(x))))
    small = exp(neg(abs(x)))
    return div(select(lt(x, 0), small, 1), add(1, small))


logistic_p = pointwise(
    "logistic",
    INEXACT,
    _in_single(lambda x: 1 / (1 + np.exp(-x))),
    lambda t, y, x: mul(t, mul(y, logistic(neg(x)))),
    expand=_expand_logistic,
)


class _WithAccuracy(Protocol):
    def __call__(self, x: ArrayLike, *, accuracy: Any = None) -> Array: ...


def _with_accuracy(declared: Primitive, doc: str) -> _WithAccuracy:
    def function(x: ArrayLike, *, accuracy: Any = None) -> Array:
        return declared.bind(x)

    return named(function, declared.name, f"{doc} Any `accuracy` gets the most accurate version.")


sqrt: _WithAccuracy = _with_accuracy(sqrt_p, "The square root.")
rsqrt: _WithAccuracy = _with_accuracy(rsqrt_p, "`1 / sqrt(x)`.")
cbrt = _with_accuracy(cbrt_p, "The cube root.")
exp: _WithAccuracy = _with_accuracy(exp_p, "`e ** x`.")
exp2 = _with_accuracy(exp2_p, "`2 ** x`.")
expm1 = _with_accuracy(expm1_p, "`exp(x) - 1`, accurate near 0.")
log = _with_accuracy(log_p, "The natural logarithm.")
log1p = _with_accuracy(log1p_p, "`log(1 + x)`, accurate near 0.")
logistic: _WithAccuracy = _with_accuracy(logistic_p, "`1 / (1 + exp(-x))`.")
sin: _WithAccuracy = _with_accuracy(sin_p, "The sine.")
cos: _WithAccuracy = _with_accuracy(cos_p, "The cosine.")
tan = _with_accuracy(tan_p, "The tangent.")
tanh = _with_accuracy(tanh_p, "The hyperbolic tangent.")
asin = unary(asin_p, "The inverse sine.")
acos = unary(acos_p, "The inverse cosine.")
atan = unary(atan_p, "The inverse tangent.")
sinh: Unary = unary(sinh_p, "The hyperbolic sine.")
cosh: Unary = unary(cosh_p, "The hyperbolic cosine.")
asinh = unary(asinh_p, "The inverse hyperbolic sine.")
acosh = unary(acosh_p, "The inverse hyperbolic cosine.")
atanh = unary(atanh_p, "The inverse hyperbolic tangent.")
erf = unary(erf_p, "The error function.")
erfc = unary(erfc_p, "`1 - erf(x)`, accurate for large `x`.")
erf_inv = unary(erf_inv_p, "The inverse of the error function.")


def pow(x: ArrayLike, y: ArrayLike) -> Array:
    """Elementwise `x ** y`, for an inexact `x`. `y` has the same dtype, or is an integer."""
    x, y = adapt(x, y), adapt(y, x)
    base = get_aval(x)
    if get_aval(y).dtype in INTEGERS and base.dtype in INEXACT:
        y = convert_element_type(y, base.dtype, weak_type=True)
    return pow_p.bind(x, y)


def _difference(x: Value, y: Value) -> Value:
    """Equal infinities have none, and share the derivative."""
    return select(bitwise_and(eq(x, y), eq(abs(x), math.inf)), 0, sub(x, y))


def _expand_logaddexp(x: Value, y: Value) -> Value:
    if not _is_complex(x):  # Its exponential is the one that the derivatives need.
        return add(max(x, y), log1p(exp(neg(abs(_difference(x, y))))))
    gap = select(eq(x, y), 0, sub(min(x, y), max(x, y)))
    total = add(max(x, y), log1p(exp(gap)))
    return complex(real(total), atan2(sin(imag(total)), cos(imag(total))))


def _logaddexp(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype not in COMPLEXES:
        return np.logaddexp(x, y)
    larger = np.maximum(x.real, y.real)
    return larger + np.log(np.exp(x - larger) + np.exp(y - larger))


logaddexp_p = pointwise(
    "logaddexp",
    INEXACT,
    _logaddexp,
    lambda t, out, x, y: mul(t, logistic(_difference(x, y))),
    lambda t, out, x, y: mul(t, logistic(neg(_difference(x, y)))),
    expand=_expand_logaddexp,
)
logaddexp = binary(logaddexp_p, "`log(exp(x) + exp(y))`, without overflow.")


def atan2(x: ArrayLike, y: ArrayLike) -> Array:
    """The angle of the point whose ordinate is `x` and abscissa is `y`."""
    y = adapt(y, x)
    x = adapt(x, y)
    if not (_is_complex(x) and _is_complex(y)):
        return atan2_p.bind(x, y)
    scale = convert_element_type(_scale(max(abs(x), abs(y))), get_aval(x).dtype, True)
    x, y = div(x, scale), div(y, scale)
    return mul(-1j, log(div(add(y, mul(1j, x)), sqrt(add(_square(x), _square(y))))))
