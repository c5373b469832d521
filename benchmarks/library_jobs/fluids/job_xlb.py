"""XLB: 50 lattice Boltzmann steps of a decaying vortex, on a 64 x 64 grid."""

import jax
import jax.numpy as jnp
import numpy as np
import xlb
from xlb.grid import grid_factory
from xlb.operator.equilibrium import QuadraticEquilibrium
from xlb.operator.stepper import IncompressibleNavierStokesStepper

GROUP = "arrays"


def build():
    backend, precision = xlb.ComputeBackend.JAX, xlb.PrecisionPolicy.FP32FP32
    xlb.init(xlb.velocity_set.D2Q9(precision, backend), backend, precision)
    stepper = IncompressibleNavierStokesStepper(
        grid=grid_factory((64, 64)), boundary_conditions=[], collision_type="BGK"
    )
    _, _, boundaries, missing = stepper.prepare_fields()

    def run(velocity):
        f = QuadraticEquilibrium()(jnp.ones((1, 64, 64)), velocity)
        return jax.lax.fori_loop(0, 50, lambda i, f: stepper(*f, boundaries, missing, 1.2, i)[::-1], (f, f))[
            0
        ]

    return run, (0.05 * np.sin(np.indices((64, 64))[::-1] * np.pi / 32).astype(np.float32),)
