"""Plans for programs that mostly move elements about."""

import numpy as np
import pytest

import spile.numpy as jnp
from spile import lax
from spile._impl.backends import compile as compiler
from tests.backend.test_plans import checked, data, kernels


def test_a_counter_that_is_a_value_is_not_divided_out_in_each_lane(any_target):
    (kernel,) = kernels(checked(lambda v: jnp.eye(len(v)) * v[0], data(1000)))
    assert [len(x.vector.covers) for x in kernel.body] == [1]


def test_an_index_made_of_counters_is_not_stored_for_a_batch(any_target):
    diagonals = lambda x: x[:, 299 - jnp.arange(300)[:, None] + jnp.arange(200)]
    assert checked(diagonals, data(9, 499)).arena_bytes == 0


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
    assert schedule.loops[-1] is not schedule.vector and schedule.loops[-1].extent == 16


def test_a_row_of_three_vectors_takes_no_loop(any_target):
    rows = np.random.default_rng(0).integers(0, 50, 20_000, np.int32)
    lanes = compiler.current_target().vector_bytes // 4
    program = checked(lambda table, rows: table[rows], data(50, 3 * lanes), rows)
    assert kernels(program)[-1].body[-1].block == 3 * lanes


def test_selecting_few_of_many_sorts_the_last_candidates():
    program = checked(lambda x: jnp.partition(x, 15)[:16], data(1_000_000))
    assert program.step_counts["Call"] <= 5
