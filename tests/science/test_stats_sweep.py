"""All of `scipy.stats` against mpmath and SciPy: large shapes, far tails, ends, and bad input."""

import importlib
import inspect
import itertools
from functools import partial

import mpmath as mp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import spile as jax
from spile.scipy import stats
from tests.science.distributions import DIGITS, DISTRIBUTIONS, exact

TOLERANCES = {np.float32: 2e-5, np.float64: 1e-11}
# Tails are sums of about sqrt(shape) terms, in mpmath too. They are tried up to this shape.
LARGEST_FOR_TAILS = 1e6
# Compiled, the upper tail of a smaller gamma shape is 1 less the lower, with an absolute error.
LEAST_FOR_GAMMA_TAILS = 1e-4
SAMPLED_POINTS = 25
COMPILED = {("gamma", "logsf"), ("binom", "logpmf"), ("beta", "cdf")}  # Even without --full.

each_distribution = pytest.mark.parametrize("name", DISTRIBUTIONS)


@pytest.fixture(params=TOLERANCES, ids=["float32", "float64"])
def dtype(request):
    with jax.enable_x64(request.param is np.float64), mp.workdps(DIGITS), np.errstate(all="ignore"):
        yield request.param


def methods(name):
    module = importlib.import_module(f"spile.scipy.stats.{name}")
    return {method: getattr(module, method) for method in module.__all__ if method != "entropy"}


def is_density(method):
    return method.endswith(("pdf", "pmf"))


def cases(name, dtype, config, for_tails=False):
    """Rows of a point and its shape parameters."""
    own = DISTRIBUTIONS[name]
    all_shapes = [np.array(shapes, dtype).tolist() for shapes in own.shapes]
    rows = [(x, *shapes) for shapes in all_shapes for x in own.points(*shapes)]
    if for_tails:
        rows = [row for row in rows if not any(LARGEST_FOR_TAILS < x < np.inf for x in row[1:])]
        rows = [row for row in rows if name != "gamma" or row[1] >= LEAST_FOR_GAMMA_TAILS]
    rows = np.array(rows, dtype)
    if config.getoption("full"):
        return rows
    return np.random.default_rng(0).permutation(rows)[:SAMPLED_POINTS]


def forms(function, config, is_compiled=False):
    return [function, jax.jit(function)] if is_compiled or config.getoption("full") else [function]


def tabulate(function, rows):
    return np.array([float(function(*map(mp.mpf, row))) for row in rows.tolist()])


def slope(function, position, moved, *row):
    """The partial derivative, once that argument has been `moved` by a fraction of itself."""
    at = lambda x: function(*row[:position], x, *row[position + 1 :])
    x, step = row[position] * (1 - mp.mpf(float(moved))), 1e-30 * (abs(row[position]) or 1)
    return mp.re(at(x + step) - at(x - step)) / (2 * step) if mp.isfinite(x) else 0


def assert_within(actual, expected, allowed, rows, label):
    actual = np.asarray(actual)
    allowed = allowed + np.finfo(actual.dtype).tiny
    is_right = (abs(actual - expected) <= allowed) | (actual == expected.astype(actual.dtype))
    wrong = [f"{r}: {x} for {y}" for r, x, y, ok in zip(rows, actual, expected, is_right) if not ok]
    assert not wrong, "\n".join([label, *wrong])


@each_distribution
def test_densities_and_tails(name, dtype, pytestconfig):
    for method, function in methods(name).items():
        if method in ("ppf", "isf"):
            continue
        rows = cases(name, dtype, pytestconfig, for_tails=not is_density(method))
        expected = tabulate(partial(exact, DISTRIBUTIONS[name], method), rows)
        # A log density has no special value. Anything else is as exact as its logarithm can be.
        size = abs(expected) * np.nan_to_num(1 + abs(np.log(abs(expected))), posinf=1)
        if method.startswith("log"):
            size = (
                np.maximum(abs(expected), 1)
                if is_density(method)
                else np.minimum(size, 9 * abs(expected))
            )
        for form in forms(function, pytestconfig, (name, method) in COMPILED):
            assert_within(form(*rows.T), expected, TOLERANCES[dtype] * size, rows, method)


