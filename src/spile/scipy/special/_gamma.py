"""The gamma function and its relatives."""

from __future__ import annotations

import math

import numpy as np

import spile.numpy as jnp
from spile import lax
from spile._arrays._operands import as_array, promote_inexact
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import static_size
from spile._impl.ops.elementwise import no_derivative
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax import _series, _stirling
from spile.lax._series import in_double, is_pole
from spile.scipy.special._common import promoting, require_real


@promoting
def gammaln(x: Value) -> Array:
    """The logarithm of the magnitude of the gamma function."""
    return lax.lgamma(x)


@promoting
def gammasgn(x: Value) -> Array:
    """The sign of the gamma function, which is NaN at the negative integers."""
    require_real("gammasgn", x)
    return jnp.where(jnp.isnan(x) | is_pole(x) & (x != 0), math.nan, _series.gamma_sign(x))


@promoting
@in_double
def gamma(x: Value) -> Array:
    """The gamma function, of a real or a complex number."""
    if x.dtype in dtypes.COMPLEXES:
        return jnp.exp(loggamma(x))
    return gammasgn(x) * jnp.exp(lax.lgamma(x))


@promoting
@in_double
def loggamma(x: Value) -> Array:
    """The logarithm of gamma, continued from the positive reals. NaN for a negative real dtype."""
    if x.dtype not in dtypes.COMPLEXES:
        return jnp.where(x < 0, math.nan, lax.lgamma(x))
    is_left = x.real < 0
    z = jnp.where(is_left, 1 - x, x)
    right = _series.stirling(z + 10) - sum(jnp.log(z + k) for k in range(10))
    # The reflection's log(pi / sin(pi x)), in a form that has no cut off the real axis.
    turn = jnp.where(jnp.signbit(x.imag), -1j, 1j) * math.pi
    reflection = (
        math.log(math.tau)
        + turn * (x - 0.5)
        - jnp.log(-jnp.expm1(2 * turn * jnp.where(is_left, x - jnp.round(x.real), 0.5)))
    )
    value = jnp.where(is_left, reflection - right, right)
    return jnp.where(is_pole(x.real) & (x.imag == 0), complex(math.nan, math.nan), value)


@promoting
def digamma(x: Value) -> Array:
    """The derivative of `gammaln`."""
    return lax.digamma(x)


def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `digamma` of the integer order `n`."""
    if (dtype := as_array("polygamma", n).dtype) not in dtypes.INTEGERS:
        problem = f"Argument `n` to polygamma must be of integer type, and got dtype {dtype}."
        raise ValueError(explain(problem, "Convert it with astype."))
    return lax.polygamma(*jnp.broadcast_arrays(*promote_inexact("polygamma", n, x)))


def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """Hurwitz's zeta function, for `x` above 1. Without `q` it is Riemann's."""
    return lax.zeta(*jnp.broadcast_arrays(*promote_inexact("zeta", x, 1 if q is None else q)))


@promoting
def gammainc(a: Value, x: Value) -> Array:
    """The probability that a gamma variable of shape `a` is below `x`."""
    return lax.igamma(a, x)


@promoting
def gammaincc(a: Value, x: Value) -> Array:
    """The probability that a gamma variable of shape `a` is above `x`."""
    return lax.igammac(a, x)


@promoting
def betaln(a: Value, b: Value) -> Array:
    """The logarithm of the magnitude of the beta function."""
    return _series.log_beta(a, b)


@promoting
@in_double
def beta(a: Value, b: Value) -> Array:
    """`gamma(a) * gamma(b) / gamma(a + b)`."""
    # Where only the divisor has a pole, the function passes smoothly through 0.
    is_root = is_pole(a + b) & ~is_pole(a) & ~is_pole(b)
    factor, exponent = _series.reciprocal_gamma(a + b)
    regular = betaln(jnp.where(is_root, 1, a), jnp.where(is_root, 1, b))
    size = jnp.where(is_root, lax.lgamma(a) + lax.lgamma(b) + exponent, regular)
    return gammasgn(a) * gammasgn(b) * factor * jnp.exp(size)


@promoting
def betainc(a: Value, b: Value, x: Value) -> Array:
    """The probability that a beta variable with parameters `a` and `b` is below `x`."""
    return lax.betainc(a, b, x)


def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the gamma function of `d` dimensions."""
    (a,), d = promote_inexact("multigammaln", a), static_size(d, "The d of multigammaln")
    terms = lax.lgamma(a[..., None] - jnp.arange(d, dtype=a.dtype) / 2)
    return terms.sum(-1) + d * (d - 1) / 4 * math.log(math.pi)


def factorial(n: ArrayLike, exact: bool = False) -> Array:
    """`gamma(n + 1)`, and 0 for a negative `n`."""
    if exact:
        problem = "factorial cannot be exact: arrays have no integers of unbounded size."
        raise NotImplementedError(explain(problem, "Use math.factorial."))
    (n,) = promote_inexact("factorial", n)
    return jnp.where(n < 0, 0, gamma(jnp.where(n < 0, 0, n) + 1))


@promoting
@in_double
def comb(N: Value, k: Value, *, repetition: bool = False) -> Array:
    """The number of ways to choose `k` things from `N`."""
    if repetition:
        return jnp.where((k == 0) & (N >= 0) & (N < 1), 1, comb(N + k - 1, k))
    possible = (k <= N) & (k >= 0)
    n, k = jnp.where(possible, N, 0), jnp.where(possible, k, 0)
    return jnp.where(possible, jnp.exp(-betaln(n - k + 1, k + 1)) / (n + 1), 0)


@promoting
@in_double
def poch(z: Value, m: Value) -> Array:
    """The rising factorial, `gamma(z + m) / gamma(z)`."""
    # Between two poles, reflection gives the ratio; from one pole alone it is zero.
    between = is_pole(z) & is_pole(z + m)
    top, bottom = jnp.where(between, 1 - z, z + m), jnp.where(between, 1 - z - m, z)
    factor, exponent = _series.reciprocal_gamma(bottom)
    sign = jnp.where(between, 1 - 2 * (jnp.round(m) % 2), gammasgn(top) * factor)
    value = sign * jnp.exp(lax.lgamma(top) + exponent) + no_derivative(m, between)
    return jnp.where(is_pole(top), math.inf, value)


def bernoulli(n: int) -> Array:
    """The Bernoulli numbers from 0 to `n`."""
    if (n := static_size(n, "The n of bernoulli")) < 0:
        raise ValueError(explain("n must be a non-negative integer.", "It is the last index."))
    first_too_large = 260
    exact = [float(_stirling.bernoulli_number(k)) for k in range(min(n + 1, first_too_large))]
    beyond = [(-math.inf, 0, math.inf, 0)[k % 4] for k in range(first_too_large, n + 1)]
    with np.errstate(over="ignore"):
        return jnp.asarray(np.array(exact + beyond))
