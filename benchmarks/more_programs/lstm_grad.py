"""Gradient of an LSTM with 100 units over 40 steps of a batch of 50."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

GROUP = "dense"
RTOL = 1e-3

UNITS, BATCH, FEATURES = 100, 50, 30


def loss(p, inputs, targets):
    def step(state, x):
        h, c = state
        i, f, g, o = jnp.split(jnp.concatenate([x, h], axis=1) @ p["w"] + p["b"], 4, axis=1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    _, hidden = lax.scan(step, (jnp.zeros((BATCH, UNITS)),) * 2, inputs)
    return jnp.mean((hidden @ p["out"] - targets) ** 2)


def build():
    rng = np.random.default_rng(0)
    shapes = {"w": (FEATURES + UNITS, 4 * UNITS), "b": 4 * UNITS, "out": UNITS}
    p = {name: 0.1 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    inputs = rng.standard_normal((40, BATCH, FEATURES), np.float32)
    return jax.value_and_grad(loss), (p, inputs, inputs[..., 0].cumsum(0))
