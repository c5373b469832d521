"""distreqx: samples of a transformed normal, with their density and its gradient."""

import jax
import jax.numpy as jnp
from distreqx import bijectors, distributions

GROUP = "arrays"


def build():
    def run(key, loc):
        def density(loc):
            base = distributions.MultivariateNormalDiag(loc, jnp.full_like(loc, 0.5))
            flow = distributions.Transformed(base, bijectors.Block(bijectors.Tanh(), 1))
            samples, log_p = jax.vmap(flow.sample_and_log_prob)(jax.random.split(key, 2000))
            return log_p.mean(), samples

        return jax.value_and_grad(density, has_aux=True)(loc)

    return run, (jax.random.PRNGKey(0), jnp.linspace(-0.5, 0.5, 8))
