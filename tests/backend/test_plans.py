"""Each mechanism of the back end: that it is used, by counts, and that its results are right."""

import functools
import itertools
import re
from unittest import mock

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import _native, export, lax, random
from spile._impl.backends import compile as compiler
from spile._impl.backends import generate
from spile._impl.backends.cpu import loader
from spile._impl.backends.cpu.target import Target
from spile._impl.loops.nodes import Apply
from spile._impl.loops.pipeline import to_loops
from spile._impl.loops.scheduling import tile_plans
from spile._impl.loops.steps import Kernel, Parallel, Repeat, all_steps, nests_of
from spile._impl.model.machine import Machine
from spile._impl.passes import rewrite
from spile._impl.passes.functions import shared_functions
from tests.fuzz.inputs import stencil_stages


def data(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def checked(function, *args, tolerance=2e-5):
    """The program that users get for `function`, after comparing its results with eager mode's.

    It is run with checks of its addresses first. Its `loops` are the final loop IR.
    """
    closed, plans = jax.make_jaxpr(function)(*args), []
    compiler.compile_jaxpr(closed, "test")(*jax.tree.leaves(args))
    rewrite.fired.clear()
    spy = lambda *args: plans.append(to_loops(*args)) or plans[-1]
    with jax.enable_checks(False), mock.patch.object(generate, "to_loops", spy):
        program = compiler.compile_jaxpr(closed, "test")
    program.loops = plans[0].block
    with jax.disable_jit():
        expected = jax.tree.leaves(function(*jax.tree.map(jnp.asarray, args)))
    for got, want in zip(program(*jax.tree.leaves(args)), expected, strict=True):
        allowed = tolerance * np.abs(want).max() if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, want, rtol=0, atol=allowed)
    return program


def kernels(program):
    return [step for step in all_steps(program.loops) if isinstance(step, Kernel)]


def chunks_of(program, kernel):
    shared = [step for step in program.loops.steps if isinstance(step, Parallel)]
    return next((step.chunks for step in shared if kernel in step.bodies), 1)


def test_a_softmax_and_its_gradient_are_one_kernel_with_no_large_temporary(any_target):
    loss = lambda x: jnp.sum(jax.nn.softmax(x) ** 2)
    program = checked(jax.grad(loss), data(600, 333))
    assert program.step_counts["Kernel"] == 1
    assert program.arena_bytes == 0


def test_a_loop_on_small_values_has_no_kernel_and_no_memory():
    def filter_(state, observations):
        step = lambda p, y: (p @ p.T / (1 + jnp.trace(p @ p.T)) + jnp.outer(y, y), None)
        return lax.scan(step, state, observations)[0]

    program = checked(filter_, data(3, 3), data(20, 3))
    assert (program.step_counts["Kernel"], program.arena_bytes) == (0, 0)


def test_updates_in_a_loop_copy_the_argument_once():
    def swap(i, x):
        return lax.cond(x[i] > x[i + 1], lambda: x.at[i].set(x[i + 1]), lambda: x)

    program = checked(lambda x: lax.fori_loop(0, 20, swap, x), data(5000))
    assert program.step_counts["Copy"] == 1


@pytest.mark.parametrize("steps", [1, 2, 3, 7])
@pytest.mark.parametrize(
    "step, copies",
    [
        (lambda a, b, c: (b, c, c - a / 2), 0),
        (lambda a, b, c: (b, a, c + a), 0),
        (lambda a, b, c: (c, a, b), 0),
        (lambda a, b, c: (b.at[3].add(c[5]), a + 1, a), 0),
        (lambda a, b, c: (b, b, a + c), 1),
    ],
)
def test_carries_pass_their_memory_on(step, copies, steps):
    def run(x):
        return lax.fori_loop(0, steps, lambda _, state: step(*state), (x + 1, x * 2, x * x))

    assert checked(run, data(300)).step_counts["Copy"] == copies


def test_the_gradient_of_a_regression_reads_its_rows_once(any_target):
    gradient = jax.grad(lambda w, x: jnp.tanh(x @ w).sum())
    assert checked(gradient, data(21) / 8, data(30_001, 21)).arena_bytes < 20_000


@pytest.mark.parametrize("shape", [(300_001,), (703, 301), (260, 31, 33)])
def test_the_stages_of_a_stencil_share_tiles_that_overlap(shape, any_target):
    stages = [(1, 1, 2), (0, 0, 1), (-1, 5, 1)]
    program = checked(lambda x: stencil_stages(x, 0, stages), data(*shape))
    assert program.step_counts["Kernel"] == 1 and program.arena_bytes == 0


