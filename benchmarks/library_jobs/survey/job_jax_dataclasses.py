"""jax_dataclasses: 500 steps of oscillators whose state is changed by copy_and_mutate."""

import jax
import jax.numpy as jnp
import jax_dataclasses as jdc

GROUP = "loops"


def build():
    @jdc.pytree_dataclass
    class State:
        position: jax.Array
        velocity: jax.Array
        step: jdc.Static[float]

    def advance(_, state):
        with jdc.copy_and_mutate(state) as new:
            new.velocity = state.velocity - state.step * jnp.sin(state.position)
            new.position = state.position + state.step * new.velocity
        return new

    return lambda x: jax.lax.fori_loop(0, 500, advance, State(x, 0 * x, 0.01)), (jnp.linspace(0.0, 2.0, 256),)
