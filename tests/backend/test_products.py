"""Which lowering a product or a window gets, by counts, and that its results are right."""

import numpy as np
import pytest
import scipy.signal

import spile as jax
import spile.numpy as jnp
from spile import _native, lax
from spile._impl.backends import compile as compiler
from spile._impl.base import config
from spile._impl.loops.steps import Call, all_steps
from spile.scipy import signal
from tests.backend.test_plans import checked, data, kernels
from tests.oracle import assert_same, run


def bytes_(*shape):
    return np.random.default_rng(0).integers(-128, 128, shape, np.int8)


def wide(a, b):
    return jnp.matmul(a, b, preferred_element_type=jnp.int32 if a.dtype == np.int8 else jnp.float32)


@pytest.mark.parametrize(
    "function, a, b",
    [
        (lambda a, b: a @ b.T, data(3, 500), data(700, 500)),
        (lambda a, b: a[:, 1:] @ b[1:, 2:], data(700, 500), data(500, 9)),
        (lambda a, b: a @ b.astype(a.dtype), data(2, 5, 500), bytes_(2, 500, 700)),
        (wide, data(70, 300, dtype=jnp.bfloat16), data(300, 90, dtype=jnp.bfloat16)),
        (lambda a, b: wide(a.T, b), bytes_(301, 70), bytes_(301, 90)),
        (jnp.matmul, bytes_(70, 301), bytes_(301, 90)),
    ],
)
def test_large_or_narrow_matrices_are_read_where_they_lie(function, a, b):
    program = checked(function, a, b)
    assert program.step_counts["Call"] == 1 and program.arena_bytes < 30_000


def test_a_few_rows_read_a_matrix_that_fits_the_caches_without_packing_it():
    assert checked(jnp.matmul, data(23, 611), data(611, 833)).step_counts["Call"] == 0


def test_integers_are_blocked_and_wrap_around():
    a = np.random.default_rng(0).integers(-(2**31), 2**31, (70, 70), np.int32)
    (kernel,) = kernels(checked(jnp.matmul, a, a))
    assert all(schedule.nest.blocking for schedule in kernel.body)


def test_a_convolution_with_long_sums_stores_no_patches():
    x, w = data(1, 20, 8, 8, 8), data(160, 20, 5, 5, 5)
    program = checked(lambda x, w: lax.conv(x, w, (1, 1, 1), "SAME"), x, w)
    assert program.arena_bytes < 2 * w.nbytes


def test_a_transposed_convolution_and_its_gradients_multiply_no_inserted_zero():
    x, w = data(1, 20, 20, 16), data(3, 4, 16, 16)
    layer = lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME")
    gradient = jax.grad(lambda x, w: (layer(x, w) ** 2).sum(), (0, 1))
    assert checked(gradient, x, w).costs()["flops"] < 1.3 * 3 * 2 * 400 * w.size


@pytest.mark.parametrize(
    "width, spread, padding", [(5, 3, (4, 1)), (2, 4, (-2, 6)), (6, 2, (0, -3))]
)
def test_each_phase_of_a_dilated_input_meets_its_own_taps(width, spread, padding, oracle):
    call = f"lax.conv_general_dilated(x, w, (1,), [{padding}], ({spread},), feature_group_count=2)"
    source = f"out, back = jax.vjp(lambda x, w: {call}, x, w); out, back(jnp.cos(out))"
    arrays = {"x": data(2, 4, 9), "w": data(6, 2, width)}
    assert_same(run(source, arrays), oracle.run(source, **arrays), tolerance=10)


@pytest.mark.parametrize("reduction", ["0.0, lax.add", "-np.inf, lax.max", "np.inf, lax.min"])
@pytest.mark.parametrize("geometry", ["(1, 33), (1, 1)", "(4, 70), (1, 2)", "(5, 40), (5, 7)"])
def test_long_windows_and_their_ties(reduction, geometry, oracle):
    call = f"lax.reduce_window(x, {reduction}, {geometry}, 'SAME')"
    source = f"out, back = jax.vjp(lambda x: {call}, x); out, back(jnp.cos(out))"
    x = data(6, 150).round()
    assert_same(run(source, {"x": x}), oracle.run(source, x=x), tolerance=100)


@pytest.mark.parametrize("operation, start", [(lax.add, 0.0), (lax.max, -np.inf)])
def test_the_cost_of_a_moving_window_does_not_grow_with_it(operation, start):
    def flops(width):
        loss = lambda x: (
            lax.reduce_window(x, start, operation, (width,), (1,), "VALID") ** 2
        ).sum()
        return checked(jax.grad(loss), data(5000)).costs()["flops"]

    assert flops(1000) < 1.2 * flops(40)


