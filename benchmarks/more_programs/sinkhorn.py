"""Fifteen log-domain Sinkhorn iterations between clouds of 613 and 487 points."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

GROUP = "arrays"
RTOL = 1e-3


def transport(x, y, epsilon):
    cost = jnp.sum((x[:, None] - y) ** 2, axis=-1)

    def step(_, potentials):
        f = -epsilon * jax.nn.logsumexp((potentials[1] - cost) / epsilon, axis=1)
        return f, -epsilon * jax.nn.logsumexp((f[:, None] - cost) / epsilon, axis=0)

    f, g = lax.fori_loop(0, 15, step, (jnp.zeros(len(x)), jnp.zeros(len(y))))
    return f, jnp.sum(cost * jnp.exp((f[:, None] + g - cost) / epsilon))


def build():
    rng = np.random.default_rng(0)
    x, y = (rng.standard_normal((n, 2), np.float32) for n in (613, 487))
    return transport, (x, y + 1, np.float32(0.5))
