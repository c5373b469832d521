"""PIX: colour changes, blur and rotation of a batch of images, and their similarity to the first."""

import dm_pix as pix
import jax
import numpy as np

GROUP = "arrays"
RTOL = 1e-3


def build():
    def change(key, image):
        changed = pix.adjust_hue(pix.random_brightness(key, image, 0.1), 0.1)
        changed = pix.rotate(pix.gaussian_blur(changed, 1.0, 5), 0.3)
        return changed, pix.psnr(image, changed)

    images = np.random.default_rng(0).uniform(0.2, 0.8, (8, 64, 64, 3)).astype(np.float32)
    return jax.vmap(change), (jax.random.split(jax.random.PRNGKey(0), 8), images)
