"""Ten leapfrog steps of 701 gravitating bodies."""

import jax.numpy as jnp
import numpy as np
from jax import lax

GROUP = "arrays"


def acceleration(x, mass):
    delta = x[None, :, :] - x[:, None, :]
    distance2 = jnp.sum(delta * delta, axis=-1) + 0.05
    return jnp.einsum("ij,ijk->ik", mass / (distance2 * jnp.sqrt(distance2)), delta)


def evolve(x, v, mass):
    def step(_, state):
        x, v = state
        v = v + 0.01 * acceleration(x + 0.005 * v, mass)
        return x + 0.005 * (state[1] + v), v

    return lax.fori_loop(0, 10, step, (x, v))


def build():
    rng = np.random.default_rng(0)
    x, v = rng.standard_normal((2, 701, 3), np.float32)
    return evolve, (x, 0.1 * v, rng.random(701, np.float32) / 701)
