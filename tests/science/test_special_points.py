"""First and second derivatives at special points, against differences in high precision."""

import functools
import itertools
import random

import mpmath as mp
import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax, nn
from spile.scipy import special
from spile.scipy.spatial.transform import Rotation, Slerp
from tests.science.special_points import FUNCTIONS, MAY_BE_LOST

TOLERANCE = 1e-7


def one_sided(definition, point, axes):
    """The derivative along `axes` from each side that is in the domain, or inf if it diverges."""

    @functools.cache
    def value(*offsets):
        try:
            y = mp.mpmathify(definition(*[mp.mpf(x) + h for x, h in zip(point, offsets)]))
        except (ValueError, ZeroDivisionError):
            return mp.nan
        return y.real if y.imag == 0 else mp.nan

    def quotient(steps, axes, offsets):
        if not axes:
            return value(*offsets)
        moved = [h + steps[axes[0]] * (k == axes[0]) for k, h in enumerate(offsets)]
        rise = quotient(steps, axes[1:], moved) - quotient(steps, axes[1:], offsets)
        return rise / steps[axes[0]]

    for signs in itertools.product([1, -1], repeat=len({*axes})):
        coarse, fine = (
            quotient(
                {k: sign * mp.mpf(h) for k, sign in zip({*axes}, signs)}, axes, [0] * len(point)
            )
            for h in (2.0**-100, 2.0**-110)
        )
        if mp.isfinite(fine):
            yield float(fine) if abs(coarse - fine) <= 1e-9 * (1 + abs(fine)) else np.inf


def derivative(function, axes, modes):
    """Each element of the arguments is a point of its own."""

    def differentiate(function, axis, mode):
        def partial(*args):
            vary = lambda x: function(*args[:axis], x, *args[axis + 1 :])
            if mode == "forward":
                return jax.jvp(vary, [args[axis]], [jnp.ones_like(args[axis])])[1]
            return jax.grad(lambda x: vary(x).sum())(args[axis])

        return partial

    for axis, mode in zip(axes, modes):
        function = differentiate(function, axis, mode)
    return function


def fault(actual, sides, first_sides):
    """At a kink either side will do, or for a first derivative anything between."""
    is_close = lambda x, y: abs(x - y) <= TOLERANCE * abs(y) + 1e-11
    is_smooth = lambda xs: all(np.isfinite(x) and is_close(x, xs[0]) for x in xs)
    if not sides:
        return None
    if not np.isfinite(actual):
        return "lost" if is_smooth(sides) and all(map(is_smooth, first_sides)) else None
    finite = [x for x in sides if np.isfinite(x)]
    if any(is_close(actual, x) for x in finite) or (finite and min(finite) < actual < max(finite)):
        return None
    return "wrong" if all(map(is_smooth, first_sides)) else None


def faults(name, ways):
    function, definition, points = FUNCTIONS[name]
    points = [p if type(p) is tuple else (p,) for p in points]
    columns, found = np.array(points, float).T, []
    truth = functools.cache(lambda point, axes: list(one_sided(definition, point, axes)))
    may_be_lost = MAY_BE_LOST.get(name, lambda *point: False)
    positions = range(len(columns))
    orders = [*itertools.product(positions), *itertools.product(positions, positions)]
    for (modes, run), axes in itertools.product(ways, orders):
        with jax.enable_x64(), mp.workprec(340):
            results = np.asarray(run(derivative(function, axes, modes))(*columns))
            for point, actual in zip(points, results):
                if not all(np.isfinite(point[k]) for k in axes):
                    continue
                firsts = [truth(point, (k,)) for k in axes if len(axes) > 1]
                sides = truth(point, tuple(sorted(axes)))
                kind = fault(actual, sides, firsts)
                if kind == "wrong" or (kind and not may_be_lost(*point)):
                    found.append((kind, point, axes, modes, float(actual), sides))
    return found