def test_a_stage_that_is_needed_whole_keeps_its_own_tiles():
    def both(x):
        first = stencil_stages(x, 0, [(1, 1, 2)])
        return first, first[1:] - first[:-1]

    assert checked(both, data(703, 301)).step_counts["Kernel"] == 2


@pytest.mark.parametrize("shape", [(37, 45, 9), (1001, 5)])
@pytest.mark.parametrize("is_counted", [True, False])
def test_cells_with_a_few_components_become_a_structure_of_arrays(shape, is_counted, any_target):
    def stream(f):
        f = f - 0.1 * f.sum(-1, keepdims=True)
        return jnp.stack([jnp.roll(f[..., k], k - 2, -1) for k in range(shape[-1])], -1)

    def run(f):
        if is_counted:
            return lax.fori_loop(0, 5, lambda _, f: stream(f), f)
        goes_on = lambda state: (state[0] < 5) & (state[1].max() < 99)
        return lax.while_loop(goes_on, lambda state: (state[0] + 1, stream(state[1])), (0, f))[1]

    assert checked(run, data(*shape)).step_counts["Copy"] == 0  # The first copy changes layout.


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32])
def test_a_scatter_of_numbers_drops_by_a_branch_and_clamps_nothing(dtype):
    places = np.random.default_rng(0).integers(-128, 128, (2, 3000)).astype(dtype)
    count = lambda i, j: jnp.zeros((40, 100), int).at[i, j].add(1)
    assert "smax.i32" not in checked(count, *places).text


@pytest.mark.parametrize("shape", [(130, 40, 259), (130, 33, 401), (40, 1100, 263), (20, 50, 1031)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_an_operand_of_any_width_is_packed_in_panels(shape, is_transposed, any_target):
    m, k, n = shape
    right = data(n, k) if is_transposed else data(k, n)
    program = checked(lambda x, y: x @ (y.T if is_transposed else y), data(m, k), right)
    assert program.arena_bytes >= right.nbytes or not (is_transposed or m > 128)


@pytest.mark.parametrize("columns", [257, 263, 290])
def test_a_last_panel_narrower_than_a_vector_is_right_in_any_product(columns, any_target):
    product = lambda x, y: lax.dot_general(x, y, (([2, 0], [1, 2]), ([], [])))
    checked(product, data(30, 64, 2), data(columns, 2, 30))


def test_wide_products_with_different_panels_share_tiles(any_target):
    both = lambda x, y, w: (x @ w.T, y @ w.T)
    for rows in ((6, 8), (24, 5), (12, 18)):
        program = checked(both, data(rows[0], 100), data(rows[1], 100), data(2304, 100))
        products = [sum(bool(x.nest.blocking) for x in kernel.body) for kernel in kernels(program)]
        assert max(products) == 2


def test_points_taken_in_pairs_are_copied_into_columns(any_target):
    def forces(x):
        delta = x[None] - x[:, None]
        return (delta / (1 + jnp.sum(delta**2, -1, keepdims=True))).sum(1)

    assert 0 < checked(forces, data(701, 3)).arena_bytes < 40_000


@pytest.mark.parametrize("count", [96, 1001])
def test_long_chains_are_interleaved(any_target, count):
    def run(x):
        noisy = jnp.log1p(jnp.exp(x) + random.uniform(random.key(0), x.shape))
        return noisy, noisy.sum(0)

    lanes = compiler.current_target().vector_bytes // 4
    assert f"@llvm.fshl.v{2 * lanes}i32" in checked(run, data(900, count)).text


def test_simple_powers_need_no_logarithm():
    powers = lambda x: (x**0.5, x**2.0, x**-1.0, 2.0**x)
    checked(powers, 1 + data(100) ** 2)
    assert rewrite.fired["power_by_arithmetic"] == 4


def test_a_sigmoid_and_its_derivative_share_one_exponential():
    for function in (jax.nn.sigmoid, jax.nn.softplus):
        both = jax.value_and_grad(lambda x, f=function: f(x).sum())
        alone = lambda x, f=function: f(x).sum()
        costs = [jax.jit(f).lower(data(800)).compile().cost_analysis() for f in (both, alone)]
        assert costs[0]["transcendentals"] == costs[1]["transcendentals"]


@pytest.mark.parametrize("columns", [8, 9, 17, 23, 50, 64])
@pytest.mark.parametrize("rows, depth", [(5, 300), (67, 40), (20, 3000)])
def test_plain_products_are_right_at_every_edge(any_target, rows, depth, columns):
    checked(jnp.matmul, data(rows, depth), data(depth, columns))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_plain_products_are_right_for_every_shape_of_block(any_target, dtype):
    shapes = export.symbolic_shape("m, k, n")
    with jax.enable_x64():
        specs = [jax.ShapeDtypeStruct(shape, dtype) for shape in (shapes[:2], shapes[1:])]
        exported = export.export(jax.jit(jnp.matmul))(*specs)
        whole = lambda *shape: np.round(8 * data(*shape, dtype=dtype))  # So that sums are exact.
        for m, n in itertools.product(range(1, 18), range(1, 82, 3)):
            x, y = whole(m, 7), whole(7, n)
            np.testing.assert_array_equal(exported.call(x, y), x @ y)


def test_picking_from_each_row_fuses_though_the_number_of_rows_has_no_bound():
    def loss(x, labels):
        return jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], axis=1).sum()

    def steps(rows):
        specs = jax.ShapeDtypeStruct((rows, 333), "f4"), jax.ShapeDtypeStruct((rows,), "i4")
        return compiler.compile_jaxpr(jax.make_jaxpr(jax.grad(loss))(*specs), "test").step_counts

    assert steps(*export.symbolic_shape("b")) == steps(1024)


