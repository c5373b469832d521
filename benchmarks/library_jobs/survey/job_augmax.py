"""Augmax: a chain of random geometric and colour augmentations, on a batch of images."""

import augmax
import jax
import numpy as np

GROUP = "arrays"
RTOL = 1e-3


def build():
    chain = augmax.Chain(
        augmax.RandomCrop(48, 48),
        augmax.HorizontalFlip(),
        augmax.Rotate(),
        augmax.RandomGamma(),
        augmax.GaussianBlur(),
    )
    images = np.random.default_rng(0).uniform(0.1, 1, (16, 64, 64, 3)).astype(np.float32)
    return jax.vmap(chain), (jax.random.split(jax.random.PRNGKey(0), 16), images)
