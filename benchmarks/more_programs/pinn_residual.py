"""Gradient of a physics-informed network's residual on the heat equation at 1,001 points."""

import jax
import jax.numpy as jnp
import numpy as np

GROUP = "dense"
RTOL = 1e-3

WIDTHS = (2, 50, 50, 50, 1)


def network(layers, x, t):
    h = jnp.stack([x, t])
    for w, b in layers[:-1]:
        h = jnp.tanh(h @ w + b)
    w, b = layers[-1]
    return (h @ w + b)[0]


def loss(layers, xs, ts):
    rate = jax.vmap(jax.grad(network, 2), (None, 0, 0))(layers, xs, ts)
    curvature = jax.vmap(jax.grad(jax.grad(network, 1), 1), (None, 0, 0))(layers, xs, ts)
    return jnp.mean((rate - 0.1 * curvature) ** 2)


def build():
    rng = np.random.default_rng(0)
    layers = [
        (rng.standard_normal((m, n), np.float32) / m**0.5, np.full(n, 0.1, np.float32))
        for m, n in zip(WIDTHS, WIDTHS[1:])
    ]
    return jax.value_and_grad(loss), (layers, *rng.random((2, 1001), np.float32))
