"""Gradient of a misfit through 60 steps of the wave equation on a 201x151 grid."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

GROUP = "arrays"
X64 = True


def misfit(speed, start, observed):
    def step(state, _):
        before, u = state
        inner = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        after = 2 * u - before + speed**2 * jnp.pad(inner, 1)
        return (u, after), after[90]

    _, traces = lax.scan(step, (start, start), None, length=60)
    return jnp.sum((traces - observed) ** 2)


def build():
    rng = np.random.default_rng(0)
    rows, columns = np.indices((201, 151))
    start = np.exp(-((rows - 100) ** 2 + (columns - 75) ** 2) / 30)
    speed = 0.5 + 0.05 * rng.random((201, 151))
    return jax.value_and_grad(misfit), (speed, start, 0.01 * rng.normal(size=(60, 151)))
