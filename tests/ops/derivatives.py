"""Checking derivatives against finite differences, and reverse mode against forward mode."""

import numpy as np

import spile as jax
import spile.numpy as jnp


def is_inexact(x):
    return jnp.issubdtype(x.dtype, jnp.inexact)


def check_derivatives(function, inputs, generator):
    inputs = {name: jnp.asarray(x) for name, x in inputs.items()}
    point = {name: x for name, x in inputs.items() if is_inexact(x)}

    def inexact_results(varied):
        return [x for x in jax.tree.leaves(function(**inputs | varied)) if is_inexact(x)]

    def noise_like(x):
        real, imaginary = generator.normal(size=(2, *x.shape))
        return jnp.asarray(real + 1j * imaginary if jnp.iscomplexobj(x) else real, x.dtype)

    def pairing(xs, ys):
        return sum(
            np.sum(np.asarray(x) * np.asarray(y)).real
            for x, y in zip(jax.tree.leaves(xs), jax.tree.leaves(ys))
        )

    direction, step = jax.tree.map(noise_like, point), 1e-6
    results, tangents = jax.jvp(inexact_results, [point], [direction])
    ahead, behind = (
        inexact_results(jax.tree.map(lambda x, d, h=h: x + h * d, point, direction))
        for h in (step, -step)
    )
    for result, tangent, a, b in zip(results, tangents, ahead, behind):
        assert (tangent.shape, tangent.dtype) == (result.shape, result.dtype)
        finite = np.isfinite(result)
        differences = (np.asarray(a)[finite] - np.asarray(b)[finite]) / (2 * step)
        np.testing.assert_allclose(np.asarray(tangent)[finite], differences, rtol=1e-5, atol=1e-6)
    cotangents = [jnp.where(jnp.isfinite(x), noise_like(x), 0) for x in results]
    tangents = [jnp.where(jnp.isfinite(x), t, 0) for x, t in zip(results, tangents)]
    (pulled_back,) = jax.vjp(inexact_results, point)[1](cotangents)
    np.testing.assert_allclose(
        pairing(pulled_back, direction), pairing(cotangents, tangents), rtol=1e-9, atol=1e-9
    )
