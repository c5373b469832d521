"""dLux: the image of a star through an aberrated telescope, and its gradient."""

import dLux as dl
import dLux.utils as dlu
import jax
import jax.numpy as jnp

GROUP = "arrays"
RTOL = 1e-3


def build():
    coords = dlu.pixel_coords(64, 1.0)
    basis = 1e-9 * dlu.zernike_basis(list(range(4, 10)), coords, 1.0)
    layer = dl.layers.BasisOptic(basis, dlu.circle(coords, 0.5), jnp.zeros(6), normalise=True)
    optics = dl.AngularOpticalSystem(64, 1.0, [("pupil", layer)], 32, 0.05)

    def peak(coefficients):
        image = optics.set("pupil.coefficients", coefficients).propagate(jnp.linspace(1e-6, 1.2e-6, 3))
        return image.max(), image

    return jax.value_and_grad(peak, has_aux=True), (jnp.linspace(10.0, 40.0, 6),)
