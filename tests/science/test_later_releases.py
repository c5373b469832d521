"""What JAX has gained since 0.10.2. The oracle lacks it, so SciPy and mpmath say what is true."""

import mpmath
import numpy as np
import pytest
import scipy.special
import scipy.stats

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile.scipy import special
from spile.scipy.stats import truncnorm
from spile.test_util import check_grads

TURNS = [-3.75, -1.0, -1e-20, 0.3, 0.499999, 1.0, 2.25, 1e6 + 0.125]
UNIT = [-1 + 1e-7, -0.3, 1e-20, 0.6, 1.0]
SHARES = np.array([0, 1e-12, 0.01, 0.5, 0.93, 1, 1.5])


@pytest.mark.parametrize("dtype, tolerance", [("f4", 4e-7), ("f8", 8e-16)])
@pytest.mark.parametrize(
    "function, truth, points",
    [
        (lax.sinpi, mpmath.sinpi, [*TURNS, 0.5, 1e30]),
        (lax.cospi, mpmath.cospi, [*TURNS, 0.5, 1e30]),
        (lax.tanpi, lambda x: mpmath.sinpi(x) / mpmath.cospi(x), TURNS),
        (lax.asinpi, lambda x: mpmath.asin(x) / mpmath.pi, UNIT),
        (lax.acospi, lambda x: mpmath.acos(x) / mpmath.pi, UNIT),
        (lax.atanpi, lambda x: mpmath.atan(x) / mpmath.pi, TURNS),
        (lambda x: lax.atan2pi(x, x - 1), lambda x: mpmath.atan2(x, x - 1) / mpmath.pi, UNIT),
        (lax.log2, lambda x: mpmath.log(x, 2), [1e-20, 0.3, 8.0]),
        (lax.log2p1, lambda x: mpmath.log(1 + x, 2), UNIT),
        (lax.exp2m1, lambda x: 2**x - 1, [*UNIT, -30.0, 60.5]),
        (lax.one_minus_square, lambda x: 1 - x * x, [*UNIT, 7.0]),
        (lambda x: lax.fmuladd(x, x, x * x), lambda x: 2 * x * x, [0.3, -7.0]),
        (lambda x: lax.polynomial(x, [1, 2, 3]), lambda x: 1 + 2 * x + 3 * x * x, UNIT),
        (special.cosm1, lambda x: mpmath.cos(x) - 1, [1e-9, -0.3, 2.0]),
    ],
)
def test_formulas_keep_their_digits(function, truth, points, dtype, tolerance):
    points = np.array(points, dtype)
    with jax.enable_x64(), mpmath.workdps(80):
        expected = [float(truth(mpmath.mpf(float(x)))) for x in points]
        for found in (function(jnp.array(points)), jax.jit(function)(points)):
            assert found.dtype == dtype
            np.testing.assert_allclose(found, expected, rtol=tolerance)


INVERSES = [
    (special.erfcinv, scipy.special.erfcinv, (), SHARES),
    (special.ndtri_exp, scipy.special.ndtri_exp, (), [-np.inf, -1e8, -25, -19, -1, -1e-30, 0]),
    (special.gammaincinv, scipy.special.gammaincinv, ([[0.3], [40], [-1]],), SHARES),
    (special.gammainccinv, scipy.special.gammainccinv, ([[0.3], [40]],), SHARES),
    (special.betaincinv, scipy.special.betaincinv, ([[0.5], [30]], 2.0), SHARES),
    (
        lambda *x: truncnorm.ppf(x[2], *x[:2]),
        lambda *x: scipy.stats.truncnorm.ppf(x[2], *x[:2]),
        ([[-1], [30], [-np.inf]], [[2], [np.inf], [-9]]),
        SHARES,
    ),
    (
        lambda *x: truncnorm.isf(x[2], *x[:2], 1, 2),
        lambda a, b, q: 1 - 2 * scipy.stats.truncnorm.ppf(q, -b, -a),  # SciPy's isf loses digits.
        ([[-1], [30]], [[2], [31]]),
        SHARES,
    ),
]


@pytest.mark.parametrize("function, truth, parameters, points", INVERSES)
def test_inverses(function, truth, parameters, points):
    args = [np.array(x, float) for x in (*parameters, points)]
    with jax.enable_x64():
        np.testing.assert_allclose(jax.jit(function)(*args), truth(*args), rtol=1e-9)


@pytest.mark.parametrize(
    "function, args",
    [
        (lax.sinpi, (1.0,)),
        (lax.cospi, (0.5,)),
        (special.ndtri_exp, (-30.0,)),
        (special.gammaincinv, (2.5, 0.3)),
        (lambda y: special.betaincinv(2.0, 3.0, y), (0.3,)),
        (truncnorm.ppf, (0.3, -1.0, 2.0)),
    ],
)
def test_derivatives(function, args):
    with jax.enable_x64():
        check_grads(jax.jit(function), args, order=1)


def test_extremes():
    x = jnp.array([[3, 1, 3, 0], [2, 7, 5, 5]])
    assert np.array(jnp.minmax(x, 1, initial=(1, 4))).tolist() == [[0, 1], [4, 7]]
    assert np.array(jnp.top_k(x, 2)).tolist() == [[[3, 3], [7, 5]], [[0, 2], [1, 2]]]
    assert jnp.top_k(x, 1, axis=0, mode="smallest")[0].tolist() == [[2, 1, 3, 0]]
    with pytest.raises(ValueError, match="cannot take 5"):
        jnp.top_k(x, 5)


def test_keywords_and_small_additions():
    x, device = jnp.array([1, np.nan, 4]), jax.devices()[0]
    assert (jnp.nanvar(x, correction=1), jnp.nanstd(x, correction=1.5)) == (4.5, 3)
    assert jnp.logspace(0, 1, 2, device=device).committed
    assert jnp.geomspace(1, 2, 2, device=device).committed
    assert jax.make_mesh(axis_sizes=(1,), axis_names="a") == jax.make_mesh(
        axis_shapes=(1,), axis_names="a"
    )
    assert jax.sharding.is_single_device_sharding(x.sharding)
    assert jax.jit(jnp.nansum, inline=jax.Inline.JAX_EARLY)(x) == 5
    [n] = jax.export.symbolic_shape("n")
    assert jax.export.symbolic_dim_bounds(2 * n + 1) == (3, np.inf)


def test_options_that_steer_nothing_are_accepted_and_others_refused():
    assert jax.config.jax_enable_pgle is False
    with jax._src.config.enable_pgle(True):
        assert jax.config.jax_enable_pgle is True
    jax.config.update("jax_random_seed_offset", 0)
    with pytest.raises(NotImplementedError, match="jax_random_seed_offset=1"):
        jax.config.update("jax_random_seed_offset", 1)
