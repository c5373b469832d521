"""Small arrays in registers, whose tails and rearrangements are where LLVM has gone wrong."""

import random

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp

FUNCTIONS = [
    lambda x, y, i: x.at[i].add(x[0] + 1, mode="clip"),
    lambda x, y, i: x.at[:, i].set(y[:, 0]),
    lambda x, y, i: jnp.where(x > y, x, y[::-1]),
    lambda x, y, i: jnp.where(jnp.arange(x.size).reshape(x.shape) % 3 == i, x, y),
    lambda x, y, i: x.astype("float64").T,
    lambda x, y, i: x.astype("int64") // 3,
    lambda x, y, i: x[:2] * y[-2:] + x.sum(),
    lambda x, y, i: jnp.roll(x, 1, 1) - y[0],
    lambda x, y, i: jnp.concatenate([x, y[:1]]),
    lambda x, y, i: jnp.tile(x[0, :2], 5) + i,
    lambda x, y, i: x @ y.T,
]
SHAPES = [(2, 5), (5, 2), (6, 3), (2, 9), (10, 2), (2, 17), (4, 5), (3, 3), (13, 2), (7, 6)]


@pytest.mark.parametrize("dtype", ["float64", "int64", "float32", "int16"])
@pytest.mark.parametrize("shape", SHAPES)
def test_equals_eager_mode(shape, dtype, pytestconfig):
    count = len(FUNCTIONS) if pytestconfig.getoption("full") else 4
    with jax.enable_x64():
        x, y = jnp.asarray(np.random.default_rng(0).integers(-50, 50, (2, *shape)), dtype)
        for function in random.Random(f"{shape}{dtype}").sample(FUNCTIONS, count):
            np.testing.assert_array_equal(jax.jit(function)(x, y, 1), function(x, y, 1))
