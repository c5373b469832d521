"""Gradient of a two-parameter item-response likelihood of 300,007 answers."""

import jax
import jax.numpy as jnp
import numpy as np

GROUP = "arrays"
X64 = True


def log_posterior(p, people, items, correct):
    logits = jnp.exp(p["log_slope"])[items] * (p["ability"][people] - p["difficulty"][items])
    fit = jnp.sum(correct * logits - jnp.logaddexp(0, logits))
    return fit - 0.5 * sum(jnp.sum(x**2) for x in p.values())


def build():
    rng = np.random.default_rng(0)
    sizes = {"ability": 5003, "difficulty": 211, "log_slope": 211}
    p = {name: 0.5 * rng.normal(size=n) for name, n in sizes.items()}
    people, items, correct = (rng.integers(n, size=300_007) for n in (5003, 211, 2))
    return jax.value_and_grad(log_posterior), (p, people, items, correct.astype(float))
