"""Special functions as series and continued fractions, summed in double precision."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from spile import _arrays as jnp
from spile import lax
from spile._impl.api.differentiation.derivatives import jvp
from spile._impl.api.vmap import vmap
from spile._impl.base import config, dtypes
from spile._impl.base.pytrees.leaves import tree_map
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.elementwise import no_derivative
from spile._impl.trace.core import Value, to_array
from spile.lax import _saddle_point, _single, _special
from spile.lax._stirling import even_bernoulli, polynomial, stirling_remainder

NEGLIGIBLE = 2.0**-56
_MOST_STEPS = 10_000_000
_SHIFT = 10  # From here on, Stirling's series is as accurate as a double.


def in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run on operands of one inexact dtype in double precision, and round the results once."""

    @functools.wraps(function)
    def widened(*args: Value, **options: Any) -> Any:
        arrays = [to_array(x) for x in args]
        real, weak = dtypes.real_dtype(arrays[0].dtype), all(x.aval.weak_type for x in arrays)
        whole = dtypes.complex128 if real == dtypes.float64 else dtypes.complex64
        with config.enable_x64():
            wide = [x.astype(complex if x.dtype in dtypes.COMPLEXES else float) for x in arrays]
            results = function(*jnp.broadcast_arrays(*wide), **options)
        return tree_map(
            lambda x: convert_element_type(x, whole if x.dtype in dtypes.COMPLEXES else real, weak),
            results,
        )

    return widened


def one_by_one(function: Callable[..., Any]) -> Callable[..., Any]:
    """Apply a function of scalars to arrays of one shape. Each loops as long as it needs."""

    @functools.wraps(function)
    def mapped(*args: Value) -> Any:
        if not args[0].ndim:
            return function(*args)
        results = vmap(function)(*[x.ravel() for x in args])
        return tree_map(lambda x: x.reshape(args[0].shape), results)

    return mapped


def sum_of_terms(
    ratio: Callable[[Value], Value], first: Value, bound: Callable[[Value], Value] | None = None
) -> Value:
    """Sums until the terms no longer count. Term k is the one before it times `ratio(k)`.

    Terms may vanish where their derivatives do not. Then it is the terms with the ratio `bound(k)`
    that decide when to stop.
    """

    def add_term(state: Any) -> Any:
        k, term, guide, total = state
        term *= ratio(k)
        return k + 1, term, bound and guide * lax.stop_gradient(bound(k)), total + term

    def goes_on(state: Any) -> Value:
        k, term, guide, total = state
        counts = abs(guide if bound else term) > NEGLIGIBLE * abs(total)
        return (counts & jnp.isfinite(guide) if bound else counts) & (k < _MOST_STEPS)

    start = jnp.ones_like(first.real), first, bound and lax.stop_gradient(first), first
    count, *_, total = lax.while_loop(goes_on, add_term, start)
    return jnp.where(count < _MOST_STEPS, total, math.nan)


def continued_fraction(level: Callable[[Value, Value], Value], depth: Value, like: Value) -> Value:
    """`level(1, level(2, ... level(depth, 0)))`.

    The depth is fixed beforehand, because a fraction may end early where its derivative does not.
    """
    start = jnp.floor(jnp.where(depth < _MOST_STEPS, depth, 0)), jnp.zeros_like(like)
    value = lax.while_loop(lambda s: s[0] >= 1, lambda s: (s[0] - 1, level(*s)), start)[1]
    return jnp.where(depth < _MOST_STEPS, value, math.nan)


def is_pole(x: Value) -> Value:
    return (x <= 0) & (x == jnp.floor(x))


def exprel(x: Value) -> Value:
    """`expm1(x) / x`, whose derivatives near 0 come from its series."""
    is_small = abs(x) < 0.1
    series = polynomial([1 / math.factorial(k + 1) for k in range(12)], jnp.where(is_small, x, 0))
    return jnp.where(is_small, series, jnp.expm1(x) / jnp.where(is_small, 1, x))


def with_value(value: Value, formula: Value) -> Value:
    """`value`, with the derivatives of a finite `formula` that rounds to nearly the same."""
    return lax.stop_gradient(value) + (formula - lax.stop_gradient(formula))


def gamma_sign(x: Value) -> Value:
    half = jnp.floor(x) / 2
    is_odd = (half - jnp.floor(half)) != 0
    return jnp.where(jnp.signbit(x) & ((x == 0) | is_odd), -1, jnp.ones_like(x))


