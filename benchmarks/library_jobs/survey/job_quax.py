"""Quax: a network whose weights are replaced by low-rank adapters, through its own interpreter."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import quax
from quax.examples import lora

GROUP = "dense"


def build():
    key = jax.random.PRNGKey(0)
    model = lora.loraify(eqx.nn.MLP(16, 4, 64, 2, key=key), rank=2, key=key)

    def run(x):
        loss = lambda model: jnp.mean(jax.vmap(quax.quaxify(model))(x) ** 2)
        value, grads = eqx.filter_value_and_grad(loss)(model)
        return value, grads.layers[0].weight.b

    return run, (np.random.default_rng(0).normal(size=(128, 16)).astype(np.float32),)
