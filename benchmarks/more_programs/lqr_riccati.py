"""A finite-horizon regulator: 600 Riccati steps on 6 states and 3 controls, then a rollout."""

import jax.numpy as jnp
import numpy as np
from jax import lax

GROUP = "loops"
X64 = True
RTOL = 1e-8


def control(a, b, q, r, x0):
    def backward(p, _):
        gain = jnp.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
        closed = a - b @ gain
        return q + gain.T @ r @ gain + closed.T @ p @ closed, gain

    def forward(x, gain):
        u = jnp.clip(-gain @ x, -1, 1)
        return a @ x + b @ u, x @ q @ x + u @ r @ u

    p, gains = lax.scan(backward, q, None, length=600, reverse=True)
    return p, lax.scan(forward, x0, gains)[1].sum()


def build():
    rng = np.random.default_rng(0)
    a = np.eye(6) + 0.03 * rng.normal(size=(6, 6))
    return control, (a, 0.3 * rng.normal(size=(6, 3)), np.eye(6), np.eye(3), rng.normal(size=6))
