"""Gradients through `while` beside the same through `scan`, and one that needs its memory budget.

Run with `python -m spile run benchmarks/tapes.py`.
"""

import resource
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def fastest(function, *args, calls=9):
    function(*args)
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return min(times)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def pendulums(x, n):
    return (lax.fori_loop(0, n, lambda _, v: v + 0.01 * jnp.sin(v), x) ** 2).sum()


def filtered(table, n):
    return lax.fori_loop(0, n, lambda i, s: 0.9 * s + jnp.sin(table[i]).sum(), 0.0) ** 2


def recurrent(w, n):
    return (lax.fori_loop(0, n, lambda _, h: jnp.tanh(w @ h + 0.1), w[0]) ** 2).sum()


def nested(x, n):
    relax = lambda v, _: (lax.fori_loop(0, n, lambda _, u: u + 0.01 * jnp.sin(u), v), None)
    return (lax.scan(relax, x, length=10_000)[0] ** 2).sum()


def waves(speed, n):
    def step(_, state):
        u, before = state
        bend = sum(jnp.roll(u, k, axis) for k in (1, -1) for axis in (0, 1)) - 4 * u
        return 2 * u - before + speed * bend, u

    start = jnp.exp(-jnp.square(jnp.linspace(-9, 9, len(speed))))
    return (lax.fori_loop(0, n, step, (jnp.outer(start, start),) * 2)[0] ** 2).sum()


def main():
    speed = np.full((256, 256), 0.1, np.float32)
    jax.config.update("jax_spile_gradient_budget", "300 MB")
    slope = jax.jit(jax.grad(waves), static_argnums=1)
    short, long = (fastest(slope, speed, n, calls=3) / n for n in (200, 20_000))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"waves: a step takes {short * 1e6:.0f} µs of 200, and {long * 1e6:.0f} µs of 20,000")
    print(f"       ratio {long / short:.2f}, and the process peaked at {peak:.0f} MB")
    for loss, x, n in [
        (pendulums, noise(16), 20_000),
        (filtered, noise(200_000, 16), 200_000),
        (recurrent, noise(64, 64) / 8, 1000),
        (waves, speed, 200),
        (nested, noise(16), 5),
    ]:
        known = fastest(jax.jit(jax.grad(loss), static_argnums=1), x, n)
        traced = fastest(jax.jit(jax.grad(loss)), x, n)
        print(
            f"{loss.__name__:10} scan {known * 1e3:7.2f} ms, while {traced / known:.2f} times that"
        )


if __name__ == "__main__":
    main()
