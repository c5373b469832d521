"""Eight EM steps of a mixture of 7 diagonal Gaussians on 20,011 points in 5 dimensions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

GROUP = "arrays"
X64 = True
RTOL = 1e-8


def fit(x, means):
    def step(params, _):
        weights, means, variances = params
        log_p = (x[:, None] - means) ** 2 / variances + jnp.log(2 * np.pi * variances)
        joint = jnp.log(weights) - 0.5 * log_p.sum(-1)
        total = jax.nn.logsumexp(joint, axis=1, keepdims=True)
        share = jnp.exp(joint - total)
        counts = share.sum(0)
        means = share.T @ x / counts[:, None]
        variances = share.T @ x**2 / counts[:, None] - means**2 + 1e-6
        return (counts / len(x), means, variances), total.mean()

    return lax.scan(step, (jnp.full(7, 1 / 7), means, jnp.ones_like(means)), None, length=8)


def build():
    rng = np.random.default_rng(0)
    x = 2 * rng.normal(size=(7, 5))[rng.integers(7, size=20_011)] + rng.normal(size=(20_011, 5))
    return fit, (x, x[:7].copy())
