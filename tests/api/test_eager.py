"""Eager mode on large arrays: what is compiled, by counts, and that its results are NumPy's."""

import copy
import inspect
import pickle
import tracemalloc
from unittest import mock

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile._impl.backends.compile import compilations
from spile.scipy import ndimage, stats


@pytest.fixture
def compiled():
    """The names of the programs that have been compiled since the test began."""
    jax.clear_caches()
    before = compilations.copy()
    return lambda: sorted((compilations - before).elements())


@pytest.fixture
def x():
    return jnp.asarray(np.random.default_rng(0).random((300, 400), np.float32))


@pytest.mark.parametrize(
    "name, call",
    [
        ("tanh", lax.tanh),
        ("std", lambda x: x.std(axis=0)),
        ("softmax", jax.nn.softmax),
        ("normal", lambda x: jax.random.normal(jax.random.key(0), x.shape)),
        ("logpdf", lambda x: stats.norm.logpdf(np.asarray(x), scale=2.0)),
        ("reduce_window", lambda x: lax.reduce_window(x, -np.inf, jnp.maximum, (2, 3))),
        ("mul", lambda x: lax.mul(x[:, :1], x[:1])),
        ("folded", lambda x: lax.reduce(x, 0.0, lambda a, b: jnp.hypot(a, b), [1])),
        ("reduce", lambda x: jnp.add.reduce(x)),
        ("outer", lambda x: jnp.linalg.outer(x[0], x[1])),
        ("logaddexp2", lambda x: jnp.logaddexp2(x, x[0])),
        ("map_coordinates", lambda x: ndimage.map_coordinates(x, [x[0], x[1]], 1)),
        ("hypot", lambda x: jnp.hypot(x[:, :1], x[:1])),
        (
            "solve",
            lambda x: jnp.linalg.solve(
                np.array(x[:99, :99]) + 99 * np.eye(len(x[:99]), dtype="f4"), x[:99, :99]
            ),
        ),
    ],
)
def test_a_large_call_is_one_program_from_the_first_time(name, call, x, compiled):
    with jax.disable_jit():
        expected = call(x)
    call(x[:20, :20])
    assert compiled() == []
    first = call(x)
    assert compiled() == [name]
    np.testing.assert_allclose(first, expected, rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(call(x), first)
    assert compiled() == [name] and first.aval == expected.aval


def test_a_large_count_and_a_primitive_of_many_are_one_program_too(x, compiled):
    np.testing.assert_allclose(jnp.linspace(1, 2, 300_000), np.linspace(1, 2, 300_000), rtol=1e-6)
    assert compiled() == ["linspace"]
    rounded = lax.reduce_precision_p.bind(x, exponent_bits=8, mantissa_bits=7)
    assert len(compiled()) == 2
    np.testing.assert_array_equal(rounded, np.asarray(x).astype(jnp.bfloat16).astype("f4"))


def test_the_cost_of_binding_counts_for_a_function_of_many_small_steps(x, compiled):
    assert jnp.linalg.matrix_rank(np.eye(70, dtype="f4")) == 70
    row = jax.image.resize(x, (1, 2), "nearest")
    np.testing.assert_array_equal(row, np.asarray(x)[150:151, 100::200])
    assert compiled() == ["matrix_rank", "resize"]


def test_a_transform_of_several_steps_is_one_program(x, compiled):
    found = lax.fft(x[:, 1:], "rfft", (300, 399))
    assert compiled() == ["transformed"]
    np.testing.assert_allclose(found, np.fft.rfft2(np.asarray(x, float)[:, 1:]), atol=0.01)


def test_numbers_among_the_arguments_do_not_compile_again(x, compiled):
    for k in range(1, 4):
        np.testing.assert_array_equal(
            jnp.clip(x, k / 10, k / 7), np.clip(np.array(x), k / 10, k / 7)
        )
        assert lax.dynamic_update_slice(x, -x[:1], (-k, 0))[-k, 5] == -x[0, 5]
    assert len(compiled()) == 2
    zeros = [jnp.multiply(x.astype(jnp.bfloat16), zero) for zero in (0.0, -0.0)]
    assert [bool(jnp.signbit(y[0, 0])) for y in zeros] == [False, True]


def test_an_exponent_in_an_array_is_still_a_known_integer(x):
    np.testing.assert_array_equal((-x) ** jnp.asarray(3), (-x) ** 3)


def test_each_of_the_users_combiners_has_its_own_program(x):
    def capped(top):
        return lax.reduce(x, 0.0, lambda a, b: jnp.minimum(jnp.maximum(a, b), top), [1])

    for top in (0.25, 0.5):
        np.testing.assert_array_equal(capped(top), np.full(300, top))


def test_arrays_that_are_passed_by_keyword_keep_their_places(x):
    a, weights = np.asarray(x, np.float64), 3 + x * x
    expected = np.average(a, weights=3 + a * a)
    np.testing.assert_allclose(jnp.average(x, weights=weights), expected, rtol=1e-5)
    np.testing.assert_allclose(jnp.var(x, 0, mean=x[:1]), ((a - a[0]) ** 2).mean(0), rtol=1e-5)
    np.testing.assert_allclose(
        stats.norm.logpdf(x, scale=weights, loc=x),
        -np.log((3 + a * a) * np.sqrt(2 * np.pi)),
        rtol=1e-5,
    )


def test_exact_work_is_compiled_once_it_has_been_repeated_and_a_view_never(x, compiled):
    assert x.T.shape == (400, 300) and (x > 0.5).dtype == bool
    assert compiled() == []
    for _ in range(200):
        turned, flat, rows = x.T, x.ravel(), x[10:290]
    assert compiled() == ["transpose"]
    np.testing.assert_array_equal(turned, np.asarray(x).T)
    assert all(np.shares_memory(np.asarray(x), np.asarray(y)) for y in (flat, rows))


def test_a_gather_is_slow_in_numpy_so_is_compiled_sooner(x, compiled):
    places = jnp.asarray(np.random.default_rng(0).integers(0, x.size, x.size, np.int32))
    for _ in range(12):
        taken = x.take(places)
    assert compiled() == ["take"]
    np.testing.assert_array_equal(taken, np.asarray(x).take(places))


def test_a_function_that_needs_values_or_calls_the_users_runs_as_before(x):
    np.testing.assert_array_equal(jnp.unique(x), np.unique(x))
    assert jnp.shape(x) == (300, 400) and jnp.asarray(x) is x
    calls = []
    for _ in range(2):
        jnp.piecewise(x, [x > 0.5], [lambda y: calls.append(1) or y, 0.0])
    assert len(calls) == 2
    with pytest.raises(ValueError, match="axis"):
        jnp.sum(x, axis=2)


def test_a_placed_result_stays_placed(x):
    y = jnp.tanh(jax.device_put(x, jax.devices()[0]))
    assert y.committed
    np.testing.assert_array_equal(y, jnp.tanh(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: lax.conv(x[None, None], w[None, None], (1, 1), "VALID"),
        lambda x, w: lax.reduce_window(x, 0.0, lax.add, w.shape, window_dilation=(1, 2)),
    ],
)
def test_no_window_is_stored_under_a_derivative_either(function, x):
    call = lambda: jax.grad(lambda *args: function(*args).sum(), (0, 1))(x, x[:3, :5])
    with jax.disable_jit():
        expected = call()
    call()
    tracemalloc.start()  # It sees NumPy's arrays.
    result, peak = call(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), result, expected)


