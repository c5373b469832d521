"""1,000 steps of SVI with a mean-field guide, on a regression with 20 varying intercepts."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal

GROUP = "loops"
X64 = True
RTOL = 1e-7


def model(group, x, y):
    mean = numpyro.sample("mean", dist.Normal(0.0, 5.0))
    spread = numpyro.sample("spread", dist.HalfCauchy(1.0))
    slopes = numpyro.sample("slopes", dist.Normal(0.0, 1.0).expand([3]).to_event(1))
    noise = numpyro.sample("noise", dist.Exponential(1.0))
    with numpyro.plate("groups", 20):
        intercepts = numpyro.sample("intercepts", dist.Normal(mean, spread))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(intercepts[group] + x @ slopes, noise), obs=y)


def fit(seed, *data):
    svi = SVI(model, AutoNormal(model), numpyro.optim.Adam(0.02), Trace_ELBO())
    result = svi.run(jax.random.key(seed), 1000, *data, progress_bar=False)
    return result.params, result.losses


def build():
    rng = np.random.default_rng(0)
    group, x = rng.integers(20, size=300), rng.normal(size=(300, 3))
    y = rng.normal(1, 0.7, 20)[group] + x @ [0.5, -1.0, 0.2] + 0.3 * rng.normal(size=300)
    return fit, (0, group, x, y)
