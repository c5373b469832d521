"""KFAC-JAX: the curvature of a small network, whose layers it finds in the jaxpr, applied to a gradient."""

import jax
import jax.numpy as jnp
import kfac_jax
import numpy as np

GROUP = "dense"
RTOL = 2e-3


def build():
    def loss(params, batch):
        (w, b, v, c), (x, y) = params, batch
        predicted = jnp.tanh(x @ w + b) @ v + c
        kfac_jax.register_squared_error_loss(predicted, y)
        return jnp.mean(jnp.sum((predicted - y) ** 2, -1))

    estimator = kfac_jax.BlockDiagonalCurvature(loss)

    def run(params, batch, key):
        state = estimator.init(key, (params, batch), None, None, False)
        state = estimator.update_curvature_matrix_estimate(state, 0.0, 1.0, 0.1, 128, key, (params, batch))
        return estimator.multiply_inverse(state, jax.grad(loss)(params, batch), 0.1, False, False, None)

    rng = np.random.default_rng(0)
    draw = lambda *shapes: tuple(rng.normal(0, 0.5, shape).astype(np.float32) for shape in shapes)
    return run, (draw((8, 16), 16, (16, 3), 3), draw((128, 8), (128, 3)), jax.random.PRNGKey(0))
