"""Special functions. At once they run on SciPy, and compiled they expand into `_series`."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from spile._impl.base.array_types import ArrayLike
from spile._impl.base.dtypes import FLOATS, float64
from spile._impl.base.renaming import renamed
from spile._impl.ops.compare import ge, select
from spile._impl.ops.elementwise import add, mul, neg, sub
from spile._impl.ops.pointwise import Unary, adapt, binary, pointwise, unary
from spile._impl.ops.transcendental import erfc, exp
from spile._impl.trace.core import Primitive, Rule, Value
from spile._native import Array


def _series() -> Any:
    return importlib.import_module("spile.lax._series")  # It needs `lax`, and few programs need it.


def _formula(name: str) -> Rule:
    return lambda *args: getattr(_series(), name)(*args)


def _slope(name: str, position: int) -> Rule:
    """A partial derivative that has no closed form, by differentiating the series."""
    return lambda t, y, *args: mul(t, _series().slope(name, position, *args))


def _declare(name: str, reference: Callable[..., Any], *partials: Rule | None) -> Primitive:
    """`reference` takes `scipy.special`, and then the operands in float64."""

    def run(*args: np.ndarray) -> np.ndarray:
        import scipy.special

        wide = reference(scipy.special, *[x.astype(float64) for x in args])
        return np.asarray(wide).astype(args[0].dtype)

    return pointwise(name, FLOATS, run, *partials, expand=_formula(name))


def _digamma(special: Any, x: np.ndarray) -> np.ndarray:
    return np.where(x == 0, np.nan, special.digamma(x))


def _polygamma(special: Any, n: np.ndarray, x: np.ndarray) -> np.ndarray:
    value = np.where(n == 0, _digamma(special, x), special.polygamma(n, x))
    return np.where((n < 0) | (n % 1 != 0), np.nan, value)


def _zeta(special: Any, x: np.ndarray, q: np.ndarray) -> np.ndarray:
    value = np.where((x == np.inf) & (q > 1), 0, special.zeta(x, q))
    return np.where(np.isnan(x), np.nan, value)


def _gamma_density(t: Value, y: Value, a: Value, x: Value) -> Value:
    return mul(t, _series().gamma_density(a, x))


def _signed(y: Value, x: Value) -> Value:
    """`y` times the slope of `abs` at `x`, so that the kink at 0 cancels against `exp(abs(x))`."""
    return select(ge(x, 0), y, neg(y))


def _i1e_partial(t: Value, y: Value, x: Value) -> Value:
    return mul(t, sub(sub(bessel_i0e(x), _series().bessel_i1e_over(x, y)), _signed(y, x)))


def ndtr_by_erfc(x: Value) -> Value:
    return mul(0.5, erfc(mul(x, -math.sqrt(0.5))))


def _normal_density(t: Value, y: Value, x: Value) -> Value:
    return mul(t, mul(exp(mul(mul(-0.5, x), x)), 1 / math.sqrt(math.tau)))


lgamma_p = _declare(
    "lgamma",
    lambda s, x: np.where(np.isinf(x), np.inf, s.gammaln(x)),
    lambda t, y, x: mul(t, digamma(x)),
)
digamma_p = _declare("digamma", _digamma, lambda t, y, x: mul(t, polygamma(1, x)))
polygamma_p = _declare(
    "polygamma", _polygamma, None, lambda t, y, n, x: mul(t, polygamma(add(n, 1), x))
)
zeta_p = _declare(
    "zeta",
    _zeta,
    _slope("zeta", 0),
    lambda t, y, x, q: mul(t, mul(neg(x), zeta(add(x, 1), q))),
)
igamma_p = _declare("igamma", lambda s, a, x: s.gammainc(a, x), _slope("igamma", 0), _gamma_density)
igammac_p = _declare(
    "igammac",
    lambda s, a, x: s.gammaincc(a, x),
    _slope("igammac", 0),
    lambda t, y, a, x: _gamma_density(neg(t), y, a, x),
)
betainc_p = _declare(
    "betainc",
    lambda s, a, b, x: s.betainc(a, b, x),
    _slope("betainc", 0),
    _slope("betainc", 1),
    lambda t, y, a, b, x: mul(t, _series().beta_density(a, b, x)),
)
bessel_i0e_p = _declare(
    "bessel_i0e", lambda s, x: s.i0e(x), lambda t, y, x: mul(t, sub(bessel_i1e(x), _signed(y, x)))
)
bessel_i1e_p = _declare("bessel_i1e", lambda s, x: s.i1e(x), _i1e_partial)
ndtr_p = _declare("ndtr", lambda s, x: s.ndtr(x), _normal_density)

ndtr: Unary = unary(ndtr_p, "The standard normal distribution function.")
lgamma = unary(lgamma_p, "The logarithm of the magnitude of the gamma function.")
digamma: Unary = unary(digamma_p, "The derivative of `lgamma`.")
bessel_i0e: Unary = unary(
    bessel_i0e_p, "The modified Bessel function of order 0, times `exp(-abs(x))`."
)
bessel_i1e: Unary = unary(
    bessel_i1e_p, "The modified Bessel function of order 1, times `exp(-abs(x))`."
)
polygamma: Callable[..., Array] = renamed("m", "x")(
    binary(polygamma_p, "The derivative of `digamma` of order `m`, at `x`.")
)
zeta: Callable[..., Array] = renamed("x", "q")(
    binary(zeta_p, "Hurwitz's zeta function: the sum of `(k + q) ** -x` over k from 0.")
)
igamma = renamed("a", "x")(
    binary(igamma_p, "The probability that a gamma variable of shape `a` is below `x`.")
)
igammac = renamed("a", "x")(
    binary(igammac_p, "The probability that a gamma variable of shape `a` is above `x`.")
)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The probability that a beta variable with parameters `a` and `b` is below `x`."""
    a, b = adapt(adapt(a, x), b), adapt(adapt(b, x), a)
    return betainc_p.bind(a, b, adapt(x, a))


def igamma_grad_a(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `igamma` by its shape."""
    return _series().slope("igamma", 0, adapt(a, x), adapt(x, a))


def random_gamma_grad(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of the gamma sample `x` by its shape `a`, at a fixed quantile."""
    return _series().gamma_quantile_slope(adapt(a, x), adapt(x, a))
