"""Compiled special functions meet their stated bounds, measured against mpmath."""

import math

import mpmath
import numpy as np
import pytest
import scipy.special

import spile as jax
from spile.scipy import special


def spread(low, high):
    return lambda rng: np.exp(rng.uniform(math.log(low), math.log(high), 40))


def signed(low, high):
    return lambda rng: spread(low, high)(rng) * rng.choice([-1, 1], 40)


def whole(low, high):
    return lambda rng: rng.integers(low, high, 40)


def scaled_bessel(order):
    return lambda x: mpmath.besseli(order, x) * mpmath.exp(-abs(x))


def owens_t(h, a):
    reach = mpmath.sign(a) * min(abs(a), 15 / abs(h))
    integrand = lambda angle: mpmath.exp(-((h * mpmath.tan(angle)) ** 2) / 2)
    integral = mpmath.quad(integrand, mpmath.linspace(0, mpmath.atan(reach), 5))
    return mpmath.exp(-h * h / 2) * integral / (2 * mpmath.pi)


def ndtri(p):
    return mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(x) / p), scipy.special.ndtri(float(p)))


# The exact function, the relative error allowed in float64, and where each argument lies.
BOUNDS = {
    "gammaln": (lambda x: mpmath.loggamma(x).real, 1e-14, spread(1e-30, 1e30)),
    "gammaln near its roots": (mpmath.loggamma, 1e-14, spread(0.5, 3)),
    "gammaln below zero": (lambda x: mpmath.loggamma(x).real, 1e-12, signed(1e-9, 1e4)),
    "gamma": (mpmath.gamma, 1e-13, signed(1e-9, 30)),
    "digamma": (mpmath.digamma, 1e-13, signed(1e-9, 1e5)),
    "polygamma": (lambda n, x: mpmath.psi(int(n), x), 1e-13, whole(1, 6), spread(1e-3, 1e3)),
    "zeta": (mpmath.zeta, 1e-14, spread(1.01, 12), spread(0.01, 100)),
    "gammainc": (
        lambda a, x: mpmath.gammainc(a, 0, x, regularized=True),
        1e-12,
        *[spread(1e-3, 300)] * 2,
    ),
    "gammaincc": (
        lambda a, x: mpmath.gammainc(a, x, regularized=True),
        1e-10,
        *[spread(1e-3, 300)] * 2,
    ),
    "betaln": (
        lambda a, b: mpmath.log(mpmath.beta(a, b)),
        1e-13,
        spread(1e-3, 1e3),
        spread(1e-3, 1e9),
    ),
    "betainc": (
        lambda a, b, x: mpmath.betainc(a, b, 0, x, regularized=True),
        1e-11,
        *[spread(0.01, 300)] * 2,
        spread(1e-3, 1),
    ),
    "poch": (mpmath.rf, 1e-12, signed(0.1, 50), signed(0.1, 9)),
    "i0e": (scaled_bessel(0), 1e-14, signed(1e-3, 1e4)),
    "i1e": (scaled_bessel(1), 1e-14, signed(1e-3, 1e4)),
    "erfcx": (lambda x: mpmath.erfc(x) * mpmath.exp(x * x), 1e-13, spread(1e-3, 1e4)),
    "log_ndtr": (
        lambda x: mpmath.log1p(-mpmath.ncdf(-x)) if x > 0 else mpmath.log(mpmath.ncdf(x)),
        1e-12,
        signed(0.01, 1e3),
    ),
    "ndtri": (ndtri, 1e-14, spread(1e-30, 1)),
    "ndtri near the middle": (ndtri, 1e-14, spread(1e-3, 1)),
    "dawsn": (
        lambda x: mpmath.erfi(x) * mpmath.exp(-x * x) * mpmath.sqrt(mpmath.pi) / 2,
        1e-14,
        signed(1e-3, 1e3),
    ),
    "fresnel": (lambda x: (mpmath.fresnels(x), mpmath.fresnelc(x)), 1e-13, signed(1e-3, 100)),
    "owens_t": (owens_t, 1e-13, signed(0.01, 9), signed(0.01, 100)),
    "expi": (mpmath.ei, 1e-13, signed(1e-3, 80)),
    "exp1": (mpmath.e1, 1e-14, spread(1e-3, 80)),
    "expn": (mpmath.expint, 1e-14, whole(0, 30), spread(1e-3, 80)),
    "sici": (lambda x: (mpmath.si(x), mpmath.ci(x)), 1e-13, spread(1e-3, 1e3)),
    "spence": (lambda x: mpmath.polylog(2, 1 - x).real, 1e-14, spread(1e-3, 1e3)),
    "hyp1f1": (mpmath.hyp1f1, 1e-10, spread(0.1, 5), spread(0.1, 9), signed(0.01, 2e3)),
    "hyp2f1": (mpmath.hyp2f1, 1e-12, *[spread(0.1, 5)] * 3, signed(0.01, 0.999)),
    "erf": (mpmath.erf, 1e-15, signed(1e-30, 9)),
    "erfc": (mpmath.erfc, 1e-14, signed(1e-3, 26)),
    "erfinv": (mpmath.erfinv, 1e-14, signed(1e-3, 0.99999)),
    "ndtr": (mpmath.ncdf, 1e-12, signed(1e-3, 37)),
    "expit": (lambda x: 1 / (1 + mpmath.exp(-x)), 1e-15, signed(1e-3, 600)),
    "logit": (lambda p: mpmath.log(p / (1 - p)), 1e-14, spread(1e-3, 1)),
    "entr": (lambda x: -x * mpmath.log(x), 1e-15, spread(1e-9, 1e9)),
    "xlogy": (lambda x, y: x * mpmath.log(y), 1e-15, signed(1e-3, 1e3), spread(1e-9, 1e9)),
    "xlog1py": (lambda x, y: x * mpmath.log1p(y), 1e-15, signed(1e-3, 1e3), spread(1e-30, 1e9)),
    "rel_entr": (lambda x, y: x * mpmath.log(x / y), 1e-13, *[spread(1e-3, 1e3)] * 2),
    "kl_div": (lambda x, y: x * mpmath.log(x / y) - x + y, 1e-12, *[spread(1e-3, 1e3)] * 2),
    "boxcox": (lambda x, p: mpmath.powm1(x, p) / p, 1e-13, spread(1e-3, 1e3), signed(1e-9, 9)),
    "boxcox1p": (
        lambda x, p: mpmath.powm1(1 + x, p) / p,
        1e-13,
        spread(1e-9, 1e3),
        signed(1e-9, 9),
    ),
    "beta": (mpmath.beta, 1e-12, *[spread(1e-3, 100)] * 2),
    "factorial": (mpmath.factorial, 1e-13, spread(1e-3, 30)),
    "comb": (mpmath.binomial, 1e-12, spread(30, 100), spread(0.1, 30)),
    "i0": (lambda x: mpmath.besseli(0, x), 1e-14, signed(1e-3, 600)),
    "i1": (lambda x: mpmath.besseli(1, x), 1e-14, signed(1e-3, 600)),
}


