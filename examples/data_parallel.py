"""Train a small network on one device and on four, and compare the weights.

Each device takes a quarter of every batch. The weights are shared, so the gradient of the mean loss
with respect to them is summed over the devices without a line of code for it.
"""

import numpy as np

import spile as jax
import spile.numpy as jnp
from spile import P, lax


def loss(weights, x, y):
    prediction = jnp.tanh(x @ weights["hidden"]) @ weights["out"]
    return lax.pmean(jnp.mean((prediction - y) ** 2), "data")


def train(weights, xs, ys):
    def step(weights, batch):
        value, gradient = jax.value_and_grad(loss)(weights, *batch)
        return jax.tree.map(lambda w, g: w - 0.05 * g, weights, gradient), value

    return lax.scan(step, weights, (xs, ys))


def train_on(device_count):
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(400, 64, 3))
    weights = {"hidden": rng.normal(size=(3, 16)) / 2, "out": rng.normal(size=16) / 4}
    sharded = jax.shard_map(
        train,
        mesh=jax.make_mesh((device_count,), ("data",)),
        in_specs=(P(), P(None, "data"), P(None, "data")),
        out_specs=P(),
    )
    weights, losses = sharded(weights, xs, np.sin(xs[..., 0]) + xs[..., 1])
    print(f"{device_count} device(s): the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}")
    return jax.device_get(weights)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    differences = jax.tree.map(lambda a, b: np.abs(a - b).max(), train_on(1), train_on(4))
    print(f"The weights differ by at most {max(differences.values()):.1e}.")
