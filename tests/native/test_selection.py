"""`partition` by selection, and what the scheduler is told of the runtime's routines."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile.scipy.linalg import cho_factor, cho_solve


def costs(function, *shapes):
    args = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return jax.jit(function).lower(*args).compile().cost_analysis()


@pytest.mark.parametrize("kth", [0, 7, -1, -20, 300])
def test_partition_agrees_with_a_stable_sort_on_its_short_side(kth):
    x = np.random.default_rng(0).integers(-40, 40, (600, 3)).astype(np.float32)
    x[::97, 1], x[:, 2] = np.nan, np.sort(x[:, 2])
    short = slice(kth + 1) if kth >= 0 else slice(kth, None)

    def both(x):
        return (
            jnp.partition(x, kth, 0),
            jnp.argpartition(x, kth, 0),
            jnp.partition(x, kth, 0)[short],
        )

    for values, order, side in (both(x), jax.jit(both)(x)):
        np.testing.assert_array_equal(order[short], np.argsort(x, 0, kind="stable")[short])
        np.testing.assert_array_equal(np.sort(order, 0), np.indices(x.shape)[0])
        np.testing.assert_array_equal(values, np.take_along_axis(x, np.asarray(order), 0))
        np.testing.assert_array_equal(side, values[short])


@pytest.mark.parametrize(("kth", "side"), [(15, slice(16)), (-16, slice(-16, None))])
def test_the_short_side_of_a_partition_costs_what_top_k_does(kth, side):
    moved = costs(lambda x: jnp.partition(x, kth)[side], [2**20])["bytes accessed"]
    assert moved < 1.01 * costs(lambda x: jax.lax.top_k(x, 16), [2**20])["bytes accessed"]


def test_a_solve_does_not_store_a_transposed_factor():
    def moved(lower):
        solve = lambda a, b: cho_solve(cho_factor(a, lower), b)
        return costs(solve, [200, 200], [200])["bytes accessed"]

    assert moved(lower=False) <= moved(lower=True) + 2 * 4 * 200**2  # Only the operand is turned.


@pytest.mark.parametrize(
    ("function", "shape", "least", "most"),
    [
        (jnp.sort, [8_000_000], 48, 1024),
        (jnp.sort, [5000], 1, 1),
        (jnp.fft.rfft, [2**23], 48, 128),
        (jax.lax.linalg.lu, [3000, 3000], 8, 50),
        (lambda a: jnp.linalg.qr(a, "r"), [2000, 2000], 8, 16),
        (jax.lax.linalg.schur, [500, 500], 1, 1),
        (jax.lax.linalg.svd, [20_000, 3, 3], 48, 1250),
    ],
)
def test_routines_report_their_parallelism(function, shape, least, most):
    assert least <= costs(function, shape)["parallelism"] <= most