@pytest.mark.parametrize("case", BOUNDS)
def test_error_bound(case):
    """In float32 the bound is an ulp, for those that compute in float64 and round once."""
    exact, bound, *domains = BOUNDS[case]
    rng = np.random.default_rng(0)
    args = [x if x.dtype.kind == "i" else x.astype(np.float32) for x in (d(rng) for d in domains)]
    with mpmath.workdps(40):
        truth = [exact(*[mpmath.mpf(float(x)) for x in point]) for point in zip(*args)]
    truth = np.array(truth, float).T
    function = jax.jit(getattr(special, case.split()[0]))
    with jax.enable_x64(), np.errstate(over="ignore"):
        wide = function(*[x.astype(float) if x.dtype.kind == "f" else x for x in args])
        np.testing.assert_allclose(np.asarray(wide), truth, rtol=bound, atol=1e-300)
        if case in ("gammaln near its roots", "gamma", "digamma", "gammainc", "owens_t", "sici"):
            narrow = np.asarray(function(*args))
            np.testing.assert_allclose(narrow, truth.astype(np.float32), rtol=2**-23, atol=1e-38)


def test_the_functions_with_orders():
    """These are within 1e-13 of their largest value."""
    x, (n, m) = np.linspace(0.1, 3, 9), np.ogrid[:9, :9]
    n, m = n[..., None], m[..., None]
    with jax.enable_x64():
        for ours, exact in [
            (special.bessel_jn(4 * x, v=8), scipy.special.jv(n[:, 0], 4 * x)),
            (special.sph_harm_y(n, m, x, 0.3, n_max=8), scipy.special.sph_harm_y(n, m, x, 0.3)),
            (special.lpmn(8, 8, np.cos(x))[0], scipy.special.lpmv(n, m, np.cos(x)) * (n <= m)),
            (special.multigammaln(x + 2, 4), scipy.special.multigammaln(x + 2, 4)),
        ]:
            exact = np.nan_to_num(exact)
            np.testing.assert_allclose(ours, exact, rtol=0, atol=1e-13 * abs(exact).max())


