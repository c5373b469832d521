"""The error function, and its relatives on the real line and in the complex plane."""

from __future__ import annotations

import functools
import math

import numpy as np

import spile.numpy as jnp
from spile import lax
from spile._arrays._operands import promote_inexact
from spile._impl.api.differentiation.derivatives import jvp
from spile._impl.api.differentiation.slopes import with_slopes
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.trace.core import Value, to_array
from spile._native import Array
from spile.lax import _single, _special
from spile.lax._series import in_double
from spile.lax._single import unless_single
from spile.lax._stirling import polynomial
from spile.scipy.special._common import Function, promoting

_ROOT_PI, _ROOT_HALF = math.sqrt(math.pi), math.sqrt(0.5)


@promoting
def erf(x: Value) -> Array:
    """The error function."""
    return lax.erf(x)


@promoting
def erfc(x: Value) -> Array:
    """`1 - erf(x)`, accurate for large `x`."""
    return lax.erfc(x)


@promoting
def erfinv(x: Value) -> Array:
    """The inverse of the error function."""
    return lax.erf_inv(x)


def _far_erfcx(x: Value, skipped: int = 0) -> Value:
    """The asymptotic series of `sqrt(pi) x erfcx(x)`, for `x` above 8, without its first terms."""
    terms = [math.prod(range(1, 2 * k, 2)) / (-2) ** k * (k >= skipped) for k in range(18)]
    return polynomial(terms, 1 / (x * x))


def _slope_in_single(single: Function) -> Function:
    """`unless_single` for a first derivative. Further ones come from the decorated function."""

    def decorate(double: Function) -> Function:
        further = lambda y, x: jvp(double, (x,), (jnp.ones_like(x),))[1]
        return with_slopes(further)(unless_single(single)(double))

    return decorate


@_slope_in_single(_single.erfcx_slope)
@in_double
def _erfcx_slope(x: Value) -> Value:
    far = _far_erfcx(jnp.maximum(x, 8), skipped=1) / _ROOT_PI
    return 2 * jnp.where(x > 8, far, x * erfcx(x) - 1 / _ROOT_PI)


@with_slopes(lambda y, x: _erfcx_slope(x))
@unless_single(_single.erfcx)
@in_double
def _real_erfcx(x: Value) -> Value:
    return jnp.where(x > 8, _far_erfcx(x) / x / _ROOT_PI, jnp.exp(x * x) * lax.erfc(x))


@promoting
def erfcx(x: Value) -> Array:
    """`exp(x**2) * erfc(x)`, which stays in range for large `x`."""
    return wofz(1j * x) if x.dtype in dtypes.COMPLEXES else _real_erfcx(x)


@promoting
def ndtr(x: Value) -> Array:
    """The standard normal distribution function."""
    return _special.ndtr(x)


def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """`log(ndtr(x))`, accurate in both tails whatever `series_order` is."""
    return _log_ndtr(*promote_inexact("log_ndtr", x))


def _log_ndtr_slope(y: Value, x: Value) -> Value:
    return _density_over_distribution(x)


@with_slopes(_log_ndtr_slope)
@unless_single(_single.log_ndtr)
@in_double
def _log_ndtr(x: Value) -> Value:
    return jnp.where(x > 0, jnp.log1p(-ndtr(-x)), jnp.log(erfcx(x * -_ROOT_HALF) / 2) - x * x / 2)


@_slope_in_single(_single.log_ndtr_slope)
@in_double
def _density_over_distribution(x: Value) -> Value:
    return jnp.where(x >= 37, 0, math.sqrt(2 / math.pi) / erfcx(jnp.minimum(x, 37) * -_ROOT_HALF))


@promoting
@with_slopes(lambda y, p: math.sqrt(math.tau) * jnp.exp(y * y / 2))
@unless_single(_single.ndtri)
@in_double
def ndtri(p: Value) -> Array:
    """The inverse of `ndtr`."""
    tail = jnp.minimum(p, 1 - p)
    # Far out, `2 p - 1` has lost the digits of p. There Newton's method refines an estimate.
    target = jnp.log(tail)
    x = -jnp.sqrt(-2 * target - jnp.log(-2 * math.tau * target))
    for _ in range(3):
        scaled = erfcx(x * -_ROOT_HALF)
        x -= (jnp.log(scaled / 2) - x * x / 2 - target) * scaled * math.sqrt(math.pi / 2)
    is_far = (tail < 0.005) & (tail > 0)
    return jnp.where(is_far, jnp.where(p < 0.5, x, -x), lax.erf_inv(2 * p - 1) / _ROOT_HALF)


