"""Oryx: the inverse of a function and harvested values, both by interpreting jaxprs."""

import jax.numpy as jnp
from oryx import core

GROUP = "arrays"


def build():
    def f(x):
        return jnp.exp(core.sow(2 * x + 1, tag="inner", name="z"))

    def run(x):
        return core.inverse(lambda v: jnp.exp(2 * v + 1))(x), core.reap(f, tag="inner")(x)

    return run, (jnp.linspace(0.5, 2.0, 1000),)
