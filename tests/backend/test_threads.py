"""What a plan offers to many threads."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import _native, lax
from tests.backend.test_plans import checked, data, kernels


def relax(x):
    return lax.fori_loop(0, 300, lambda _, x: jnp.sin(x) + 0.1 * x.sum(), x)


@pytest.mark.parametrize("count", [2, 37, 1001])
def test_the_steps_of_a_map_are_shared_out(count):
    def each(rows):
        step = lambda x: (
            relax(x / 9),
            x[0] > 0,
            jnp.zeros(200).at[3].add(x.sum()),
            jnp.zeros(0, int),
        )
        return lax.scan(lambda _, x: (None, step(x)), None, rows, reverse=True)[1]

    program = checked(each, data(count, 300)[:, : 300 if count == 2 else 3], tolerance=1e-3)
    assert program.step_counts["ParallelMap"] == 1
    assert program.code.facts.parallelism > min(count, 8) / 2


def test_maps_nest_and_may_call_routines():
    solve = lambda a: jnp.linalg.solve(a @ a.T + 90 * jnp.eye(90), jnp.sort(a[0]))
    program = checked(lambda x: lax.map(lambda row: lax.map(solve, row), x), data(3, 5, 90, 90))
    assert program.step_counts["ParallelMap"] == 2


@pytest.mark.parametrize(
    "step",
    [
        lambda x: jnp.sort(jnp.outer(x, x).ravel()).sum(),
        lambda x: jax.pure_callback(np.sin, x, relax(x / 1e4)),
    ],
    ids=["large", "callback"],
)
def test_a_map_that_bounds_memory_or_calls_python_stays_on_one_thread(step):
    program = checked(lambda x: lax.map(step, x), data(2, 800), tolerance=1e-3)
    assert program.step_counts["ParallelMap"] == 0


@pytest.mark.parametrize("mode", ["drop", "clip"])
@pytest.mark.parametrize("shape, rank", [((600_001,), 1), ((701, 803), 2), ((19_001, 33), 1)])
def test_a_scatter_into_a_large_array_is_dealt_into_buckets(shape, rank, mode):
    count, rng = 1_100_000 if len(shape) == rank else 70_000, np.random.default_rng(0)
    starts = [rng.integers(-n - 9, n + 9, count, np.int32) for n in shape[:rank]]
    starts[0][: count // 2] = np.sort(starts[0][: count // 2] % shape[0])
    add = lambda x, updates, *starts: x.at[starts].add(updates, mode=mode)
    program = checked(add, data(*shape), data(count, *shape[rank:]), *starts)
    assert program.code.facts.routines == ("scatter_add",)
    assert program.code.facts.parallelism > 8


def test_buckets_are_summed_accurately_and_alike_on_any_number_of_threads():
    ids = np.where(np.arange(3_000_000) % 3, 77, np.arange(3_000_000) % 600_000).astype(np.int32)
    total = jax.jit(lambda: jax.ops.segment_sum(jnp.full(len(ids), 0.1), ids, 600_000))
    results, before = [], _native.thread_count()
    try:
        for threads in (1, 5):
            _native.set_thread_count(threads)
            results.append(np.asarray(total()))
    finally:
        _native.set_thread_count(before)
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(
        results[0], np.bincount(ids, minlength=600_000) * np.float32(0.1), rtol=3e-7
    )


def test_a_copy_for_an_update_and_a_few_large_products_are_shared_out():
    bump = lambda x, y: x.at[1:-1, 1:].add(y)
    assert checked(bump, data(3001, 1003), data(2999, 1002)).code.facts.parallelism > 48
    square = jax.ShapeDtypeStruct((4, 1024, 1024), np.float32)
    assert jax.jit(jnp.matmul).lower(square, square).compile().cost_analysis()["parallelism"] >= 48


def test_rows_that_barely_overflow_the_cache_are_not_parted_into_many_passes():
    def loss(w, x):
        for _ in range(6):
            x = x + jnp.tanh(jax.nn.standardize(x).swapaxes(1, 2) @ w).swapaxes(1, 2)
        return (x * x).sum()

    program = checked(jax.grad(loss), data(65, 65) / 8, data(32, 65, 128), tolerance=1e-3)
    assert sum(kernel.tiling is not None for kernel in kernels(program)) == 1


@pytest.mark.parametrize(
    "step, is_map",
    [
        (lambda i, y, a: y.at[i].set(a @ a[i]), True),
        (lambda i, y, a: y.at[i // 2].set(a @ a[i]), True),
        (lambda i, y, a: y.at[-i].add(a @ y[-i]), True),
        (lambda i, y, a: y.at[:, i].set(a @ y[:, i + 1]), False),  # The last read is clamped.
        (lambda i, y, a: y.at[:, i - 1].set(a @ y[:, i]), True),
        (lambda i, y, a: y.at[i].set(a @ y[i - 1]), False),
        (lambda i, y, a: y.at[i // 2].add(a @ a[i]), False),
        (lambda i, y, a: y.at[i].set(a @ y[:, i]), False),
        (lambda i, y, a: y.at[i].set(y @ a[i]), False),
    ],
)
def test_a_loop_that_fills_rows_is_a_map_unless_a_step_reads_an_earlier_one(step, is_map):
    fill = lambda y, a: lax.fori_loop(1, 201, lambda i, y: step(i, y, a), y)
    program = checked(fill, data(200, 200), data(200, 200)[::-1] / 20, tolerance=1e-4)
    assert program.step_counts["ParallelMap"] == is_map
