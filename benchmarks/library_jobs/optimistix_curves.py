"""Levenberg-Marquardt fits of 128 damped oscillations, each with four parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx

GROUP = "loops"
X64 = True
RTOL = 1e-6

TIMES = np.linspace(0.0, 4.0, 50)


def residuals(parameters, observed):
    amplitude, decay, frequency, offset = parameters
    return amplitude * jnp.exp(-decay * TIMES) * jnp.cos(frequency * TIMES) + offset - observed


def fit(observed):
    solver = optx.LevenbergMarquardt(rtol=1e-8, atol=1e-8)
    return optx.least_squares(residuals, solver, jnp.array([1.0, 0.5, 3.0, 0.0]), observed).value


def build():
    rng = np.random.default_rng(0)
    truth = rng.uniform([1.0, 0.3, 2.6, -0.3], [2.0, 0.8, 3.4, 0.3], (128, 4))
    amplitude, decay, frequency, offset = truth.T[:, :, None]
    clean = amplitude * np.exp(-decay * TIMES) * np.cos(frequency * TIMES) + offset
    return jax.vmap(fit), (clean + 0.02 * rng.normal(size=clean.shape),)
