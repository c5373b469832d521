"""Elementwise functions, each with its definition in mpmath and the points at which to test it.

The points are zeros, ties, ends of the domain, poles, and those where a formula changes.
"""

import itertools
import math

import mpmath as mp

import spile.numpy as jnp
from spile import lax, nn
from spile.scipy import special

LINE = [0, 1e-9, -1e-5, 0.5, 1, -1, 2, -3, 30, -30]
POSITIVE = [0, 1e-9, 0.5, 1, 2, 3, 10, 30]
UNIT = [0, 1e-9, 0.005, 0.25, 0.5, 0.75, 1]
SIGNED_UNIT = [0, 1e-9, 0.5, 1, -1]
SMALL = [0, 1, -1, 2]
POLES = [0, 0.5, 1, 1.5, 2, 10, -0.5, -1, -2]


def grid(*axes):
    return list(itertools.product(*axes))


def scaled_bessel(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def elu(x, alpha=1):
    return x if x > 0 else alpha * mp.expm1(x)


def clip(x, low, high):
    return min(max(x, low), high)


def times(x, logarithm):
    return x * logarithm if x else 0


def rel_entr(p, q):
    return mp.nan if p < 0 or q < 0 else p and p * mp.log(p / q)


def boxcox(x, power):
    return mp.nan if x < 0 else mp.expm1(power * mp.log(x)) / power if power else mp.log(x)


def ndtri(p):
    return mp.sqrt(2) * mp.erfinv(2 * p - 1)


def owens_t(h, a):
    return mp.quad(lambda t: mp.exp(-h * h * (1 + t * t) / 2) / (1 + t * t), [0, a]) / 2 / mp.pi


def gammainc(a, x):
    return mp.nan if a < 0 or x < 0 or a == x == 0 else mp.gammainc(a, 0, x, True) if a else 1


def betainc(a, b, x):
    return mp.betainc(a, b, 0, x, True) if 0 <= x <= 1 else mp.nan


def hyp1f1(a, b, x):
    return mp.hyp1f1(a, b, x, zeroprec=2000)


def comb(n, k):
    return mp.binomial(n, k) if 0 <= k <= n else mp.nan


def harmonic(n, m):
    """As a function of the polar angle, from 0 to pi."""
    ours = lambda theta: special.sph_harm_y(n, m, theta, 0.3, n_max=n).real
    return ours, lambda t: mp.spherharm(n, m, t, 0.3).real if t >= 0 else mp.nan, [0, 1, 3]


def legendre(m, n, normalized):
    scale = mp.sqrt((2 * n + 1) / (4 * mp.pi) * mp.fac(n - m) / mp.fac(n + m)) if normalized else 1
    ours = lambda z: special.lpmn_values(n, n, z, normalized)[m, n]
    polynomial = {(0, 2): lambda z: (3 * z * z - 1) / 2, (2, 3): lambda z: 15 * z * (1 - z * z)}
    return ours, lambda z: scale * polynomial[m, n](z), SIGNED_UNIT


def pair(function):
    return lambda x, y: function(jnp.stack([x, y]))


# name: (function, definition, points)
FUNCTIONS = {
    "sqrt": (jnp.sqrt, mp.sqrt, POSITIVE),
    "rsqrt": (lax.rsqrt, lambda x: 1 / mp.sqrt(x), POSITIVE),
    "cbrt": (jnp.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), LINE),
    "exp": (jnp.exp, mp.exp, LINE),
    "exp2": (jnp.exp2, lambda x: 2**x, LINE),
    "expm1": (jnp.expm1, mp.expm1, LINE),
    "log": (jnp.log, mp.log, POSITIVE),
    "log2": (jnp.log2, lambda x: mp.log(x, 2), [*POSITIVE, math.sqrt(2)]),
    "log10": (jnp.log10, mp.log10, POSITIVE),
    "log1p": (jnp.log1p, mp.log1p, SIGNED_UNIT),
    **{
        name: (getattr(jnp, name), getattr(mp, name), LINE)
        for name in "sin cos tan atan sinh cosh tanh asinh".split()
    },
    **{
        name: (getattr(jnp, name), getattr(mp, name), SIGNED_UNIT)
        for name in "asin acos atanh".split()
    },
    "acosh": (jnp.acosh, mp.acosh, [1, 1 + 1e-9, 2]),
    "sinc": (jnp.sinc, mp.sincpi, [*LINE, 1 / math.pi]),
    "i0 of numpy": (jnp.i0, lambda x: mp.besseli(0, x), LINE),
    "abs": (jnp.abs, abs, LINE),
    "square": (jnp.square, lambda x: x * x, LINE),
    "reciprocal": (jnp.reciprocal, lambda x: 1 / x, LINE),
    **{f"x ** {n}": (lambda x, n=n: x**n, lambda x, n=n: x**n, SMALL) for n in (0, 1, 2, 3, -1)},
    "power": (jnp.power, lambda x, y: x**y, grid([0, 1, 2], [0, 0.5, 1, 1.5, 2, 3, -1])),
    "float_power": (jnp.float_power, lambda x, y: x**y, grid([0, 1], [1, 2, 3])),
    "divide": (jnp.divide, lambda x, y: x / y, grid(SMALL, SMALL)),
    "hypot": (jnp.hypot, mp.hypot, grid(SMALL, SMALL)),
    "arctan2": (jnp.arctan2, mp.atan2, grid([0, 1, -1], [1, 2]) + grid([1, -1], [0, -1])),
    "maximum": (jnp.maximum, max, grid(SMALL, SMALL)),
    "fmin": (jnp.fmin, min, grid(SMALL, SMALL)),
    "clip": (lambda x: jnp.clip(x, 0, 1), lambda x: clip(x, 0, 1), LINE),
    "clamp": (lambda x: lax.clamp(0.0, x, 1.0), lambda x: clip(x, 0, 1), LINE),
    "clamp to itself": (lambda x: lax.clamp(x, x, 1.0), lambda x: min(x, 1), LINE),
    "copysign": (lambda x: jnp.copysign(x, -1), lambda x: -abs(x), LINE),
    "ldexp": (lambda x: jnp.ldexp(x, 3), lambda x: 8 * x, LINE),
    "complex abs": (lambda x, y: abs(x + 1j * y), mp.hypot, grid(SMALL, SMALL)),
    "complex abs squared": (
        lambda x, y: abs(x + 1j * y) ** 2,
        lambda x, y: x * x + y * y,
        grid(SMALL, SMALL),
    ),
    "logaddexp": (jnp.logaddexp, lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), grid(SMALL, LINE)),
    "logaddexp2": (jnp.logaddexp2, lambda x, y: mp.log(2**x + 2**y, 2), grid(SMALL, SMALL)),
    "logsumexp": (
        pair(lambda x: nn.logsumexp(x, 0)),
        lambda x, y: mp.log(mp.exp(x) + mp.exp(y)),
        grid(SMALL, [0, 1, -math.inf]),
    ),
    "logsumexp with a weight": (
        lambda a, b: nn.logsumexp(jnp.stack([a, 0 * a]), 0, jnp.stack([b, 1 + 0 * b])),
        lambda a, b: mp.log(b * mp.exp(a) + 1),
        grid([0, 5, -30], [0, 1]),
    ),
    "cumlogsumexp": (
        pair(lambda x: lax.cumlogsumexp(x)[1]),
        lambda x, y: mp.log(mp.exp(x) + mp.exp(y)),
        grid([0, 1, -math.inf], SMALL),
    ),
    "softmax": (
        pair(lambda x: nn.softmax(x, 0)[0]),
        lambda x, y: sigmoid(x - y),
        grid(SMALL, [0, 1, -math.inf]),
    ),
    "log_softmax": (
        pair(lambda x: nn.log_softmax(x, 0)[0]),
        lambda x, y: -softplus(y - x),
        grid(SMALL, [0, 1, -math.inf]),
    ),
    "standardize": (
        pair(lambda x: nn.standardize(x, 0, epsilon=0.5)[0]),
        lambda x, y: (x - y) / mp.sqrt((x - y) ** 2 + 2),
        grid(SMALL, SMALL),
    ),
    "relu": (nn.relu, lambda x: max(x, 0), LINE),
    "relu6": (nn.relu6, lambda x: clip(x, 0, 6), [*LINE, 6]),
    "leaky_relu": (nn.leaky_relu, lambda x, a: x if x > 0 else a * x, grid(SMALL, [0, 1])),
    "elu": (nn.elu, elu, grid(SMALL, [1, 2])),
    "celu": (nn.celu, lambda x, a: a * elu(x / a), grid(SMALL, [1, 2])),
    "gelu": (
        nn.gelu,
        lambda x: x / 2 * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + 0.044715 * x**3))),
        LINE,
    ),
    "exact gelu": (lambda x: nn.gelu(x, False), lambda x: x * mp.ncdf(x), LINE),
    "sigmoid": (nn.sigmoid, sigmoid, LINE),
    "silu": (nn.silu, lambda x: x * sigmoid(x), LINE),
    "softplus": (nn.softplus, softplus, LINE),
    "log_sigmoid": (nn.log_sigmoid, lambda x: -softplus(-x), LINE),
    "mish": (nn.mish, lambda x: x * mp.tanh(softplus(x)), LINE),
    "squareplus": (nn.squareplus, lambda x, b: (x + mp.sqrt(x * x + b)) / 2, grid(LINE, [4])),
    "soft_sign": (nn.soft_sign, lambda x: x / (1 + abs(x)), LINE),
    "sparse_plus": (nn.sparse_plus, lambda x: x if x > 1 else max(x + 1, 0) ** 2 / 4, LINE),
    "sparse_sigmoid": (nn.sparse_sigmoid, lambda x: clip(x + 1, 0, 2) / 2, LINE),
    "hard_tanh": (nn.hard_tanh, lambda x: clip(x, -1, 1), LINE),
    "hard_silu": (nn.hard_silu, lambda x: x * clip(x + 3, 0, 6) / 6, [*LINE, 3]),
    "log1mexp": (nn.log1mexp, lambda x: mp.log(-mp.expm1(-x)), [*POSITIVE, math.log(2)]),
    "logit": (special.logit, lambda x: mp.log(x / (1 - x)), UNIT),
    "xlogy": (special.xlogy, lambda x, y: times(x, mp.log(y)), grid(SMALL, [0, 1, 2])),
    "xlog1py": (special.xlog1py, lambda x, y: times(x, mp.log1p(y)), grid(SMALL, [-1, 0, 1])),
    "entr": (special.entr, lambda x: -times(x, mp.log(x)), POSITIVE),
    "rel_entr": (special.rel_entr, rel_entr, grid([1e-3, 1, 1.5], [0, 1, 2])),
    "kl_div": (special.kl_div, lambda p, q: rel_entr(p, q) - p + q, grid([1e-3, 1, 3], [0, 1, 2])),
    "boxcox": (special.boxcox, boxcox, grid([0, 1, math.e], [0, 0.02, 0.5, 1, 2, 3])),
    "boxcox1p": (special.boxcox1p, lambda x, p: boxcox(1 + x, p), grid([-1, 0, 1], [0, 1, 2])),
    "erf": (special.erf, mp.erf, LINE),
    "erfc": (special.erfc, mp.erfc, LINE),
    "erfinv": (special.erfinv, mp.erfinv, SIGNED_UNIT),
    "erfcx": (special.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), [0, 1, -3, 8, 30, 1e3]),
    "ndtr": (special.ndtr, mp.ncdf, LINE),
    "log_ndtr": (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [*LINE, 37, 50, -8 * 2**0.5]),
    "ndtri": (special.ndtri, ndtri, UNIT),
    "dawsn": (special.dawsn, lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), LINE),
    "wofz": (lambda x: special.wofz(x).real, lambda x: mp.exp(-x * x), LINE),
    "fresnel sine": (lambda x: special.fresnel(x)[0], mp.fresnels, LINE),
    "fresnel cosine": (lambda x: special.fresnel(x)[1], mp.fresnelc, LINE),
    "owens_t": (special.owens_t, owens_t, [(0, 0), (0, 1), (1, 0)]),
    "gammaln": (special.gammaln, lambda x: mp.log(abs(mp.gamma(x))), POLES),
    "loggamma": (special.loggamma, mp.loggamma, POSITIVE),
    "complex loggamma": (
        lambda x, y: special.loggamma(x + 1j * y).real,
        lambda x, y: mp.loggamma(x + 1j * y).real,
        [(1, 0), (0, 1), (-0.5, 0), (-1, 1)],
    ),
    "gamma": (special.gamma, mp.gamma, POLES),
    "factorial": (special.factorial, lambda x: mp.factorial(x) if x >= 0 else mp.nan, POSITIVE),
    "digamma": (special.digamma, mp.digamma, POLES),
    "polygamma": (lambda x: special.polygamma(1, x), lambda x: mp.psi(1, x), [1, 2, -0.5]),
    "multigammaln": (
        lambda x: special.multigammaln(x, 2),
        lambda x: mp.log(mp.sqrt(mp.pi) * mp.gamma(x) * mp.gamma(x - 0.5)),
        [1, 1.5, 2],
    ),
    "zeta": (special.zeta, mp.zeta, [(2, 1), (3, 2), (2, 12), (60, 1)]),
    "betaln": (special.betaln, lambda a, b: mp.log(mp.beta(a, b)), grid([1, 2, 10, 11], [1, 11])),
    "beta": (special.beta, mp.beta, [(1, 1), (2, 1), (0.5, -0.5), (0.5, -1.5), (-0.5, 2)]),
    "comb": (special.comb, comb, [(0, 0), (3, 0), (3, 3), (4, 2)]),
    "comb with repetition": (
        lambda n, k: special.comb(n, k, repetition=True),
        lambda n, k: comb(n + k - 1, k),
        [(3, 0), (1, 2), (3, 2)],
    ),
    "poch": (special.poch, mp.rf, grid([1, 0.5, 0, -1, -2], [0, 1, 2, 0.5])),
    "gammainc": (special.gammainc, gammainc, grid([0, 0.5, 1, 2, 3], [0, 2, 3])),
    "gammaincc": (special.gammaincc, lambda a, x: 1 - gammainc(a, x), grid([0, 1, 2], [0, 1, 3])),
    "betainc": (special.betainc, betainc, grid([1, 2], [1, 3], [0, 0.5, 1])),
    "i0": (special.i0, lambda x: mp.besseli(0, x), LINE),
    "i1": (special.i1, lambda x: mp.besseli(1, x), LINE),
    "i0e": (special.i0e, scaled_bessel(0), [*LINE, 20]),
    "i1e": (special.i1e, scaled_bessel(1), [*LINE, 20]),
    "i1e / i0e": (
        lambda x: special.i1e(x) / special.i0e(x),
        lambda x: mp.besseli(1, x) / mp.besseli(0, x),
        LINE,
    ),
    "log(i0e) + abs": (
        lambda x: jnp.log(special.i0e(x)) + abs(x),
        lambda x: mp.log(mp.besseli(0, x)),
        LINE,
    ),
    **{
        f"bessel_jn {v}": (
            lambda x, v=v: special.bessel_jn(x, v=2)[v],
            lambda x, v=v: mp.besselj(v, x),
            [0, 1e-9, 1, 2, -3],
        )
        for v in range(3)
    },
    "sph_harm_y 2 0": harmonic(2, 0),
    "sph_harm_y 2 1": harmonic(2, 1),
    "lpmn 0 2": legendre(0, 2, False),
    "lpmn 2 3": legendre(2, 3, False),
    "normalized lpmn 0 2": legendre(0, 2, True),
    "normalized lpmn 2 3": legendre(2, 3, True),
    "exp1": (special.exp1, mp.e1, POSITIVE),
    **{
        f"expn {n}": (lambda x, n=n: special.expn(n, x), lambda x, n=n: mp.expint(n, x), [0, 1, 2])
        for n in (0, 2, 3, 4)
    },
    "expi": (special.expi, mp.ei, [*LINE, 40]),
    "sine integral": (lambda x: special.sici(x)[0], mp.si, LINE),
    "cosine integral": (lambda x: special.sici(x)[1], mp.ci, POSITIVE),
    "spence": (special.spence, lambda x: mp.polylog(2, 1 - x), [0.5, 1, 1 + 1e-9, 1.1, 3]),
    "hyp1f1": (
        special.hyp1f1,
        hyp1f1,
        [(0, 1, 0), (0, 2, 1), (1, 1, -1), (-1, 2, -1), (-1, 2, 40), (1, 1, -700), (2, 1, -700)],
    ),
    "hyp2f1": (special.hyp2f1, mp.hyp2f1, [(0, 1, 2, 0), (0, 1, 1, -0.5), (-1, 1, 2, 0.5)]),
}

# Points at which a derivative exists and may be NaN. It may never be a wrong number.
MAY_BE_LOST = {
    "complex abs squared": lambda x, y: x == y == 0,
    "betainc": lambda a, b, x: x in (0, 1),
    **{name: lambda z: abs(z) == 1 for name in FUNCTIONS if "lpmn" in name},
}
