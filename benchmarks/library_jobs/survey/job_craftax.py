"""Craftax: 30 random steps in a generated world."""

import jax
from craftax.craftax_classic.envs.craftax_symbolic_env import CraftaxClassicSymbolicEnvNoAutoReset

GROUP = "loops"


def build():
    env = CraftaxClassicSymbolicEnvNoAutoReset()
    params = env.default_params

    def step(state, key):
        seen, state, reward, _, _ = env.step(key, state, env.action_space(params).sample(key), params)
        return state, (seen, reward)

    def run(key):
        return jax.lax.scan(step, env.reset(key, params)[1], jax.random.split(key, 30))[1][0]

    return run, (jax.random.PRNGKey(0),)
