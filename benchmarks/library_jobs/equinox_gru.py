"""Ten Adam steps for a GRU classifier, mapped over 32 sequences, with a run-time check."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

GROUP = "loops"
RTOL = 1e-3

HIDDEN = 32


class Classifier(eqx.Module):
    cell: eqx.nn.GRUCell
    norm: eqx.nn.LayerNorm
    head: eqx.nn.MLP

    def __init__(self, key):
        cell_key, head_key = jax.random.split(key)
        self.cell = eqx.nn.GRUCell(4, HIDDEN, key=cell_key)
        self.norm = eqx.nn.LayerNorm(HIDDEN)
        self.head = eqx.nn.MLP(HIDDEN, "scalar", HIDDEN, 1, jax.nn.gelu, key=head_key)

    def __call__(self, sequence):
        last, _ = jax.lax.scan(lambda h, x: (self.cell(x, h), None), jnp.zeros(HIDDEN), sequence)
        return self.head(self.norm(last))


def build():
    weights, rest = eqx.partition(Classifier(jax.random.key(0)), eqx.is_array)
    optimiser = optax.adam(1e-3)

    @eqx.filter_value_and_grad
    def loss(model, x, y):
        value = optax.sigmoid_binary_cross_entropy(jax.vmap(model)(x), y).mean()
        return eqx.error_if(value, ~jnp.isfinite(value), "The loss is not finite.")

    def step(carry, batch):
        weights, state = carry
        value, grads = loss(eqx.combine(weights, rest), *batch)
        updates, state = optimiser.update(grads, state)
        return (eqx.apply_updates(weights, updates), state), value

    def train(weights, xs, ys):
        return jax.lax.scan(step, (weights, optimiser.init(weights)), (xs, ys))[1]

    xs = np.random.default_rng(0).normal(size=(10, 32, 40, 4)).astype(np.float32)
    return train, (weights, xs, (xs[:, :, -5:, 0].sum(-1) > 0).astype(np.float32))
