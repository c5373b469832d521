"""Flashbax: a prioritised replay buffer that is filled, reweighted and sampled."""

import flashbax as fbx
import jax
import jax.numpy as jnp
import numpy as np

GROUP = "loops"


def build():
    buffer = fbx.make_prioritised_flat_buffer(1024, 16, 64)

    def run(key, observations):
        state = buffer.init({"seen": observations[0]})
        state, _ = jax.lax.scan(lambda state, x: (buffer.add(state, {"seen": x}), None), state, observations)
        state = buffer.set_priorities(state, jnp.arange(8), jnp.full(8, 4.0))
        batch = buffer.sample(state, key)
        return batch.indices, batch.experience.first, batch.experience.second

    return run, (jax.random.PRNGKey(0), np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32))
