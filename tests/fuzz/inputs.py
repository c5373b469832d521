"""What the scripts of random programs import: their arguments and their transformations."""

import numpy as np

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile._impl.base import dtypes
from spile.experimental import checkify, host_callback


def sample(seed, shape, dtype, special=False):
    """Small numbers, with repeats. With `special`, also the extremes of the dtype."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype == dtypes.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in dtypes.COMPLEXES:
        return np.asarray(rng.normal(size=shape) + 1j * rng.normal(size=shape), dtype)
    if dtype in dtypes.INTEGERS:
        limits = np.iinfo(dtype)
        usual = rng.integers(max(limits.min, -9), 12, shape, dtype)
        rare = np.array([limits.min, limits.max, limits.max // 3, 0, 1], dtype)
    else:
        usual = rng.normal(size=shape).astype(dtype)
        rare = np.array(
            [0.0, 0.0, -0.0, -0.0, -0.0, 0.5, -2.5, 1.0, np.inf, -np.inf, np.nan], dtype
        )
    chosen = rng.random(shape) < (min(0.3, 15 / max(usual.size, 1)) if special else 0)
    return np.where(chosen, rng.choice(rare, shape), usual)


@jax.custom_vjp
def custom_sine(x):
    return jnp.sin(x)


custom_sine.defvjp(
    lambda x: (jnp.sin(x), jnp.cos(x)), lambda slope, cotangent: (slope * cotangent,)
)


def halved_by_solving(x):
    return lax.custom_linear_solve(lambda y: 2 * y, x, lambda _, y: y / 2, symmetric=True)


def doubled_linearly(x):
    return jax.custom_derivatives.linear_call(lambda _, y: 2 * y, lambda _, y: 2 * y, (), x)


@jax.custom_batching.custom_vmap
def custom_negative(x):
    return -x


custom_negative.def_vmap(lambda size, batched, x: (-x, batched[0]))


def stencil_stages(x, axis, stages):
    """Each stage pads or crops something too dear to make twice, and reads it at two places."""
    for low, high, reach in stages:
        edges = [(low, high, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)]
        padded = lax.pad(lax.div(x, jnp.full_like(x, 3)) + 1, jnp.zeros((), x.dtype), edges)
        ahead = lax.slice_in_dim(padded, reach, None, axis=axis)
        x = ahead + lax.slice_in_dim(padded, 0, -reach, axis=axis)
    return x


def watched(x):
    checkify.debug_check(jnp.all(x == x), "not a number")
    jax.debug.callback(lambda value: None, x)
    return host_callback.id_tap(lambda value, transforms: None, (x,), result=x)


def call_host(function, x):
    return host_callback.call(function, x, result_shape=x)


def through_collectives(x):
    """Each collective over a mesh of one device is an identity."""

    def on_device(x):
        x = lax.all_gather(x, "i") + lax.axis_index("i").astype(x.dtype)
        x = lax.ppermute(lax.all_to_all(x, "i", 0, 0), "i", [(0, 0)])
        return lax.pmin(lax.pmax(lax.psum(x, "i"), "i"), "i")[0]

    mesh = jax.sharding.Mesh(jax.devices()[:1], ["i"])
    return jax.shard_map(on_device, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())(x)


def _inexact(values):
    return [k for k, x in enumerate(values) if x.dtype in dtypes.INEXACT]


def _of_inexact(function, args):
    """`function` of its differentiable arguments alone, and those arguments."""
    positions = _inexact(args)

    def partial(values):
        given = dict(zip(positions, values, strict=True))
        return function(*[given.get(k, x) for k, x in enumerate(args)])

    return partial, [args[k] for k in positions]


def grad(function):
    """Also returns the gradient of a sum over all results."""

    def differentiated(*args):
        partial, primals = _of_inexact(function, args)

        def loss(values):
            results = partial(values)
            return sum((jnp.sin(results[k].real).sum() for k in _inexact(results)), 0.0), results

        gradients, results = jax.grad(loss, has_aux=True)(primals)
        return [*results, *gradients]

    return differentiated


def jvp(function):
    """Also returns the derivative of each result in one direction."""

    def differentiated(*args):
        partial, primals = _of_inexact(function, args)

        def inexact_results(values):
            results = partial(values)
            return [results[k] for k in _inexact(results)], results

        directions = [1 - x for x in primals]
        _, tangents, results = jax.jvp(inexact_results, [primals], [directions], has_aux=True)
        return [*results, *tangents]

    return differentiated


def vmap(function, axes):
    return jax.vmap(function, tuple(axes))