MODES = list(itertools.product(["forward", "reverse"], repeat=2))


def eager(function):
    return function


@pytest.mark.parametrize("name", FUNCTIONS)
def test_elementwise_functions(name, pytestconfig):
    """Without `--full`, each gets one pair of modes, and a few are compiled."""
    chooser = random.Random(name)
    is_unary = type(FUNCTIONS[name][2][0]) is not tuple
    ways = [(chooser.choice(MODES), jax.jit if is_unary and chooser.random() < 0.05 else eager)]
    if pytestconfig.getoption("full"):
        ways = [*itertools.product(MODES, [eager]), (chooser.choice(MODES), jax.jit)]
    assert faults(name, ways) == []


@pytest.mark.parametrize("name", "sqrt log log1p asin acos atan asinh acosh atanh".split())
def test_derivatives_along_a_branch_cut_are_those_of_its_side(name):
    function = getattr(jnp, name)
    with jax.enable_x64():
        for x, zero in itertools.product([2.0, -2.0], [0.0, -0.0]):
            for line in (lambda t, z=zero: lax.complex(t, z), lambda t, z=zero: lax.complex(z, t)):
                difference = (function(line(x + 1e-5)) - function(line(x - 1e-5))) / 2e-5
                tangent = jax.jvp(lambda t, line=line: function(line(t)), [x], [1.0])[1]
                np.testing.assert_allclose(tangent, difference, 1e-8)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_a_sum_of_no_exponentials_spoils_nothing(jacobian):
    a = jnp.array([[-np.inf, -np.inf], [1, 2], [3, -np.inf]])
    expected = np.exp(a) / np.exp(a).sum()
    for inner in [
        lambda a: nn.logsumexp(a, 1),
        lambda a: nn.logsumexp(a, 1, return_sign=True)[0],
        lambda a: nn.logsumexp(jnp.nan_to_num(a, neginf=500), 1, b=jnp.isfinite(a)),
        lambda a: nn.logsumexp(jnp.nan_to_num(a, neginf=500), 1, where=jnp.isfinite(a)),
        lambda a: nn.logmeanexp(a, 1),
        lambda a: jnp.logaddexp(*a.T),
        lambda a: jnp.logaddexp.reduce(a, 1),
        lambda a: lax.cumlogsumexp(a, 1)[:, 1],
    ]:
        gradient = jacobian(lambda a, inner=inner: nn.logsumexp(inner(a)))
        np.testing.assert_allclose(gradient(a), expected, rtol=1e-5)
        covariance = np.diag(expected.ravel()) - np.outer(expected, expected)
        np.testing.assert_allclose(jacobian(gradient)(a).reshape(6, 6), covariance, atol=1e-6)


def test_a_zero_weight_hides_a_term_that_overflows():
    value = lambda b: nn.logsumexp(jnp.array([0.0, 500.0]), b=b)
    assert value(jnp.array([2.0, 0.0])) == np.log(np.float32(2))
    gradient = jax.grad(value)(jnp.array([2.0, 0.0]))
    assert gradient[0] == 0.5 and gradient[1] > 1e28


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("hidden", [500.0, np.inf, np.nan])
def test_a_masked_weight_spoils_nothing(jacobian, hidden):
    value = lambda b: nn.logsumexp(jnp.array([0.0, hidden]), b=b * jnp.array([1, 0]))
    assert jacobian(value)(jnp.full(2, 0.5)).tolist() == [2, 0]


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("divergence", [special.rel_entr, special.kl_div])
def test_a_probability_that_underflows_spoils_nothing(jacobian, divergence):
    q, one_hot = jnp.array([0.2, 0.3, 0.5]), jnp.array([0.0, 1, 0])
    for loss in [
        lambda p: divergence(p, q).sum(),
        lambda p: divergence(p, p * p).at[2].set(0).sum(),
        lambda p: divergence(one_hot, p).sum(),
        lambda p: jnp.where(p > 0, divergence(q, p), 0)[:2].sum(),
    ]:
        gradient = jacobian(lambda z, loss=loss: loss(nn.softmax(z)))
        expected = gradient(jnp.array([0.0, 1, -30]))
        np.testing.assert_allclose(
            gradient(jnp.array([0.0, 1, -200])), expected, atol=1e-6, equal_nan=False
        )


