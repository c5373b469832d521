"""A sine under each decorator, for test_pickling.py. As a script, it sends them to processes."""

import concurrent.futures
import functools
import importlib
import multiprocessing
import os
import subprocess
import sys

import cloudpickle
import numpy as np

jax = importlib.import_module(os.environ.get("LIBRARY", "spile"))
jnp = jax.numpy


@jax.jit
def jitted(x):
    return jnp.sin(x)


@functools.partial(jax.jit, static_argnames="depth")
def recursive(x, depth=2):
    return recursive(x, depth - 1) if depth else jnp.sin(x)


@jax.custom_jvp
def with_jvp(x):
    return jnp.sin(x)


with_jvp.defjvp(lambda x, t: (with_jvp(*x), 2 * t[0]))


@jax.custom_vjp
def with_vjp(x):
    return jnp.sin(x)


with_vjp.defvjp(lambda x: (with_vjp(x), None), lambda _, g: (2 * g,))


@jax.custom_gradient
def with_gradient(x):
    return jnp.sin(x), lambda g: 2 * g


@jax.custom_batching.sequential_vmap
def with_vmap(x):
    return jnp.sin(x)


@jax.jit
@jax.checkpoint
@jax.vmap
@jax.grad
def stacked(x):
    return -jnp.cos(x)


@jax.checkpoint
def checkpointed(x):
    return jnp.sin(x)


@jax.vmap
def mapped(x):
    return jnp.sin(x)


@jax.pmap
def parallel(x):
    return jax.lax.psum(jnp.sin(x), ())


@jax.tree_util.Partial
def partial(x):
    return jnp.sin(x)


@functools.partial(jnp.frompyfunc, nin=1, nout=1)
def universal(x):
    return jnp.sin(x)


@jnp.vectorize
def vectorized(x):
    return jnp.sin(x)


@jax.named_call
@jax.named_scope("scope")
@jax.default_matmul_precision("highest")
@jax.transfer_guard("allow")
def scoped(x):
    return jnp.sin(x)


class Model:
    @functools.partial(jax.jit, static_argnums=0)
    def apply(self, x):
        return jnp.sin(x)

    @staticmethod
    @jax.jit
    def static(x):
        return jnp.sin(x)


WITH_RULES = [with_jvp, with_vjp, with_gradient]
NAMED = [*WITH_RULES, jitted, recursive, with_vmap, stacked, checkpointed, mapped, parallel]
NAMED += [partial, universal, vectorized, scoped, Model.static, jnp.sin, jax.lax.sin]
UNNAMED = [
    Model().apply,
    jax.jit(jitted),
    jax.jit(partial),
    jax.tree_util.Partial(recursive, depth=1),
    jax.tree_util.Partial(functools.partial(recursive, depth=1)),
    jnp.frompyfunc(jitted, 1, 1),
]
X = np.array([0.5], np.float32)


def use(function):
    return np.asarray(function(X))


def echo(function):
    return function


def check(function):
    np.testing.assert_allclose(use(function), np.sin(X), rtol=1e-6)


# What a process does that has never seen this script.
STRANGER = """
import pickle, sys, spile
check, functions, with_rules = pickle.load(sys.stdin.buffer)
for function in functions:
    check(function)
assert [spile.grad(function)(1.0) for function in with_rules] == [2, 2, 2]
"""

if __name__ == "__main__":
    check(jitted)  # A forked child inherits a compiled function, and the threads' state.
    for method in ("fork", "spawn"):
        context = multiprocessing.get_context(method)
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            list(pool.map(check, NAMED + UNNAMED))
            assert all(back is sent for back, sent in zip(pool.map(echo, NAMED), NAMED))
    sent = cloudpickle.dumps((check, NAMED + UNNAMED, WITH_RULES))
    subprocess.run([sys.executable, "-c", STRANGER], input=sent, check=True)
