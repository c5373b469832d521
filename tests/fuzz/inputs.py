"""What the scripts of random programs import: their arguments and their transformations."""

import numpy as np

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile._impl.base import dtypes
from spile.experimental import checkify, host_callback
from spile.extend.core import Primitive
from spile.interpreters import ad, batching, mlir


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
    """Each stage pads or crops something too expensive to repeat, and reads it at two places."""
    for low, high, reach in stages:
        edges = [(low, high, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)]
        padded = lax.pad(lax.div(x, jnp.full_like(x, 3)) + 1, jnp.zeros((), x.dtype), edges)
        ahead = lax.slice_in_dim(padded, reach, None, axis=axis)
        x = ahead + lax.slice_in_dim(padded, 0, -reach, axis=axis)
    return x


def pieces(x, count):
    size = x.size // count
    return [x[k * size : (k + 1) * size] for k in range(count)]


LINKS = ["bump", "add", "set", "roll", "dynamic_roll", "shift", "window"]


def mutated(x, row, count, flag):
    ref, row = jax.new_ref(x), row % x.shape[0]
    first, whole = ref[row], ref[...]

    def step(i, _):
        ref[(row + i) % x.shape[0]] += ref[0]

    lax.fori_loop(0, count, step, None)
    lax.cond(flag, lambda: jax.ref.set(ref, -1, first), lambda: None)
    return jax.freeze(ref) - whole[::-1]


def chain(x, shift, links, length):
    """Each link reads the one before at two places, so fusing them all would double at each."""
    rows = len(x)
    for k in range(length):
        here, there = k * 5 % rows, (k * 3 + 1) % rows
        match links[k % len(links)]:
            case "bump":
                x = x.at[k % rows].add(k)
            case "add":
                x = x.at[here].add(x[there] - x[here])
            case "set":
                x = x.at[(shift + k) % rows].set(x[there])
            case "roll":
                x = jnp.where(x > 0, jnp.roll(x, k % 3 + 1, 0), x)
            case "dynamic_roll":
                x = jnp.roll(x, shift + k, 0)
            case "shift":
                x = jnp.concatenate([x[2:], x[1::-1]])
            case "window":
                part = lax.dynamic_slice_in_dim(x, shift - k, 3)
                x = lax.dynamic_update_slice_in_dim(x, part, here, 0)
    return x


def _each(function):
    """`vmap`. The eager reference takes one batch element at a time, and so has no idle ones."""
    if jax.config.jax_disable_jit:
        return lambda *args: jnp.stack([function(*element) for element in zip(*args)])
    return jax.vmap(function)


def shrink_each(x, own, shared, bend, threshold, branches, taps):
    """Batch elements above the threshold take a few steps. `bend` of a negative is NaN."""

    def shrink(x, own):
        scale = jnp.where(x > threshold, 1 + own**2, -1)

        def step(state):
            count, y = state
            if taps:
                jax.debug.callback(lambda value: None, y)
            more = jnp.sin(bend(y) * bend(scale) * shared)
            return count - 1, jnp.where(count == 1, -1, 1) * (2 + more)

        def run():
            count = jnp.where(x > threshold, 1 + (own > 0) + (own > 1), 0)
            return lax.while_loop(lambda state: state[0] > 0, step, (count, x))[1]

        return lax.cond(own > -1, run, lambda: x * shared) if branches else run()

    for _ in x.shape:
        shrink = _each(shrink)
    return shrink(x, own)


_foreign_half_p = Primitive("foreign_half")
_foreign_half_p.def_impl(lambda x, **_: x / 2)
_foreign_half_p.def_abstract_eval(lambda x, **_: x)
mlir.register_lowering(
    _foreign_half_p, mlir.lower_fun(lambda x, **_: x / 2, multiple_results=False)
)
ad.primitive_jvps[_foreign_half_p] = lambda x, t, **_: (foreign_half(*x), t[0] / 2)
batching.primitive_batchers[_foreign_half_p] = lambda x, at, **_: (foreign_half(*x), at[0])


def foreign_half(x):
    """Another package's primitive, whose parameters have the names of our own primitives'."""
    return _foreign_half_p.bind(x, axis=0, stride=1, size=2, axes=(0,), guarded=True, in_splits=())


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
    spread = lambda f: jax.shard_map(f, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())
    # With collectives in a branch, each device is a thread. Without, it is plain code.
    in_branch = lambda x: lax.cond(x.size > 0, on_device, on_device, x)
    return spread(on_device)(spread(in_branch)(x))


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


STENCILS = ["periodic", "padded", "interior", "leapfrog", "staggered"]


def march(kind, x, steps):
    """Some steps of a stencil along the first and last axes, forced by a number for each."""
    inner = slice(1, -1)

    def across(u):
        return jnp.roll(u, 1, -1) if u.ndim > 1 else u

    def around(u):
        padded = jnp.pad(u, [(1, 1)] + [(0, 0)] * (u.ndim - 1))
        return padded[2:] + across(padded[:-2])

    def sweep(u):
        return u.at[inner].set(0.25 * (u[2:] + u[:-2]) + 0.5 * across(u[inner]))

    def step(state, force):
        u, v = state
        match kind:
            case "periodic":
                u = 0.3 * (jnp.roll(u, 1, 0) + jnp.roll(u, -1, 0) + jnp.roll(u, 1, -1)) + force * x
                return (u, 0.0), None
            case "padded":
                return (0.4 * around(u) + force + v, v + 0.125), None
            case "interior":
                return (sweep(u) + force, v), None
            case "leapfrog":
                return (across(u) + 0.4 * (jnp.roll(u, 1, 0) + jnp.roll(u, -1, 0)) - v, u), None
        u = u.at[inner].add(0.5 * (v[1:] - across(v[:-1])))
        return (u, v + 0.5 * (u[1:] - u[:-1])), None

    other = {"leapfrog": 0.5 * x, "staggered": x[1:]}.get(kind, 0.0)
    return lax.scan(step, (x, other), jnp.arange(steps, dtype=x.dtype) / 64)[0][0]
