"""Ten multiplicative updates of a rank-23 non-negative factorisation of a 611x433 matrix."""

import jax.numpy as jnp
import numpy as np
from jax import lax

GROUP = "dense"
X64 = True


def factorise(v, w, h):
    def step(_, factors):
        w, h = factors
        h = h * (w.T @ v) / (w.T @ w @ h + 1e-9)
        return w * (v @ h.T) / (w @ (h @ h.T) + 1e-9), h

    w, h = lax.fori_loop(0, 10, step, (w, h))
    return h, jnp.linalg.norm(v - w @ h)


def build():
    rng = np.random.default_rng(0)
    return factorise, (rng.random((611, 433)), rng.random((611, 23)), rng.random((23, 433)))
