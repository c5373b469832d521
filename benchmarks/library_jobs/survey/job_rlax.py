"""RLax: V-trace, lambda returns and Q-learning errors for a batch of trajectories."""

import jax
import jax.numpy as jnp
import numpy as np
import rlax

GROUP = "loops"


def build():
    def errors(q, rewards, key):
        v, discounts = q.mean(-1), jnp.full_like(rewards, 0.97)
        actions = rlax.epsilon_greedy(0.2).sample(key, q[:-1])
        ratios = jnp.exp(0.1 * rewards)
        return (
            rlax.vtrace(v[:-1], v[1:], rewards, discounts, ratios),
            rlax.lambda_returns(rewards, discounts, v[1:], 0.9),
            jax.vmap(rlax.q_learning)(q[:-1], actions, rewards, discounts, q[1:]),
        )

    rng = np.random.default_rng(0)
    return jax.vmap(errors), (
        rng.normal(size=(32, 101, 4)).astype(np.float32),
        rng.normal(size=(32, 100)).astype(np.float32),
        jax.random.split(jax.random.PRNGKey(0), 32),
    )
