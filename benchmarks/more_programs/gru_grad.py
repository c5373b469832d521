"""Gradient of a GRU with 24 units through one sequence of 700 steps."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

GROUP = "loops"
RTOL = 1e-3

UNITS = 24


def loss(p, inputs, targets):
    def step(h, x):
        from_x, from_h = x @ p["input"] + p["bias"], h @ p["hidden"]
        reset, update = jnp.split(jax.nn.sigmoid((from_x + from_h)[: 2 * UNITS]), 2)
        candidate = jnp.tanh(from_x[2 * UNITS :] + reset * from_h[2 * UNITS :])
        h = update * h + (1 - update) * candidate
        return h, h @ p["out"]

    return jnp.mean((lax.scan(step, jnp.zeros(UNITS), inputs)[1] - targets) ** 2)


def build():
    rng = np.random.default_rng(0)
    shapes = {
        "input": (5, 3 * UNITS),
        "hidden": (UNITS, 3 * UNITS),
        "bias": 3 * UNITS,
        "out": UNITS,
    }
    p = {name: 0.2 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    inputs = rng.standard_normal((700, 5), np.float32)
    return jax.value_and_grad(loss), (p, inputs, np.sin(inputs[:, 0].cumsum()))
