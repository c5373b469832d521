"""Stopping at the first NaN, infinity, bad index or division by zero."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax, watch
from spile._impl.backends import compile as compiler
from spile._impl.trace.declare import builtin_primitives
from tests import workloads

each_mode = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


def fault(error, function, *args, kinds=()):
    with watch.checks(*kinds), pytest.raises(error) as caught:
        function(*args)
    assert type(caught.value) is error
    return str(caught.value)


def test_a_nan_names_its_line_operation_iteration_and_operands():
    def step(i, x):
        lower = x - 1
        return lower + 0 * jnp.sqrt(lower)

    run = jax.jit(lambda x: lax.fori_loop(0, 10**9, step, x))
    message = fault(FloatingPointError, run, jnp.array([9.0, 3.5]))
    assert "(nan) encountered in sqrt, at loop iteration 3." in message
    assert "test_checks.py" in message and "return lower + 0 * jnp.sqrt(lower)" in message
    assert "At index (1,), the operands were -0.5." in message


def test_nested_and_endless_loops_say_their_iterations():
    inner = lambda x: lax.scan(lambda x, y: (x, jnp.log(x - y)), x, jnp.arange(4.0), reverse=True)
    outer = lambda x: lax.while_loop(lambda x: x < 1e9, lambda x: x - 1 + 0 * inner(x)[1].sum(), x)
    assert "iteration 2 and inner iteration 3" in fault(FloatingPointError, outer, 4.5)


@each_mode
def test_the_backward_pass_is_named(wrap):
    slope = wrap(jax.grad(lambda x: (0 * jnp.sqrt(x)).sum()))
    assert "in the backward pass" in fault(FloatingPointError, slope, jnp.zeros(3), kinds=["nan"])
    forward = wrap(jax.value_and_grad(lambda x: jnp.log(x - 1).sum()))
    assert "backward" not in fault(FloatingPointError, forward, jnp.zeros(3))


@each_mode
@pytest.mark.parametrize(
    "kind, error, function, text",
    [
        ("nan", FloatingPointError, lambda x, i: (x - 1) / (x - 1), "were 0.0, 0.0"),
        ("nan", FloatingPointError, lambda x, i: jnp.where(x > 1, jnp.log(x - 1), 0), "in log"),
        ("inf", FloatingPointError, lambda x, i: 1 / jnp.exp(99 * x), "(inf) encountered in exp"),
        ("bounds", IndexError, lambda x, i: x[i], "index 3 is out of bounds for axis 0"),
        ("bounds", IndexError, lambda x, i: x.at[-i - 1].set(0), "index -4 is out of bounds"),
        ("div", ZeroDivisionError, lambda x, i: 7 // (i - 3), "division by zero"),
        ("div", ZeroDivisionError, lambda x, i: lax.rem(i, i - 3), "were 3, 0"),
    ],
)
def test_each_kind_is_found_only_when_asked_for(wrap, kind, error, function, text):
    args = jnp.arange(3.0), jnp.array([0, 3])
    assert text in fault(error, wrap(function), *args, kinds=[kind])
    with watch.checks(*{"div", "bounds"} - {kind}):
        checked = wrap(function)(*args)
    np.testing.assert_array_equal(checked, wrap(function)(*args))


@each_mode
def test_what_comes_in_or_stays_inside_the_library_is_no_fault(wrap):
    def function(x):
        masked = jnp.where(x > 1, -jnp.inf, x)
        return jnp.sin(x) + 1, jax.scipy.special.xlogy(x, x), jax.nn.logsumexp(masked[:3])

    with watch.checks():
        assert np.isnan(wrap(function)(jnp.array([0, 1, 2, np.nan]))[0][3])


def test_only_live_batch_elements_count():
    table = jnp.arange(3.0)
    root = lambda x: jnp.sqrt(x) + table[x.astype(int) - 1] + 6 // x.astype(int)
    safe = lambda x: lax.cond((x >= 1) & (x < 4), root, jnp.abs, x)
    descend = lambda x: lax.while_loop(lambda x: x > 0, lambda x: jnp.log(x), x)
    xs = jnp.array([-4.0, 0.0, 2.0, 50.0])
    functions = [jax.vmap(f) for f in (safe, descend, jax.grad(safe))]
    for function in map(jax.jit, [*functions, jax.grad(lambda x: jax.vmap(safe)(x).sum())]):
        with watch.checks():
            checked = function(xs)
        np.testing.assert_allclose(checked, function(xs), rtol=1e-6)
    unsafe = jax.jit(jax.vmap(lambda x: lax.cond(x < 1, jnp.sqrt, jnp.abs, x)))
    assert "were -4.0" in fault(FloatingPointError, unsafe, xs)


def test_callbacks_run_up_to_the_fault_and_no_further():
    seen = []

    def step(i, x):
        jax.debug.callback(lambda i: seen.append(int(i)), i)
        return jnp.sqrt(x) - 1

    fault(FloatingPointError, lambda: lax.fori_loop(0, 9, step, 4.0))
    assert seen == [0, 1, 2, 3]


def test_updates_stay_in_place():
    run = lambda x: lax.fori_loop(0, 99, lambda i, x: x.at[i].set(jnp.log(x[i + 1])), x)
    with watch.checks():
        program = compiler.compile_jaxpr(jax.make_jaxpr(run)(jnp.ones(5000)), "test")
    assert program.step_counts["Copy"] == 1


def test_symbolic_shapes_are_checked():
    function = jax.jit(lambda x: jnp.log(x - x.mean())[jnp.arange(2)], symbolic_shapes="b")
    assert "in log" in fault(FloatingPointError, function, jnp.arange(5.0), kinds=["nan"])


def test_the_options_of_jax_use_it():
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="nan"):
        jax.jit(jnp.log)(-1.0)
    with jax.debug_infs(True), pytest.raises(FloatingPointError, match="inf"):
        jnp.ones(2) / 0


def test_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="no check called 'nans'"), watch.checks("nans"):
        pass


@pytest.mark.parametrize("path", workloads.PROGRAMS[::5], ids=lambda path: path.stem)
def test_a_sound_program_passes_with_the_same_results(path):
    program = workloads.load(path, jax)
    with jax.enable_x64(program.get("X64", False)):
        function, args = program["build"]()
        with watch.checks("nan", "bounds", "div"):
            checked = jax.tree.leaves(jax.jit(function)(*args))
        expected = jax.tree.leaves(jax.jit(function)(*args))
    workloads.assert_agree(map(np.asarray, checked), map(np.asarray, expected), program)


@pytest.mark.parametrize("kind", ["nan", "inf"])
def test_primitives_pass_on_what_they_declare(kind):
    others = np.float32([0, 1, -1, 3e38, np.inf, -np.inf])
    wrong = np.float32([np.nan] if kind == "nan" else [np.inf, -np.inf, np.nan])
    passing = [x for x in builtin_primitives.values() if x.elementwise and kind in x.passes_on]
    assert len(passing) >= 10
    for primitive in passing:
        is_binary = primitive.name in ("add", "add_any", "sub", "mul", "div", "max", "min")
        pair = np.meshgrid(wrong, others)
        for operands in [pair, pair[::-1]] if is_binary else [[wrong]]:
            result = np.asarray(primitive.bind(*operands))
            assert (np.isnan(result) if kind == "nan" else ~np.isfinite(result)).all(), primitive
