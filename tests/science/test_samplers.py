"""Samplers at extreme parameters draw from the distributions that they name."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import spile as jax
import spile.numpy as jnp
from spile import random

COUNT = 100_000
INF = np.inf
# The sampler and its parameters, and the distribution in SciPy.
EXTREMES = [
    *[
        (random.truncated_normal, bounds, scipy.stats.truncnorm(*bounds))
        for bounds in [(2.9, INF), (3.1, 3.2), (6, 30), (-INF, -8), (-40.01, -40), (50, INF)]
    ],
    (random.gamma, (1e8,), scipy.stats.gamma(1e8)),
    (random.chisquare, (3e7,), scipy.stats.chi2(3e7)),
    (random.t, (INF,), scipy.stats.norm()),
    (random.t, (0.15,), scipy.stats.t(0.15)),
    (random.generalized_normal, (1e5,), scipy.stats.uniform(-1, 2)),
    (random.wald, (1e25,), scipy.stats.levy()),
    (random.poisson, (1e9,), scipy.stats.norm(1e9, 1e9**0.5)),
    (random.binomial, (1e9, 0.25), scipy.stats.norm(2.5e8, (1e9 * 3 / 16) ** 0.5)),
]


def assert_follows(draws, distribution):
    assert scipy.stats.kstest(np.asarray(draws, float), distribution.cdf).pvalue > 1e-4


@pytest.mark.parametrize("sampler, parameters, distribution", EXTREMES)
def test_extreme_parameters(sampler, parameters, distribution):
    assert_follows(sampler(random.key(0), *parameters, (COUNT,)), distribution)


def test_huge_counts_in_64_bit_mode():
    with jax.enable_x64():
        arrivals = random.poisson(random.key(0), 4e15, (COUNT,))
        successes = random.binomial(random.key(0), 4e15, 0.5, (COUNT,))
    assert_follows(arrivals, scipy.stats.norm(4e15, 4e15**0.5))
    assert_follows(successes, scipy.stats.norm(2e15, 1e15**0.5))


def test_small_degrees_of_freedom_give_no_nan():
    assert not np.isnan(random.f(random.key(0), 0.01, 0.01, (1000,))).any()


@pytest.mark.parametrize("x64", [False, True])
def test_truncated_normal_is_the_quantile_of_a_uniform_draw(x64):
    lower, upper = np.array([[-2, 3.5, -INF, 9, -9], [2, INF, -20, 9.5, -4]])
    draw = lambda lower, upper: random.truncated_normal(random.key(1), lower, upper, (50, 5))
    with jax.enable_x64(x64):
        levels = np.asarray(random.uniform(random.key(1), (50, 5)), float)
        expected = scipy.stats.truncnorm.ppf(levels, lower, upper)
        for run in (draw, jax.jit(draw)):
            assert_allclose(run(lower, upper), expected, 1e-11 if x64 else 1e-5, 0 if x64 else 1e-6)
        slopes = jax.grad(lambda *bounds: draw(*bounds).sum(), (0, 1))(lower, upper)
    density = lambda x: np.exp((expected**2 - x**2) / 2)
    assert_allclose(slopes[0], ((1 - levels) * density(lower)).sum(0), 1e-4)
    assert_allclose(slopes[1], (levels * density(upper)).sum(0), 1e-4)


def test_an_initializer_in_a_tail():
    weights = jax.nn.initializers.truncated_normal(2, lower=7, upper=9)(random.key(0), (COUNT,))
    assert_follows(weights / 2, scipy.stats.truncnorm(7, 9))


def test_the_least_uniform_draw_gives_no_outlier():
    key, shape = random.key(0), (5000,)
    assert random.uniform(key, shape, jnp.bfloat16).min() == 0
    assert random.truncated_normal(key, -INF, 0, shape, jnp.bfloat16).min() > -4
    assert random.rayleigh(key, 1, shape, jnp.bfloat16).max() < 4
    assert random.geometric(key, jnp.bfloat16(0.5), shape).max() < 12


@pytest.mark.parametrize(
    "sampler, parameters",
    [
        (random.truncated_normal, (2, 1)),
        (random.truncated_normal, (5, np.nan)),
        (random.gamma, (-0.3,)),
        (random.beta, (1, -0.3)),
        (random.t, (-0.3,)),
        (random.pareto, (-1,)),
        (random.wald, (-9,)),
        (random.triangular, (0, 2, 1)),
    ],
)
def test_invalid_parameters_give_nan(sampler, parameters):
    assert np.isnan(sampler(random.key(0), *parameters, (20,))).all()
