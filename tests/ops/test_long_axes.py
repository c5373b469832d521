"""Axes of more than 2³¹ elements. The arrays are fused into their readers, and never stored."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax

LENGTH = 2**31 + 1000
PERIOD = 251


def long_array():
    return (lax.iota(np.uint32, LENGTH) % PERIOD).astype(np.uint8)


def zeros(zero, *shape):
    return jnp.broadcast_to(zero, (LENGTH, *shape))


READS = {
    "from the end": (lambda x, zero: x[zero - 3], LENGTH - 3),
    "take": (lambda x, zero: jnp.take(x, zero - 3), LENGTH - 3),
    "dynamic_slice": (lambda x, zero: lax.dynamic_slice(x, [zero - 3], [1]), [LENGTH - 3]),
    "late slice": (lambda x, zero: x[:, None][-2:, zero], [LENGTH - 2, LENGTH - 1]),
    "strided slice": (lambda x, zero: x[:, None][:: 2**30, zero], [0, 2**30, 2**31]),
    "take_along_axis": (
        lambda x, zero: jnp.take_along_axis(x[:, None], zeros(zero, 1), 1)[-1],
        [LENGTH - 1],
    ),
    "vmap": (
        lambda x, zero: jax.vmap(lambda row, k: row[k])(x[:, None], zeros(zero))[-1],
        LENGTH - 1,
    ),
}


@pytest.mark.parametrize("name", READS)
def test_indexing_reaches_the_far_end(name):
    read, positions = READS[name]
    got = jax.jit(lambda zero: read(long_array(), zero))(0)
    np.testing.assert_array_equal(got, np.array(positions) % PERIOD)


@pytest.mark.parametrize(
    "function",
    [jnp.argmax, jnp.argmin, jnp.sort, lambda x: lax.top_k(x, 5), lambda x: jnp.searchsorted(x, 1)],
)
def test_positions_that_int32_cannot_hold_are_refused(function):
    with pytest.raises(ValueError, match=f"positions of {LENGTH} elements"):
        jax.eval_shape(lambda: function(long_array()))


def test_argmax_counts_further_in_64_bit_mode():
    with jax.enable_x64():
        assert jax.eval_shape(lambda: jnp.argmax(long_array())).dtype == np.int64