EDGES = np.array([0.0, 1.0, 2.0, -1.0, -2.5, 0.5, np.inf, -np.inf, np.nan], np.float32)


@pytest.mark.parametrize(
    "name, count",
    [(name, 1) for name in "lgamma digamma bessel_i0e bessel_i1e".split()]
    + [("igamma", 2), ("igammac", 2), ("zeta", 2), ("polygamma", 2), ("betainc", 3)],
)
def test_eager_and_compiled_agree_at_the_edges(name, count):
    function, args = getattr(jax.lax, name), np.meshgrid(*[EDGES] * count)
    np.testing.assert_allclose(jax.jit(function)(*args), function(*args), rtol=1e-6)


def test_bernoulli_numbers():
    with jax.enable_x64():
        np.testing.assert_allclose(
            special.bernoulli(30), [float(mpmath.bernoulli(k)) for k in range(31)]
        )


def test_complex_arguments():
    z = (np.linspace(-6.1, 7, 9)[:, None] + 1j * np.linspace(-3.3, 5, 8)).ravel()
    with jax.enable_x64():
        for name in ("wofz", "loggamma", "gamma", "fresnel"):
            ours, theirs = (getattr(module, name)(z) for module in (special, scipy.special))
            np.testing.assert_allclose(np.asarray(ours), theirs, rtol=1e-12)


@pytest.mark.parametrize(
    "function, at, slope",
    [
        (special.log_ndtr, -1e4, 1e4),
        (special.log_ndtr, 12.0, math.exp(-72) / math.sqrt(math.tau)),
        (special.erfcx, 1e6, -1e-12 / math.sqrt(math.pi)),
        (special.i1e, 0.0, 0.5),
        (lambda x: special.xlogy(0.0, x), 0.0, 0.0),
        (lambda power: special.boxcox(math.e, power), 0.0, 0.5),
        (lambda a: special.gammaincc(a, 5.0), 1.0, 0.0158819),
        (lambda a: special.hyp1f1(a, 1.0, 1.0), 0.0, 1.3179022),
        (
            lambda c: special.hyp2f1(1.0, 1.0, c, 0.5),
            2.0,
            float(mpmath.diff(lambda c: mpmath.hyp2f1(1, 1, c, 0.5), 2)),
        ),
    ],
)
def test_derivatives_at_awkward_points(function, at, slope):
    np.testing.assert_allclose(jax.grad(function)(at), slope, rtol=1e-5)


def from_bits(low, high, signs=(1,)):
    """Floats spread evenly over the exponents, and as many spread evenly up to 12."""
    rng = np.random.default_rng(0)
    first, last = np.array([low, high], np.float32).view(np.int32)
    x = rng.integers(first, last, 6000, np.int32).view(np.float32)
    x = np.concatenate([x, rng.uniform(low, min(high, 12), 6000).astype(np.float32)])
    return x * rng.choice(signs, x.size).astype(np.float32)


