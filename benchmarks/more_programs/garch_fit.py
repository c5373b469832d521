"""Forty steps of gradient ascent on a GARCH(1,1) likelihood of 1,500 returns."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

GROUP = "loops"
X64 = True
RTOL = 1e-7


def log_likelihood(raw, returns):
    omega, alpha, beta = jax.nn.softplus(raw[0]), *jax.nn.softmax(raw[1:])[:2]

    def step(variance, r):
        log_p = -0.5 * (jnp.log(variance) + r**2 / variance)
        return omega + alpha * r**2 + beta * variance, log_p

    return lax.scan(step, returns.var(), returns)[1].mean()


def fit(raw, returns):
    def ascend(raw, _):
        value, slope = jax.value_and_grad(log_likelihood)(raw, returns)
        return raw + 0.1 * slope, value

    return lax.scan(ascend, raw, None, length=40)


def build():
    rng = np.random.default_rng(0)
    returns = rng.normal(size=1500) * (1 + 0.5 * np.sin(np.arange(1500) / 40))
    return fit, (np.array([-2.0, -1.0, 1.0, -1.0]), returns)
