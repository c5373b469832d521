"""MuJoCo Playground: 20 steps of balancing a pole on a cart."""

import jax
import jax.numpy as jnp
from mujoco_playground import dm_control_suite

GROUP = "loops"
RTOL = 1e-3


def build():
    env = dm_control_suite.load("CartpoleBalance", config_overrides={"impl": "jax"})

    def run(key):
        def step(state, action):
            state = env.step(state, action)
            return state, (state.obs, state.reward)

        return jax.lax.scan(step, env.reset(key), jnp.linspace(-1.0, 1.0, 20)[:, None])[1]

    return run, (jax.random.PRNGKey(0),)
