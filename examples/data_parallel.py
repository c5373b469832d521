"""Train a small network on one device and on several, and compare the weights.

    python data_parallel.py                      # four threads
    mpiexec -n 2 python data_parallel.py --mpi   # one device in each process

Each device takes its share of every batch. The weights are shared, so the gradient of the mean loss
with respect to them is summed over the devices without a line of code for it.
"""

import sys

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


def report(text):
    if jax.process_index() == 0:
        print(text)


def train_on(devices):
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(400, 64, 3))
    weights = {"hidden": rng.normal(size=(3, 16)) / 2, "out": rng.normal(size=16) / 4}
    mesh, batched = jax.sharding.Mesh(devices, "data"), P(None, "data")
    # A process asks only for its own devices' part of the data, and never holds the rest.
    xs, ys = (
        jax.make_array_from_callback(data.shape, jax.NamedSharding(mesh, batched), data.__getitem__)
        for data in (xs, np.sin(xs[..., 0]) + xs[..., 1])
    )
    sharded = jax.shard_map(train, mesh=mesh, in_specs=(P(), batched, batched), out_specs=P())
    weights, losses = sharded(weights, xs, ys)
    report(f"{len(devices)} device(s): the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}")
    return jax.device_get(weights)


if __name__ == "__main__":
    if "--mpi" in sys.argv:
        jax.distributed.initialize()
    else:
        jax.config.update("jax_num_cpu_devices", 4)
    alone, together = train_on(jax.local_devices()[:1]), train_on(jax.devices())
    differences = jax.tree.map(lambda a, b: np.abs(a - b).max(), alone, together)
    report(f"The weights differ by at most {max(differences.values()):.1e}.")
