"""Dynamic time warping of series of 301 and 417 points, cell by cell in nested scans."""

import jax.numpy as jnp
import numpy as np
from jax import lax

GROUP = "loops"


def distance(x, y):
    def row(above, value):
        def cell(left, inputs):
            cost, up, diagonal = inputs
            best = cost + jnp.minimum(left, jnp.minimum(up, diagonal))
            return best, best

        _, cells = lax.scan(cell, jnp.inf, (jnp.abs(value - y), above[1:], above[:-1]))
        return jnp.concatenate([jnp.array([jnp.inf]), cells]), None

    first = jnp.full(len(y) + 1, jnp.inf).at[0].set(0)
    return lax.scan(row, first, x)[0][-1]


def build():
    rng = np.random.default_rng(0)
    return distance, tuple(rng.standard_normal(n, np.float32).cumsum() for n in (301, 417))
