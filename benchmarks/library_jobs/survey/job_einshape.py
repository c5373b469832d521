"""einshape: images into patches, and back with a repeated axis."""

import numpy as np
from einshape import jax_einshape as einshape

GROUP = "arrays"


def build():
    def run(images):
        patches = einshape("n(hp)(wq)c->n(hw)(pqc)", images, p=4, q=4)
        return einshape("ntd->t(nr)d", patches * 2, r=2)

    return run, (np.random.default_rng(0).normal(size=(8, 64, 64, 3)).astype(np.float32),)
