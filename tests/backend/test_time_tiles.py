"""A stencil on a grid that overflows the caches takes several steps in each pass over it."""

from functools import partial
from unittest import mock

import numpy as np
import pytest

import spile as jax
from spile import lax
from spile._impl.backends import generate
from spile._impl.loops import pipeline
from spile._impl.loops.steps import Repeat
from spile._impl.model.machine import Machine
from tests.backend.test_plans import checked, data
from tests.fuzz.inputs import STENCILS, march


@pytest.fixture(autouse=True)
def small_shared_cache():
    with mock.patch.object(generate, "Machine", partial(Machine, l3_bytes=2**22)):
        yield


def lengths(program):
    return [step.length for step in program.loops.steps if isinstance(step, Repeat)]


@pytest.mark.parametrize("steps", [12, 13])
@pytest.mark.parametrize("kind", STENCILS)
def test_a_large_grid_is_tiled_in_time_with_the_same_bits(kind, steps):
    run, grid = lambda x: march(kind, x, steps), data(1203, 501)
    program = checked(run, grid)
    assert lengths(program)[0] <= steps // 2
    with mock.patch.object(pipeline, "tile_in_time"):
        np.testing.assert_array_equal(program(grid)[0], jax.jit(run)(grid))


def test_a_line_is_tiled_in_time():
    assert lengths(checked(lambda x: march("padded", x, 8), data(700_001))) == [2]


def test_a_small_grid_or_a_step_that_needs_all_of_it_is_not():
    assert lengths(checked(lambda x: march("periodic", x, 8), data(200, 200))) == [8]
    centre = lambda x: lax.fori_loop(0, 8, lambda _, x: march("padded", x, 1) - x.mean(), x)
    assert 8 in lengths(checked(centre, data(1203, 501)))