def reciprocal_gamma(x: Value) -> tuple[Value, Value]:
    """`1 / gamma(x)` as `factor * exp(exponent)`. Both are smooth at the poles too."""
    at_pole = is_pole(x) & (x > -math.inf)
    offset = jnp.where(at_pole, x - jnp.round(x), 0)
    reflected = jnp.where(x % 2 == 1, -1, 1) * offset * jnp.sinc(offset)
    exponent = lax.lgamma(jnp.where(at_pole, 1 - x, x))
    return jnp.where(at_pole, reflected, gamma_sign(x)), jnp.where(at_pole, exponent, -exponent)


def stirling(z: Value) -> Value:
    return (z - 0.5) * (jnp.log(z) - 1) + (math.log(math.tau) - 1) / 2 + stirling_remainder(z)


def lgamma(x: Value) -> Value:
    return _lgamma(x, is_double=x.dtype == dtypes.float64)


@in_double
def _lgamma(x: Value, is_double: bool) -> Value:
    y = abs(x)
    is_small = y < _SHIFT
    rising = functools.reduce(jnp.multiply, [y + k for k in range(_SHIFT)])
    shifted, divisor = stirling(jnp.where(is_small, y + _SHIFT, y)), jnp.where(is_small, rising, 1)
    # By reflection, gamma(-y) = -pi / (y sin(pi y) gamma(y)). One logarithm serves both cases.
    sine = abs(jnp.sin(math.pi * (y - jnp.round(y))))
    value = shifted - jnp.log(jnp.where(x < 0, divisor / y / sine * math.pi, divisor))
    value = jnp.where(x < 0, -value, value)
    if is_double:  # The difference above cancels, so small arguments step down to the series at 2.
        nearest = jnp.round(x)
        t = x - nearest
        factors = [jnp.where(k < nearest, t + k, 1) for k in range(2, _SHIFT)]
        steps = jnp.log(functools.reduce(jnp.multiply, factors, jnp.where(x < 1.5, x, 1)))
        taylor = t * polynomial(_lgamma_at_two(), t) + jnp.where(x < 1.5, -steps, steps)
        value = jnp.where((x > 0.5) & (x < _SHIFT), taylor, value)
    return jnp.where(is_pole(x) | jnp.isinf(x), math.inf, jnp.where((x == 1) | (x == 2), 0, value))


@functools.cache
def _lgamma_at_two() -> list[float]:
    zeta_from_two = lambda s: sum(k**-s for k in range(2, 50)) + _zeta_tail(s, 50)
    return [1 - jnp.euler_gamma, *[(-1) ** s * zeta_from_two(s) / s for s in range(2, 28)]]


@in_double
def digamma(x: Value) -> Value:
    y = jnp.where(x < 0, 1 - x, x)
    rising: Value = y
    derivative: Value = 1.0
    for k in range(1, _SHIFT):
        rising, derivative = rising * (y + k), derivative * (y + k) + rising
    z = jnp.where(y < _SHIFT, y + _SHIFT, y)
    inverse = 1 / z
    series = polynomial([0, *even_bernoulli(lambda n: n, 7)], inverse * inverse)
    value = jnp.log(z) - inverse / 2 - series - jnp.where(y < _SHIFT, derivative / rising, 0)
    value -= jnp.where(x < 0, math.pi / jnp.tan(math.pi * (x - jnp.round(x))), 0)
    return jnp.where(is_pole(x), math.nan, value)


def _zeta_tail(s: Any, start: Any) -> Any:
    """Euler and Maclaurin's sum of `k ** -s` from `start`, which should exceed `s + 10`."""
    total, factor = start / (s - 1) + 0.5, s / start
    for k, coefficient in enumerate(even_bernoulli(math.factorial, 10)):
        total += coefficient * factor
        factor *= (s + 2 * k + 1) * (s + 2 * k + 2) / (start * start)
    return total * start**-s


