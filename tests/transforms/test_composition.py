"""Loops, branches and calls under stacks of transformations, against Python's own control flow."""

import functools
import random
import types

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax

POINT = np.array([0.3, -0.7, 1.1])
DIRECTION = np.array([0.5, 0.25, -1.0])


@pytest.fixture(autouse=True)
def precise():
    with jax.enable_x64():
        yield


def python_scan(f, carry, xs, reverse=False):
    ys = []
    for x in list(xs)[:: -1 if reverse else 1]:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, jnp.stack(ys[:: -1 if reverse else 1])


def python_while(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


@jax.custom_jvp
def sine_with_jvp(x):
    return jnp.sin(x)


sine_with_jvp.defjvps(lambda t, _, x: jnp.cos(x) * t)


@jax.custom_vjp
def product_with_vjp(x, y):
    return x * y


product_with_vjp.defvjp(
    lambda x, y: (product_with_vjp(x, y), (x, y)), lambda saved, g: (g * saved[1], g * saved[0])
)

STAGED = types.SimpleNamespace(
    scan=lax.scan,
    while_loop=lax.while_loop,
    fori_loop=lax.fori_loop,
    cond=lax.cond,
    switch=lax.switch,
    jit=jax.jit,
    remat=jax.checkpoint,
    sine=sine_with_jvp,
    product=product_with_vjp,
)
PYTHON = types.SimpleNamespace(
    scan=python_scan,
    while_loop=python_while,
    fori_loop=lambda a, b, f, x: functools.reduce(lambda x, i: f(i, x), range(a, int(b)), x),
    cond=lambda p, yes, no, *xs: yes(*xs) if p else no(*xs),
    switch=lambda i, branches, *xs: branches[min(max(int(i), 0), len(branches) - 1)](*xs),
    jit=lambda f: f,
    remat=lambda f, policy=None: f,
    sine=jnp.sin,
    product=jnp.multiply,
)


def scan_with_constants(c, x):
    def step(carry, row):
        a, b, count = carry
        return (b * jnp.cos(x[0]) + row, jnp.sin(a) * x[1], count + 1), a * row

    (a, b, count), ys = c.scan(step, (0.5, 0.25, 0), x, reverse=True)
    return ys + a * b / count


def nested_scans(c, x):
    def outer(v, row):
        return c.scan(lambda w, k: (jnp.tanh(w * k + row), w[0]), v, x[:2])[0], v @ x

    v, ys = c.scan(outer, jnp.ones(3), x)
    return v * ys


def branches(c, x):
    scale = jnp.exp(x[2])
    y = c.cond(x[0] > 0, lambda v: jnp.sqrt(x[0]) * v, lambda v: jnp.sin(v) * scale, x)
    choices = [lambda v: v * v, lambda v: jnp.ones(3), lambda v: jnp.cos(v * scale)]
    return y * c.switch((x[1] * -3).astype(int), choices, y)


def branch_in_loop(c, x):
    def step(i, v):
        return c.cond(v[i] > 0, lambda: v.at[i].mul(x[1]), lambda: c.jit(jnp.sin)(v) + x)

    return c.fori_loop(0, 3, step, x)


def checkpoints(c, x):
    inner = c.remat(
        lambda v: jnp.sin(jnp.outer(v, x) @ v), policy=jax.checkpoint_policies.dots_saveable
    )
    step = c.remat(lambda v, row: (inner(v) * row, jnp.cos(row)))
    return c.remat(lambda v: jnp.multiply(*c.scan(step, v, x)))(x)


def custom_forward(c, x):
    return c.scan(lambda v, row: (c.sine(v * row), c.jit(c.sine)(row)), x, x)[0]


def custom_reverse(c, x):
    def step(v, row):
        return c.cond(row > 0, c.product, lambda a, b: c.product(b, jnp.ones(3)), v, x), row

    return c.scan(step, jnp.cos(x), x)[0]


def data_dependent_loop(c, x):
    def step(carry):
        n, v = carry
        return n + jnp.abs(x[0]) + 0.37, jnp.sin(v) * x + 0.5

    n, v = c.while_loop(lambda carry: carry[0] < 1.5, step, (0.0, jnp.ones(3)))
    return v * n


def nested_data_dependent_loops(c, x):
    def step(i, v):
        return c.fori_loop(0, i + 1, lambda _, w: jnp.cos(w * x), v) * x[1]

    bound = (x[2] * 2).astype(int)
    return c.scan(lambda v, row: (c.fori_loop(0, bound, step, v + row), row), x, x[:2])[0]


PROGRAMS = [
    scan_with_constants,
    nested_scans,
    branches,
    branch_in_loop,
    checkpoints,
    custom_forward,
    custom_reverse,
    data_dependent_loop,
    nested_data_dependent_loops,
]


def elements(x):
    return jnp.stack([x, -0.6 * x[::-1]], 1)


def forward(f):
    return lambda x: jax.jvp(f, (x,), (jnp.asarray(DIRECTION),))[1] * x


def reverse_by_columns(f):
    return lambda x: jnp.stack([jax.jvp(f, (x,), (e,))[1] @ x for e in jnp.eye(3)])


def mapped_by_loop(f):
    return lambda x: f(elements(x)[:, 0]) + 2 * f(elements(x)[:, 1])


# Each keeps a function's type. The second of a pair means the same, and needs only eager `jvp`.
TRANSFORMATIONS = {
    "jit": (jax.jit, lambda f: f),
    "remat": (jax.checkpoint, lambda f: f),
    "jvp": (forward, forward),
    "linearize": (lambda f: lambda x: jax.linearize(f, x)[1](DIRECTION) * x, forward),
    "vjp": (lambda f: lambda x: jax.vjp(f, x)[1](x)[0], reverse_by_columns),
    "vmap": (lambda f: lambda x: jnp.array([1, 2]) @ jax.vmap(f, 1)(elements(x)), mapped_by_loop),
}


def applies(program, stack):
    derivatives = [name for name in stack if name in ("jvp", "linearize", "vjp")]
    if program is custom_reverse and derivatives.count("vjp") != len(derivatives):
        return False
    return len(derivatives) <= 2


def cases(count):
    rng, names = random.Random(0), list(TRANSFORMATIONS)
    for program in PROGRAMS:
        stacks = [("vjp",), ("vjp", "vmap", "jit"), ("vmap", "vjp", "jit"), ("vjp", "vjp", "jit")]
        stacks += [tuple(rng.choices(names, k=3)) for _ in range(count)]
        for stack in dict.fromkeys(stacks):
            if applies(program, stack):
                yield pytest.param(program, stack, id=f"{program.__name__}-{'-'.join(stack)}")


def pytest_generate_tests(metafunc):
    if "stack" in metafunc.fixturenames:
        count = 60 if metafunc.config.getoption("full") else 4
        metafunc.parametrize(("program", "stack"), list(cases(count)))


def test_a_stack_of_transformations(program, stack):
    staged, plain = functools.partial(program, STAGED), functools.partial(program, PYTHON)
    for name in stack:
        staged, plain = TRANSFORMATIONS[name][0](staged), TRANSFORMATIONS[name][1](plain)
    x = jnp.asarray(POINT)
    np.testing.assert_allclose(staged(x), plain(x), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_reference_agrees_with_finite_differences(program):
    f, h = functools.partial(program, PYTHON), 1e-6
    x = jnp.asarray(POINT)
    expected = (f(x + h * DIRECTION) - f(x - h * DIRECTION)) / (2 * h)
    np.testing.assert_allclose(jax.jvp(f, (x,), (DIRECTION,))[1], expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("program", PROGRAMS)
def test_without_jit(program):
    x = jnp.asarray(POINT)
    with jax.disable_jit():
        result = jax.vmap(functools.partial(program, STAGED), 1)(elements(x))
    np.testing.assert_allclose(result[1], program(PYTHON, elements(x)[:, 1]), rtol=1e-12)
