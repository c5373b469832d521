"""Fifty vmapped random-walk Metropolis chains of 2,000 steps on a five-dimensional banana."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random

GROUP = "loops"
X64 = True
RTOL = 1e-7


def log_density(x):
    return -0.5 * x[0] ** 2 - jnp.sum((x[1:] - 0.3 * x[:-1] ** 2) ** 2)


def chain(key, start):
    def step(state, key):
        x, log_p = state
        move_key, accept_key = random.split(key)
        proposal = x + 0.5 * random.normal(move_key, x.shape)
        log_q = log_density(proposal)
        accept = jnp.log(random.uniform(accept_key)) < log_q - log_p
        state = jnp.where(accept, proposal, x), jnp.where(accept, log_q, log_p)
        return state, state[0]

    return lax.scan(step, (start, log_density(start)), random.split(key, 2000))[1]


def sample(key, starts):
    draws = jax.vmap(chain)(random.split(key, len(starts)), starts)
    return draws.mean((0, 1)), draws.var(1).mean(0)


def build():
    return sample, (random.key(1), np.random.default_rng(0).normal(size=(50, 5)))
