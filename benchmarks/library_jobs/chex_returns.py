"""Rollouts of 256 pendulums held in chex dataclasses, with their advantages and static checks."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

GROUP = "loops"
X64 = True
RTOL = 1e-7


@chex.dataclass(frozen=True)
class Pendulum:
    angle: chex.Array
    speed: chex.Array


def rollout(gains, start):
    def step(state, _):
        chex.assert_rank([state.angle, state.speed], 0)
        torque = jnp.clip(-gains[0] * state.angle - gains[1] * state.speed, -8, 8)
        speed = state.speed + 0.02 * (9.8 * jnp.sin(state.angle) + torque)
        following = state.replace(angle=state.angle + 0.02 * speed, speed=speed)
        chex.assert_trees_all_equal_shapes_and_dtypes(state, following)
        return following, -(state.angle**2 + 0.1 * speed**2 + 0.001 * torque**2)

    def discount(later, reward):
        return (reward + 0.99 * later,) * 2

    rewards = jax.lax.scan(step, start, length=200)[1]
    return jax.lax.scan(discount, 0.0, rewards, reverse=True)[1]


@chex.assert_max_traces(n=1)
def advantages(gains, starts):
    returns = jax.vmap(rollout, (None, 0))(gains, starts)
    chex.assert_shape(returns, (256, 200))
    return (returns - returns.mean(0)) / (returns.std(0) + 1e-3)


def build():
    angle, speed = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 256))
    return advantages, (np.array([20.0, 4.0]), Pendulum(angle=angle, speed=speed))
