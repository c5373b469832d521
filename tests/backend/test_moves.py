"""Plans for programs that mostly move elements about."""

from unittest import mock

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile._impl.backends import compile as compiler
from spile._impl.loops.scheduling.interior import find_interior
from spile._impl.model.machine import Machine
from tests.backend.test_plans import checked, data, kernels


def test_a_counter_that_is_a_value_is_not_divided_out_in_each_lane(any_target):
    (kernel,) = kernels(checked(lambda v: jnp.eye(len(v)) * v[0], data(1000)))
    assert [len(x.vector.covers) for x in kernel.body] == [1]


@pytest.mark.parametrize("rows", [30, 300])
def test_an_index_made_of_counters_is_not_stored_for_a_batch(rows, any_target):
    diagonals = lambda x: x[:, rows - 1 - jnp.arange(rows)[:, None] + jnp.arange(200)]
    assert checked(diagonals, data(9, rows + 199)).arena_bytes == 0


@pytest.mark.parametrize(
    "move",
    [
        lambda x, y: lax.dynamic_update_slice(x, y, (3, 4)),
        lambda x, y: x.at[jnp.array([7, 2, 99]), :40].set(y[:3]),
        lambda x, y: jnp.concatenate([x[::-1, 5:45], y]).reshape(-1, 8),
        lambda x, y: x[jnp.array([7, 2, -1])],
    ],
)
def test_complex_numbers_that_only_move_are_not_taken_apart(move):
    x, y = (data(*shape) + 1j * data(*shape)[::-1] for shape in ((70, 90), (30, 40)))
    program = checked(move, x.astype(np.complex64), y.astype(np.complex64))
    loads = [load for k in kernels(program) for x in k.body for load in x.nest.loads]
    assert loads and not any(load.index[-1] in (0, 1) for load in loads if len(load.index) > 2)


def test_a_transposition_uses_up_each_line_that_it_reads(any_target):
    (kernel,) = kernels(checked(jnp.transpose, data(700, 3008)))
    (schedule,) = kernel.body
    assert schedule.loops[-1] is not schedule.vector and schedule.loops[-1].extent == 4
    assert schedule.adjacent.extent == 4


def test_a_transposition_takes_no_load_for_each_element(any_target):
    assert "insertelement" not in checked(jnp.transpose, data(704, 3008)).text


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float32", "complex64"])
@pytest.mark.parametrize("shape", [(3, 203, 309), (700, 517), (9, 7, 70, 66), (4001, 6, 7)])
def test_squares_are_transposed_up_to_each_edge(shape, dtype, any_target):
    x = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 200, shape).astype(dtype)
    for move in (
        lambda x: x.swapaxes(-1, -2),
        lambda x: x[..., ::-1, 1:].T,
        lambda x: x[..., ::-1].swapaxes(0, -1),
    ):
        np.testing.assert_array_equal(jax.jit(move)(x), move(x))


@pytest.mark.parametrize(
    "shape, axes",
    [((2, 750, 1000), (2, 1, 0)), ((1000, 750, 2), (2, 1, 0)), ((700, 700, 2), (1, 0, 2))],
)
def test_pixels_are_transposed_in_squares_too(shape, axes, any_target):
    program = checked(lambda x: x.transpose(axes), data(*shape))
    assert all(x.adjacent for kernel in kernels(program) for x in kernel.body)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float32"])
@pytest.mark.parametrize("cell", [2, 3, 4])
def test_squares_of_pixels_are_transposed_up_to_each_edge(cell, dtype, any_target):
    x = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 200, (703, 517, cell))
    x = x.astype(dtype)
    for move in (
        lambda x: x.T,
        lambda x: x.swapaxes(0, 1),
        lambda x: x[::-1, 1:, ::-1].swapaxes(0, 1),
        lambda x: x[..., -1].T,
        lambda x: x[..., 1:].T,
        lambda x: x.reshape(cell, 703, 517).T,
    ):
        np.testing.assert_array_equal(jax.jit(move)(x), move(x))


