"""Arrays whose last axis holds a few components, which programs make one at a time."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile._impl.loops.nodes import Apply, Choose, walk
from tests.backend.test_plans import checked, data, kernels


def updating_kernels(program):
    return [k for k in kernels(program) if any(x.nest.consumes for x in k.body)]


def test_setting_each_component_takes_one_pass(any_target):
    def stream(f):
        moved = f
        for k in range(9):
            moved = moved.at[:, :, k].set(jnp.roll(f[:, :, k], (k % 3 - 1, k // 3 - 1), (0, 1)))
        return moved

    (kernel,) = updating_kernels(checked(stream, data(200, 70, 9)))
    assert kernel.tiling and len(kernel.updated) == 8


def test_a_stack_of_many_components_takes_one_pass(any_target):
    program = checked(lambda x: jnp.stack([x * k for k in range(19)], -1), data(150, 100))
    assert len(kernels(program)) == 1 and program.arena_bytes == 0


def test_no_lane_of_a_stack_computes_the_other_components(any_target):
    program = checked(lambda x: jnp.stack([jnp.sin(x), jnp.cos(x), x], -1), data(300, 100))
    (kernel,) = kernels(program)
    joins = [x for schedule in kernel.body for x in schedule.nest.nodes if type(x) is Choose]
    assert joins and not any(type(node) is Apply for node in walk(joins))


@pytest.mark.parametrize("seed", range(24))
def test_chains_of_updates_keep_their_order(seed):
    def chain(x, y, at):
        rng, kept = np.random.default_rng(seed), []
        x = lax.cumsum(x, 2) if seed % 2 else x
        for _ in range(7):
            spans = [slice(None), slice(None), slice(1, -1), slice(2, None), slice(None, -2)]
            rows, columns = (spans[rng.integers(5 if seed % 3 else 2)] for _ in range(2))
            component = at if rng.random() < 0.2 else int(rng.integers(5))
            source = x[..., 0] if rng.random() < 0.2 else y
            new = jnp.roll(source, int(rng.integers(-1, 2)), 0)[rows, columns]
            x = getattr(x.at[rows, columns, component], rng.choice(["set", "add", "max"]))(new)
            kept += [x] * (rng.random() < 0.1)
        return x, kept

    shape = (40, 700) if seed % 4 else (6, 9000)
    checked(chain, data(*shape, 5), data(*shape), np.int32(seed % 7))


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("shape", [(70_001,), (37, 23), (301, 211)])
@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.bool_])
def test_components_get_a_vector_each_and_are_stored_together(any_target, count, shape, dtype):
    def mixed(x, y):
        parts = [x * y + x, x * x - y, x + y * y, y - x * y]
        return jnp.stack(
            [(part > 0.3 if dtype is np.bool_ else part) for part in parts[:count]], -1
        )

    x, y = (9 * data(2, *shape)).astype(np.float32 if dtype is np.bool_ else dtype)
    (kernel,) = kernels(checked(mixed, x, y))
    assert [schedule.components for schedule in kernel.body] == [count]


def test_a_complex_product_is_stored_in_whole_vectors():
    z = (data(64, 64) + 1j * data(64, 64).T).astype(np.complex64)
    with jax.enable_checks(False):
        code = jax.jit(lambda z: z * z.T).lower(z).compile().as_text()
    assert "store <" in code and "store float" not in code


def test_a_cumulation_along_the_components_stores_them_together(any_target):
    (kernel,) = kernels(checked(lambda x: jnp.cumsum(x, 1), data(50_001, 3)))
    assert [schedule.components for schedule in kernel.body] == [3]
