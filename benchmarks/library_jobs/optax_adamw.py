"""300 steps of clipped AdamW with a warm-up and cosine schedule, on a small network."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

GROUP = "loops"
X64 = True
RTOL = 1e-7

STEPS = 300


def loss(layers, x, labels):
    for layer in layers[:-1]:
        x = jnp.tanh(x @ layer["w"] + layer["b"])
    logits = x @ layers[-1]["w"] + layers[-1]["b"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def train(layers, xs, labels):
    schedule = optax.warmup_cosine_decay_schedule(0.0, 3e-3, 30, STEPS)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule))

    def step(carry, batch):
        layers, state = carry
        value, grads = jax.value_and_grad(loss)(layers, *batch)
        updates, state = optimiser.update(grads, state, layers)
        return (optax.apply_updates(layers, updates), state), value

    (layers, _), values = jax.lax.scan(step, (layers, optimiser.init(layers)), (xs, labels))
    return layers, values


def build():
    rng = np.random.default_rng(0)
    sizes = [16, 32, 32, 32, 4]
    layers = [
        {"w": rng.normal(size=(m, n)) / np.sqrt(m), "b": np.zeros(n)}
        for m, n in zip(sizes, sizes[1:])
    ]
    xs = rng.normal(size=(STEPS, 32, 16))
    return train, (layers, xs, xs[..., :4].argmax(-1))