def test_plain_products_need_no_code_of_their_own():
    weights = [data(m, n) / 9 for m, n in itertools.pairwise([64, 192, 7, 320, 448])]
    apply = lambda x, weights: functools.reduce(jnp.matmul, weights, x)
    text = checked(apply, data(60, 64), weights).text
    assert text.count("call void @spile_product") == 4 and "@llvm.fma" not in text


@pytest.mark.parametrize("any_target", ["64 bytes"], indirect=True)
def test_work_that_hardly_counts_takes_short_code(any_target):
    def beside(count):
        return checked(lambda x, y: (x.T, jnp.exp(y).sum()), data(24, 24), data(count)).text

    assert "masked.gather" in beside(2_000_000) and "masked.gather" not in beside(1000)


@pytest.mark.parametrize(
    "subscripts, left, right",
    [
        ("ik,kj", (67, 45), (45, 51)),
        ("ik,jk", (130, 19), (256, 19)),
        ("hwc,hj->wcj", (50, 31, 3), (50, 40)),
        ("ki,kj", (3000, 9), (3000, 21)),
        ("bihk,bjhk->bhij", (4, 29, 2, 8), (4, 37, 2, 8)),
    ],
)
def test_products_need_no_blas(any_target, subscripts, left, right):
    program = checked(lambda x, y: jnp.einsum(subscripts, x, y), data(*left), data(*right))
    assert program.step_counts["Call"] == 0


@pytest.mark.parametrize("extent, row", [(6, (22, 40)), (100, (400,)), (150, (900,))])
def test_a_few_tiles_share_out_evenly(any_target, monkeypatch, extent, row):
    heights, choose = [], tile_plans._choose_rows
    monkeypatch.setattr(
        tile_plans, "_choose_rows", lambda *x: heights.append(choose(*x)) or heights[-1]
    )
    checked(lambda x, w: jnp.tanh(x @ w), data(extent, *row), data(row[-1], 400) / 60)
    tiles = np.diff([*range(0, extent, heights[-1]), extent])
    assert len(tiles) > 1 and max(tiles[::2].sum(), tiles[1::2].sum()) <= 0.6 * extent


def attention(q, k, v):
    return jax.nn.softmax(q @ k.mT / 8) @ v


@pytest.mark.parametrize(
    "function, shapes",
    [
        (lambda x: jnp.sin(jnp.exp(x)), [(5, 501, 700)]),
        (lambda x: jnp.sin(jnp.exp(x)), [(4, 4, 400_003)]),
        (lambda x: jnp.sin(jnp.exp(x)).sum((1, 2)), [(4, 501, 1100)]),
        (lambda x: jnp.exp(jnp.sin(x)).sum(), [(4, 501, 1100)]),
        (lambda x: x.at[1:, 1:-1].add(jnp.sin(jnp.exp(x[1:, 2:]))), [(5, 501, 700)]),
        (attention, [(8, 520, 32)] * 3),
    ],
)
def test_a_short_first_axis_is_cut_with_the_next(function, shapes):
    program = checked(function, *[data(*shape) for shape in shapes], tolerance=1e-4)
    assert program.costs()["parallelism"] > 24


