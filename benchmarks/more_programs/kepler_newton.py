"""Kepler's equation for 30,001 orbits, by Newton's method in a vmapped while_loop."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

GROUP = "loops"
X64 = True


def anomaly(mean, eccentricity):
    def refine(state):
        e, _ = state
        change = (e - eccentricity * jnp.sin(e) - mean) / (1 - eccentricity * jnp.cos(e))
        return e - change, change

    return lax.while_loop(lambda state: jnp.abs(state[1]) > 1e-12, refine, (jnp.pi, 1.0))[0]


def build():
    rng = np.random.default_rng(0)
    return jax.vmap(anomaly), (rng.uniform(0, 6.28, 30_001), rng.uniform(0, 0.95, 30_001))
