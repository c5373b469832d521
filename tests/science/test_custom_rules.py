"""`custom_vmap` and `linear_call`. The rules differ from the functions, to show which one ran."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile.custom_batching import custom_vmap, sequential_vmap
from spile.custom_derivatives import linear_call

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
PRELUDE = """
__import__(jax.__name__ + ".custom_batching")
f = jax.custom_batching.custom_vmap(lambda x, y: {"a": jnp.sin(x) * y, "b": y})
@f.def_vmap
def rule(size, batched, x, y):
    return {"a": jnp.cos(x) * y + size, "b": y}, {"a": True, "b": batched[1]}
g = lambda x: f(x, 2 * x)["a"]
each = jax.custom_batching.sequential_vmap(lambda x, y: (x.sum() * y, y))
call = jax.custom_derivatives.linear_call
scale = lambda r, x: call(lambda r, x: r * x, lambda r, t: 10 * r * t, r, x)
"""


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize(
    "source",
    [
        "f(x, x)",
        "jax.vmap(f)(x, x)",
        "jax.vmap(f, (1, None))(x, x[:, 0])",
        "jax.vmap(jax.jit(g), 1)(x)",
        "jax.vmap(lambda x: lax.scan(lambda c, r: (g(c), g(r)), x[0], x))(x)",
        "jax.jvp(jax.vmap(g), (x,), (x,))",
        "jax.vmap(lambda x: jax.jvp(g, (x,), (x,)))(x)",
        "jax.vmap(each, (0, None))(x, x[0])",
        "jax.vmap(jax.vmap(each))(x, x)",
        "scale(x, x)",
        "jax.linear_transpose(lambda y: scale(x, y), x)(x)",
        "jax.grad(lambda y: scale(x, y).sum())(x)",
        "t = lambda f: lambda y: jax.linear_transpose(f, x)(y)[0]; t(t(lambda y: scale(x, y)))(x)",
    ],
)
def test_matches_jax(source, jit, oracle):
    oracle.compare(PRELUDE + source, jit=jit, x=X)


def test_reverse_mode_through_custom_vmap():
    sine = custom_vmap(jnp.sin)
    sine.def_vmap(lambda size, batched, x: (jnp.sin(x) + 100, True))
    values, slopes = jax.vmap(jax.value_and_grad(sine))(X[0])
    np.testing.assert_allclose([values, slopes], [np.sin(X[0]) + 100, np.cos(X[0])], 1e-6)
    np.testing.assert_allclose(jax.jacfwd(sine)(X[0]), np.diag(np.cos(X[0])), 1e-6)


def test_sequential_vmap_makes_one_call_for_each_batch_element():
    seen = []

    @sequential_vmap
    def double(x):
        return jax.pure_callback(lambda x: seen.append(x.shape) or 2 * x, x, x)

    np.testing.assert_array_equal(jax.jit(jax.vmap(double))(X), 2 * X)
    assert seen == [(3,)] * 2


@pytest.mark.parametrize(
    "answer, kind, text",
    [
        (lambda x: x, TypeError, "pair"),
        (lambda x: ([x], True), ValueError, "structure"),
        (lambda x: (x.T, True), ValueError, "mapped axis first"),
        (lambda x: (x, [True]), ValueError, "prefix"),
    ],
)
def test_a_wrong_vmap_rule_is_explained(answer, kind, text):
    function = custom_vmap(lambda x: x)
    with pytest.raises(AttributeError, match="def_vmap"):
        function(X)
    function.def_vmap(lambda size, batched, x: answer(x))
    with pytest.raises(kind, match=text):
        jax.vmap(function)(X)


def test_linear_call_is_batched_and_differentiated_by_its_residuals():
    scale = lambda r, x: linear_call(lambda r, x: r * x, lambda r, t: 10 * r * t, r, x)
    slope = jax.grad(lambda y: jax.vmap(scale, (0, None))(X, y).sum())(X[0])
    np.testing.assert_array_equal(slope, 10 * X.sum(0))
    assert jax.jit(jax.grad(scale, (0, 1)))(2.0, 3.0) == (3, 20)
    with pytest.raises(TypeError, match="type of the linear"):
        jax.grad(lambda x: linear_call(lambda r, x: x, lambda r, t: (t, t), (), x))(1.0)