def test_slopes_of_rel_entr_at_zero():
    by_p, by_q = jax.grad(special.rel_entr, (0, 1))(0.0, 0.5)
    assert by_p == jax.grad(special.rel_entr)(np.finfo("f4").tiny, 0.5) and by_q == 0
    assert jax.grad(jax.grad(special.rel_entr, 1))(0.0, 0.5) == -2


def test_a_masked_power_of_zero_spoils_nothing():
    x = jnp.array([0.0, 2.0])
    gradient = jax.grad(lambda y: jnp.where(x > 0, x**y, 0).sum())(0.0)
    np.testing.assert_allclose(gradient, np.log(2), 1e-6)


def test_a_complex_magnitude_that_stays_zero_has_a_hessian():
    energy = lambda x: (abs(x * jnp.array([1j, 0])) ** 2).sum()
    assert jax.hessian(energy)(3.0) == 2


def two_turns(r):
    return Rotation.from_rotvec(jnp.stack([r, r[::-1] / 2]))


ROTATIONS = {
    "as_matrix": lambda r: Rotation.from_rotvec(r).as_matrix(),
    "degrees": lambda r: Rotation.from_rotvec(57 * r, degrees=True).as_quat(canonical=True),
    "as_rotvec": lambda r: Rotation.from_mrp(r / 4).as_rotvec(),
    "as_mrp": lambda r: Rotation.from_euler("xyz", r).inv().as_mrp(),
    "as_euler": lambda r: Rotation.from_rotvec(r).as_euler("ZYX"),
    "from_matrix": lambda r: Rotation.from_matrix(two_turns(r).as_matrix()).as_rotvec(),
    "product": lambda r: (two_turns(r)[0] * two_turns(r)[1]).as_rotvec(),
    "mean": lambda r: two_turns(r).mean().as_rotvec(),
    "Slerp": lambda r: Slerp.init([0.0, 1.0], two_turns(r))(0.3 + r[0]).as_rotvec(),
}


@pytest.mark.parametrize("name", ROTATIONS)
def test_rotations_near_the_identity(name):
    """The first three derivatives along a line, against a polynomial through values on it."""
    direction, steps = np.array([0.3, -0.8, 0.5]), np.linspace(-0.1, 0.1, 14)
    with jax.enable_x64():
        for start in ([0, 0, 0], [1e-9, 0, 0], [0.2, 0, 0], [0, 0.4, 0]):
            along = lambda t, start=start: ROTATIONS[name](jnp.array(start) + t * direction).ravel()
            fit = np.polynomial.polynomial.polyfit(steps, jax.vmap(along)(steps), 11)
            first = jax.jacrev(along)
            second = jax.jacfwd(first)
            np.testing.assert_allclose(first(0.0), fit[1], atol=1e-9)
            np.testing.assert_allclose(second(0.0), 2 * fit[2], atol=1e-8)
            if not any(start):
                np.testing.assert_allclose(jax.jacfwd(second)(0.0), 6 * fit[3], atol=1e-6)


def test_rotations_have_no_derivative_at_a_kink_or_a_jump():
    squared_angle = lambda r: Rotation.from_rotvec(r).magnitude() ** 2
    assert not jax.grad(squared_angle)(jnp.zeros(3)).any()
    assert np.isnan(np.diag(jax.hessian(squared_angle)(jnp.zeros(3)))).all()
    locked = jax.jacfwd(lambda r: Rotation.from_rotvec(r).as_euler("zxz")[0])(jnp.zeros(3))
    np.testing.assert_allclose(locked, [np.nan, np.nan, 1])