@each_distribution
def test_gradients_of_log_densities(name, dtype, pytestconfig):
    functions, rows = methods(name), cases(name, dtype, pytestconfig)
    function = functions.get("logpdf") or functions["logpmf"]
    first = "logpmf" in functions  # Counts have no derivative.
    gradient = jax.grad(lambda rows: function(*rows.T).sum())
    results = [form(rows) for form in forms(gradient, pytestconfig)]
    exactly, eps = DISTRIBUTIONS[name].log_density, np.finfo(dtype).eps
    heights = np.maximum(abs(tabulate(exactly, rows)), 1)
    for position in range(first, rows.shape[1]):
        expected, moved = (
            tabulate(partial(slope, exactly, position, x), rows) for x in (0, 4 * eps)
        )
        # Besides a relative error, allow for a rounding of the argument, one of the density, and
        # one of the differences of digamma, which cancel in double precision.
        roundings = abs(moved - expected) + 30 * eps * heights / np.maximum(
            abs(rows[:, position]), 1
        )
        allowed = TOLERANCES[dtype] * abs(expected) + roundings + 2e-14
        for gradients in results:
            assert_within(gradients[:, position], expected, allowed, rows, f"argument {position}")


@pytest.mark.parametrize(
    "name", [n for n in DISTRIBUTIONS if n != "bernoulli" and "ppf" in methods(n)]
)
def test_quantiles_invert_the_tails(name, dtype):
    own, shapes = DISTRIBUTIONS[name], {"pareto": (2.5,), "truncnorm": (-0.5, 2)}.get(name, ())
    levels = np.array([1e-35, 1e-9, 0.01, 0.4999, 0.7, 1 - 1e-7], dtype)
    for method, tail in [("ppf", own.below), ("isf", own.above)]:
        if function := methods(name).get(method):
            points = np.asarray(jax.jit(function)(levels, *shapes), float)
            for level, point in zip(levels.tolist(), points):
                ends = [tail(point * (1 + mp.mpf(k) * TOLERANCES[dtype]), *shapes) for k in (-1, 1)]
                assert min(ends) <= level <= max(ends), (method, level)


@each_distribution
def test_ends_of_the_support_and_beyond(name):
    theirs, shapes = getattr(scipy.stats, name), DISTRIBUTIONS[name].shapes[0]
    for method, function in methods(name).items():
        x = np.array([-np.inf, -7, 0, 1, 7, np.inf], np.float32)
        with np.errstate(all="ignore"):
            expected = getattr(theirs, method)(x.astype(float), *shapes)
        if is_density(method) and name != "vonmises":  # SciPy has NaN for some of these limits.
            expected[[0, -1]] = -np.inf if method.startswith("log") else 0
        if (name, method) == ("bernoulli", "ppf"):
            expected[2] = 0  # SciPy's is -1, which is outside the support.
        assert_allclose(function(x, *shapes), expected, 1e-4, 1e-37, err_msg=method)


@each_distribution
def test_nan_and_invalid_parameters_give_nan(name):
    own = DISTRIBUTIONS[name]
    for method, function in methods(name).items():
        names = list(inspect.signature(function).parameters)
        placement = [0, 1][: len(names) - 1 - len(own.shapes[0])]
        rows = []
        for x in (-np.inf, -3, 0, 0.5, 1, 9, np.inf):
            good = [x, *own.shapes[0], *placement]
            rows += [[*good[:i], np.nan, *good[i + 1 :]] for i in range(len(good))]
            rows += [[x, *shapes, *placement] for shapes in own.invalid]
            is_even = name in ("norm", "t") and is_density(method)
            rows += [[*good[:-1], scale] for scale in [0, -1][: 2 - is_even] if "scale" in names]
        rows = np.array(rows, np.float32)
        assert not rows[~np.isnan(function(*rows.T))].tolist(), method