def test_a_row_of_three_vectors_takes_no_loop(any_target):
    rows = np.random.default_rng(0).integers(0, 50, 20_000, np.int32)
    lanes = compiler.current_target().vector_bytes // 4
    program = checked(lambda table, rows: table[rows], data(50, 3 * lanes), rows)
    assert kernels(program)[-1].body[-1].block == 3 * lanes


def test_selecting_few_of_many_sorts_the_last_candidates():
    program = checked(lambda x: jnp.partition(x, 15)[:16], data(1_000_000))
    assert program.step_counts["Call"] <= 5


@pytest.mark.parametrize(
    "join",
    [
        lambda u, v: jnp.concatenate([u, 2 * v[:77_777], u[:1], u[:5000]]),
        lambda u, v: jnp.roll(u, 33_333) + v,
        lambda u, v: jnp.pad(u + v, 10_000),
    ],
)
def test_each_piece_of_a_long_vector_has_its_own_part_of_a_tile(any_target, join):
    (kernel,) = kernels(checked(join, *data(2, 100_003)))
    assert (
        kernel.tiling
        and len(kernel.body) > 1
        and all(x.width > 1 or x.cleared is not None for x in kernel.body)
    )


@pytest.mark.parametrize(
    "flatten",
    [
        lambda x: x[1:-1, 1:-1].ravel(),
        lambda x: jnp.repeat(x.ravel(), 3),
        lambda x: jnp.stack([x.ravel(), -x.ravel()], -1).ravel(),
    ],
)
def test_a_flattened_array_is_cut_between_its_rows(any_target, flatten):
    (kernel,) = kernels(checked(flatten, data(501, 301)))
    assert kernel.tiling and [len(x.nest.variables) for x in kernel.body] == [2]


def test_a_step_takes_no_more_lanes_than_are_adjacent(any_target):
    lanes = compiler.current_target().vector_bytes // 4
    (kernel,) = kernels(checked(lambda x: jnp.tile(x, 2), data(300, 125 * lanes)))
    assert [x.block for x in kernel.body] == [lanes]


def test_the_padding_for_a_moving_window_is_made_tile_by_tile(any_target):
    blur = lambda x: lax.reduce_window(x, 0.0, lax.add, (3, 3), (1, 1), "SAME")
    program = checked(blur, data(750, 1000))
    assert program.arena_bytes == 0 and kernels(program)[0].locals


def test_a_gather_along_rows_takes_one_row_at_a_time(any_target):
    columns = np.random.default_rng(0).integers(0, 1000, (75, 1000), np.int32)
    (kernel,) = kernels(checked(lambda x, j: jnp.take_along_axis(x, j, 1), data(75, 1000), columns))
    assert [len(x.vector.covers) for x in kernel.body if x.vector] in ([1], [])


def test_a_result_is_not_copied_to_reshape_it():
    put = lambda x, i: x.ravel().at[i].set(7).reshape(x.shape)
    assert checked(put, data(75, 1000), np.int32([3, 70_000])).arena_bytes == 0


def test_an_array_and_its_reshapes_are_separate_results():
    def function(x):
        y = jnp.cumsum(x, 1)
        return y.ravel(), y, y.reshape(50, -1), x.ravel(), (x @ x.T).ravel(), y.T.ravel()

    checked(function, data(75, 200))
    flat = jax.jit(jnp.ravel, donate_argnums=0)(jnp.array(data(75, 200)))
    np.testing.assert_array_equal(flat, data(75, 200).ravel())


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("step", [2, 3, -2])
def test_strided_loads_under_a_mask_are_no_gathers(step, dtype, any_target):
    with jax.enable_x64():
        x = (9 * data(300, 205)).astype(dtype)
        program = checked(lambda x: jnp.pad(x, ((0, 0), (3, 4)))[:, ::step] + 1, x)
    if any_target.vector_bytes == 64:
        assert "masked.gather" not in program.text