@pytest.mark.parametrize("shape", [(300_007,), (8099, 35)])
@pytest.mark.parametrize("name, reverse", [("cumsum", False), ("cumsum", True), ("cummax", True)])
def test_a_long_cumulation_is_shared_out(name, reverse, shape):
    program = checked(lambda x: getattr(lax, name)(jnp.exp(x), 0, reverse), data(*shape))
    assert program.costs()["parallelism"] > 48 and program.arena_bytes < 50_000


@pytest.mark.parametrize("method, operand", [("divide", 3.0), ("power", 2.0), ("apply", jnp.sin)])
def test_each_kind_of_update_touches_only_its_window(method, operand):
    step = lambda i, x: getattr(x.at[7 * i - 3, 2:5], method)(operand)  # The last is out of range.
    program = checked(lambda x: lax.fori_loop(0, 45, step, x), data(300, 200))
    assert program.costs()["flops"] + program.costs()["transcendentals"] < 5000


def test_a_function_that_is_called_many_times_is_compiled_once():
    @jax.jit
    def relax(x, rate):
        for k in range(12):
            x = jnp.sin(x) * (1 + k / 50) + rate * x.mean(0) / 9
        return x, rate * 0.99

    def run(x):
        rate = 1.0
        for _ in range(70):
            x, rate = relax(x, rate)
        return x.sum()

    function, x = jax.value_and_grad(run), data(20, 9)
    # Asked first, since with every copy inlined the checks would take minutes.
    assert shared_functions(jax.make_jaxpr(function)(x).original().jaxpr)
    assert checked(function, x).step_counts["Invoke"] >= 138


def test_many_small_calls_need_no_stack():
    def factor(a):
        for _ in range(50):
            a = lax.linalg.cholesky(2 * a, symmetrize_input=False)
        return a

    assert checked(factor, np.eye(11, dtype=np.float32)).text.count("alloca") < 10


def schedules(program):
    return [schedule for kernel in kernels(program) for schedule in kernel.body]


@pytest.mark.parametrize("shape", [(301, 203), (70_001,)])
def test_an_elementwise_step_overwrites_its_state(any_target, shape):
    def leapfrog(x, v):
        def step(_, state):
            x, v = state
            v = 0.9 * v + (jnp.roll(x, 1, 0) - x) / 8
            return x + jnp.roll(v, -1, -1) / 8, v

        return lax.fori_loop(0, 3, step, (x, v))

    # Where both updates share tiles, `x` needs two buffers, as the next tile reads its last row.
    x = data(*shape)
    assert checked(leapfrog, x, x**2).arena_bytes < (len(shape) - 0.5) * x.nbytes


@pytest.mark.parametrize("size", [131, 203])
def test_a_masked_store_runs_only_its_live_range(any_target, size):
    def eliminate(a):
        at = jnp.arange(size)

        def step(k, a):
            rest = (at[:, None] > k) & (at >= k)
            return jnp.where(rest, a - a[:, k, None] / a[k, k] * a[k], a)

        return lax.fori_loop(0, size, step, a)

    program = checked(eliminate, data(size, size) + size * np.eye(size, dtype=np.float32))
    bounded = [list(schedule.live.values()) for schedule in schedules(program) if schedule.live]
    assert [[len(x) for bounds in loops for x in bounds] for loops in bounded] == [[1, 0, 1, 0]]


def test_a_matrix_and_its_scaled_transpose_are_read_in_one_pass(any_target):
    def descend(a, b):
        step = lambda _, x: x - 1e-4 * a.T @ (a @ x - b)
        return lax.fori_loop(0, 3, step, jnp.zeros(a.shape[1]))

    a = data(800, 1501)
    program = checked(descend, a, data(800))
    assert program.costs()["bytes accessed"] < 3.5 * a.nbytes > 10 * program.arena_bytes


@pytest.mark.parametrize("batch_size", [2, 3])
def test_a_few_loops_of_unequal_length_each_run_alone(any_target, batch_size):
    def settle(x, limit):
        step = lambda state: (jnp.tanh(state[0] + state[0].mean()), state[1] + 1)
        return lax.while_loop(lambda state: state[1] < limit, step, (x, 0))

    program = checked(
        jax.vmap(settle), data(batch_size, 9), 3 * np.arange(batch_size, dtype=np.int32)
    )
    assert program.costs()["parallelism"] > batch_size - 1


def test_columns_are_solved_a_few_at_a_time_in_cache(any_target):
    def sweep(x):
        return lax.fori_loop(1, 40, lambda k, x: x.at[..., k].add(x[..., k - 1] / 2), x)

    assert checked(sweep, data(33, 250, 40)).step_counts["Task"] == 1


