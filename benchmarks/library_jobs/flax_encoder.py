"""An SGD step with momentum for a two-layer linen encoder with dropout, on 16 sequences of 32."""

import flax.linen as nn
import jax
import numpy as np
import optax

GROUP = "loops"
RTOL = 1e-3

VOCABULARY, WIDTH = 100, 64


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(VOCABULARY, WIDTH)(tokens)
        for _ in range(2):
            x += nn.MultiHeadDotProductAttention(num_heads=4, use_bias=False)(nn.LayerNorm()(x))
            hidden = nn.gelu(nn.Dense(2 * WIDTH)(nn.LayerNorm()(x)))
            x += nn.Dropout(0.1, deterministic=False)(nn.Dense(WIDTH)(hidden))
        return nn.Dense(VOCABULARY)(nn.LayerNorm()(x))


def build():
    model, optimiser = Encoder(), optax.sgd(0.1, momentum=0.9)
    tokens, targets = np.random.default_rng(0).integers(VOCABULARY, size=(2, 16, 32))
    weights = model.init(jax.random.key(0), tokens)

    def step(weights, state, seed, tokens, targets):
        def loss(weights):
            logits = model.apply(weights, tokens, rngs={"dropout": jax.random.key(seed)})
            return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()

        value, grads = jax.value_and_grad(loss)(weights)
        updates, state = optimiser.update(grads, state)
        return value, optax.apply_updates(weights, updates), state

    return step, (weights, optimiser.init(weights), 1, tokens, targets)
