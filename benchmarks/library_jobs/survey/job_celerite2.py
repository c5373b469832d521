"""celerite2: the likelihood of a Gaussian process, through its compiled code."""

import celerite2.jax
import jax.numpy as jnp
from celerite2.jax import terms

GROUP = "loops"
X64 = True


def build():
    def run(t):
        process = celerite2.jax.GaussianProcess(terms.SHOTerm(sigma=1.0, rho=2.0, tau=5.0))
        process.compute(t, yerr=0.1)
        return process.log_likelihood(jnp.sin(t))

    return run, (jnp.linspace(0.0, 50.0, 2000),)
