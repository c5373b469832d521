"""Work that no element needs is left out: the far side of a seam, and the idle arms of a select."""

from unittest import mock

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile._impl.backends.cpu.points import Point
from spile._impl.loops.scheduling.interior import find_interior
from spile._impl.loops.steps import Switch, all_steps, tasks_of
from tests.backend.test_plans import checked, data, kernels


def seams(program):
    schedules = [x for kernel in kernels(program) for x in kernel.body if x.vector]
    return sum(len(find_interior(x).seams) for x in schedules)


@pytest.mark.parametrize("shift", [0, 7, 16, 1002, -1, 5000])
def test_a_traced_roll_is_read_in_runs(any_target, shift):
    def mixed(x, k):
        rolled = jnp.roll(x, k) * jnp.roll(x[::-1], 2 * k)
        return jnp.pad(rolled[1:], (0, 1)), jnp.where(jnp.arange(1003) < k, rolled, 0).sum()

    assert seams(checked(mixed, data(1003), np.int32(shift), tolerance=1e-4)) >= 2


def test_each_row_has_a_seam_of_its_own(any_target):
    window = lambda x, k: lax.dynamic_slice(jnp.pad(x, 90), (k,), (203,))
    starts = np.arange(-5, 200, 5, dtype=np.int32)
    assert seams(checked(jax.vmap(window), data(len(starts), 203), starts)) >= 2


def slow(x):
    return jnp.sin(jnp.exp(jnp.tanh(x)) + jnp.cos(x))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_a_vector_jumps_over_an_arm_that_no_lane_takes(any_target, share):
    def two(x):
        y = slow(x)
        return jnp.where(y > 0, slow(y), y), y * y

    branches = [lambda x: (x, -x), two, lambda x: (slow(2 * x), x)]
    choose = jax.vmap(lambda k, x: lax.switch(k, branches, x))
    rng = np.random.default_rng(0)
    cases = np.where(rng.random(3001) < share, rng.integers(1, 5, 3001), -1).astype(np.int32)
    spy = mock.patch.object(
        Point, "_compute_if_taken", autospec=True, side_effect=Point._compute_if_taken
    )
    with spy as jumps:
        checked(choose, cases, data(3001))
    assert len({call.args[2:] for call in jumps.call_args_list}) >= 4


def test_a_select_keeps_the_arms_of_indices_that_are_out_of_range():
    choose = lambda k, x: lax.select_n(k, slow(x), x, slow(-x))
    for case, expected in [(-3, slow(data(500))), (9, slow(-data(500)))]:
        result = jax.jit(choose)(np.full(500, case, np.int32), data(500))
        np.testing.assert_allclose(result, expected, atol=1e-6)


def test_a_tile_skips_a_branch_that_none_of_its_elements_takes():
    def episode(x, period):
        reset = lambda x: lax.fori_loop(0, 30, lambda _, x: slow(x), x)
        step = lambda x, t: (lax.cond(t % period == 0, reset, lambda x: x + 0.01, x), None)
        return lax.scan(step, x, jnp.arange(1, 40))[0]

    periods = np.where(np.arange(600) % 97 == 0, 7, 1000).astype(np.int32)
    program = checked(jax.vmap(episode), data(600), periods)
    (task,) = [task for step in program.loops.steps for task in tasks_of(step)]
    assert any(isinstance(step, Switch) for step in all_steps(task.block))


@pytest.mark.parametrize("flag", [False, True])
def test_a_where_on_one_flag_is_a_branch_unless_the_other_arm_needs_the_work(flag):
    deep = lambda x, w: jnp.tanh(jnp.tanh(x @ w) @ w)
    args = np.bool_(flag), data(8, 100), data(100, 100) / 10
    assert checked(lambda c, x, w: jnp.where(c, deep(x, w), x), *args).step_counts["Switch"] == 1
    both = checked(lambda c, x, w: jnp.where(c, deep(x, w), -deep(x, w)), *args)
    assert both.step_counts["Switch"] == 0


def test_a_guard_against_infinities_is_no_branch():
    assert checked(lambda x: jax.nn.logsumexp(x, 1), data(50, 300)).step_counts["Switch"] == 0


def test_a_mask_of_attention_or_dropout_does_not_part_a_product_from_its_readers():
    def attend(mask, q):
        causal = jnp.where(jnp.tri(256, dtype=bool), q @ q.T, -jnp.inf)
        return jax.nn.softmax(causal), jnp.where(mask, jnp.tanh(q @ (q.T + 1)), 0)

    assert checked(attend, data(256, 256) > 0, data(256, 256) / 16).step_counts["Switch"] == 0
