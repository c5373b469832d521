"""TensorLy: five sweeps of a CP decomposition."""

import numpy as np
import tensorly as tl
from tensorly.decomposition import parafac

GROUP = "dense"
X64 = True
RTOL = 1e-6


def build():
    tl.set_backend("jax")
    run = lambda x: tl.cp_to_tensor(parafac(x, 4, n_iter_max=5, init="random", tol=0, random_state=0))
    return run, (np.random.default_rng(0).uniform(size=(20, 30, 40)),)
