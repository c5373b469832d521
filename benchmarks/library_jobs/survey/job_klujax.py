"""klujax: a sparse linear system, through its compiled code."""

import jax.numpy as jnp
import klujax
import numpy as np

GROUP = "arrays"
X64 = True


def build():
    rows = np.r_[np.arange(500), np.arange(499)].astype(np.int32)
    columns = np.r_[np.arange(500), np.arange(1, 500)].astype(np.int32)
    return lambda values: klujax.solve(rows, columns, values, jnp.ones(500)), (
        np.r_[np.full(500, 2.0), np.ones(499)],
    )