@functools.cache
def _weideman_series(count: int = 44) -> tuple[float, list[float]]:
    """A scale L, and the Fourier coefficients of `exp(-t²) (L² + t²)` at `t = L tan(angle / 2)`."""
    scale = math.sqrt(count * _ROOT_HALF)
    angles = np.arange(1 - 2 * count, 2 * count) * math.pi / (2 * count)
    t = scale * np.tan(angles / 2)
    samples = np.exp(-t * t) * (scale**2 + t * t) / (4 * count)
    return scale, [float(samples @ np.cos(k * angles)) for k in range(1, count + 1)]


def wofz(z: ArrayLike) -> Array:
    """Faddeeva's function, `exp(-z**2) * erfc(-1j * z)`."""
    (z,) = promote_inexact("wofz", z)
    return _wofz(z.astype(np.result_type(z.dtype, dtypes.complex64)))


@with_slopes(lambda w, z: 2j / _ROOT_PI - 2 * z * w)
@in_double
def _wofz(z: Value) -> Value:
    scale, coefficients = _weideman_series()
    turned = 1j * jnp.where(z.imag < 0, -z, z)
    inverse = 1 / (scale - turned)
    upper = (
        2 * polynomial(coefficients, (scale + turned) * inverse) * inverse + 1 / _ROOT_PI
    ) * inverse
    upper = jnp.where(jnp.isinf(z), 0, upper)
    return jnp.where(z.imag < 0, 2 * jnp.exp(-z * z) - upper, upper)


@promoting
@with_slopes(lambda y, x: 1 - 2 * x * y)
@unless_single(_single.dawsn)
@in_double
def dawsn(x: Value) -> Array:
    """Dawson's integral: `exp(-x**2)` times the integral of `exp(t**2)` from 0 to `x`."""
    near = x * polynomial([(-2) ** k / math.prod(range(1, 2 * k + 2, 2)) for k in range(20)], x * x)
    return jnp.where(abs(x) < 1, near, _ROOT_PI / 2 * wofz(x).imag)


@promoting
@with_slopes(lambda y, x: (jnp.sin(math.pi / 2 * x * x), jnp.cos(math.pi / 2 * x * x)))
@unless_single(_single.fresnel)
@in_double
def fresnel(x: Value) -> tuple[Array, Array]:
    """The integrals of the sine and of the cosine of `pi t**2 / 2`, from 0 to `x`."""
    sign = jnp.where(x.real < 0, -1, 1)
    z, phase = sign * x, math.pi / 2 * x * x
    series = [1 / (math.factorial(k) * (2 * k + 1)) for k in range(24)]

    def integral(i: complex) -> Value:  # Of exp(i pi t² / 2), for either root of -1.
        far = 1 - jnp.exp(i * phase) * wofz(1j * (1 - i) * _ROOT_PI / 2 * z)
        far = (1 + i) / 2 * jnp.where(jnp.isinf(z), 1, far)
        return sign * jnp.where(abs(z) < 1, z * polynomial(series, i * phase), far)

    forward = integral(1j)
    if x.dtype not in dtypes.COMPLEXES:
        return forward.imag, forward.real
    backward = integral(-1j)
    return (forward - backward) / 2j, (forward + backward) / 2


@promoting
@with_slopes(
    lambda y, h, a: -jnp.exp(-h * h / 2) * lax.erf(a * h * _ROOT_HALF) / math.sqrt(4 * math.tau),
    lambda y, h, a: jnp.exp(-h * h * (1 + a * a) / 2) / (math.tau * (1 + a * a)),
)
def owens_t(h: Value, a: Value) -> Array:
    """Owen's T: the probability that normal variables have `x > h` and `0 < y < a x`."""
    return _owens_t(h, a, count=22 if h.dtype == dtypes.float64 else 14)


@in_double
def _owens_t(h: Value, a: Value, count: int) -> Value:
    h, slope = abs(h), abs(a)
    is_steep, other = slope > 1, jnp.where(h == 0, 0, slope * h)
    height, width = jnp.where(is_steep, other, h), jnp.where(is_steep, 1 / slope, slope)
    width = jnp.minimum(width, 9 / height)  # Beyond that, the integrand is too small to count.
    # The integrand is even, so half of Gauss and Legendre's nodes serve for twice the interval.
    rule = np.polynomial.legendre.leggauss(2 * count)
    nodes, weights = (to_array(x[count:].reshape(-1, *[1] * h.ndim)) for x in rule)
    reach = jnp.where(width == 0, 0, width * height)
    integrand = jnp.exp(-0.5 * jnp.square(reach * nodes)) / (1 + jnp.square(width * nodes))
    integral = width * (integrand * weights).sum(0) * jnp.exp(-0.5 * height * height) / math.tau
    p, q = ndtr(-h), ndtr(-other)
    return jnp.sign(a) * jnp.where(is_steep, (p + q) / 2 - p * q - integral, integral)
