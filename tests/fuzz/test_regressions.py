"""Programs that the fuzzer once found to be wrong, as it shrank them."""

import numpy as np
import pytest
import scipy.special

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile._impl.ir import sizes
from spile._impl.loops.nodes import loop_variable
from tests.fuzz import campaign
from tests.fuzz.check import compare
from tests.fuzz.inputs import grad, sample, stencil_stages, vmap


def check(function, *arguments):
    compare(function, lambda n: list(arguments), None, (False, True), (), "host")


def test_an_index_that_is_used_both_signed_and_unsigned():
    pool = lambda x: [lax.reduce_window(x, 0.0, lax.add, (3, 3), (2, 1), "VALID")]
    check(grad(pool), sample(0, (20, 15), "float32"))


def test_a_nest_that_is_split_reads_a_tile_of_one_row():
    join = lambda a, b, c, d: [lax.concatenate([b, d, d, c, a], 2)]
    shapes = [(2, 2, 17, 1), (2, 2, 17, 1), (2, 2, 17, 17), (2, 17, 17, 2)]
    arguments = [sample(k, shape, "float32") for k, shape in enumerate(shapes)]
    check(vmap(grad(grad(join)), [1, 1, 0, 3]), *arguments)


def test_a_loop_that_is_interchanged_has_an_empty_result():
    def step(_, carry):
        return carry[0] + 1, lax.reduce_xor(carry[0], (0, 1))

    loop = lambda count, empty, total: [*lax.fori_loop(0, count % 5, step, (empty, total))]
    arguments = sample(0, (16,), "int32"), sample(1, (16, 0, 1), "uint8"), sample(2, (16,), "uint8")
    check(vmap(loop, [0, 0, 0]), *arguments)


def test_a_loop_whose_carries_are_all_empty():
    assert not dict(campaign.run([2305]))[2305].failure


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_extreme_puts_the_negative_zero_first(dtype):
    def extremes(x, y):
        twice = np.array([0, 0, 1, 1])
        running = [f(x, 1, reverse) for f in (lax.cummin, lax.cummax) for reverse in (False, True)]
        scattered = [y.at[twice].min(x[0]), y.at[twice].max(x[1])]
        return [*running, *scattered, y.at[:].min(x[1]), y.at[:].max(x[0])]

    x = np.array([[0.0, -0.0, -0.0, 0.0], [-0.0, 0.0, 0.0, -0.0]], dtype)
    compare(extremes, lambda n: [x, x[0]], [True] * 8, (False, True), (), "host")
    assert np.signbit(lax.cummin(x[1])).all() and not np.signbit(lax.cummax(x[0])).any()


def test_an_integer_has_a_tangent_of_symbolic_size():
    factor = lambda x: [jnp.linalg.qr(x + 4 * jnp.eye(3))[0]]
    arguments = lambda n: [np.tanh(sample(0, (n, 3, 3), "float32"))]
    compare(grad(factor), arguments, None, (False, True), (2, 5), "host")


def test_lgamma_of_small_doubles_loses_no_digits():
    x = np.linspace(2.5, 12, 2001)
    with jax.enable_x64():
        np.testing.assert_allclose(jax.jit(lax.lgamma)(x), scipy.special.gammaln(x), rtol=1.5e-15)


@pytest.mark.parametrize("source", ["int64", "uint64"])
def test_a_conversion_keeps_the_two_elements_after_its_last_whole_vector(source):
    """LLVM gave the first of them twice, on AVX-512."""
    arrays = [np.arange(n).astype(source) for n in (10, 50)]
    with jax.enable_x64():
        results = jax.jit(lambda xs: [x.astype(float) for x in xs])(arrays)
    assert [x.tolist() for x in results] == [x.tolist() for x in arrays]


@pytest.mark.parametrize(
    "shape, dtype", [((6, 3), "float64"), ((2, 5), "int64"), ((10, 2), "int32")]
)
def test_a_select_keeps_the_two_words_after_its_last_whole_vector(shape, dtype):
    """The same fault, with another instruction after the permutation."""
    table = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    with jax.enable_x64():
        result = jax.jit(lambda x, i: x.at[i].add(x[0] + 1, mode="clip"))(table, 1)
    table[1] += table[0] + 1
    assert result.tolist() == table.tolist()


def test_a_loop_invariant_of_symbolic_size_is_hoisted():
    def add_squares(x):
        return lax.fori_loop(0, 3, lambda _, total: total + x * x, x)

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    exported = jax.export.export(jax.jit(add_squares))(spec)
    assert exported.call(np.float32([1, 2])).tolist() == [4, 14]


def test_a_variable_plus_one_is_not_the_variable_of_a_longer_loop():
    n = sizes.dimension("n")
    shifted, longer = loop_variable("i", 3 * n) + 1, loop_variable("i", 3 * n + 1)
    assert shifted % 3 != longer % 3


def test_a_cumulation_of_one_tile_is_not_done_in_two_passes():
    lowest = lambda x: [lax.cummin(x, 0, reverse=True)]
    compare(lowest, lambda n: [sample(0, (16, 40), "float32")], [True], ("hasty",), (), "host")


@pytest.mark.parametrize("axis", [0, 1])
def test_a_symbolic_axis_that_turns_out_empty_is_sorted(axis):
    def ordered(x):
        return [
            jax.numpy.sort(x[:-1], axis),
            jax.grad(lambda x: jax.numpy.sort(x, axis).sum())(x[1:]),
        ]

    compare(ordered, lambda n: [sample(0, (n, 3), "float32")], [True] * 2, (True,), (1, 4), "host")


def test_short_rows_of_bytes_do_not_hang_the_compiler():
    """LLVM never finished lowering the shuffles that filled their idle lanes."""

    smooth = lambda x: [stencil_stages(x, 0, [(0, 0, 1), (1, 1, 1)])]
    compare(smooth, lambda n: [sample(0, (24, 33), "int8")], [True], (False, True), (), "host")


def test_tiles_of_an_interchanged_loop_do_not_update_a_shared_result_in_place():
    """Each tile computes the whole of the stacked result, and must do so in memory of its own."""

    def run(x, rows):
        def step(y, row):
            row = lax.fori_loop(0, 3, lambda i, r: r.at[i].add(r[-1]), row)
            return lax.sin(y), row

        return list(lax.scan(step, x, rows))

    arguments = lambda n: [sample(0, (70_000,), "float32"), sample(1, (2, 70_001), "float32")]
    compare(run, arguments, [False, True], (False, True), (), "host")
