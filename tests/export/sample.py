"""The function in `version_1.spile`, which was stored with `b` for the rows, and one derivative.

That file stands for those that users have stored, so it is never written again.
"""

import numpy as np

import spile as jax
import spile.numpy as jnp
from spile import lax

ARGUMENTS = (
    np.sin(np.arange(15, dtype=np.float32)).reshape(5, 3),
    {"w": np.cos(np.arange(81, dtype=np.float32)).reshape(9, 9), "seed": np.int32(7)},
)
TABLE = np.linspace(-1, 1, 81, dtype=np.float32).reshape(9, 9)


def model(x, params):
    w = jnp.asarray(params["w"])
    factor = jnp.linalg.cholesky(w @ w.T + 9 * jnp.eye(9))
    whitened = jax.scipy.linalg.solve_triangular(factor, TABLE, lower=True)
    rows = jnp.pad(jnp.tile(x, 2), ((0, 0), (1, 2)), constant_values=0.5)[:, ::-1] @ whitened

    def step(total, row):
        total = lax.cond(row[0] > 0, jnp.tanh, lambda t: jax.nn.relu(t) / 2, total + row)
        return total.at[jnp.argmax(row)].add(1), jnp.cumsum(total)[-1]

    total, trace = lax.scan(step, jax.random.normal(jax.random.key(params["seed"]), (9,)), rows)
    halvings = jax.vmap(lambda n: lax.while_loop(lambda n: n > 3, lambda n: n // 2, n))
    spectrum = jnp.abs(jnp.fft.fft(total * (1 + 2j)))
    return {
        "loss": jax.nn.logsumexp(total) + trace.mean() + jnp.convolve(spectrum, w[0, :3]).max(),
        "others": (halvings(jnp.argsort(w[1]) * 5), jnp.linalg.eigvalsh(w + w.T), None),
    }
