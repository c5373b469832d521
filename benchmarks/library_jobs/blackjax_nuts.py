"""NUTS on a logistic regression: four mapped chains of 200 draws."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

GROUP = "loops"
X64 = True
RTOL = 1e-6

FEATURES = 8


def sample(seed, x, y):
    def log_density(position):
        logits = x @ position["weights"] + position["bias"]
        prior = jnp.sum(position["weights"] ** 2) + position["bias"] ** 2
        return jnp.sum(y * logits - jnp.logaddexp(0.0, logits)) - prior / 2

    nuts = blackjax.nuts(log_density, step_size=0.04, inverse_mass_matrix=jnp.ones(FEATURES + 1))

    def step(state, key):
        state, info = nuts.step(key, state)
        return state, (state.position, info.num_integration_steps)

    def chain(key):
        start = nuts.init({"weights": jnp.zeros(FEATURES), "bias": jnp.zeros(())})
        return jax.lax.scan(step, start, jax.random.split(key, 200))[1]

    return jax.vmap(chain)(jax.random.split(jax.random.key(seed), 4))


def build():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, FEATURES))
    y = rng.uniform(size=200) < 1 / (1 + np.exp(-x @ rng.normal(size=FEATURES)))
    return sample, (0, x, y.astype(float))