@pytest.mark.parametrize(
    "name, x, shapes",
    [
        ("gamma", 1e-200, (9.0,)),
        ("gamma", 900.0, (2.5,)),
        ("beta", 0.001, (300.0, 2.0)),
        ("truncnorm", 40.5, (40.0, 42.0)),
        ("truncnorm", 0.0, (-1.0, 2.0)),
    ],
)
def test_gradients_of_log_tails(name, x, shapes):
    row = [x, *shapes]
    for method in ("logcdf", "logsf"):
        exactly = partial(exact, DISTRIBUTIONS[name], method)
        with jax.enable_x64(), mp.workdps(DIGITS):
            actual = jax.grad(methods(name)[method], tuple(range(len(row))))(*row)
            expected = [float(slope(exactly, i, 0, *map(mp.mpf, row))) for i in range(len(row))]
        assert_allclose(actual, expected, 1e-8, 1e-300, err_msg=method)


def test_integer_counts_are_not_rounded():
    n, k = np.int32(10**9 + 1), np.int32(10**9 - 1)
    p = np.float32(1 - 2**-24)
    assert_allclose(stats.binom.logpmf(k, n, p), scipy.stats.binom.logpmf(k, n, float(p)), 1e-5)


def test_degenerate_distributions():
    assert stats.binom.pmf(0, 40, 0.0) == stats.binom.pmf(40, 40, 1.0) == 1
    assert stats.poisson.pmf(0, 0.0) == stats.nbinom.pmf(0, 3, 1.0) == 1
    assert stats.poisson.pmf(20, 0.0) == stats.binom.pmf(20, 40, 1.0) == 0
    assert jax.grad(stats.poisson.logpmf, 1)(0, 0.0) == -1
    assert_allclose(stats.t.logpdf(2.0, np.inf), stats.norm.logpdf(2.0))
    assert_allclose(stats.vonmises.pdf(2.0, 0.0), 1 / (2 * np.pi), 1e-6)
    for point in ([0, 0.5, 0.5], [0, 0.5]):
        assert_allclose(stats.dirichlet.pdf(np.array(point), np.ones(3)), 2, 1e-6)


@pytest.mark.parametrize("size", [10, 1e4, 1e9])
def test_multinomial_and_dirichlet(size, dtype):
    p = np.array([0.1, 0.2, 0.7], dtype)
    counts = np.round(size * np.array([0.1, 0.2, 0.7]) + size**0.5 * np.array([0.3, 0.3, -0.6]))
    counts, alpha = counts.astype(np.int32), counts.astype(dtype)
    shares = [mp.mpf(x) / mp.fsum(p.tolist()) for x in p.tolist()]
    log_term = lambda shapes: sum(
        (a - 1) * mp.log(x) - mp.loggamma(a) for a, x in zip(shapes.tolist(), shares)
    )
    mass = lambda p: stats.multinomial.logpmf(counts, counts.sum(), p)
    expected = log_term(counts + 1) + mp.loggamma(int(counts.sum()) + 1)
    assert_allclose(mass(p), float(expected), TOLERANCES[dtype])
    assert_allclose(jax.grad(mass)(p), counts / p, 1e-6)
    expected = log_term(alpha) + mp.loggamma(mp.fsum(alpha.tolist()))
    assert_allclose(stats.dirichlet.logpdf(p, alpha), float(expected), TOLERANCES[dtype])


def test_vector_distributions_give_nan_for_bad_input():
    p, counts = np.array([0.25, 0.75]), np.array([1, 2])
    for bad, total in itertools.product([p * np.nan, p * 2, np.array([-1.0, 2])], [3, 4]):
        assert np.isnan(stats.multinomial.logpmf(counts, total, bad))
    assert stats.multinomial.pmf(np.array([-1, 4]), 3, p) == 0
    for x, alpha in [(p * np.nan, p), (np.array([-1, np.nan]), p), (-p, p * np.nan), (p, -p)]:
        assert np.isnan(stats.dirichlet.logpdf(x, alpha))
    for x, mean, cov in [(p * np.nan, p, np.eye(2)), (p, p, -np.eye(2)), (p, p, -1.0)]:
        assert np.isnan(stats.multivariate_normal.logpdf(x, mean, cov))


def test_a_kernel_estimate_has_both_tails():
    estimate = stats.gaussian_kde(np.array([-1.0, 0, 1]))
    assert_allclose(estimate.integrate_box_1d(8, 9), estimate.integrate_box_1d(-9, -8), 1e-5)
