"""pure_callback, io_callback and the debug functions."""

import functools
import io
import itertools
import random

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile.errors import JaxRuntimeError
from spile.experimental import host_callback as hcb
from spile.experimental import io_callback

SCALAR = jax.ShapeDtypeStruct((), np.float32)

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
def test_members_that_took_another_path_are_skipped(run):
    def root(v):
        assert v > 0
        return np.sqrt(v)

    def member(v):
        pure = lambda: jax.pure_callback(root, SCALAR, v, vmap_method="sequential")
        return lax.cond(v > 0, lambda: pure() + io_callback(root, SCALAR, v), lambda: v)

    assert run(jax.vmap(member))(np.array([4.0, -1.0, 9.0])).tolist() == [4, -1, 6]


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


# Random programs. A state is (value, tag): the tag names the member, and is never differentiated.


def random_program(rng, depth, labels, leaves, leaves_in_while):
    program = []
    for kind in rng.choices(
        leaves + ["cond", "scan", "while", "jit", "custom"] * (depth > 0), k=rng.randint(1, 2)
    ):
        options = depth - 1, labels, leaves_in_while if kind == "while" else leaves, leaves_in_while
        program.append(
            (
                kind,
                next(labels),
                *(random_program(rng, *options) if depth else [] for _ in range(2)),
            )
        )
    return program


def run_staged(program, value, tag, log):
    def record(label):
        return lambda tag, value: (
            log.append((int(tag), label, float(value))) or np.float32(label % 3)
        )

    for kind, label, first, second in program:
        one, other = (lambda v, p=p: run_staged(p, v, tag, log) for p in (first, second))
        if kind == "show":
            jax.debug.callback(record(label), tag, value)
        elif kind == "io":
            value += io_callback(record(label), SCALAR, tag, lax.stop_gradient(value))
        elif kind == "tap":
            value = hcb.id_tap(lambda v, _, label=label: log.append((None, label, v)), value)
        elif kind == "cond":
            value = lax.cond((value + label) % 2 < 1, one, other, value)
        elif kind == "scan":
            value = lax.fori_loop(0, 2, lambda _, v, one=one: one(v), value)
        elif kind == "while":
            step = lambda carry, one=one: (carry[0] - 1, one(carry[1]))
            value = lax.while_loop(lambda carry: carry[0] > 0, step, ((tag + label) % 3, value))[1]
        elif kind == "jit":
            value = jax.jit(one)(value)
        else:
            custom = jax.custom_jvp(
                functools.partial(lambda p, *xs: run_staged(p, *xs, log), first)
            )
            custom.defjvp(lambda primals, tangents, custom=custom: (custom(*primals), tangents[0]))
            value = custom(value, tag)
        value = (3 * value + 1) % 17
    return value


def run_in_python(program, value, tag, log):
    for kind, label, first, second in program:
        if kind in ("show", "io", "tap"):
            log.append((None if kind == "tap" else tag, label, value))
            value += (kind == "io") * (label % 3)
        elif kind == "cond":
            value = run_in_python(first if (value + label) % 2 < 1 else second, value, tag, log)
        else:
            for _ in range({"scan": 2, "while": (tag + label) % 3}.get(kind, 1)):
                value = run_in_python(first, value, tag, log)
        value = (3 * value + 1) % 17
    return value


def primal_of_vjp(f):
    def differentiated(value, tag):
        result, pull_back = jax.vjp(lambda v: f(v, tag), value)
        return result + 0 * pull_back(jnp.ones_like(result))[0]

    return differentiated


STACKABLE = {
    "jit": jax.jit,
    "vmap": jax.vmap,
    "jvp": lambda f: lambda value, tag: jax.jvp(lambda v: f(v, tag), (value,), (value,))[0],
    "vjp": primal_of_vjp,
    "map": lambda f: lambda *args: lax.map(lambda row: f(*row), args),
}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(600 if metafunc.config.getoption("full") else 60))


def test_each_member_sees_the_calls_of_pythons_own_control_flow(seed):
    rng, seen, expected = random.Random(seed), [], []
    stack = rng.choices(list(STACKABLE), [2, 3, 1, 2, 1], k=rng.randint(1, 3))
    leaves = ["show", "show", "tap", "io"]
    program = random_program(
        rng, 2, itertools.count(), leaves, leaves[:3] if "vjp" in stack else leaves
    )
    function = lambda value, tag: run_staged(program, value, tag, seen)
    for name in stack:
        function = STACKABLE[name](function)
    shape = (2,) * (stack.count("vmap") + stack.count("map"))
    tags = np.arange(2 ** len(shape)).reshape(shape)
    values = (5.0 * tags + seed) % 17
    results = function(jnp.asarray(values), jnp.asarray(tags))

    for tag, value, result in zip(tags.flat, values.flat, np.ravel(results)):
        assert run_in_python(program, value, tag, expected) == result
        assert [call for call in seen if call[0] == tag] == [
            call for call in expected if call[0] == tag
        ]
    if "vmap" not in stack:
        assert seen == expected
    # A tap shows a whole batch at once, with the members that are idle.
    tapped = {
        (label, x) for tag, label, batch in seen if tag is None for x in np.ravel(batch).tolist()
    }
    assert tapped >= {(label, value) for tag, label, value in expected if tag is None}