@in_double
@one_by_one
def zeta(s: Value, q: Value) -> Value:
    def goes_on(state: Any) -> Value:
        k, term, total = state
        return (k < s + _SHIFT) & ((k < 2) | (term > NEGLIGIBLE * abs(total))) & (q > -_MOST_STEPS)

    def add_term(state: Any) -> Any:
        k, _, total = state
        return k + 1, k**-s, total + k**-s

    rest, _, total = lax.while_loop(goes_on, add_term, (q, jnp.ones_like(q), jnp.zeros_like(q)))
    value = jnp.where(q == math.inf, 0, total + _zeta_tail(s, rest))
    value = jnp.where(rest < s + _SHIFT, jnp.where(rest < 2, math.nan, total), value)
    return jnp.where(s >= 1, jnp.where((s == 1) | is_pole(q), math.inf, value), math.nan)


@in_double
def polygamma(n: Value, x: Value) -> Value:
    value = (2 * (n % 2) - 1) * jnp.exp(lgamma(n + 1)) * zeta(n + 1, x)
    return jnp.where((n < 0) | (n % 1 != 0), math.nan, jnp.where(n == 0, digamma(x), value))


def _split_power(x: Value, exponent: Value) -> tuple[Value, Value]:
    """`x ** exponent` as `factor * exp(logarithm)`, so that the derivatives hold at 0 too."""
    factor = jnp.where(x == 0, x, 1) ** exponent
    return factor, exponent * jnp.log(jnp.where(x == 0, 1, x))


@in_double
def gamma_density(a: Value, x: Value) -> Value:
    power, logarithm = _split_power(jnp.where(x == math.inf, 1, x), a - 1)
    factor, exponent = reciprocal_gamma(a)
    return power * factor * jnp.exp(logarithm - x + exponent)


def _uses_upper_tail(a: Value, x: Value) -> Value:
    return x > jnp.maximum(a + 1, 2)


@one_by_one
def _gamma_tail(a: Value, x: Value) -> Value:
    """The tail that `_uses_upper_tail` chooses, over `x ** a exp(-x) / gamma(a + 1)`."""
    upper = _uses_upper_tail(a, x)
    lower_tail = sum_of_terms(lambda k: jnp.where(upper, 0, x) / (a + k), jnp.ones_like(a))
    depth = jnp.where(upper, 60 + 3 * jnp.sqrt(a), 0)
    excess = jnp.where(upper, x - a, 1)
    rest = continued_fraction(
        lambda k, deeper: k * (a - k) / (excess + 2 * k + 1 + deeper), depth, x
    )
    return jnp.where(upper, a / (excess + 1 + rest), lower_tail)


def _gamma_probability(a: Value, x: Value, above: bool) -> Value:
    is_empty = (x == 0) | (x == math.inf) | (a == math.inf)
    shape, point = jnp.where(is_empty, 1, a), jnp.where(is_empty, 1, x)
    weight = jnp.exp(_saddle_point.log_gamma_density(point, shape + 1, dtypes.float64))
    tail = jnp.where(is_empty, 0, weight * _gamma_tail(shape, point))
    upper = jnp.where(is_empty, x > a, _uses_upper_tail(a, x))
    # Rounding can take a tail past 1, or leave it short of the 1 that a shape of 0 has.
    tail = with_value(jnp.where((tail > 1) | (a == 0) & ~upper, 1, tail), tail)
    is_valid = (a >= 0) & (x >= 0) & ~(is_empty & (a == x))
    return jnp.where(is_valid, jnp.where(upper == above, tail, 1 - tail), math.nan)


igamma = in_double(functools.partial(_gamma_probability, above=False))
igammac = in_double(functools.partial(_gamma_probability, above=True))


@in_double
def gamma_quantile_slope(a: Value, x: Value) -> Value:
    tail, change = jvp(lambda a: _gamma_tail(a, x), [a], [jnp.ones_like(a)])
    value = x / a * (tail * (jnp.log(x) - digamma(a + 1)) + change)
    return jnp.where(x == 0, 0, jnp.where(_uses_upper_tail(a, x), value, -value))


@in_double
def log_beta(a: Value, b: Value) -> Value:
    small, large = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    # Of two huge logarithms only the difference is wanted, and Stirling's series gives that.
    is_far = (large > _SHIFT) & (small > 0) & (large < math.inf)
    s, z = jnp.where(is_far, small, 1), jnp.where(is_far, large, _SHIFT)
    remainders = stirling_remainder(z) - stirling_remainder(z + s)
    far = remainders - (z + s - 0.5) * jnp.log1p(s / z) + s * (1 - jnp.log(z))
    near = lax.lgamma(large) - lax.lgamma(small + large)
    return lax.lgamma(small) + jnp.where(is_far, far, near)


