"""A model-predictive controller that swings a pendulum up, exported as a C library.

Each call improves a plan of torques by gradient descent through a simulation of the next second.
Usage: python controller.py FOLDER
"""

import sys

import spile as jax
import spile.numpy as jnp
from spile import export, lax

TIME_STEP, GRAVITY, MOST_TORQUE = 0.05, 9.8, 8.0


def cost(plan, state):
    """The angle is 0 when the pendulum stands upright."""

    def step(state, torque):
        angle, speed = state
        speed += TIME_STEP * (GRAVITY * jnp.sin(angle) + torque)
        angle += TIME_STEP * speed
        return (angle, speed), 1 - jnp.cos(angle) + 0.02 * speed**2 + 0.0005 * torque**2

    return lax.scan(step, tuple(state), plan)[1].sum()


def control(state, plan):
    def improve(_, plan):
        slope = jax.grad(cost)(plan, state)
        step = slope / jnp.maximum(1, jnp.linalg.norm(slope))
        return jnp.clip(plan - step, -MOST_TORQUE, MOST_TORQUE)

    plan = lax.fori_loop(0, 60, improve, plan)
    return {"torque": plan[0], "plan": jnp.roll(plan, -1).at[-1].set(0)}


if __name__ == "__main__":
    state = jax.ShapeDtypeStruct((2,), jnp.float32)
    plan = jax.ShapeDtypeStruct(export.symbolic_shape("horizon"), jnp.float32)
    exported = export.export(jax.jit(control))(state=state, plan=plan)
    print("Wrote", export.to_c(exported, sys.argv[1], "controller").header)
