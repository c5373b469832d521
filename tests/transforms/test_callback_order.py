"""Callbacks in random programs, under random stacks of transformations.

A state is (value, tag). The tag names the batch element, and is never differentiated.
"""

import functools
import itertools
import random

import numpy as np

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile.experimental import host_callback as hcb
from spile.experimental import io_callback

SCALAR = jax.ShapeDtypeStruct((), np.float32)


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


def test_each_batch_element_sees_the_calls_of_pythons_own_control_flow(seed):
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
    # A tap shows a whole batch at once, with the batch elements that are idle.
    tapped = {
        (label, x) for tag, label, batch in seen if tag is None for x in np.ravel(batch).tolist()
    }
    assert tapped >= {(label, value) for tag, label, value in expected if tag is None}
