"""Every function of every distribution of one variable gives SciPy's values."""

import importlib
import inspect

import numpy as np
import pytest
import scipy.stats

import spile as jax

SHAPES = {
    **dict.fromkeys("cauchy expon gumbel_l gumbel_r laplace logistic norm uniform".split(), ()),
    **dict.fromkeys("chi2 gamma gennorm pareto poisson t vonmises".split(), (2.5,)),
    **dict.fromkeys("bernoulli geom wrapcauchy".split(), (0.3,)),
    **dict.fromkeys(["binom", "nbinom"], (6, 0.3)),
    "beta": (0.7, 2.5),
    "betabinom": (6, 0.7, 2.5),
    "truncnorm": (-0.5, 2.0),
}
REALS = np.array([-30, -1.1, 0.1, 0.6, 1.3, 2.1, 3.4, 6.0, 30])
COUNTS = np.array([-1, 0, 1, 2, 3, 6, 7, 40])
PROBABILITIES = np.array([1e-12, 0.1, 0.5, 0.8, 1 - 1e-6, 1.5])


@pytest.mark.parametrize("name", SHAPES)
def test_distribution(name):
    module, theirs = (
        importlib.import_module(f"spile.scipy.stats.{name}"),
        getattr(scipy.stats, name),
    )
    for method in sorted(set(module.__all__) - {"entropy"}):
        function = getattr(module, method)
        placement = {"loc": 1 if hasattr(theirs, "pmf") else 0.25, "scale": 1.5}
        accepted = inspect.signature(function).parameters
        options = {key: value for key, value in placement.items() if key in accepted}
        x = (
            PROBABILITIES
            if method in ("ppf", "isf")
            else COUNTS
            if hasattr(theirs, "pmf")
            else REALS
        )
        with jax.enable_x64(), np.errstate(all="ignore"):
            expected = getattr(theirs, method)(x, *SHAPES[name], **options)
            actual = function(x, *SHAPES[name], **options)
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-15, err_msg=method)


def test_poisson_entropy():
    means = np.array([0.01, 3.0, 60.0, 150.0])
    with jax.enable_x64():
        actual = jax.scipy.stats.poisson.entropy(means)
    np.testing.assert_allclose(actual, scipy.stats.poisson.entropy(means), rtol=1e-10)


def test_a_truncated_normal_far_in_a_tail():
    actual = jax.scipy.stats.truncnorm.logpdf(30.5, 30.0, np.inf)
    np.testing.assert_allclose(actual, scipy.stats.truncnorm.logpdf(30.5, 30, np.inf), rtol=1e-4)


@pytest.mark.parametrize("name, shapes", [("uniform", ()), ("beta", (2, 1)), ("pareto", (2,))])
def test_the_end_of_a_support_belongs_to_it(name, shapes):
    loc, scale = np.random.default_rng(0).uniform(0.1, 2, (2, 50)).astype(np.float32)
    density = getattr(jax.scipy.stats, name).pdf(loc + scale, *shapes, loc, scale)
    np.testing.assert_allclose(density, getattr(scipy.stats, name).pdf(1, *shapes) / scale, 1e-5)