def slope_of(function):
    return jax.grad(lambda x: function(x).sum())


EVERYWHERE = from_bits(1e-37, 1e37, (1, -1))
# The ulps allowed, and the arguments. The truth is float64's result, which is tested above.
SINGLE = {
    "erfcx": (special.erfcx, 8, EVERYWHERE),
    "log_ndtr": (special.log_ndtr, 8, EVERYWHERE),
    "ndtri": (special.ndtri, 8, from_bits(1e-45, 1)),
    "i0e": (special.i0e, 8, EVERYWHERE),
    "i1e": (special.i1e, 8, EVERYWHERE),
    "i0": (special.i0, 8, from_bits(1e-37, 88, (1, -1))),
    "i1": (special.i1, 8, from_bits(1e-37, 88, (1, -1))),
    "dawsn": (special.dawsn, 8, EVERYWHERE),
    "fresnel sine": (lambda x: special.fresnel(x)[0], 8, EVERYWHERE),
    "fresnel cosine": (lambda x: special.fresnel(x)[1], 8, EVERYWHERE),
    "slope of erfcx": (slope_of(special.erfcx), 8, from_bits(1e-37, 1e18, (1, -1))),
    "slope of log_ndtr": (slope_of(special.log_ndtr), 8, EVERYWHERE),
    "si": (lambda x: special.sici(x)[0], 1, EVERYWHERE),
}


@pytest.mark.parametrize("case", SINGLE)
def test_error_bound_in_float32(case):
    function, ulps, x = SINGLE[case]
    x = np.concatenate([x, EDGES])
    with jax.enable_x64(), np.errstate(over="ignore"):
        truth = np.asarray(function(x.astype(float)))
        rounded = truth.astype(np.float32)
    finite = np.isfinite(rounded)
    for result in map(np.asarray, (jax.jit(function)(x), function(x))):
        np.testing.assert_array_equal(result[~finite], rounded[~finite])
        errors = abs(result[finite] - truth[finite]) / np.spacing(abs(rounded[finite]))
        assert errors.max() <= ulps, x[finite][errors.argmax()]


def test_ndtr_in_float32_errs_as_much_as_rounding_the_square_does():
    x = np.concatenate([from_bits(1e-37, 14, (1, -1)), EDGES])
    truth, result = scipy.special.ndtr(x.astype(float)), np.asarray(jax.jit(special.ndtr)(x))
    ulps = 5 + np.clip(x, -15, 0) ** 2 / 2
    np.testing.assert_array_equal(np.isnan(result), np.isnan(x))
    assert not np.any(abs(result - truth) > ulps * np.spacing(truth.astype(np.float32)))
    assert jax.jit(special.ndtr)(np.float32([-np.inf, 0, np.inf])).tolist() == [0, 0.5, 1]


def test_logit_in_float32_keeps_its_digits_around_one_half():
    near = 0.5 + np.arange(-99, 99) * 2.0**-24
    x = np.float32([*np.linspace(1e-3, 0.999, 20_001), *near, 1e-40])
    exact = np.append(2 * np.arctanh(2 * x[:-1].astype(float) - 1), np.log(float(x[-1])))
    for function in (special.logit, jax.jit(special.logit)):
        errors = abs(np.asarray(function(x)) - exact)
        assert (errors <= 5 * np.spacing(abs(exact).astype(np.float32))).all()


def test_betainc_is_deep_enough_where_its_fraction_converges_slowest():
    a, b = np.meshgrid(*[[1e-3, 0.1, 0.5, 1.5, 4.5, 10.3, 33.3, 70.1, 300.3]] * 2)
    x = (a + 1) / (a + b + 2)
    with jax.enable_x64():
        np.testing.assert_allclose(special.betainc(a, b, x), scipy.special.betainc(a, b, x), 1e-12)
