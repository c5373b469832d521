"""What a plan offers to many threads."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import _native, lax
from spile._impl.loops.steps import Call, Repeat, Task, all_steps, tasks_of
from tests.backend.test_plans import checked, data, kernels


def parallel_maps(program):
    loops = [step.main for step in all_steps(program.loops) if isinstance(step, Task)]
    return sum(isinstance(loop, Repeat) and not loop.carries for loop in loops)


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

    program = checked(each, data(count, 300)[:, : 300 if count == 2 else 5], tolerance=1e-3)
    assert parallel_maps(program) == 1
    assert program.code.facts.parallelism > min(count, 8) / 2


def test_maps_nest_and_may_call_routines():
    solve = lambda a: jnp.linalg.solve(a @ a.T + 90 * jnp.eye(90), jnp.sort(a[0]))
    program = checked(lambda x: lax.map(lambda row: lax.map(solve, row), x), data(3, 5, 90, 90))
    assert parallel_maps(program) == 2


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
    assert parallel_maps(program) == 0


@pytest.mark.parametrize("mode", ["drop", "clip"])
@pytest.mark.parametrize("shape, rank", [((2_100_001,), 1), ((1401, 1503), 2), ((19_001, 33), 1)])
def test_a_scatter_into_a_large_array_is_dealt_into_buckets(shape, rank, mode):
    count, rng = 2_200_000 if len(shape) == rank else 70_000, np.random.default_rng(0)
    starts = [rng.integers(-n - 9, n + 9, count, np.int32) for n in shape[:rank]]
    starts[0][: count // 2] = np.sort(starts[0][: count // 2] % shape[0])
    add = lambda x, updates, *starts: x.at[starts].add(updates, mode=mode)
    program = checked(add, data(*shape), data(count, *shape[rank:]), *starts)
    assert program.code.facts.routines == ("scatter_add",)
    assert program.code.facts.parallelism > 8


def test_buckets_are_summed_accurately_and_alike_on_any_number_of_threads():
    ids = np.where(np.arange(3_000_000) % 3, 77, np.arange(3_000_000) % 2_100_000).astype(np.int32)
    total = jax.jit(lambda: jax.ops.segment_sum(jnp.full(len(ids), 0.1), ids, 2_100_000))
    results, before = [], _native.thread_count()
    try:
        for threads in (1, 5):
            _native.set_thread_count(threads)
            results.append(np.asarray(total()))
    finally:
        _native.set_thread_count(before)
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(
        results[0], np.bincount(ids, minlength=2_100_000) * np.float32(0.1), rtol=3e-7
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
    assert parallel_maps(program) == is_map


@pytest.mark.parametrize("count, order", [(37, 6), (64, 9), (5, 40)])
def test_a_mapped_loop_with_routines_is_interchanged(any_target, count, order):
    def filtered(root, fixed, x):
        def step(x, _):
            a = root @ root.T + jnp.diag(order + x * x)
            x = jnp.linalg.solve(a, jnp.sort(x)) + jnp.linalg.cholesky(a)[-1] / order
            x += jax.scipy.linalg.solve_triangular(fixed, x) + jnp.fft.fft(x).real / order
            return jnp.tanh(x), x[0]

        return lax.scan(step, x, length=6)

    fixed = data(count, order, order) / order + 3 * np.eye(order, dtype=np.float32)
    args = data(count, order, order), fixed, data(count, order)
    program = checked(jax.vmap(filtered), *args, tolerance=2e-4)
    inner = [x for step in program.loops.steps for t in tasks_of(step) for x in all_steps(t.block)]
    assert Call in map(type, inner)


@pytest.mark.parametrize("routine", [jnp.linalg.inv, lambda x: jnp.fft.fft2(x).real / 400])
def test_a_routine_that_mixes_rows_is_not_taken_for_a_batch(routine):
    step = lambda _, x: jnp.tanh(routine(x + 9 * jnp.eye(40)))
    program = checked(lambda x: lax.fori_loop(0, 9, step, x), data(40, 40) / 9, tolerance=1e-3)
    assert program.step_counts["Task"] == 0


def test_routines_and_loops_with_large_states_run_together():
    def recur(w, xs, reverse):
        step = lambda h, x: (jnp.tanh(w @ h + x),) * 2
        return lax.scan(step, xs[0], xs, reverse=reverse)[1]

    def both_ways(w, xs):
        states = recur(w, xs, False) + recur(w.T, xs, True)
        return [jnp.linalg.eigvalsh(x.T @ x) for x in (states[:, :80], states[:, 80:160])]

    program = checked(both_ways, data(200, 200) / 30, data(300, 200), tolerance=1e-4)
    shared = [tasks_of(step) for step in program.loops.steps if tasks_of(step)]
    assert [[type(task.main) for task in tasks] for tasks in shared] == [[Repeat] * 2, [Call] * 2]


def test_a_small_stencil_is_shared_out_since_its_loads_straddle_lines(any_target):
    def smooth(u, into):
        inner = u[1:-1, 1:-1]
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return into.at[1:-1, 1:-1].set(0.6 * inner + 0.1 * around)

    def relax(*grids):
        return lax.fori_loop(0, 50, lambda _, x: (smooth(*x), x[0]), grids)

    assert checked(relax, data(182, 182), data(182, 182)).code.facts.parallelism > 2


def test_fourier_transforms_may_leave_their_thread(any_target):
    smooth = lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) / 2)
    assert parallel_maps(checked(lambda x: lax.map(smooth, x), data(16, 64, 64))) == 1
    both = lambda _, pair: (smooth(pair[0]), smooth(pair[1]))
    program = checked(lambda *pair: lax.fori_loop(0, 9, both, pair), *data(2, 128, 128))
    (loop,) = [x for x in program.loops.steps if isinstance(x, Repeat)]
    assert any(len(tasks_of(step)) == 2 for step in loop.blocks[0].steps)
