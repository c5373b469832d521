"""JAXopt: ridge regression by L-BFGS, differentiated implicitly, and a projected gradient."""

import jax
import jax.numpy as jnp
import jaxopt
import numpy as np

GROUP = "loops"
X64 = True
RTOL = 1e-6


def build():
    def objective(w, penalty, x, y):
        return jnp.mean((x @ w - y) ** 2) + penalty * jnp.sum(w**2)

    def run(x, y):
        def norm(penalty):
            return jnp.sum(jaxopt.LBFGS(objective, tol=1e-9).run(jnp.zeros(20), penalty, x, y).params ** 2)

        solver = jaxopt.ProjectedGradient(objective, jaxopt.projection.projection_simplex, tol=1e-9)
        return jax.value_and_grad(norm)(0.1), solver.run(jnp.full(20, 0.05), 1.0, 0.1, x, y).params

    rng = np.random.default_rng(0)
    return run, (rng.normal(size=(200, 20)), rng.normal(size=200))
