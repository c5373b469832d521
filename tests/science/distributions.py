"""The distributions of `scipy.stats` by their textbook formulas in mpmath, and points to try."""

import functools
from typing import NamedTuple

import mpmath as mp
import numpy as np
from mpmath import exp, inf, log, loggamma, pi

DIGITS = 90


class Distribution(NamedTuple):
    """`below` and `above` are the two tails. `points(*shapes)` are in the support."""

    log_density: object
    points: object
    shapes: tuple = ((),)
    invalid: tuple = ()
    below: object = None
    above: object = None


def xlogy(x, y):
    return x * log(y) if x else 0


def log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def log_choose(n, k):
    return -log(n + 1) - log_beta(k + 1, n - k + 1)


def fraction(level):
    """`1 + level(1) / (1 + level(2) / ...)`, deepened until it settles."""
    last, depth = 0, 32
    while True:
        value = 1
        for k in range(depth, 0, -1):
            value = 1 + level(k) / value
        if abs(value - last) < 1e-45 * abs(value):
            return value
        last, depth = value, 4 * depth


@functools.cache
def gamma_tails(x, a):
    """mpmath's own series take too long for large shapes."""
    weight = exp(a * log(x) - x - loggamma(a))
    if x > a + 9:
        level = lambda k: k * (a - k) / (x - a + 2 * k - 1) / (x - a + 2 * k + 1)
        return 1 - (tail := weight / (x - a + 1) / fraction(level)), tail
    level = lambda k: x * (-a - k // 2 if k % 2 else k // 2) / (a + k - 1) / (a + k)
    return (tail := weight / a / fraction(level)), 1 - tail


@functools.cache
def beta_tails(x, a, b):
    if x > (a + 1) / (a + b + 2):
        return beta_tails(1 - x, b, a)[::-1]

    def level(k):
        m = k // 2
        return x * (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) / (a + k - 1) / (a + k)

    return (tail := x**a * (1 - x) ** b / exp(log_beta(a, b)) / a / fraction(level)), 1 - tail


def gennorm_below(x, beta):
    tail = gamma_tails(abs(x) ** beta, 1 / beta)[1] / 2
    return tail if x < 0 else 1 - tail


def normal_mass(a, b):
    return mp.ncdf(-a) - mp.ncdf(-b) if a > 0 else mp.ncdf(b) - mp.ncdf(a)


def normal(x):
    return -x * x / 2 - log(2 * pi) / 2


def around(mean, variance, others, most=np.inf):
    points = np.array(
        [*(mean + np.sqrt(variance) * np.array([-50, -4, -1, 0.1, 2, 9, 50])), *others]
    )
    return points[(points > 0) & (points < most)]


def counts(mean, variance, most=np.inf):
    inner = np.round(around(mean, variance, [1, 9, 10, 11, mean / 3, 3 * mean, most - 1], most))
    return [0, *inner, *[most][: most < np.inf]]


def line(far):
    sizes = np.array([1e-9, 0.3, 1.7, 6, 12, 30, far])
    return lambda *_: [*sizes, *-sizes]


def between(a, b):
    low, high = max(a, min(b, 0) - 30), min(b, max(a, 0) + 30)
    near = [a + 1 / max(abs(a), 1), b - 1 / max(abs(b), 1)]
    return [x for x in [*near, *(low + (high - low) * np.array([0.01, 0.4, 0.99]))] if a < x < b]


def each(*values):
    return tuple((value,) for value in values)


SIZES = each(1e-6, 0.3, 1, 2.5, 11, 40, 3e3, 1e6, 1e9, 1e13)
NOT_POSITIVE, NO_PROBABILITY = each(0, -1.5), each(-0.1, 1.1)
DISTRIBUTIONS = {
    "bernoulli": Distribution(
        lambda k, p: xlogy(k, p) + xlogy(1 - k, 1 - p),
        lambda p: [0, 1],
        each(1e-20, 0.3, 1 - 1e-7),
        NO_PROBABILITY,
        lambda k, p: 1 if k else 1 - p,
    ),
    "beta": Distribution(
        lambda x, a, b: xlogy(a - 1, x) + xlogy(b - 1, 1 - x) - log_beta(a, b),
        lambda a, b: around(a / (a + b), a * b / (a + b + 1) ** 3, [1e-25, 0.3, 0.9999], 0.99999),
        (
            (0.7, 2.5),
            (1, 1),
            (0.01, 1e-3),
            (30, 12),
            (2, 1e5),
            (2, 1e9),
            (4e3, 0.5),
            (3e5, 7e5),
            (2**36, 3 * 2**36),
        ),
        ((0, 1), (1, -1)),
        lambda *args: beta_tails(*args)[0],
        lambda *args: beta_tails(*args)[1],
    ),
    "betabinom": Distribution(
        lambda k, n, a, b: log_choose(n, k) + log_beta(k + a, n - k + b) - log_beta(a, b),
        lambda n, a, b: counts(n * a / (a + b), n / 4 * (1 + n / (a + b)), n),
        ((6, 0.7, 2.5), (0, 1, 2), (40, 1e-4, 1e-3), (20, 3e8, 1e8), (1e7, 2, 3), (1e7, 2e6, 5e6)),
        ((-1, 1, 1), (3, 0, 1), (3, 1, -1)),
    ),
    "binom": Distribution(
        lambda k, n, p: log_choose(n, k) + xlogy(k, p) + xlogy(n - k, 1 - p),
        lambda n, p: counts(n * p, n * p * (1 - p), n),
        ((6, 0.3), (0, 0.5), (60, 0.999), (1e4, 0.5), (1e7, 0.3), (1e9, 1e-8), (2**43, 0.75)),
        ((-1, 0.5), (3, 1.1), (3, -0.1)),
    ),
    "cauchy": Distribution(
        lambda x: -log(pi * (1 + x * x)),
        line(1e30),
        below=lambda x: mp.atan2(1, -x) / pi,
        above=lambda x: mp.atan2(1, x) / pi,
    ),
    "chi2": Distribution(
        lambda x, df: xlogy(df / 2 - 1, x / 2) - x / 2 - loggamma(df / 2) - log(2),
        lambda df: around(df, 2 * df, [1e-20, 3, 4e3]),
        SIZES[1::2],
        NOT_POSITIVE,
        lambda x, df: gamma_tails(x / 2, df / 2)[0],
        lambda x, df: gamma_tails(x / 2, df / 2)[1],
    ),
    "expon": Distribution(
        lambda x: -x,
        lambda: [1e-30, 0.3, 2, 30, 1e4],
        below=lambda x: -mp.expm1(-x),
        above=lambda x: exp(-x),
    ),
    "gamma": Distribution(
        lambda x, a: xlogy(a - 1, x) - x - loggamma(a),
        lambda a: around(a, a, [1e-30, 3, 4e3, a / 2.1, a * 1.9]),
        SIZES,
        NOT_POSITIVE,
        lambda *args: gamma_tails(*args)[0],
        lambda *args: gamma_tails(*args)[1],
    ),
    "gennorm": Distribution(
        lambda x, beta: log(beta / 2) - loggamma(1 / beta) - abs(x) ** beta,
        lambda beta: [-1.002, -0.4, 1e-9, 0.9, *[-30, 7][: 2 * (beta < 9)]],
        each(0.05, 1, 2.5, 2e3),
        NOT_POSITIVE,
        gennorm_below,
    ),
    "geom": Distribution(
        lambda k, p: xlogy(k - 1, 1 - p) + log(p),
        lambda p: [1, 2, 40, 1e7, 1e12],
        each(1e-12, 0.3, 0.999),
        (*NO_PROBABILITY, (0,)),
    ),
    "gumbel_l": Distribution(
        lambda x: x - exp(x),
        lambda: [-1e4, -120, -30, -1, 0.3, 3, 30],
        below=lambda x: -mp.expm1(-exp(x)),
        above=lambda x: exp(-exp(x)),
    ),
    "gumbel_r": Distribution(
        lambda x: -x - exp(-x),
        lambda: [1e4, 120, 30, 1, -0.3, -3, -30],
        below=lambda x: exp(-exp(-x)),
        above=lambda x: -mp.expm1(-exp(-x)),
    ),
    "laplace": Distribution(
        lambda x: -abs(x) - log(2),
        line(1e4),
        below=lambda x: exp(x) / 2 if x < 0 else 1 - exp(-x) / 2,
    ),
    "logistic": Distribution(
        lambda x: -x - 2 * mp.log1p(exp(-x)),
        line(1e4),
        below=lambda x: 1 / (1 + exp(-x)),
        above=lambda x: 1 / (1 + exp(x)),
    ),
    "nbinom": Distribution(
        lambda k, n, p: -log(k + n) - log_beta(k + 1, n) + n * log(p) + xlogy(k, 1 - p),
        lambda n, p: counts(n * (1 - p) / p, n * (1 - p) / p**2),
        ((6, 0.3), (1e-5, 0.5), (2.5, 1e-7), (1e7, 0.99999), (3e6, 0.4), (1e13, 0.5)),
        ((0, 0.5), (3, 0), (3, 1.1)),
    ),
    "norm": Distribution(normal, line(1e6), below=mp.ncdf, above=lambda x: mp.ncdf(-x)),
    "pareto": Distribution(
        lambda x, b: log(b) - (b + 1) * log(x),
        lambda b: [1.000001, 1.5, 40, 1e30],
        each(1e-6, 2.5, 1e5),
        NOT_POSITIVE,
        lambda x, b: 1 - x**-b,
        lambda x, b: x**-b,
    ),
    "poisson": Distribution(
        lambda k, mu: xlogy(k, mu) - mu - loggamma(k + 1),
        lambda mu: counts(mu, mu),
        SIZES,
        each(-1),
        lambda k, mu: gamma_tails(mu, k + 1)[1],
    ),
    "t": Distribution(
        lambda x, df: -(df + 1) / 2 * log(1 + x * x / df) - log(df) / 2 - log_beta(df / 2, 0.5),
        line(1e25),
        SIZES,
        NOT_POSITIVE,
    ),
    "truncnorm": Distribution(
        lambda x, a, b: normal(x) - log(normal_mass(a, b)),
        between,
        (
            *[(-0.5, 2), (-inf, inf), (0, inf), (-inf, 1), (-1e-4, 2e-3), (1, 1.0001)],
            *[(8, 9), (30, inf), (-60, -50), (3e3, 3001), (-inf, -1e3)],
        ),
        ((1, 1), (2, 1)),
        lambda x, a, b: normal_mass(a, x) / normal_mass(a, b),
        lambda x, a, b: normal_mass(x, b) / normal_mass(a, b),
    ),
    "uniform": Distribution(lambda x: 0 * x, lambda: [1e-30, 0.3, 0.999], below=lambda x: x),
    "vonmises": Distribution(
        lambda x, kappa: kappa * mp.cos(x) - log(2 * pi * mp.besseli(0, kappa)),
        lambda kappa: [-3, 1e-9, 0.3, 6.28, min(1, kappa**-0.5)],
        SIZES,
        each(-1),
    ),
    "wrapcauchy": Distribution(
        lambda x, c: log((1 - c * c) / (2 * pi * (1 + c * c - 2 * c * mp.cos(x)))),
        lambda c: [1e-9, 1e-4, 0.3, 3, 6.283],
        each(1e-9, 0.3, 0.99999),
        each(0, 1),
    ),
}


def exact(distribution, method, *args):
    """The value of a density or a tail, or of its logarithm."""
    if method.endswith(("pdf", "pmf")):
        logarithm = distribution.log_density(*args)
        return logarithm if method.startswith("log") else exp(max(logarithm, -1000))
    tails = distribution.below, distribution.above
    own, other = tails if method.endswith("cdf") else tails[::-1]
    value = own(*args)
    if not method.startswith("log"):
        return value
    return mp.log1p(-other(*args)) if value > 0.5 else log(value)