def test_a_short_branch_on_scalars_is_a_select():
    step = lambda n, _: (lax.cond(n & 1, lambda: 3 * n + 1, lambda: n >> 1), n)
    assert checked(lambda n: lax.scan(step, n, length=20), np.int32(27)).step_counts["Switch"] == 0


def test_a_product_with_long_sums_and_a_large_result_goes_to_blas():
    assert checked(jnp.matmul, data(300, 2100), data(2100, 290)).step_counts["Call"] == 1


def test_layers_that_are_alike_share_their_code():
    def network(depth):
        def apply(x, w):
            for _ in range(depth):
                x = jnp.tanh(x @ w)
            return x

        return checked(apply, data(64, 48), data(48, 48) / 7).text.count("@llvm.fma")

    assert network(24) == network(4) > 0


@pytest.mark.parametrize("batch_size, size", [(37, 3), (16, 2), (9, 100)])
def test_a_mapped_scan_is_interchanged(any_target, batch_size, size):
    def chain(key, x):
        def step(x, key):
            x = jnp.cos(jnp.roll(x, 1)) * 0.5 + random.uniform(key, x.shape) - x.mean() / 4
            return x, (x, x.max())

        return lax.scan(step, x, random.split(key, 200))

    def run(x):
        return jax.vmap(chain)(random.split(random.key(0), batch_size), x)

    assert checked(run, data(batch_size, size)).step_counts["Task"] == 1


def test_a_mapped_while_is_interchanged(any_target):
    def collatz(n):
        step = lambda s: (jnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1)
        return lax.while_loop(lambda s: s[0] > 1, step, (n, 0))[1]

    assert checked(jax.vmap(collatz), np.arange(203)).step_counts["Task"] == 1


@pytest.mark.parametrize(
    "mix", [lambda x: x - x.mean(), lambda x: jnp.roll(x, 1), lambda x: x[::-1], jnp.cumsum]
)
def test_batch_elements_that_meet_stay_together(mix):
    run = lambda x: lax.fori_loop(0, 100, lambda _, x: jnp.sin(mix(x) / 100) + x / 2, x)
    assert checked(run, data(200)).step_counts["Task"] == 0


