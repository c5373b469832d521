"""Random joins, reshapes and updates of arrays that are large enough to be cut into tiles."""

import math

import numpy as np
import pytest

import spile.numpy as jnp
from spile import lax
from tests.backend.test_plans import checked

SHAPES = [(60_000,), (70_001,), (240, 250), (20_000, 3), (9_001, 2, 2), (7_000, 3, 3), (30, 41, 48)]


def moved(x, rng):
    axis = int(rng.integers(x.ndim))
    n, may_grow = x.shape[axis], x.size < 100_000
    cut, count = int(rng.integers(n + 1)), int(rng.integers(2, 6))
    part = lambda start, end, step=1: lax.slice_in_dim(x, start, end, step, axis)
    pads = [(cut // 2, n // 3) if k == axis else (0, 0) for k in range(x.ndim)]
    factor = math.gcd(x.size, int(rng.choice([2, 3, 4, 9, 24, 250])))
    window = [1 + (k == axis) for k in range(x.ndim)]
    ways = [
        lambda: jnp.concatenate([3 * part(cut, n), part(0, cut) + 1, part(0, 1)], axis),
        lambda: jnp.roll(x, cut, axis) - x,
        lambda: x.ravel(),
        lambda: x.reshape(-1, factor),
        lambda: x.transpose(rng.permutation(x.ndim)),
        lambda: jnp.flip(x, axis),
        lambda: part(n // 7, n, count // 2),
        lambda: jnp.cumsum(x, axis, dtype=x.dtype),
        lambda: x.at[..., 0].set(2 * x[..., -1]).at[..., -1].add(5),
        lambda: lax.reduce_window(x, x.dtype.type(0), lax.add, window, [1] * x.ndim, "SAME"),
    ]
    growing = [
        lambda: jnp.pad(x, pads),
        lambda: jnp.stack([x * x + k if k % 2 else x // (k + 3) for k in range(count)], -1),
        lambda: jnp.repeat(x, count, axis),
        lambda: jnp.tile(x, count),
    ]
    ways += growing * may_grow
    return ways[rng.integers(len(ways))]()


def check(seed):
    def program(x):
        rng = np.random.default_rng(seed)
        for _ in range(rng.integers(1, 5)):
            x = moved(x, rng)
        return [x, x, x.sum(), x.max(-1), x.sum(0), (x, x.min())][rng.integers(6)]

    rng = np.random.default_rng(seed)
    dtype = [np.int32, np.int32, np.int16][seed % 3]  # Integers, so that every order is exact.
    checked(program, rng.integers(-99, 99, SHAPES[seed % len(SHAPES)]).astype(dtype))


@pytest.mark.parametrize("seed", range(20))
def test_a_program_of_moves_agrees_with_numpy(any_target, seed):
    check(seed)
