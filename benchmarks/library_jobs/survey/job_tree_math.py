"""tree-math: conjugate gradients on a vector that is a pytree."""

import jax
import jax.numpy as jnp
import numpy as np
import tree_math as tm

GROUP = "loops"


def build():
    operator = tm.unwrap(lambda tree: jax.tree.map(lambda x: 3 * x - jnp.roll(x, 1) - jnp.roll(x, -1), tree))

    @tm.wrap
    def solve(b):
        def step(_, state):
            x, r, p = state
            image = operator(p)
            alpha = (r @ r) / (p @ image)
            rest = r - alpha * image
            return x + alpha * p, rest, rest + (rest @ rest) / (r @ r) * p

        return jax.lax.fori_loop(0, 10, step, (0 * b, b, b))[0]

    rng = np.random.default_rng(0)
    return solve, (
        {"u": rng.normal(size=5000).astype(np.float32), "v": rng.normal(size=300).astype(np.float32)},
    )
