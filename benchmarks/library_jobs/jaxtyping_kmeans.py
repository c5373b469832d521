"""Twenty rounds of soft k-means on 2,000 points, in functions whose shapes are checked."""

import jax
import jax.numpy as jnp
import numpy as np
from beartype import beartype
from jaxtyping import Array, Float, jaxtyped

GROUP = "loops"
RTOL = 1e-3

checked = jaxtyped(typechecker=beartype)


@checked
def memberships(point: Float[Array, " d"], centres: Float[Array, "k d"]) -> Float[Array, " k"]:
    return jax.nn.softmax(-jnp.sum((centres - point) ** 2, axis=1))


@checked
def improve(centres: Float[Array, "k d"], points: Float[Array, "n d"]) -> Float[Array, "k d"]:
    weights = jax.vmap(memberships, (0, None))(points, centres)
    return weights.T @ points / weights.sum(0)[:, None]


@checked
def cluster(centres: Float[Array, "k d"], points: Float[Array, "n d"]) -> Float[Array, "k d"]:
    return jax.lax.fori_loop(0, 20, lambda _, centres: improve(centres, points), centres)


def build():
    rng = np.random.default_rng(0)
    centres = 3 * rng.normal(size=(10, 6))
    points = centres[rng.integers(10, size=2000)] + rng.normal(size=(2000, 6))
    return cluster, (centres + rng.normal(size=centres.shape), points)
