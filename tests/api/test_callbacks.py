"""pure_callback, io_callback and the debug functions."""

import io
import itertools

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile.errors import JaxRuntimeError
from spile.experimental import io_callback

SCALAR = jax.ShapeDtypeStruct((), np.float32)

pytestmark = pytest.mark.usefixtures("flag")

eager_and_compiled = pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])
both_kinds = pytest.mark.parametrize("callback", [jax.pure_callback, io_callback])


@eager_and_compiled
@both_kinds
def test_pytrees_keywords_and_keys_pass_as_arrays(run, callback):
    def host(pair, *, key):
        assert all(isinstance(x, jax.Array) for x in (*pair, key))
        return {"sum": np.float64(pair[0] + pair[1]), "key": jax.random.fold_in(key, 1)}

    key = jax.random.key(0)
    result = run(lambda k: callback(host, {"sum": SCALAR, "key": k}, (1.0, 2), key=k))(key)
    assert result["sum"] == 3 and result["key"] == jax.random.fold_in(key, 1)


def test_only_a_pure_callback_is_dropped_and_it_is_never_speculated():
    calls = []

    def host(name):
        return lambda *_: calls.append(name) or 0.0

    @jax.jit
    def f(x, n):
        jax.pure_callback(host("unused"), SCALAR, x), io_callback(host("io"), SCALAR)
        x = lax.fori_loop(
            0,
            3,
            lambda _, c: (c[0] + 1, jax.pure_callback(host("dead carry"), SCALAR, c[1])),
            (x, x),
        )[0]
        x = lax.fori_loop(
            0, n, lambda _, c: c + jax.pure_callback(host("no steps"), SCALAR, 1.0), x
        )
        return lax.cond(n > 0, lambda: jax.pure_callback(host("other branch"), SCALAR), lambda: x)

    assert f(np.float32(0), 0) == 3 and calls == ["io"]
    jax.effects_barrier()


@eager_and_compiled
@pytest.mark.parametrize(
    ("method", "shapes"),
    [
        ("sequential", [((), (2,))] * 3),
        ("sequential_unrolled", [((), (2,))] * 3),
        ("expand_dims", [((3,), (1, 2))]),
        ("broadcast_all", [((3,), (3, 2))]),
        ("legacy_vectorized", [((3,), (2,))]),
    ],
)
def test_vmap_methods(run, method, shapes):
    seen = []

    def host(a, b):
        seen.append((a.shape, b.shape))
        return a + b.sum(-1)

    mapped = jax.vmap(lambda a: jax.pure_callback(host, SCALAR, a, jnp.ones(2), vmap_method=method))
    assert run(mapped)(np.arange(3.0)).tolist() == [2, 3, 4] and seen == shapes


@eager_and_compiled
def test_batch_elements_that_took_another_path_are_skipped(run):
    def root(v):
        assert v > 0
        return np.sqrt(v)

    def element(v):
        pure = lambda: jax.pure_callback(root, SCALAR, v, vmap_method="sequential")
        return lax.cond(v > 0, lambda: pure() + io_callback(root, SCALAR, v), lambda: v)

    assert run(jax.vmap(element))(np.array([4.0, -1.0, 9.0])).tolist() == [4, -1, 6]


@eager_and_compiled
def test_a_checkpoint_saves_an_io_callback_and_repeats_a_debug_callback(run):
    counter, shown = itertools.count(2), []

    def f(x):
        jax.debug.callback(shown.append, x)
        return jnp.square(x) * io_callback(lambda: np.float32(next(counter)), SCALAR)

    assert run(jax.value_and_grad(jax.checkpoint(f)))(3.0) == (18, 12)
    assert shown == [3, 3] and next(counter) == 3


@eager_and_compiled
@both_kinds
@pytest.mark.parametrize(
    ("host", "phrase"),
    [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda: np.ones(2, "f4"), "Incorrect output shape"),
        (lambda: np.int32(1), "Incorrect output dtype"),
        (lambda: 1, "Incorrect output dtype"),
        (lambda: "text", "Incorrect output dtype|not a valid JAX type"),
        (lambda: (1.0, 2.0), "Mismatched number of outputs"),
    ],
)
def test_a_failure_reaches_the_caller(run, callback, host, phrase):
    with pytest.raises(JaxRuntimeError, match=phrase) as caught:
        run(lambda: callback(host, SCALAR))()
    assert caught.value.__cause__ is not None
    assert run(lambda: callback(lambda: 2.0, SCALAR))() == 2


@eager_and_compiled
def test_endless_recursion_is_an_exception(run):
    f = run(lambda x: jax.pure_callback(lambda v: f(v), SCALAR, x))
    with pytest.raises(JaxRuntimeError, match="RecursionError"):
        f(np.float32(1))


@pytest.mark.parametrize(
    ("mistake", "error", "phrase"),
    [
        (jax.vmap(lambda x: jax.pure_callback(abs, x, x)), NotImplementedError, "vmap_method"),
        (lambda x: jax.pure_callback(abs, x, x, vmap_method="all"), ValueError, "vmap_method"),
        (
            jax.vmap(lambda x: io_callback(abs, x, x, ordered=True)),
            ValueError,
            "Cannot `vmap` ordered IO callback",
        ),
        (
            jax.jacfwd(lambda x: jax.pure_callback(abs, x, x)),
            ValueError,
            "Pure callbacks do not support JVP",
        ),
        (
            jax.jacrev(lambda x: io_callback(abs, x, x)),
            ValueError,
            "IO callbacks do not support JVP",
        ),
        (
            jax.jacrev(
                lambda x: lax.while_loop(jnp.any, lambda v: v * io_callback(input, SCALAR), x)
            ),
            NotImplementedError,
            "needs the result of a callback",
        ),
        (lambda x: io_callback(abs, np.ones(1), x), ValueError, "64-bit"),
        (lambda x: jax.debug.print("{}", x, x), ValueError, "Unused positional"),
        (lambda x: jax.debug.print("", y=x), ValueError, "Unused keyword"),
        (lambda x: jax.debug.print("{y}"), KeyError, "y"),
        (lambda x: jax.debug.callback(x), TypeError, "callable"),
    ],
)
def test_mistakes(mistake, error, phrase):
    with pytest.raises(error, match=phrase):
        jax.eval_shape(mistake, jnp.ones(2))


@eager_and_compiled
def test_debug_print(run, capsys):
    def f(x):
        jax.debug.print("{} {:.2f} {name} {p[a]}", x, x, name="text", p={"a": 1}, ordered=True)
        jax.debug.print("{.shape} {}", x, None)
        return x

    run(jax.vmap(jax.grad(f)))(np.array([0.5, 2.0]))
    assert capsys.readouterr().out == "0.5 0.50 text 1\n2.0 2.00 text 1\n() None\n() None\n"


@eager_and_compiled
def test_breakpoint(run):
    commands, screen = (
        io.StringIO("p doubled + 1\nmissing\nup\npp label, x\nbt\nl\nc\n"),
        io.StringIO(),
    )

    def inner(doubled):
        jax.debug.breakpoint(stdin=commands, stdout=screen, num_frames=2)

    def outer(x, label="run"):
        inner(2 * x)

    run(outer)(jnp.int32(3))
    answers = screen.getvalue().split("(jdb) ")
    assert (
        "in inner" in answers[0]
        and answers[1] == "Array(7, dtype=int32)\n"
        and "NameError" in answers[2]
    )
    assert answers[4] == "('run', Array(3, dtype=int32))\n"
    assert (
        answers[5].startswith("> test_callbacks.py") and "inner(2 * x)" in answers[6].split("->")[1]
    )
