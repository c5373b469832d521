"""XLand-MiniGrid: 100 random steps in each of 32 rooms with a door and a key."""

import jax
import xminigrid

GROUP = "loops"


def build():
    env, params = xminigrid.make("MiniGrid-DoorKey-8x8")

    def episode(key):
        def step(now, action):
            now = env.step(params, now, action)
            return now, now.observation

        actions = jax.random.randint(key, (100,), 0, env.num_actions(params))
        return jax.lax.scan(step, env.reset(params, key), actions)[1]

    return jax.vmap(episode), (jax.random.split(jax.random.PRNGKey(0), 32),)
