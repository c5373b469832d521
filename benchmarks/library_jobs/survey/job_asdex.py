"""asdex: the Jacobian of a stencil, by finding its sparsity in the jaxpr and colouring that."""

import asdex
import jax.numpy as jnp

GROUP = "arrays"


def build():
    def f(x):
        return (x[1:] - x[:-1]) ** 2 * jnp.sin(x[1:])

    x = jnp.linspace(0.0, 2.0, 200) ** 2
    return asdex.jacobian(f, x, output_format="dense"), (x,)