def test_arithmetic_that_threads_share_reaches_every_element():
    a = np.arange(300_001, dtype=np.float32)
    np.testing.assert_array_equal(1 - jnp.asarray(a) * jnp.asarray(a[::-1]), 1 - a * a[::-1])


@pytest.mark.parametrize("function", [jnp.std, jnp.sin, jax.nn.softmax, stats.norm.cdf])
def test_a_library_function_still_looks_like_a_function(function):
    assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
    assert inspect.signature(function).parameters and inspect.isroutine(function)


def test_a_large_matrix_from_short_vectors_is_one_program(compiled):
    v = np.linspace(1, 2, 701, dtype=np.float32)
    np.testing.assert_array_equal(jnp.kron(v, v), np.kron(v, v))
    assert compiled() == ["kron"]


def test_the_primitives_inside_a_custom_derivative_count_towards_compiling(compiled):
    matrix = 2 * np.eye(201, dtype=np.float32)
    np.testing.assert_allclose(jnp.linalg.slogdet(matrix)[1], 201 * np.log(2), rtol=1e-6)
    assert compiled() == ["slogdet"]


@pytest.mark.parametrize("k", [0, -1, 2, 99, -(2**40)])
def test_a_small_triangle_binds_only_its_select(k):
    m = jnp.arange(35.0).reshape(5, 7)
    with mock.patch("spile._arrays._matrices.tri", side_effect=AssertionError):
        np.testing.assert_array_equal(jnp.triu(m, k), np.triu(m, max(k, -99)))
        np.testing.assert_array_equal(jnp.tril(m, k), np.tril(m, max(k, -99)))
