"""The tapes of loops: native ones for `while`, and checkpoints past the memory budget."""

import contextlib
import math
import subprocess
import sys

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import export, lax
from spile._impl.backends.compile import compilations, compile_jaxpr
from spile._impl.base import config
from spile._impl.base.budget import gradient_budget
from spile._impl.passes.rewrite import fired


@contextlib.contextmanager
def budget(amount):
    jax.config.update("jax_spile_gradient_budget", amount)
    try:
        yield
    finally:
        jax.config.update("jax_spile_gradient_budget", None)


def program(function, *args):
    return compile_jaxpr(jax.make_jaxpr(function)(*args).original(), "f")


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def filtered(x, n):
    return lax.fori_loop(0, n, lambda i, s: 0.9 * s + jnp.sin(x[i] + s).sum(), 0.0)


def test_the_gradient_of_a_while_never_enters_python():
    slope, x = jax.jit(jax.grad(filtered)), noise(50, 16) / 20
    assert not program(jax.grad(filtered), x, 3).code.slots
    slope(x, 1)
    before = compilations.total()
    found = {n: slope(x, n) for n in (0, 1, 7, 50)}
    assert compilations.total() == before
    for n, gradient in found.items():
        expected = jax.grad(lambda x, n=n: filtered(x, n))(x) if n else 0
        np.testing.assert_allclose(gradient, expected, rtol=1e-4)


def test_a_step_that_reads_a_row_does_not_touch_the_whole_table():
    def touched(rows):
        return program(jax.grad(filtered), noise(rows, 16), 3).costs()["flops"]

    # A loop of unknown length counts as about 1,000 steps.
    assert touched(20_000) - touched(10_000) < 10 * 10_000 * 16


def test_an_element_without_steps_has_no_nan_in_its_gradient():
    def descend(v, w):
        return lax.while_loop(lambda u: u > 0, lambda u: jnp.sqrt(u) * w - 2, v)

    v = np.array([-1.0, 1.0, 400.0], "f4")
    for derive in (jax.grad, lambda f, k: jax.grad(jax.grad(f, k), k)):
        for k in (0, 1):
            each = [derive(descend, k)(x, 1.0) for x in v]
            np.testing.assert_allclose(jax.vmap(derive(descend, k), (0, None))(v, 1.0), each, 1e-5)


def test_a_while_gradient_is_stored_and_may_be_mapped_afterwards():
    power = jax.jit(jax.grad(lambda x, n: lax.fori_loop(0, n, lambda _, v: v * x, x)))
    loaded = export.deserialize(export.export(power)(2.0, 3).serialize()).call
    assert [loaded(2.0, n) for n in (0, 3, 10)] == [1, 32, 11 * 2**10]
    assert jax.vmap(loaded, (None, 0))(2.0, np.array([0, 3, 10], "i4")).tolist() == [1, 32, 11264]