def test_loops_that_do_not_depend_on_each_other_run_together():
    def smooth(xs):
        step = lambda c, x: (jnp.sin(c) / 2 + jnp.cos(x * c), c)
        forward, backward = (lax.scan(step, 0.0, xs, reverse=r) for r in (False, True))
        return lax.scan(step, forward[0], backward[1]), forward

    xs = data(6000)
    program = compiler.compile_jaxpr(jax.make_jaxpr(smooth)(xs), "test")
    assert (program.step_counts["Task"], program.step_counts["Repeat"]) == (2, 3)
    for got, want in zip(program(xs), jax.tree.leaves(smooth(xs)), strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_loop_that_ends_for_all_at_once_stays_together():
    run = lambda x: lax.while_loop(lambda x: jnp.any(x < 9), lambda x: x + 1, x)
    assert checked(run, np.arange(500) - 20).step_counts["Task"] == 0


@pytest.mark.parametrize("mode", ["wrap", "constant", "edge"])
def test_stencils_are_right_at_their_edges(any_target, mode):
    def blur(x):
        p = jnp.pad(x, 1, mode)
        return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + jnp.roll(x, -3, 1)

    checked(blur, data(70, 131))


def test_the_interior_of_a_stencil_runs_apart_from_its_edges(any_target):
    text = checked(lambda x: jnp.pad(x, (1, 0))[:-1] + jnp.pad(x, (0, 1))[1:], data(4096)).text
    with_sums = [block for block in re.split(r"\n\s*\w+:\n", text) if "fadd" in block]
    assert any("select" not in block and "masked" not in block for block in with_sums)


def test_a_stencil_that_sets_the_interior_is_one_sweep(any_target):
    def step(_, u):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return u.at[1:-1, 1:-1].set(around / 4)

    program = checked(lambda u: lax.fori_loop(0, 3, step, u), data(70, 131))
    assert program.step_counts["Kernel"] == 1
    assert program.arena_bytes < 2 * data(70, 131).nbytes


@pytest.mark.parametrize("shift", [0, 5, -700, 5000])
def test_a_shift_by_some_data_reads_runs_and_is_right_where_they_break(any_target, shift):
    def shifted(x, shift):
        index = jnp.arange(len(x)) - shift
        return x[index], x[index % len(x)], x[jnp.maximum(index, 0)], x[2 * index]

    checked(shifted, data(1001), np.int32(shift), tolerance=0)
    text = checked(lambda *args: shifted(*args)[0], data(1001), np.int32(shift), tolerance=0).text
    assert re.search(r"= load <\d+ x float>", text)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32"])
def test_integers_are_divided_exactly_in_vectors(any_target, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = np.array([low, low + 1, -7, -1, 0, 1, 2, 3, 7, high // 2, high - 1, high]).astype(dtype)
    x = np.concatenate([edges, np.random.default_rng(0).integers(low, high, 100, dtype)])
    checked(lambda x, y: (lax.div(x, y), lax.rem(x, y)), *np.meshgrid(x, x))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16"])
def test_short_integers_fill_whole_vectors(any_target, dtype):
    def spread(x):
        return (
            jnp.roll(x, 1, 1) ^ jnp.roll(x, (-1, -2), (0, 1)) ^ jnp.pad(x[1:, 3:], ((1, 0), (3, 0)))
        )

    cells = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 99, (37, 201))
    lanes = compiler.current_target().vector_bytes // np.dtype(dtype).itemsize
    assert f"load <{lanes} x i" in checked(spread, cells.astype(dtype)).text


def test_a_product_of_a_few_terms_fuses_with_its_reader(any_target):
    program = checked(lambda x, w: jnp.tanh(x @ w).sum(1), data(300, 3), data(3, 40))
    assert program.arena_bytes == 0 and [len(x.body) for x in kernels(program)] == [1]


def test_a_solver_that_needs_no_carry_runs_before_the_scan():
    def relax(x, times):
        def step(x, t):
            root = lax.fori_loop(0, 30, lambda _, e: t + 0.5 * jnp.sin(e), t)
            return x + 0.01 * (root - x), None

        return lax.scan(step, x, times)[0]

    checked(relax, data(100), data(64))
    assert rewrite.fired["move_before_scan"] == 1


def test_keys_are_split_before_a_scan():
    def walk(keys):
        step = lambda x, key: (x / 2 + random.uniform(random.split(key)[1]), None)
        return lax.scan(step, 0.0, keys)[0]

    checked(walk, random.split(random.PRNGKey(0), 100))
    assert rewrite.fired["move_before_scan"] == 1


def test_the_gradient_of_a_bias_is_summed_after_the_scan():
    def loss(w, bias, xs):
        step = lambda h, x: (jnp.tanh(h @ w + bias + x), None)
        return lax.scan(step, xs[0], xs)[0].sum()

    checked(jax.grad(loss, (0, 1)), data(24, 24) / 5, data(24), data(40, 6, 24))
    assert rewrite.fired["sum_products_after_scan"] == 2


def test_long_pieces_of_a_concatenation_each_run_their_own_code(any_target):
    def joined(x):
        whole = jnp.concatenate([jnp.sin(x), x[:, :17] * 2, jnp.exp(x)], axis=1)
        return whole, lax.optimization_barrier(whole).sum(0)

    nests = [x.nest for kernel in kernels(checked(joined, data(11, 41))) for x in kernel.body]
    operations = [{x.operation for x in nest.nodes if type(x) is Apply} for nest in nests]
    assert not any({"sin", "exp"} <= names for names in operations)


@pytest.mark.parametrize("combine", ["add", "max"])
def test_a_scatter_into_a_small_array_is_shared_out(combine):
    index = np.random.default_rng(0).integers(-60, 60, 100_000)
    scatter = lambda x, values: getattr(x.at[index], combine)(jnp.sin(values))
    program = checked(scatter, data(50), data(100_000))
    updates = [x for x in kernels(program) if any(y.nest.sequential for y in x.body)]
    assert chunks_of(program, updates[0]) > 1
    assert program.arena_bytes < 4 * 100_000


@pytest.mark.parametrize("start", [1, -3, 5000])
def test_an_update_of_one_window_is_in_place_and_shared_out(any_target, start):
    def sweep(u, v, start):
        around = jnp.sin(u[2:, 1:-1] + u[:-2, 1:-1])
        return lax.dynamic_update_slice(lax.optimization_barrier(2 * v), around, (start, 1))

    program = checked(sweep, data(403, 301), data(403, 301), np.int32(start))
    (update,) = [kernel for kernel in kernels(program) if kernel.consumes]
    assert chunks_of(program, update) > 1
    assert program.arena_bytes == 0 and program.step_counts["Copy"] == 0


def test_two_grids_that_update_each_other_need_no_third(any_target):
    def twice(_, grids):
        sweep = lambda u, into: into.at[1:-1, 1:].set((u[2:, 1:] + u[:-2, :-1]) / 2)
        odd = sweep(*grids)
        return sweep(odd, grids[0]), odd

    run = lambda *grids: lax.fori_loop(0, 3, twice, grids)
    program = checked(run, data(70, 131), data(70, 131))
    assert program.arena_bytes == 0 and all(kernel.consumes for kernel in kernels(program))


def test_setting_all_of_an_array_copies_nothing():
    program = checked(lambda out, x: out.at[:, :].set(jnp.sin(x)), data(70, 131), data(70, 131))
    assert program.step_counts["Copy"] == 0


def test_tiles_that_are_laid_out_as_an_image_are_copied_row_by_row(any_target):
    render = lambda tiles: tiles.transpose(0, 1, 3, 2, 4, 5).reshape(-1, 32, 32, 3)
    (kernel,) = kernels(checked(render, data(9, 4, 4, 8, 8, 3)))
    assert kernel.body[0].vector.extent >= 24 and len(kernel.body[0].nest.variables) == 6


def test_a_long_loop_that_batch_elements_share_is_not_repeated_by_each_tile():
    def step(x, t):
        return x + lax.fori_loop(0, 400, lambda _, e: t + 0.9 * jnp.sin(e), t) / 99, None

    run = lambda x, times: lax.scan(step, x, times)[0]
    assert checked(run, data(4096), data(20)).step_counts["Task"] == 0


def test_a_map_that_bounds_memory_stays_a_loop():
    sweep = lambda scales, x: lax.map(
        lambda s: jnp.log(((x @ jnp.exp(-x * x / s)) ** 2).sum()), scales
    )
    assert checked(sweep, 1 + data(64) ** 2, data(200, 200)).arena_bytes < 4 * data(200, 200).nbytes


def live_sums(starts, values):
    at = jnp.arange(len(values))
    one = lambda low, high: jnp.where((at >= low) & (at < high), values, 0).sum()
    return lax.map(lambda x: one(*x), (starts[:-1], starts[1:])), jax.vmap(one)(
        starts[:-1], starts[1:]
    )


def test_a_masked_sum_is_right_for_any_bounds(any_target):
    starts = np.array(
        [-5, 0, 1, 17, 17, 16, 640, 999, 1001, 5000, -(2**31), 2**31 - 1, 3], np.int32
    )
    checked(live_sums, starts, data(1001))


def test_a_masked_sum_runs_only_its_live_range(any_target):
    starts = np.arange(0, 1001, 50, dtype=np.int32)
    plans = [x for kernel in kernels(checked(live_sums, starts, data(1001))) for x in kernel.body]
    bounds = [plan.live.values() for plan in plans if plan.live]
    assert len(bounds) == 2 and all(any(map(all, loops)) for loops in bounds)


def test_a_masked_factor_does_not_hide_an_infinite_one():
    dot = jax.jit(lambda k, x, y: jnp.where(jnp.arange(len(x)) < k, x, 0) @ y)
    assert np.isnan(dot(5, data(1000), np.where(np.arange(1000) == 900, np.inf, 1)))


def test_work_leaves_a_scan():
    def loss(w, xs, keys):
        def step(h, inputs):
            h = jnp.tanh(w @ h + inputs[0] + random.normal(inputs[1]))
            return h, jnp.log1p(h[0] ** 2)

        return lax.scan(step, jnp.zeros(12), (xs, keys))[1].sum()

    args = data(12, 12) / 4, data(40, 12), random.split(random.PRNGKey(0), 40)
    checked(jax.value_and_grad(loss), *args)
    assert {"move_before_scan", "move_after_scan", "sum_products_after_scan"} <= set(rewrite.fired)


@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_extremes_keep_nan_and_the_sign_of_zero(name):
    values = np.array([np.nan, -np.inf, -1, -0.0, 0.0, 1, np.inf], np.float32)
    function = lambda x: (getattr(jnp, name)(x[:, None], x), getattr(jnp, name)(x, 1.0))
    for got, want in zip(jax.jit(function)(values), function(jnp.asarray(values))):
        np.testing.assert_array_equal(got, want)
        assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def test_results_do_not_depend_on_the_number_of_threads():
    function = jax.jit(lambda x: (jnp.exp(x).sum(0), (x.T @ x).sum(), jnp.sin(x).sum()))
    before, results = _native.thread_count(), set()
    try:
        for count in (1, 2, 5):
            _native.set_thread_count(count)
            results.add(b"".join(np.asarray(y).tobytes() for y in function(data(9001, 70))))
    finally:
        _native.set_thread_count(before)
    assert len(results) == 1


@pytest.mark.parametrize(
    "target, register",
    [
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 16, True, False), ".4s"),
        (Target("x86_64-unknown-linux-gnu", "znver5", "+avx512f,+avx512vl", 64, True, True), "zmm"),
    ],
)
def test_code_for_other_processors_compiles(monkeypatch, target, register):
    class Unlinked(Exception):
        pass

    def finish(build):
        raise Unlinked(build.assembly())

    monkeypatch.setattr(compiler, "current_target", lambda: target)
    monkeypatch.setattr(loader.Build, "finish", finish)
    loss = lambda x: jax.nn.log_softmax(jnp.roll(x @ x.T, 1) * random.normal(random.key(0), 45))
    with pytest.raises(Unlinked, match=register):
        jax.jit(jax.grad(lambda x: loss(x)[0].max()))(data(45, 33))


def test_nests_that_want_different_vector_axes_stay_apart():
    backward = lambda w, total, g, h: ((w.T * g).sum(1), total + g[:, None] * h)
    program = checked(backward, data(64, 64), -data(64, 64), data(64), data(64))
    assert [len(x.nest.assignments) for kernel in kernels(program) for x in kernel.body] == [1, 1]


@pytest.mark.parametrize("is_slow", [False, True])
def test_a_cheap_stencil_has_half_vectors_where_straddling_lines_is_slow(is_slow):
    blur = lambda u: (u[:, 2:] + u[:, 1:-1] + u[:, :-2], jnp.exp(u[:, 1:] + u[:, :-1]))
    machine = Machine(64, 32, has_slow_splits=is_slow)
    with mock.patch.object(generate, "Machine", lambda *_: machine):
        program = checked(blur, data(600, 333))
    cheap, costly = sorted([x for k in kernels(program) for x in k.body], key=lambda x: x.nest.cost)
    assert (cheap.width, costly.width >= 16) == (8 if is_slow else 16, True)


def test_a_lookup_by_a_table_leaves_a_loop():
    def weigh(x, table, total):
        return lax.fori_loop(0, 9, lambda _, t: t + t * x[table] / 9, total)

    program = checked(weigh, data(500), np.arange(3000, dtype=np.int32) * 7 % 500, data(3000) / 9)
    blocks = [step.blocks[0] for step in all_steps(program.loops) if isinstance(step, Repeat)]
    nests = [nest for block in blocks for step in all_steps(block) for nest in nests_of(step)]
    assert nests and not any(load.children for nest in nests for load in nest.loads)


def test_one_colour_of_a_checkerboard_is_computed_in_one_pass():
    def relax(u):
        return u.at[1:-1:2, 1:-1:2].set(u[:-2:2, 1:-1:2] + u[2::2, 1:-1:2] + u[1:-1:2, 2::2])

    assert checked(relax, data(200, 200)).arena_bytes < 2 * 99 * 99 * 4


def test_the_last_of_a_scans_states_needs_no_stack():
    last = lambda x: lax.scan(lambda y, _: (jnp.sin(y[::-1]),) * 2, x, length=50)[1][-1, 3:]
    assert checked(last, data(1000)).arena_bytes < 4 * 4000


def test_a_reduction_by_a_function_that_is_one_primitive_for_each_operand_stores_nothing():
    def both(x):
        combine = lambda a, b: (lax.max(b[0], a[0]), a[1] + b[1])
        return lax.reduce((x, -x), (np.float32(3), np.float32(1)), combine, (1,))

    x = data(300, 1001)
    assert checked(both, x).arena_bytes < 10_000
    np.testing.assert_allclose(both(x), [x.max(1, initial=3), 1 - x.sum(1)], atol=1e-4)


@pytest.mark.parametrize("budget", [0, 60, 200, 1000])
def test_functions_that_are_first_inlined_and_then_called_stay_apart(budget):
    def powers(x, y):
        terms = [(x + k) ** y + lax.erf_inv(x / (k + 9)) + jnp.arctan2(x, y + k) for k in range(12)]
        return jnp.stack(terms)

    with mock.patch("spile._impl.backends.cpu.operations._INLINING_BUDGET", budget):
        checked(powers, np.abs(data(500)), data(500) / 3)


def test_a_long_program_of_powers_is_right():
    checked(lambda x, y: [(x + k) ** y for k in range(60)], np.abs(data(500)) + 1, data(500))
