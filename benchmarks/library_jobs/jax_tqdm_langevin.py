"""20,000 Langevin steps of 16 particles in a double well, under a progress bar."""

import io

import jax
import jax.numpy as jnp
import numpy as np
from jax_tqdm import scan_tqdm

GROUP = "loops"
X64 = True
RTOL = 1e-6

STEPS = 20_000


def energy(x):
    return jnp.sum((x**2 - 1) ** 2) + 0.5 * jnp.sum((x - jnp.roll(x, 1)) ** 2)


def simulate(seed, start):
    @scan_tqdm(STEPS, tqdm_type="std", file=io.StringIO())
    def step(carry, _):
        x, key = carry
        key, noise_key = jax.random.split(key)
        x = x - 0.01 * jax.grad(energy)(x) + 0.1 * jax.random.normal(noise_key, x.shape)
        return (x, key), energy(x)

    return jax.lax.scan(step, (start, jax.random.key(seed)), jnp.arange(STEPS))[1]


def build():
    return simulate, (0, np.random.default_rng(0).normal(size=16))