def test_a_huge_or_invalid_term_touches_only_its_own_windows():
    x = np.ones(500, np.float32)
    x[[100, 250, 400]] = 1e30, np.inf, np.nan
    each = np.lib.stride_tricks.sliding_window_view(x, 64)
    np.testing.assert_array_equal(lax.reduce_window(x, 0.0, lax.add, (64,)), each.sum(1))
    np.testing.assert_array_equal(lax.reduce_window(x, -np.inf, lax.max, (64,)), each.max(1))


def test_long_vectors_are_convolved_by_fft_if_they_are_finite():
    x, taps, convolve = data(4000), data(2001), jax.jit(signal.convolve)
    assert "fft" in str(jax.make_jaxpr(convolve)(x, taps))
    assert "fft" not in str(jax.make_jaxpr(convolve)(x, taps[:100]))
    np.testing.assert_allclose(convolve(x, taps), scipy.signal.convolve(x, taps), atol=2e-4)
    x[0] = np.nan
    assert np.isnan(convolve(x, taps)).sum() == taps.size


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("subscripts, rows", [("ik,kj", 811), ("ki,jk", 811), ("ik,kj", 3)])
def test_tiles_follow_the_thread_count_and_the_bits_do_not(subscripts, rows, dtype):
    sizes, generator = {"i": rows, "j": 1093, "k": 845}, np.random.default_rng(0)
    shapes = [[sizes[axis] for axis in axes] for axes in subscripts.split(",")]
    x, y = (jnp.asarray(generator.standard_normal(shape, "f4"), dtype) for shape in shapes)
    product = jax.jit(lambda x, y: jnp.einsum(subscripts, x, y, preferred_element_type="float32"))
    before, results = _native.thread_count(), set()
    try:
        for count in (1, 2, 7):
            _native.set_thread_count(count)
            results.add(product(x, y).tobytes())
    finally:
        _native.set_thread_count(before)
    assert len(results) == 1


@pytest.mark.parametrize("rows, columns", [(40, 1001), (7, 2304), (200, 515)])
@pytest.mark.parametrize("view", [lambda w: w, lambda w: w.T, lambda w: w[::-1]])
def test_large_weights_are_packed_once(any_target, rows, columns, view):
    weights = np.ascontiguousarray(view(data(600, columns) / 30))
    constant = checked(lambda x: x @ view(jnp.asarray(weights)), data(rows, 600))
    assert len(constant.code.facts.packings) == 1

    def recur(x, w):
        return lax.fori_loop(0, 16, lambda _, x: jnp.tanh(x @ view(w))[:, :300].repeat(2, 1), x)

    program = checked(recur, data(rows, 600), weights, tolerance=1e-3)
    (call,) = [step for step in all_steps(program.loops) if isinstance(step, Call)]
    assert len(call.reads[1].shape) == 3
    assert program.loops.steps[0].writes[0].shape == call.reads[1].shape


def test_packed_constants_come_from_the_caller_when_code_comes_from_the_cache(tmp_path):
    x = data(40, 600)
    with config.overriding(
        {"compilation_cache_dir": str(tmp_path), "persistent_cache_min_compile_time_secs": 0}
    ):
        for weights in (data(600, 700), 1 - data(600, 700)):
            before = sum(compiler.compilations.values())
            result = jax.jit(lambda x: x @ weights)(x)  # noqa: B023
            np.testing.assert_allclose(result, x @ weights, atol=1e-3)
    assert sum(compiler.compilations.values()) == before


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "subscripts, shape",
    [("ik,jk", (301, 900)), ("ki,kj", (330, 1001)), ("bik,bjk", (2, 480, 600))],
)
def test_a_matrix_times_its_transpose_makes_one_triangle(subscripts, shape, dtype):
    def work(program):
        (call,) = [step for step in all_steps(program.loops) if isinstance(step, Call)]
        return call.cost.work

    with jax.enable_x64():
        a, product = data(*shape, dtype=dtype), lambda a, b: jnp.einsum(spec, a, b)
        spec = subscripts + ("->bij" if len(shape) == 3 else "->ij")
        symmetric, general = checked(lambda a: product(a, a), a), checked(product, a, a)
        assert work(symmetric) < work(general)
        np.testing.assert_array_equal(symmetric(a)[0], general(a, a)[0])


def test_a_covariance_stores_its_centred_data_once():
    x = data(400, 800)
    assert checked(jnp.cov, x).arena_bytes < 1.7 * x.nbytes
