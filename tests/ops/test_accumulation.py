"""Long accumulations stay near pairwise accuracy. Equal terms, which round alike, are the worst."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import export, lax
from tests.backend.test_plans import checked, data, kernels

N = 2_400_000
TERM = float(np.float32(0.1))
COUNTS = np.arange(1, N + 1)
each_mode = pytest.mark.parametrize("wrap", [jax.disable_jit(), jax.jit], ids=["NumPy", "compiled"])


def segments(x, count):
    return jax.ops.segment_sum(x, jnp.arange(x.shape[0]) % count, count)


def weight_gradient(x):
    loss = lambda w: (0.1 * lax.conv(x, w, (1, 1), "VALID")).sum()
    return jax.grad(loss)(jnp.ones((8, 2, 3, 3)))


# A function of an array of equal terms, that array's shape, and the true result.
ROWS = {
    "sum": (jnp.sum, (N,), N * TERM),
    "sum of columns": (lambda x: x.sum(1), (2, N // 40, 20), N // 40 * TERM),
    "sums both ways": (lambda x: x.sum(0) + 0 * x.sum(1)[0], (N // 100, 100), N // 100 * TERM),
    "cumsum": (jnp.cumsum, (N,), COUNTS * TERM),
    "cumsum backwards": (lambda x: lax.cumsum(x, reverse=True), (N,), COUNTS[::-1] * TERM),
    "cumsum of columns": (lambda x: x.cumsum(0).T, (N // 20, 20), COUNTS[: N // 20] * TERM),
    "complex cumsum": (lambda x: jnp.cumsum(x * 1j).imag, (N,), COUNTS * TERM),
    "prod": (lambda x: jnp.prod(1 + jnp.sign(x) * 2**-20), (N,), (1 + 2**-20) ** N),
    "cumprod": (lambda x: jnp.cumprod(1 + jnp.sign(x) * 2**-20), (N,), (1 + 2**-20) ** COUNTS),
    "dot": (lambda x: x @ x, (N,), N * TERM**2),
    "vector by matrix": (lambda x: x[:, 0] @ x, (N // 8, 8), N // 8 * TERM**2),
    "Gram matrix": (lambda x: x.T @ x, (N // 8, 8), N // 8 * TERM**2),
    "matrices": (lambda x: x.T @ x, (2000, 600), 2000 * TERM**2),
    "window": (lambda x: lax.reduce_window(x, 0.0, lax.add, [N], [1], "VALID"), (N,), N * TERM),
    "convolve": (lambda x: jnp.convolve(x, x[8:], "valid"), (N // 8,), (N // 8 - 8) * TERM**2),
    "convolution's gradient": (weight_gradient, (4, 2, 130, 130), 4 * 128**2 * TERM**2),
    "segment_sum": (lambda x: segments(x, 4), (N,), N // 4 * TERM),
    "segment_sum of rows": (lambda x: segments(x, 4), (N // 16, 16), N // 64 * TERM),
    "mapped segment_sum": (jax.vmap(lambda x: segments(x, 2)), (3, N // 3), N // 6 * TERM),
    "one busy segment": (lambda x: jnp.zeros(N).at[jnp.zeros(N, int)].add(x)[0], (N,), N * TERM),
    "one busy row": (
        lambda x: jnp.zeros((N, 4)).at[x[:, 0].astype(int)].add(x)[0],
        (N // 8, 4),
        N // 8 * TERM,
    ),
    "histogram": (lambda x: jnp.histogram(x, 1, (0, 1), weights=x)[0], (N,), N * TERM),
    "reduceat": (lambda x: jnp.add.reduceat(x, jnp.array([0, N // 2])), (N,), N // 2 * TERM),
}


@each_mode
@pytest.mark.parametrize("name", ROWS)
def test_equal_terms_do_not_drift(name, wrap):
    function, shape, expected = ROWS[name]
    result = np.asarray(wrap(function)(jnp.full(shape, TERM)))
    np.testing.assert_allclose(result, np.broadcast_to(expected, result.shape), rtol=5e-6)


@pytest.mark.parametrize("count", [4096, 100_000, 3_000_001])
def test_a_sum_is_within_a_dozen_ulps(count):
    x = np.full(count, 0.1, np.float32)
    np.testing.assert_allclose(jax.jit(jnp.sum)(x), x.astype(float).sum(), rtol=1.5e-6)


@pytest.mark.parametrize("name", ["sum", "sums both ways", "cumsum", "dot", "segment_sum"])
@pytest.mark.parametrize("constraints", [[], ["n <= 100000000"]])
def test_a_symbolic_length_does_not_drift(name, constraints):
    function, shape, expected = ROWS[name]
    (n,) = export.symbolic_shape("n", constraints=constraints)
    exported = export.export(jax.jit(function))(jax.ShapeDtypeStruct((n, *shape[1:]), np.float32))
    np.testing.assert_allclose(exported.call(jnp.full(shape, TERM)), expected, rtol=5e-6)


@each_mode
def test_a_float64_cumsum_does_not_drift(wrap):
    with jax.enable_x64():
        np.testing.assert_allclose(wrap(jnp.cumsum)(jnp.full(N, 0.1)), COUNTS / 10, rtol=1e-13)


@each_mode
def test_a_count_in_short_floats_does_not_stall(wrap):
    counts = wrap(lambda x: segments(x, 4))(jnp.ones(4096, jnp.bfloat16))
    np.testing.assert_array_equal(counts.astype(np.float32), 1024)


def test_a_large_array_is_widened_only_if_its_updates_are_crowded():
    add = jax.jit(lambda x, index: x.at[index].add(2**-24))
    apart, crowded = jnp.arange(4096) // 4, jnp.zeros(4096, int)
    assert add(jnp.ones(N), apart)[0] == 1 and add(jnp.ones(N), crowded)[0] == 1 + 2**-12


@pytest.mark.parametrize("shape", [(2048 * 512,), (2048, 512), (512, 2048), (32, 32, 32, 32)])
def test_a_crowd_is_seen_in_any_regular_pattern(shape):
    add = jax.jit(lambda x, index: x.at[index].add(2**-24)[0])
    ones, apart = jnp.ones(1_500_000), np.arange(1, 1 + 2048 * 512, dtype=np.int32)
    for stride in (1, 2, 3, 31, 32, 33, 64, 96, 160, 256, 416, 500, 512):
        for first in (0, 1, 17, 511):
            index = apart.copy()
            index[first : first + 2048 * stride : stride] = 0
            assert add(ones, index.reshape(shape)) == 1 + 2**-13, (stride, first)


def test_only_a_sample_of_the_updates_is_counted():
    program = checked(
        lambda x, index: x.at[index].add(1), data(2**20), np.arange(2**20, dtype="i4")
    )
    nests = [schedule.nest for kernel in kernels(program) for schedule in kernel.body]
    assert [x.points for x in nests if x.sequential and x.writes[0].dtype == np.int32] == [2**15]


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 3e38])
def test_compensation_keeps_infinities(special):
    x = np.ones(400_000, np.float32)
    x[[1000, 200_000]] = special
    with np.errstate(over="ignore"):
        expected = np.cumsum(x, dtype=float).astype(np.float32)
    np.testing.assert_allclose(jax.jit(jnp.cumsum)(x), expected, rtol=1e-6)


def test_choice_follows_its_probabilities_to_the_end_of_a_long_axis():
    draw = jax.jit(lambda p: jax.random.choice(jax.random.key(0), N, (400_000,), p=p))
    shares = np.bincount(np.asarray(draw(jnp.full(N, 1 / N))) * 4 // N) / 100_000
    np.testing.assert_allclose(shares, 1, atol=0.01)


@pytest.mark.parametrize("count", [1, 33, 4096, 100_001])
def test_a_crowd_is_seen_among_a_symbolic_number_of_updates(count):
    add = jax.jit(lambda x, index: x.at[index].add(2**-24)[0])
    indices = jax.ShapeDtypeStruct(export.symbolic_shape("n"), np.int32)
    total = export.export(add)(jnp.ones(N), indices).call(jnp.ones(N), jnp.zeros(count, int))
    assert abs(total - (1 + count * 2**-24)) <= 512 * 2**-24
