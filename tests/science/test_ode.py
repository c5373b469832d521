"""`odeint` at the edges of an equation's domain, in both directions, and under every derivative."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import spile as jax
import spile.numpy as jnp
from spile.experimental.ode import odeint

NAN = np.nan
# The slope, the times, and the solution at them.
PROBLEMS = {
    "falling times": (lambda y, t: -y, [2, 1, -1], np.exp([-2, -1, 1])),
    "times in no order": (lambda y, t: -y, [0, 0, 2, 1, 1, 3], np.exp([0, 0, -2, -1, -1, -3])),
    "times that are not finite": (lambda y, t: -y, [0, NAN, np.inf, 1], [1, NAN, NAN, 1 / np.e]),
    "a domain that ends at the last time": (lambda y, t: -1.5 * jnp.sqrt(1 - t), [0, 1], [2, 1]),
    "a probe that leaves the domain": (
        lambda y, t: -jnp.sqrt(y - 1000),
        [0, 1],
        [1001, 1000.25],
    ),
    "a domain that ends early": (lambda y, t: 1 + 0 * jnp.sqrt(1 - t), [0, 0.5, 2], [0, 0.5, NAN]),
    "a pole": (lambda y, t: y * y, [0, 0.5, 2], [1, 2, NAN]),
    "a jump": (lambda y, t: jnp.where(t > 5, 100.0, 0), [0, 6], [0, 100]),
    "a late start": (lambda y, t: -40 * (y - 1), [2**20, 2**20 + 0.125], [2, 1 + np.exp(-5)]),
    "a steep start": (lambda y, t: 1e15, [0, 1], [0, 1e15]),
}


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", PROBLEMS)
def test_solution(name, x64):
    slope, times, expected = PROBLEMS[name]
    with jax.enable_x64(x64):
        actual = odeint(slope, float(expected[0]), jnp.array(times, float))
    assert_allclose(actual, expected, 1e-5)


def numerical(p):
    rate, y0, start, end = p
    slope = lambda y, t, n: {"y": -n * rate * t * y["y"] ** 2}
    return odeint(slope, {"y": y0}, jnp.stack([start, (start + end) / 2, end]), 2)["y"].sum()


def exact(p):
    rate, y0, start, end = p
    return (
        1 / (1 / y0 + rate * (jnp.stack([start, (start + end) / 2, end]) ** 2 - start**2))
    ).sum()


DERIVATIVES = {
    "forward": jax.jacfwd,
    "reverse": jax.grad,
    "forward over reverse": jax.hessian,
    "reverse over reverse": lambda f: jax.jacrev(jax.grad(f)),
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_derivatives_by_all_arguments(name):
    with jax.enable_x64():
        derivative = jax.jit(DERIVATIVES[name](numerical))
        for p in np.array([[0.4, 1.5, 0.3, 1.2], [0.4, 0.5, 1.2, 0.3]]):
            assert_allclose(derivative(p), DERIVATIVES[name](exact)(p), atol=1e-5)


def test_a_tangent_is_accurate_where_the_solution_stands_still():
    final = lambda y0: odeint(lambda y, t: -jnp.sin(y), y0, jnp.array([0.0, 5.0]))[1]
    assert_allclose(jax.jacfwd(final)(0.0), np.exp(-5), 1e-4)


def test_a_gradient_needs_only_the_reverse_rule_of_the_slope():
    double = jax.custom_vjp(lambda y: 2 * y)
    double.defvjp(lambda y: (2 * y, None), lambda _, cotangent: (2 * cotangent,))
    final = lambda y0: odeint(lambda y, t: double(y), y0, jnp.array([0.0, 1.0]))[1]
    assert_allclose(jax.grad(final)(1.0), np.exp(2), 1e-5)
    assert_allclose(jax.jit(jax.grad(final))(1.0), np.exp(2), 1e-5)


DIFFUSION = np.eye(6, k=1) + np.eye(6, k=-1) - 2 * np.eye(6)
DAMPED = {
    "heat": (lambda y, t, k: k * DIFFUSION @ y, np.arange(6.0)),
    "van der Pol": (lambda y, t, k: jnp.array([y[1], k * (1 - y[0] ** 2) * y[1] - y[0]]), [2.0, 0]),
}


@pytest.mark.parametrize("name, x64", [("heat", False), ("van der Pol", True)])
def test_gradients_of_equations_that_are_unstable_backwards(name, x64):
    slope, y0 = DAMPED[name]
    final = lambda k: odeint(slope, jnp.array(y0), jnp.array([0.0, 1.0, 20.0]), k)[2, 0]
    with jax.enable_x64(x64):
        rates = jnp.array([0.01, 1.0, 2.0])
        expected = jax.vmap(jax.jacfwd(final))(rates)
        assert_allclose(jax.vmap(jax.grad(final))(rates), expected, 1e-5 if x64 else 1e-3)


def test_a_gradient_is_nan_where_the_solution_is():
    final = lambda y0: odeint(lambda y, t: y * y, y0, jnp.array([0.0, 2.0]))[1]
    assert np.isnan(jax.grad(final)(1.0))
