"""Reductions of a few terms, which are elementwise expressions, and pools made of them."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from tests.backend.test_plans import checked, data, kernels


def nests(program):
    return [schedule.nest for kernel in kernels(program) for schedule in kernel.body]


@pytest.mark.parametrize("function", [jnp.var, jnp.argmax])
def test_a_chain_of_short_reductions_is_one_nest(function, any_target):
    assert len(nests(checked(lambda x: function(x, 1), data(300, 3, 70)))) == 1


def test_a_short_sum_of_long_chains_merges_with_their_nest():
    program = checked(lambda x: jax.nn.softmax(x, 0), data(4, 20_000))
    assert any(x.has_long_chain and len(x.assignments) == 2 for x in nests(program))


def test_the_derivative_of_a_padded_pool_is_one_nest(any_target):
    pool = lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 3, 1), (1, 2, 1), "SAME")
    x = data(4, 200, 32)
    assert len(nests(checked(lambda x, t: jax.jvp(pool, [x], [t])[1], x, x[::-1]))) == 1


def test_coordinates_that_are_read_one_by_one_are_copied_into_columns(any_target):
    near = lambda x: jnp.exp(-((x[:, None] - x) ** 2).sum(-1)).sum(1)
    loads = nests(checked(near, data(1500, 3)))[-1].loads
    assert {load.tensor.order for load in loads} == {(1, 0)}


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "bfloat16", "float16", "float32"])
@pytest.mark.parametrize(
    ("shape", "axes"), [((301, 3), 1), ((4, 301), 0), ((2, 301, 2), (0, 2)), ((301, 1), 1)]
)
def test_they_give_the_bits_of_eager_mode(shape, axes, dtype):
    values = [-0.0, 0.0, 1, 2, -3, 100, np.inf, -np.inf, np.nan]
    values = values if "float" in dtype else range(-2, 3)
    x = jnp.asarray(np.random.default_rng(0).choice(values, shape).astype(jnp.dtype(dtype)))
    functions = [jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.any, jnp.all]
    if "float" not in dtype:
        functions += [jnp.bitwise_xor.reduce] * (type(axes) is int)
    reduced = lambda x: [function(x, axes) for function in functions]
    for got, want in zip(jax.jit(reduced)(x), reduced(x), strict=True):
        got, want = (np.asarray(y, np.float64) for y in (got, want))
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("seed", range(12))
def test_random_pools_and_their_derivatives(seed, any_target):
    generator = np.random.default_rng(seed)
    shape, window, strides = (
        tuple(generator.integers(low, high, 3).tolist()) for low, high in [(9, 70), (1, 4), (1, 4)]
    )
    padding = generator.integers(0, 3, (3, 2)) * (generator.random((3, 1)) < 0.6)
    padding = np.minimum(padding, np.array(window)[:, None] - 1).tolist()
    start, combine = [(-np.inf, lax.max), (np.inf, lax.min), (0.0, lax.add)][seed % 3]
    pool = lambda x: lax.reduce_window(x, start, combine, window, strides, padding)
    both = lambda x, t: (jax.jvp(pool, [x], [t]), jax.grad(lambda x: (pool(x) ** 2).sum())(x))
    checked(both, np.round(data(*shape)), data(*shape))  # Rounded, so that there are ties.
