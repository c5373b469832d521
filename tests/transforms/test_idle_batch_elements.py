"""A batch element that takes no step of a loop adds no NaN to any gradient."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from tests.fuzz.inputs import foreign_half, shrink_each

STARTS = {
    "some idle": [-1.0, 2.0, -3.0, 0.5],
    "all idle": [-1.0, -2.0],
    "a row idle": [[-1.0, -2.0, -3.0], [-1.0, 2.0, 3.0]],
}


@pytest.mark.parametrize("branches, taps", [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize("derivative", [jax.grad, jax.hessian])
@pytest.mark.parametrize("name", STARTS)
def test_a_batch_has_the_derivatives_of_its_batch_elements(name, derivative, branches, taps):
    x = jnp.array(STARTS[name])
    own = jnp.linspace(-0.5, 2, x.size).reshape(x.shape)
    loss = lambda *args: shrink_each(*args, jnp.log, 0, branches, taps).sum()
    derivatives = derivative(loss, (0, 1, 2) if derivative is jax.grad else 2)
    with jax.disable_jit():  # One batch element at a time.
        expected = derivatives(x, own, 0.7)
    results = jax.jit(derivatives)(x, own, 0.7)
    for got, want in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        assert np.isfinite(want).all()
        np.testing.assert_allclose(got, want, rtol=2e-4, atol=1e-6)


def test_a_live_batch_element_outside_of_the_domain_still_gives_nan():
    root = lambda p, x: lax.while_loop(lambda v: v < 0, lambda v: p * jnp.sqrt(v), x)
    total = lambda p: jax.vmap(root, (None, 0))(p, jnp.array([1.0, -1.0])).sum()
    assert np.isnan(jax.grad(total)(2.0))


def test_stand_ins_cost_nothing_without_a_derivative():
    halve = lambda x, table: lax.while_loop(lambda v: v > 1, lambda v: v * table[0], x)
    compiled = jax.jit(jax.vmap(halve)).lower(jnp.ones(8), jnp.ones((8, 10_000))).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10_000


def test_a_foreign_primitive_is_not_taken_for_a_collective():
    shrink = lambda x: lax.while_loop(lambda v: v > 1, lambda v: abs(foreign_half(v)), x)
    assert jax.grad(shrink)(7.0) == 1 / 8
