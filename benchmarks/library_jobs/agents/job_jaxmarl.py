"""JaxMARL: 25 random steps of three agents, in each of 32 worlds."""

import jax
import jaxmarl

GROUP = "loops"
RTOL = 1e-3


def build():
    env = jaxmarl.make("MPE_simple_spread_v3")

    def episode(key):
        def step(state, key):
            keys = jax.random.split(key, env.num_agents)
            actions = {agent: env.action_space(agent).sample(k) for agent, k in zip(env.agents, keys)}
            seen, state, rewards, _, _ = env.step(key, state, actions)
            return state, (seen, rewards)

        return jax.lax.scan(step, env.reset(key)[1], jax.random.split(key, 25))[1]

    return jax.vmap(episode), (jax.random.split(jax.random.PRNGKey(0), 32),)
