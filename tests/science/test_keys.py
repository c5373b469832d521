"""Typed keys are opaque single values, and samplers refuse what they cannot use."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import random


def test_a_typed_key_is_one_opaque_value():
    key = random.key(3)
    assert (key.shape, str(key.dtype), random.key_impl(key)) == ((), "key<fry>", "threefry2x32")
    assert key.dtype == random.key_dtype() and jax.tree.leaves(key)[0] is key
    assert jax.make_jaxpr(lambda k: k)(key).in_avals[0].shape == ()
    with pytest.raises(TypeError):
        key + 1
    with pytest.raises(TypeError, match="key_data"):
        np.asarray(key)


def test_both_kinds_give_the_same_bits_and_never_share_a_trace():
    traced = []

    @jax.jit
    def draw(key):
        traced.append(key.dtype)
        key, current = random.split(key)
        return key, random.bits(current, (3,))

    (typed, first), (raw, second) = draw(random.key(3)), draw(random.PRNGKey(3))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(random.key_data(typed), raw)
    draw(typed), draw(raw)
    assert len(traced) == 2


def test_arrays_of_keys_move_like_any_others():
    def rearranged(keys):
        grid = jnp.stack([keys, keys[::-1]]).at[0, 1].set(keys[3])
        return random.key_data(jnp.where(jnp.arange(4) < 3, grid, keys[0]).T[jnp.array([1, 3])])

    keys = random.split(random.key(0), 4)
    expected = np.asarray(random.key_data(keys))[[[3, 2], [0, 0]]]
    np.testing.assert_array_equal(rearranged(keys), expected)
    np.testing.assert_array_equal(jax.jit(rearranged)(keys), expected)


@pytest.mark.parametrize("x64", [False, True])
def test_seeds(oracle, x64):
    oracle.compare("[jax.random.PRNGKey(seed) for seed in (0, -1, 2**31, 2**40 + 5)]", x64)


@pytest.mark.parametrize(
    "mistake",
    [
        "random.key(0.5)",
        "random.key(jnp.arange(2))",
        "random.normal(random.split(key))",
        "random.normal(0)",
        "random.normal(key, dtype=int)",
        "random.randint(key, (), 0, 3, float)",
        "random.gamma(key, jnp.ones(3), (2,))",
        "random.choice(key, 3, (4,), replace=False)",
        "random.bernoulli(key, 1)",
        "random.dirichlet(key, 1.0)",
        "random.multivariate_normal(key, jnp.zeros(2), jnp.eye(3))",
    ],
)
def test_mistakes_raise_what_they_do_under_jax(oracle, mistake):
    expected = oracle.outcome(f"random = jax.random; key = random.key(0); {mistake}")
    with pytest.raises((TypeError, ValueError)) as raised:
        eval(mistake, {"random": random, "jnp": jnp, "key": random.key(0)})
    assert raised.type.__name__ in expected.classes


def test_loops_end_on_bad_parameters():
    key, bad = random.key(0), jnp.array([np.nan, -1.0, -9.0, 0.0, np.inf])
    np.testing.assert_array_equal(random.poisson(key, bad), [-1, -1, -1, 0, 2**31 - 1])
    np.testing.assert_array_equal(random.binomial(key, bad, 0.3), [np.nan] * 3 + [0, np.inf])
    np.testing.assert_array_equal(random.gamma(key, bad), [np.nan] * 3 + [0, np.inf])