@in_double
def beta_density(a: Value, b: Value, x: Value) -> Value:
    (left, log_left), (right, log_right) = _split_power(x, a - 1), _split_power(1 - x, b - 1)
    return left * right * jnp.exp(log_left + log_right - log_beta(a, b))


@in_double
@one_by_one
def betainc(a: Value, b: Value, x: Value) -> Value:
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ((a != b) | (a > 0) & (a < math.inf))
    all_above, all_below = (b == 0) | (a == math.inf), (a == 0) | (b == math.inf)
    is_trivial = (x == 0) | (x == 1) | all_above | all_below
    trivial = jnp.where((x == 1) | all_below & (x > 0), 1.0, 0.0)
    is_inside = (x > 0) & (x < 1)
    trivial += no_derivative(a, (a == 0) & is_inside) + no_derivative(b, (b == 0) & is_inside)
    a, b, x = (jnp.where(is_trivial, 0.5, value) for value in (a, b, x))
    log_density = _saddle_point.log_beta_density(x, 1 - x, a, b, dtypes.float64)
    weight = jnp.exp(log_density + jnp.log(x * (1 - x)))
    mirror = x > (a + 1) / (a + b + 2)  # The fraction converges quickly only below the mean.
    p, q, y = jnp.where(mirror, b, a), jnp.where(mirror, a, b), jnp.where(mirror, 1 - x, x)

    def level(m: Value, deeper: Value) -> Value:
        odd = -(p + m - 1) * (p + q + m - 1) * y / ((p + 2 * m - 2) * (p + 2 * m - 1))
        even = m * (q - m) * y / ((p + 2 * m - 1) * (p + 2 * m))
        return odd / (1 + even / (1 + deeper))

    # A level gains a factor of about exp(4 * sqrt(1 - y)), and 1 - y is above 1 / (a + b + 2).
    depth = jnp.minimum(10 * jnp.sqrt(a + b + 2), 90) + 2 * jnp.sqrt(jnp.minimum(a, b))
    tail = weight / p / (1 + continued_fraction(level, depth, x))
    value = jnp.where(is_trivial, trivial, jnp.where(mirror, 1 - tail, tail))
    return jnp.where(is_valid, value, math.nan)


def _bessel_series(x: Value, order: int, count: int) -> Value:
    """The modified Bessel function over `(x / 2) ** order`."""
    terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(count)]
    return polynomial(terms, x * x / 4)


def _scaled_bessel(x: Value, order: int) -> Value:
    size = abs(x)
    near = _bessel_series(x, order, 36) * (size / 2) ** order * jnp.exp(-size)
    asymptotic = [1.0]
    for k in range(1, 24):
        asymptotic.append(asymptotic[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    far = polynomial(asymptotic, 1 / size) / jnp.sqrt(size) / math.sqrt(math.tau)
    return jnp.where(size < 20, near, far)


@_single.unless_single(_single.i0e)
@in_double
def bessel_i0e(x: Value) -> Value:
    return _scaled_bessel(x, 0)


@_single.unless_single(_single.i1e)
@in_double
def bessel_i1e(x: Value) -> Value:
    return jnp.sign(x) * _scaled_bessel(x, 1)


def bessel_i1e_over(x: Value, i1e: Value) -> Value:
    """`i1e / x`. Near 0 the derivatives of the quotient cancel, and those of the series do not."""
    is_near = abs(x) < 1
    small = jnp.where(is_near, x, 0)
    near = _bessel_series(small, 1, 10) * jnp.exp(-abs(small)) / 2
    return jnp.where(is_near, near, i1e / jnp.where(is_near, 1, x))


_SERIES = {"zeta": zeta, "igamma": igamma, "igammac": igammac, "betainc": betainc}


def slope(name: str, position: int, *args: Value) -> Value:
    """The partial derivative of one of the functions above."""
    vary = lambda x: _SERIES[name](*args[:position], x, *args[position + 1 :])
    change = jvp(vary, [args[position]], [jnp.ones_like(args[position])])[1]
    if name == "zeta":
        return change
    # At an end of the support the series is not used, so it cannot follow a density above 0 there.
    *shapes, x = args
    ends = [(x == end) & (shape <= 1) for end, shape in enumerate(shapes)]
    return change + no_derivative(x, functools.reduce(jnp.logical_or, ends))


ndtr = _single.unless_single(_single.ndtr)(_special.ndtr_by_erfc)