@pytest.mark.parametrize("across", [jnp.sum, jnp.max, jnp.cumsum])
@pytest.mark.parametrize("cut", [3_000, 40_001])
def test_a_reduction_runs_up_to_a_seam_and_on_from_it(any_target, across, cut):
    program = checked(lambda u: across(jnp.concatenate([u[cut:] ** 2, u[:cut]])), data(99_999))
    schedules = [x for kernel in kernels(program) for x in kernel.body if x.vector]
    assert any(find_interior(x).seams for x in schedules)


def test_small_matrices_are_transposed_by_shuffles():
    with mock.patch.object(Machine, "lanes", lambda self, itemsize=4: 32 // itemsize):
        (kernel,) = kernels(checked(lambda r: r + r.mT, data(20_001, 3, 3)))
    assert [x.block // x.width for x in kernel.body] == [9]


def test_a_flattened_transposition_is_made_in_squares_too(any_target):
    (kernel,) = kernels(checked(lambda x: x.T.ravel(), data(750, 1000)))
    assert all(schedule.adjacent for schedule in kernel.body)


def test_a_tree_of_strided_slices_stays_in_vectors(any_target):
    def halved(x):
        for _ in range(3):
            x = x[::2] * x[1::2]
        return x

    program = checked(halved, data(1 << 16))
    assert all(len(x.nest.loads) == 2 for k in kernels(program) for x in k.body)


def test_an_interleaving_that_is_read_backwards_stays_in_vectors(any_target):
    running = lambda x: lax.associative_scan(jnp.maximum, x, reverse=True, axis=1)
    assert kernels(checked(running, data(60, 1000)))[-1].body[-1].vector


def test_strided_updates_that_fill_an_array_are_one_pass(any_target):
    woven = lambda x, y: jnp.zeros((300, 512)).at[:, ::2].set(x).at[:, 1::2].add(y)
    (kernel,) = kernels(checked(woven, data(300, 256), data(300, 256)))
    assert [bool(schedule.vector) for schedule in kernel.body] == [True]


def test_a_strided_update_in_place_follows_the_rows_and_is_shared_out(any_target):
    program = checked(lambda x, y: x.at[:, 1::3].add(y), data(2000, 900), data(2000, 300))
    assert program.code.facts.parallelism > 16
    assert kernels(program)[-1].body[-1].nest.variables[0].limit == 2000


@pytest.mark.parametrize("method", ["set", "add"])
def test_a_scatter_into_columns_or_a_batch_is_shared_out_by_rows(method, any_target):
    places = np.random.default_rng(0).permutation(520)[:256].astype(np.int32)
    into_row = lambda x, y, i: getattr(x.at[..., i], method)(y)
    x, y = data(2000, 512), data(2000, 256)
    for program in (
        checked(into_row, x, y, places),
        checked(jax.vmap(into_row), x, y, np.tile(places, (2000, 1))),
    ):
        assert program.code.facts.parallelism > 16 and program.arena_bytes == 0


@pytest.mark.parametrize("seed", range(12))
def test_random_strided_updates(seed, any_target):
    rng = np.random.default_rng(seed)
    shape = [(5, 9), (40, 70), (300, 410), (33, 50, 61), (90_001,)][seed % 5]
    x, parts = data(*shape), []
    for _ in range(3):
        steps = rng.choice([1, 2, 2, 3, 7, -2], len(shape))
        parts.append(tuple(slice(*rng.integers(0, 4, 1) * np.sign(k), None, k) for k in steps))

    def update(x):
        y = (x if seed % 2 else jnp.sin(x)).at[parts[0]].set(2 * x[parts[0]])
        y = y.at[parts[1]].add(y[parts[1]][..., ::-1])
        return y.at[parts[2]].multiply(3.0)

    checked(update, x)


def test_a_few_deletions_gather_nothing():
    program = checked(lambda x: jnp.delete(x, np.array([0, 7, 8]), 1), data(90, 300))
    assert not any(load.children for k in kernels(program) for x in k.body for load in x.nest.loads)
