"""Gradient of a fit through 64 adaptive Tsit5 solves of Lotka-Volterra, saved at 20 times."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

GROUP = "loops"
X64 = True
RTOL = 1e-6


def field(t, y, rates):
    prey, predator = y
    a, b, c, d = rates
    return jnp.stack([prey * (a - b * predator), predator * (d * prey - c)])


def solve(rates, y0):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        diffrax.Tsit5(),
        t0=0.0,
        t1=10.0,
        dt0=0.1,
        y0=y0,
        args=rates,
        saveat=diffrax.SaveAt(ts=jnp.linspace(0.0, 10.0, 20)),
        stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-8),
    ).ys


def loss(rates, starts, observed):
    return jnp.mean((jax.vmap(solve, (None, 0))(rates, starts) - observed) ** 2)


def build():
    rng = np.random.default_rng(0)
    starts, observed = rng.uniform(1, 4, (64, 2)), rng.uniform(1, 4, (64, 20, 2))
    return jax.value_and_grad(loss), (np.array([1.5, 1.0, 3.0, 1.0]), starts, observed)
