"""DrJAX: the gradient of a loss that is broadcast to clients, mapped and averaged."""

import drjax
import jax
import jax.numpy as jnp
import numpy as np

GROUP = "arrays"


def build():
    @drjax.program(placements={"clients": 32})
    def loss(weights, data):
        losses = drjax.map_fn(lambda w, x: jnp.mean(jnp.tanh(x @ w) ** 2), (drjax.broadcast(weights), data))
        return drjax.reduce_mean(losses)

    data = np.random.default_rng(0).normal(size=(32, 100, 20)).astype(np.float32)
    return jax.value_and_grad(loss), (jnp.linspace(-1.0, 1.0, 20), data)
