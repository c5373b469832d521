"""Derivatives keep their relative accuracy for tiny, huge and saturated arguments."""

import mpmath
import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax

TINY, HUGE, NEAR_ONE = [1e-30, 1e-5], [1e5, 1e15], [0.999999, -0.999999]
CASES = {
    "tanh": (jnp.tanh, mpmath.tanh, [*TINY, 12, -40]),
    "logistic": (lax.logistic, lambda x: 1 / (1 + mpmath.exp(-x)), [*TINY, 20, 80, -80]),
    "expm1": (jnp.expm1, mpmath.expm1, [*TINY, -30, -80, 80]),
    "log1p": (jnp.log1p, mpmath.log1p, [*TINY, *HUGE, *NEAR_ONE]),
    "sqrt": (jnp.sqrt, mpmath.sqrt, [*TINY, *HUGE]),
    "rsqrt": (lax.rsqrt, lambda x: x**-0.5, [1e-20, *HUGE]),
    "cbrt": (jnp.cbrt, mpmath.cbrt, [*TINY, *HUGE]),
    "arcsin": (jnp.arcsin, mpmath.asin, [*TINY, *NEAR_ONE]),
    "arccos": (jnp.arccos, mpmath.acos, [*TINY, *NEAR_ONE]),
    "arctan": (jnp.arctan, mpmath.atan, [*TINY, *HUGE]),
    "arcsinh": (jnp.arcsinh, mpmath.asinh, [*TINY, *HUGE, 1e25, -1e35]),
    "arccosh": (jnp.arccosh, mpmath.acosh, [1.000001, *HUGE, 1e35]),
    "arctanh": (jnp.arctanh, mpmath.atanh, [*TINY, *NEAR_ONE]),
    "sinc": (jnp.sinc, mpmath.sincpi, [*TINY, 0.01, 0.31, 0.33]),
    "erf": (lax.erf, mpmath.erf, [*TINY, 4, -8]),
    "erfc": (lax.erfc, mpmath.erfc, [*TINY, 4, -8]),
    "erf_inv": (lax.erf_inv, mpmath.erfinv, [*TINY, *NEAR_ONE]),
    "divide": (lambda x: 1e20 / x, lambda x: 1e20 / x, [1e-5, 1e25]),
    "arctan2": (
        lambda x: jnp.arctan2(x, 1e25),
        lambda x: mpmath.atan2(x, 1e25),
        [*TINY, 1e25, 1e30],
    ),
    "hypot": (lambda x: jnp.hypot(x, 1e25), lambda x: mpmath.hypot(x, 1e25), [1e10, 1e25, 1e35]),
    "logaddexp": (
        lambda x: jnp.logaddexp(x, 1),
        lambda x: mpmath.log(mpmath.exp(x) + mpmath.e),
        [-80, 1, 80],
    ),
    "log2": (jnp.log2, lambda x: mpmath.log(x, 2), [*TINY, 1, 8, *HUGE, 1e35]),
    "log10": (jnp.log10, mpmath.log10, [*TINY, 1, 1000, *HUGE]),
    "logaddexp2": (lambda x: jnp.logaddexp2(x, 1), lambda x: mpmath.log(2**x + 2, 2), [-40, 1, 80]),
}


@pytest.mark.parametrize("name", CASES)
def test_derivative_in_the_tails(name):
    function, exact, points = CASES[name]
    points = np.array(points, np.float32)
    with mpmath.workdps(120):
        expected = [float(mpmath.diff(exact, mpmath.mpf(float(x)))) for x in points]
    derivative = jax.vmap(jax.grad(function))
    np.testing.assert_allclose(derivative(points), expected, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(derivative)(points), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "source",
    [
        "jnp.prod(x)",
        "jnp.cumprod(x).sum()",
        "jnp.max(x)",
        "jnp.maximum(x, 2).sum()",
        "jnp.abs(x).sum()",
        "jnp.clip(x, 0, 2).sum()",
        "(x ** 2.0).sum() + (x ** 0).sum()",
        "jnp.hypot(x, x).sum()",
        "x.at[jnp.array([0, 0])].set(x[1:3] * 2).sum()",
        "lax.reduce_window(x, -np.inf, lax.max, (2,), (1,), 'VALID').sum()",
    ],
)
def test_derivative_at_zeros_and_ties_is_that_of_jax(source, oracle):
    oracle.compare(
        f"jax.grad(lambda x: {source})(x)", jit=True, x=np.array([2, 2, 0, -1], np.float32)
    )


def test_gelu_has_a_derivative_wherever_float16_reaches():
    x = np.float16([-60000, -300, 300, 60000])
    assert jax.vmap(jax.grad(jax.nn.gelu))(x).tolist() == [0, 0, 1, 1]