@pytest.mark.uninstrumented
def test_a_tape_that_cannot_be_had_is_a_memory_error():
    script = (
        "import resource, spile as jax, spile.numpy as jnp\n"
        "jax.config.update('jax_spile_gradient_budget', '1 TB')\n"
        "loss = lambda x, n: jax.lax.fori_loop(0, n, lambda i, v: v * v, x).sum()\n"
        "slope, x = jax.jit(jax.grad(loss)), jnp.ones(10**6)\n"
        "slope(x, 2)\n"
        "resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))\n"
        "try: slope(x, 1000)\n"
        "except MemoryError: print(slope(x, 3)[0])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "8.0\n"


def waves(speed, source, reverse=False):
    def step(state, kick):
        u, before = state
        bend = sum(jnp.roll(u, k, axis) for k in (1, -1) for axis in (0, 1)) - 4 * u
        u, before = (2 * u - before + speed * bend).at[3, 4].add(kick), u
        return (u / jnp.sqrt(1 + (u * u).mean()), before), u[5]

    (u, _), traces = lax.scan(step, (0 * speed, 0 * speed), source, reverse=reverse)
    return (traces**2).sum() + u.sum()


def pendulums(angles, pulls):
    def swing(angle):
        step = lambda s, pull: ((s[0] + 0.1 * s[1], s[1] - pull * jnp.sin(s[0])), None)
        return lax.scan(step, (angle, 0.0), pulls)[0][0]

    return jax.vmap(swing)(angles).sum()


def spectral(x, kicks):
    step = lambda u, kick: (
        jnp.fft.ifft(jnp.fft.fft(u * jnp.exp(0.01j * abs(u))) * 1j) + kick,
        None,
    )
    return abs(lax.scan(step, x + 0j, kicks)[0]).sum()


def noisy(x, scales):
    def step(state, scale):
        key, part = jax.random.split(state[0])
        return (key, jnp.tanh(state[1] + scale * jax.random.normal(part, x.shape))), None

    return lax.scan(step, (jax.random.key(0), x), scales)[0][1].sum()


def unknown_length(x, pulls):
    n = (pulls > -9).sum()
    return lax.fori_loop(0, n, lambda i, v: v + 0.01 * jnp.sin(v * pulls[i]), x).sum()


LOSSES = {
    "waves": (waves, abs(noise(24, 40)) / 20),
    "waves backwards": (lambda *xs: waves(*xs, reverse=True), abs(noise(24, 40)) / 20),
    "pendulums": (pendulums, noise(300)),
    "spectral": (spectral, noise(256)),
    "noisy": (noisy, noise(500)),
    "while": (unknown_length, noise(500)),
}


@pytest.mark.parametrize("amount", [0, "40 kB"])
@pytest.mark.parametrize("name", LOSSES)
def test_a_budget_changes_no_bit(name, amount):
    (loss, x), inputs = LOSSES[name], abs(noise(203)) / 9
    expected = jax.jit(jax.value_and_grad(loss, (0, 1)))(x, inputs)
    before = fired["recompute_from_checkpoints"]
    with budget(amount):
        found = jax.jit(jax.value_and_grad(loss, (0, 1)))(x, inputs)
    assert fired["recompute_from_checkpoints"] > before
    for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert np.isfinite(b).all() and np.any(b)
        np.testing.assert_array_equal(a, b)


def test_the_tape_and_the_checkpoints_fit_the_budget():
    def needed():
        lowered = jax.jit(jax.grad(waves)).lower(noise(64, 64), noise(4000))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    traces = 3 * 4000 * 64 * 4
    assert needed() > 60e6
    with budget("2 MB"):
        assert needed() < 2e6 + traces


@pytest.mark.parametrize("length, slots", [(1, 1), (9, 9), (10, 3), (56, 3), (57, 3), (200, 5)])
def test_the_schedule_takes_the_fewest_steps(length, slots):
    from spile._impl.ops.elementwise import add
    from spile._impl.passes.binomial import Checkpoints, number, reverse, when

    def run(k, is_due, carry, rest):
        steps, order = rest
        order = when(is_due, lambda x: jnp.roll(x, 1).at[0].set(carry[0]), order)
        return [add(carry[0], number(1))], (add(steps, number(1)), order)

    def schedule():
        stack = Checkpoints.starting_with([number(0)], slots)
        return reverse(stack, length, (number(0), jnp.zeros(length, int)), run)

    with jax.enable_x64(), jax.disable_jit():
        steps, order = schedule()
    repeats = next(r for r in range(length) if math.comb(slots + r, slots) >= length)
    assert order.tolist() == list(range(length))
    assert steps == length + repeats * length - math.comb(slots + repeats, slots + 1)


@pytest.mark.parametrize("loop", ["scan", "while"])
def test_callbacks_do_not_fire_again(loop):
    seen = []

    def step(i, v):
        jax.debug.callback(lambda i: seen.append(int(i)), i)
        if loop == "scan":
            like = jax.ShapeDtypeStruct((), "f4")
            v *= jax.pure_callback(lambda i: seen.append(-1) or np.float32(1 + i % 2), like, i)
        return jnp.sin(v)

    def slope(x):
        seen.clear()
        loss = lambda x, n: lax.fori_loop(0, 60 if loop == "scan" else n, step, x).sum()
        return jax.jit(jax.grad(loss))(x, 60).tolist(), seen.copy()

    expected, before = slope(noise(300)), fired["recompute_from_checkpoints"]
    with budget("9 kB"):
        assert slope(noise(300)) == expected
    assert fired["recompute_from_checkpoints"] > before
    assert [i for i in expected[1] if i >= 0] == list(range(60))


def test_the_profiler_says_what_was_recomputed():
    with budget("100 kB"), jax.watch.profile() as profile:
        jax.jit(jax.grad(waves))(noise(40, 40) / 99, noise(300))
    assert "recomputed scan" in str(profile)


@pytest.mark.parametrize(
    "text, amount", [(5, 5), (3e8, 3e8), ("3e8", 3e8), (" 300 MB", 3e8), ("1.5GiB", 1.5 * 2**30)]
)
def test_a_budget_is_read_as_people_write_it(text, amount):
    with budget(text):
        assert gradient_budget() == amount


@pytest.mark.parametrize("text", ["much", "-1", "1,5 GB", True])
def test_a_budget_that_cannot_be_read_is_refused(text):
    with pytest.raises(ValueError, match="amount of memory"), budget(text):
        pass


@pytest.mark.uninstrumented
def test_by_default_a_gradient_fits_the_memory_that_the_process_may_use():
    script = (
        "import resource, spile as jax, spile.numpy as jnp\n"
        "jax.jit(jnp.sin)(jnp.ones(10**6))\n"
        "used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
        "resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)\n"
        "loss = lambda x: jax.lax.fori_loop(0, 5000, lambda i, v: v * v, x).sum()\n"
        "print(jax.jit(jax.grad(loss))(jnp.zeros(50_000)).sum())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0.0\n"


@config.options["num_cpu_devices"](2)
def test_a_while_gradient_may_hold_collectives():
    def loss(x, n):
        def relax(x):
            return lax.fori_loop(0, n, lambda _, v: jnp.sin(v) + lax.pmean(v, "i"), x)

        mesh, spec = jax.make_mesh((2,), ("i",)), jax.P("i")
        return jax.shard_map(relax, mesh=mesh, in_specs=spec, out_specs=spec)(x)[0]

    expected = jax.grad(loss)(noise(4), 3)
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(noise(4), 3), expected, 1e-5)


def test_a_fault_in_the_backward_pass_of_a_while_is_found():
    slope = jax.jit(jax.grad(lambda x, n: lax.fori_loop(0, n, lambda _, v: 0 * v**0.5, x)))
    with jax.debug_nans(), pytest.raises(FloatingPointError, match="backward pass"):
        slope(1.0, 2)


@pytest.mark.parametrize("outer, inner", [(4, 1), (2, 5)])
def test_second_derivatives_through_a_while_in_a_while(outer, inner):
    """Each has a count of steps of its own, on which the places of its arrays depend."""

    def loss(x, z, n, m):
        def step(_, state):
            v = jnp.tanh(z)
            _, w = lax.fori_loop(0, m, lambda _, c: (c[1], c[1] + jnp.sin(v.sum())), (v, v))
            return x, state[1] + jnp.sin(w.mean())

        return jnp.sin(lax.fori_loop(0, n, step, (x, x))[1]).sum()

    def second(x, z, n, m):
        def total(x, z):
            value, slopes = jax.value_and_grad(loss, (0, 1))(x, z, n, m)
            return jnp.sin(value) + sum(jnp.sin(slope).sum() for slope in slopes)

        return jax.grad(total, (0, 1))(x, z)

    with jax.enable_x64():
        args = np.array([0.3, 0.4]), np.sin(np.arange(882.0)).reshape(2, 21, 21), outer, inner
        known, traced = (jax.jit(second, static_argnums=s)(*args) for s in ((2, 3), ()))
    for got, want in zip(traced, known, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-10)
