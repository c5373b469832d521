"""JAXNS: the likelihood of a line's fit at samples of its prior."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxns.model import Model
from jaxns.priors import Prior
from tensorflow_probability.substrates import jax as tfp

GROUP = "arrays"
X64 = True
RTOL = 1e-6


def build():
    x = jnp.linspace(0.0, 1.0, 50)

    def line():
        slope = Prior(tfp.distributions.Normal(np.float64(0), 2.0), name="slope").realise()
        noise = Prior(tfp.distributions.Uniform(np.float64(0.1), 1.0), name="noise").realise()
        return tfp.distributions.Normal(slope * x, noise).log_prob(1.5 * x).sum()

    model = Model(prior_model=line)
    return jax.vmap(lambda key: model.log_likelihood(model.sample_U(key))), (
        jax.random.split(jax.random.PRNGKey(0), 500),
    )
