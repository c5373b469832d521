"""Gradient through a matrix-free CG solve of a screened Poisson problem on a 48 by 48 grid."""

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np

GROUP = "loops"
X64 = True
RTOL = 1e-6


def loss(log_screening, source, target):
    def apply(u):
        p = jnp.pad(u, 1)
        around = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]
        return (4 + jnp.exp(log_screening)) * u - around

    structure = jax.eval_shape(lambda: source)
    operator = lx.FunctionLinearOperator(apply, structure, lx.positive_semidefinite_tag)
    u = lx.linear_solve(operator, source, lx.CG(rtol=1e-9, atol=1e-9)).value
    return jnp.mean((u - target) ** 2)


def build():
    log_screening, source, target = np.random.default_rng(0).normal(size=(3, 48, 48))
    return jax.value_and_grad(loss), (log_screening - 5, source, target)
