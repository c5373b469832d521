"""jax-finufft: a Fourier transform of uneven samples, through its compiled code."""

import jax.numpy as jnp
import numpy as np
from jax_finufft import nufft1

GROUP = "arrays"
RTOL = 1e-3


def build():
    x = np.random.default_rng(0).uniform(0, 6.28, 10_000).astype(np.float32)
    return lambda x: nufft1(256, jnp.exp(3j * x), x), (x,)
