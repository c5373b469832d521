"""What transformations leave alone and save, and the functions that are built on them."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile.custom_derivatives import SymbolicZero
from spile.experimental.ode import odeint

WRAPPERS = {
    "jit": lambda f, xs: jax.jit(f)(xs),
    "checkpoint": lambda f, xs: jax.checkpoint(f)(xs),
    "cond": lambda f, xs: lax.cond(xs[1] > 0, f, lambda same: same, xs),
    "scan": lambda f, xs: lax.fori_loop(0, 2, lambda _, c: f(c), xs),
    "while": lambda f, xs: lax.while_loop(lambda c: c[1] < 4, f, xs),
}


def shift(xs):
    """Each value passes to the next but for the second, which nothing reaches."""
    a, count, b, _ = xs
    return a * 2, count + 1, a, b


@pytest.mark.parametrize("name", WRAPPERS)
def test_only_what_depends_on_a_tangent_gets_one(name):
    seen = []
    probe = jax.custom_jvp(lambda xs: xs[0])

    def rule(primals, tangents):
        seen.extend(type(t) is not SymbolicZero for t in tangents[0])
        return primals[0][0], tangents[0][0]

    probe.defjvp(rule, symbolic_zeros=True)
    jax.grad(
        lambda x: probe(
            (*WRAPPERS[name](shift, (x, 1.0, 1.0, 1.0)), jnp.floor(x), lax.stop_gradient(x))
        )
    )(1.0)
    assert seen == [True, False, True, name in ("scan", "while"), False, False]


@pytest.mark.parametrize("name", WRAPPERS)
def test_only_what_depends_on_the_batch_is_batched(name):
    jax.vmap(lambda x: WRAPPERS[name](shift, (x, 1.0, 1.0, 1.0)), out_axes=(0, None, 0, 0))(
        np.ones(2)
    )


def test_a_reverse_rule_with_symbolic_zeros():
    f = jax.custom_vjp(lambda a, b: (a * b, b))

    def fwd(a, b):
        assert (a.perturbed, b.perturbed) == (True, False)
        return (a.value * b.value, b.value), (b.value, True)

    def bwd(saved, cotangents):
        assert (
            saved[1] is True and type(cotangents[1]) is SymbolicZero and cotangents[1].shape == ()
        )
        return saved[0] * cotangents[0], cotangents[1]

    f.defvjp(fwd, bwd, symbolic_zeros=True)
    assert jax.jit(jax.grad(lambda a: f(a, 3.0)[0]))(2.0) == 3


def test_a_rule_runs_only_when_an_input_is_perturbed():
    f = jax.custom_jvp(jnp.sin)
    f.defjvp(lambda *_: 1 / 0)
    assert jax.grad(jax.jit(lambda x, y: x * f(y)))(1.0, 0.0) == 0
    with pytest.raises(ZeroDivisionError):
        jax.eval_shape(lambda x: jax.linearize(jax.jit(f), x)[0], 1.0)


def test_a_traced_nondiff_argument_reaches_the_rule():
    clip = jax.custom_vjp(lambda limit, x: x, nondiff_argnames=["limit"])
    clip.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (jnp.minimum(g, limit),))
    gradient = jax.grad(jax.jit(lambda x, limit: 5 * clip(limit, x)))
    assert jax.vmap(gradient, (None, 0))(1.0, np.array([2.0, 9.0])).tolist() == [2, 5]


def test_a_rule_that_closes_over_a_differentiated_value_is_refused():
    def f(x):
        inner = jax.custom_jvp(lambda y: x * y)
        inner.defjvps(lambda t, *_: t)
        return inner(1.0)

    for differentiated in (jax.grad(f), jax.grad(jax.jit(f)), jax.jit(jax.grad(f))):
        with pytest.raises(TypeError, match="explicit argument"):
            differentiated(1.0)


def test_a_scan_stacks_neither_its_inputs_nor_what_no_step_changes():
    def f(w, xs):
        return lax.scan(lambda c, x: (jnp.sin(c * x) @ jnp.exp(w), None), jnp.ones(3), xs)[0]

    xs = jnp.ones((7, 3))
    residuals = jax.tree.leaves(jax.vjp(lambda w: f(w, xs), jnp.ones((3, 3)))[1])
    assert sorted(x.shape for x in residuals) == [(3,), (3, 3), (7, 3), (7, 3), (7, 3)]
    assert any(x is xs for x in residuals)


def newton(a):
    return lax.while_loop(lambda v: jnp.abs(v * v - a) > 1e-6 * a, lambda v: (v + a / v) / 2, a)


@pytest.mark.parametrize("steps_per_checkpoint", [0, 3])
def test_gradients_through_a_while_loop(steps_per_checkpoint):
    jax.config.update("jax_spile_while_checkpoint_every", steps_per_checkpoint)
    try:
        a = np.array([0.25, 900.0], "f4")
        for gradient in (jax.vmap(jax.grad(newton)), jax.grad(lambda v: jax.vmap(newton)(v).sum())):
            np.testing.assert_allclose(jax.jit(gradient)(a), 0.5 / np.sqrt(a), 1e-4)
        power = jax.jit(jax.grad(lambda x, n: lax.fori_loop(0, n, lambda _, v: v * x, x)))
        assert [power(2.0, n) for n in (0, 1, 3, 4, 10)] == [1, 4, 32, 80, 11 * 2**10]
    finally:
        jax.config.update("jax_spile_while_checkpoint_every", 0)


def test_a_finished_batch_element_sends_no_nan_back():
    def descend(v, w):
        return lax.while_loop(lambda u: u > 0, lambda u: jnp.sqrt(u) * w - 2, v)

    v = np.array([1.0, 400.0])
    gradient = jax.grad(lambda v, w: jax.vmap(descend, (0, None))(v, w).sum(), (0, 1))(v, 1.0)
    each = [jax.grad(descend, (0, 1))(x, 1.0) for x in v]
    np.testing.assert_allclose(
        [*gradient[0], gradient[1]], [each[0][0], each[1][0], each[0][1] + each[1][1]], 1e-6
    )


def test_odeint_is_accurate_between_steps_and_says_when_it_gives_up():
    with jax.enable_x64():
        t = np.linspace(0, 5, 200)
        np.testing.assert_allclose(
            odeint(lambda y, _: 1j * y, 1 + 0j, t), np.exp(1j * t), atol=2e-7
        )
        rates = jax.vmap(jax.grad(lambda k: odeint(lambda y, _, n: -k * n * y, 1.0, t[:2], 3)[1]))(
            t[:3]
        )
        np.testing.assert_allclose(rates, -3 * t[1] * np.exp(-3 * t[:3] * t[1]), 1e-6)
    assert np.isnan(odeint(lambda y, _: jnp.cos(50 * y), 0.0, np.array([0.0, 9.0]), mxstep=3)[1])


def test_mask():
    def f(m, v):
        rows = jax.nn.relu(m) @ v
        return (
            rows.sum(),
            v.prod(),
            m.max(),
            v.min(),
            (v + jnp.ones_like(v)).mean(),
            rows[:, None] * v,
        )

    m, v = np.arange(12.0).reshape(3, 4) - 2, np.array([2.0, 3.0, np.nan, -9.0])
    masked = jax.mask(f, in_shapes=["(m, n)", "n"], out_shape=["", "", "", "", "", "(m, n)"])
    for run in (masked, jax.jit(masked)):
        *results, padded = run([m, v], {"m": 2, "n": 2.0})
        *expected, exact = f(m[:2, :2], v[:2])
        assert results == expected and (padded[:2, :2] == exact).all()
    total = jax.mask(lambda x: jax.nn.relu(x).sum(), ["(n, _, 1)"], "")
    slope = jax.grad(jax.jit(lambda x, n: total([x], {"n": n})))(np.arange(3.0).reshape(3, 1, 1), 2)
    assert slope.ravel().tolist() == [0, 1, 0]
    with pytest.raises(NotImplementedError, match="Masking rule for rev"):
        jax.mask(jnp.flip, ["n"], "n")([v], {"n": 2})
    with pytest.raises(TypeError, match="out_shape"):
        jax.mask(jnp.sin, ["n"], "_")([v], {"n": 2})


def test_the_older_form_of_cond():
    assert [lax.cond(p, 1, lambda a: a + 1, (2, 3), sum) for p in (True, False)] == [2, 5]
