"""`checkify`, against JAX's messages and through each kind of control flow."""

import subprocess
import sys

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile.experimental import checkify

X = np.arange(3, dtype=np.float32)
PRELUDE = """
checkify = __import__(jax.__name__ + ".experimental.checkify").experimental.checkify
def f(x):
    checkify.check(x > 0, "bad {} {y}", x, y=2 * x)
    return x
"""


def positive(x):
    checkify.check(x > 0, "{} is not positive", x)
    return x


def message(function, *args, errors=checkify.all_checks):
    """The same, eagerly and compiled."""
    checked = checkify.checkify(function, errors)
    eager, compiled = checked(*args)[0].get(), jax.jit(checked)(*args)[0].get()
    assert eager == compiled
    return eager


@pytest.mark.parametrize("wrap", ["", "jax.jit"])
@pytest.mark.parametrize(
    "body",
    [
        "f(x[1])",
        "f(x[0])",
        "f(x[0] - 1) + f(x[0] - 2)",
        "x[5]",
        "x[jnp.array([1, -7])]",
        "x.at[x.size + 4 * jnp.argmax(x)].set(1)",
        "lax.dynamic_slice(x, (jnp.argmax(x),), (2,))",
        "1 / x",
        "1 // x.astype(int)",
        "jnp.log(x - 1)",
        "jnp.where(x > 1, jnp.sqrt(x - 1), 0)",
        "jnp.log(x - 1) > 0",
        "jnp.sinc(x)",
        "jax.jit(f)(-x[2])",
        "jax.grad(f)(-x[2])",
        "jax.grad(jax.checkpoint(lambda x: jnp.sin(f(x))))(-x[2])",
        "jax.vmap(f)(2 - x)",
        "lax.cond(x[1] > 0, f, lambda x: f(-x), x[1])",
        "lax.cond(x[1] < 0, f, lambda x: f(-x), x[1])",
        "lax.scan(lambda c, row: (f(c - row), c), 0.5, x)",
        "lax.while_loop(lambda x: x > -3, lambda x: f(x) - 1, x[2])",
        "lax.while_loop(lambda x: f(x) > -3, lambda x: x - 1, x[2])",
        "lax.while_loop(lambda x: x > 0, lambda x: f(x) - 1, x[2])",
        "checkify.check_error(checkify.checkify(f)(-x[1])[0])",
        "checkify.debug_check(x[0] > 0, 'no {}', {'a': x})",
    ],
)
def test_matches_jax(body, wrap, oracle):
    checked = f"{wrap}(checkify.checkify(lambda x: {body}, checkify.all_checks))"
    oracle.compare(f"{PRELUDE}error, result = {checked}(x)\nerror.get(), result", x=X)


def test_each_element_of_a_batch_has_its_own_failure(oracle):
    oracle.compare(f"{PRELUDE}jax.vmap(checkify.checkify(f))(x - 1)[0].get()", x=X)


def test_only_the_chosen_kinds_are_reported():
    function = lambda x: jnp.log(positive(x))
    assert "not positive" in message(function, -1.0)
    assert "nan" in message(function, -1.0, errors=checkify.nan_checks)
    assert message(function, -1.0, errors=checkify.index_checks) is None
    with pytest.raises(TypeError, match="no checks of the kind"):
        checkify.checkify(function, {"nan"})


def test_batch_elements_that_took_another_path_are_not_checked():
    assert message(jax.vmap(lambda x: lax.cond(x > 0, positive, abs, x)), X) is None
    count_down = lambda x: lax.while_loop(lambda x: x > 0, lambda x: positive(x) - 1, x)
    assert message(jax.vmap(count_down), X) is None
    halve = jax.vmap(lambda x: lax.while_loop(lambda x: x > 1, lambda x: x / 2, x))
    error, result = checkify.checkify(halve, checkify.all_checks)(3 * X)
    assert error.get() is None and result.tolist() == [0, 0.75, 0.75]


def test_a_nan_that_a_library_function_discards_is_no_failure():
    assert message(jax.scipy.special.xlogy, X, X) is None
    assert message(jnp.nansum, np.array([1, np.nan], "f")) is None


def test_outside_checkify():
    assert positive(1.0) == 1
    with pytest.raises(checkify.JaxRuntimeError, match=r"-1.0 is not positive") as raised:
        jax.vmap(jax.grad(positive))(X - 1)
    assert "test_checkify.py" in raised.value.__cause__.__notes__[0]
    with pytest.raises(ValueError, match="not functionalized"):
        jax.jit(positive)(1.0)
    assert jax.jit(lambda x: checkify.debug_check(x > 0, "never"))(-1) is None
    checkify.init_error.throw()
    with pytest.raises(ValueError, match="not positive"):
        jax.jit(checkify.checkify(positive))(-1.0)[0].throw()
    for bad in [(X > 0, "text"), (1, "text"), (True, "{}", "text")]:
        with pytest.raises(TypeError):
            checkify.check(*bad)


@pytest.mark.parametrize("reverse", [False, True])
def test_custom_derivatives_survive(reverse):
    function = (jax.custom_vjp if reverse else jax.custom_jvp)(positive)
    if reverse:
        function.defvjp(lambda x: (function(x), None), lambda _, t: (7 * t,))
    else:
        function.defjvp(lambda xs, ts: (function(*xs), 7 * ts[0]))
    gradient = jax.grad(lambda x: checkify.checkify(function)(x)[::-1], has_aux=True)
    for run in (gradient, jax.jit(gradient)):
        slope, error = run(-2.0)
        assert slope == 7 and error.get() == "-2.0 is not positive (`check` failed)"


def test_the_gradient_of_a_while_loop():
    root = lambda x: lax.while_loop(lambda x: x > 2, lambda x: jnp.sqrt(positive(x)), x)
    error, slope = jax.jit(checkify.checkify(jax.grad(root), checkify.all_checks))(16.0)
    assert error.get() is None and slope == pytest.approx(1 / 32)


def test_devices():
    program = """if True:
        import spile as jax
        from spile.experimental import checkify
        jax.config.update("jax_num_cpu_devices", 2)
        def f(x):
            checkify.check(x.sum() < 2, "{} is large", x)
            return x
        x, mesh = jax.numpy.arange(4.0), jax.make_mesh((2,), ("i",))
        mapped = jax.shard_map(f, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))
        print(jax.jit(checkify.checkify(mapped))(x)[0].get())
        print(checkify.checkify(jax.pmap(f))(x.reshape(2, 2))[0].get())
        print(jax.pmap(checkify.checkify(f))(x.reshape(2, 2))[0].get())
    """
    lines = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    failure = "[2. 3.] is large (`check` failed)"
    assert lines == [failure, failure, f"at mapped index 1: {failure}"]


@pytest.mark.parametrize("function", [lax.floor, lax.ceil, jnp.rint, lax.neg, jnp.max])
def test_what_cannot_make_a_nan_is_not_blamed_for_one(function):
    error, _ = checkify.checkify(function, checkify.nan_checks)(jnp.array([np.nan, 1]))
    assert error.get() is None


def test_a_cumulative_maximum_is_blamed_and_a_remainder_is_not_as_in_jax():
    error, _ = checkify.checkify(lax.cummax, checkify.nan_checks)(jnp.array([np.nan, 1]))
    assert error.get() == "nan generated by primitive: cummax."
    assert checkify.checkify(lax.rem, checkify.div_checks)(1, 0)[0].get() is None
