"""The transformations and control flow give JAX's values, types and exception types."""

import numpy as np
import pytest

from tests.oracle import Raised, outcome

X = np.array([0.3, -0.7, 1.1], np.float32)

CUSTOM = """
f = jax.custom_jvp(lambda mode, x, y=2.0: x * y * len(mode), nondiff_argnums=(0,))
f.defjvp(lambda mode, p, t: (f(mode, *p), 10 * t[0] + t[1] * len(mode)))
g = jax.custom_vjp(lambda x, scale, pair: (x * pair["a"], pair["n"] + 1), nondiff_argnums=(1,))
g.defvjp(
    lambda x, scale, pair: (g(x, scale, pair), (x, None)),
    lambda scale, saved, c: (scale * c[0], {"a": jnp.sum(saved[0] * c[0]), "n": None}),
)
"""

AGREED = [
    "jax.grad(lambda a, b: a * b)(2.0, 3), jax.grad(lambda a: 1.0)(2.0), jax.grad(jnp.sum)(x)",
    (
        "jax.value_and_grad(lambda p, q: (p['w'] @ q, {'k': q * 2}), (0, -1), has_aux=True)({'w': "
        "x}, x)"
    ),
    "jax.grad(lambda n, v: v * n, (0, 1), allow_int=True)(2, 1.5)[1]",
    "jax.grad(lambda z: z**3, holomorphic=True)(1 + 2j), jax.grad(lambda z: abs(z * z))(x[0] + 2j)",
    "jax.jvp(lambda a, b: ((a * b, x), b), (x, x[0]), (x, x[1]), has_aux=True)",
    (
        "y, f = jax.linearize(lambda a, b: [jnp.sin(a) * b, b], x, x[0]); y, jax.jit(lambda f: "
        "f(x, 1.0))(f)"
    ),
    (
        "y, f, aux = jax.vjp(lambda a: (jnp.exp(a), a), x, has_aux=True); y, aux, "
        "jax.jit(lambda f: f(x))(f)"
    ),
    "jax.linear_transpose(lambda a, b: jnp.cumsum(a) * jnp.sin(x) - b, x, x[0])(x)",
    "jax.linear_transpose(lambda a: a[::-1] * 2, jnp.arange(3))(jnp.arange(3))",
    (
        "[j(lambda p, s: {'u': jnp.outer(p[0], p[1]) * s, 'v': s * s}, (0, 1))([x, x[:2]], "
        "x[0]) for j in (jax.jacfwd, jax.jacrev)]"
    ),
    "[j(lambda v: (jnp.sin(v), v * 2), has_aux=True)(x) for j in (jax.jacfwd, jax.jacrev)]",
    (
        "jax.jacfwd(lambda v: v * 1j)(x), jax.jacrev(abs)(x + 1j), jax.jacrev(jnp.exp, "
        "holomorphic=True)(x * 1j)"
    ),
    "jax.hessian(lambda p: jnp.sum(p['a'] ** 3 * p['b']))({'a': x, 'b': x[1]})",
    (
        "jax.vmap(lambda a, p, k: (a @ p[0] + k, p[1], 1), (-1, (None, 0)), (-1, 0, "
        "None))(jnp.outer(x, x), (x, x), k=x)[:2]"
    ),
    "jax.vmap(lambda: jnp.ones(2), axis_size=3, out_axes=1)(), jax.vmap(jnp.sin)(x[:0])",
    CUSTOM + "jax.grad(lambda v: jax.vmap(lambda e: f('ab', e, y=v[0]))(v).sum())(x), f('a', x)",
    CUSTOM
    + "h = jax.jit(jax.vmap(lambda e, a: g(e, 7, {'a': a, 'n': 1})[0], (0, None)));"
    + "jax.grad(lambda v, a: h(v, a).sum(), (0, 1))(x, x[0])",
    (
        "h = jax.custom_gradient(lambda a, b: (a * b, lambda c: (c * jnp.cos(b), 2 * c))); "
        "jax.jit(jax.grad(h, (0, 1)))(x[0], x[1])"
    ),
    (
        "jax.grad(lambda v: (lambda f, c: f(x, *c))(*jax.closure_convert(lambda u: "
        "(u * v * x).sum(), x)))(x)"
    ),
    (
        "jax.grad(lambda v: jax.checkpoint(lambda s, u: jnp.sin(u).sum() * len(s), "
        "static_argnums=0)([1, 2], v))(x)"
    ),
    (
        "lax.scan(lambda c, r: (c + r[0], (c, r[1]['n'])), 0, (x, {'n': jnp.arange(3)}), "
        "reverse=True, unroll=2)"
    ),
    (
        "lax.scan(lambda c, _: (c * 2, c), 1.0, length=3), lax.scan(lambda c, r: (c + r, r), "
        "x[0], x[:0])"
    ),
    "lax.fori_loop(2, 5, lambda i, v: v * i, 1), lax.fori_loop(5, 2, lambda i, v: v * i, x)",
    (
        "jax.jit(lambda n: lax.fori_loop(1, n, lambda i, v: (v[0] + x[i], i), (0, "
        "jnp.int8(0))))(jnp.int8(3))"
    ),
    (
        "jax.vmap(lambda v: lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] + 1), "
        "(v, 0)))(x)"
    ),
    "[lax.cond(p, lambda a, b: a + b, lambda a, b: a - b, x, 1) for p in (True, 0, 0.5, x[1] > 0)]",
    (
        "[lax.switch(i, [jnp.sin, jnp.cos, lambda v: x], operand=x) for i in (-1, 1, 9, "
        "np.uint8(200))]"
    ),
    (
        "lax.cond(True, lambda: 1.0, lambda: x[0]), jax.jit(lambda p: lax.cond(p, lambda: 1.0, "
        "lambda: 2.0))(False)"
    ),
    "jax.grad(lambda v: jax.vmap(lambda e: lax.cond(e > 0, jnp.sqrt, jnp.sin, e))(v).sum())(x)",
    "[lax.map(lambda r: {'y': r * x}, x, batch_size=n) for n in (None, 0, 1, 2, 5)]",
    """
from importlib import import_module
odeint = import_module(jax.__name__ + ".experimental.ode").odeint
def path(y0, t, k, m):
    slope = lambda y, t, k: {"p": y["v"] * m, "v": t - k * jnp.sin(y["p"])}
    return odeint(slope, y0, t, k, rtol=1e-7, atol=1e-7)
args = {"p": x, "v": x * x}, jnp.array([0.0, 0.4, 1.5]), x[2], x[0]
path(*args), jax.grad(lambda *args: (path(*args)["p"] ** 2).sum(), (0, 1, 2, 3))(*args)
""",
]


@pytest.mark.parametrize("source", AGREED, ids=range(len(AGREED)))
def test_results(oracle, source):
    oracle.compare(source, x=X)


BAD_RULE = "f = jax.custom_jvp(jnp.sin); f.defjvp(lambda p, t: %s); jax.jvp(jax.jit(f), (x,), (x,))"
BAD_BACKWARD = (
    "f = jax.custom_vjp(jnp.sin); f.defvjp(lambda v: (v, None), lambda _, c: %s); jax.vjp(f, "
    "x)[1](x)"
)

MISTAKES = {
    "jax.grad(jnp.sin)(x)": "scalar-output functions. Output had shape",
    "jax.grad(lambda v: (v, v))(1.0)": "scalar-output functions",
    "jax.grad(jnp.sin)(1)": "real- or complex-valued inputs",
    "jax.grad(lambda v: v * 1j)(1.0)": "real-valued outputs",
    "jax.grad(lambda v: 1)(1.0)": "real-valued outputs",
    "jax.grad(jnp.sin, holomorphic=True)(1.0)": "complex dtype",
    "jax.grad(jnp.sin, 1)(1.0)": "argnums=1",
    "jax.grad(jnp.sin, has_aux=True)(1.0)": "two-element tuple",
    "jax.jacfwd(jnp.sin)(1j)": "real-valued inputs",
    "jax.jvp(jnp.sin, x, x)": "tuples or lists",
    "jax.jvp(jnp.sin, (x,), (x, x))": "same tree structure",
    "jax.jvp(jnp.sin, (x,), (x[0],))": "do not match",
    "jax.jvp(jnp.sin, (1.0,), (1,))": "do not match",
    "jax.vjp(jnp.sin, x)[1](x[0])": "cotangent",
    "jax.vjp(jnp.sin, x)[1]([x])": "tree structure",
    "jax.vjp(lambda v: (v, v), x)[1](x, x)": "one argument",
    "jax.vmap(lambda a, b: a)(x, x[:2])": "axis 0 of a has size 3, axis 0 of b has size 2",
    "jax.vmap(jnp.sin)(1.0)": "rank should be at least 1",
    "jax.vmap(jnp.sin, None)(x)": "at least one non-None",
    "jax.vmap(jnp.sin, (0, 0))(x)": "tuple of entries",
    "jax.vmap(lambda p: p, ({'a': 0},))({'b': x})": "tree prefix",
    "jax.vmap(jnp.sin, out_axes=None)(x)": "out_axes is None",
    "jax.vmap(jnp.sin, '0')": "must be an int",
    "jax.custom_jvp(jnp.sin)(x)": "No JVP defined",
    BAD_RULE % "p[0]": "must produce a pair",
    BAD_RULE % "(p[0], [t[0]])": "equal container",
    BAD_RULE % "(p[0], t[0][:1])": "corresponding shapes",
    BAD_RULE % "(p[0][:1], t[0][:1])": "same container structure, shapes",
    BAD_BACKWARD % "c": "same container",
    BAD_BACKWARD % "(c[:1],)": "same type",
    BAD_BACKWARD % "(c,)" + "; jax.jvp(f, (x,), (x,))": "forward-mode",
    "lax.scan(lambda c, r: c, 0.0, x)": "must be a pair",
    "lax.scan(lambda c, r: ([c], r), 0.0, x)": "same pytree structure",
    "lax.scan(lambda c, r: ({'n': c['n'] + r}, r), {'n': jnp.int32(0)}, x)": (
        "carry['n'] went in as int32[] and came out as float32[]"
    ),
    "lax.scan(lambda c, r: (c, r), 0.0, (x, x[:2]))": "different leading axis sizes",
    "lax.scan(lambda c, r: (c, r), 0.0, x, 2)": "disagrees",
    "lax.scan(lambda c, r: (c, r), 0.0, 1.0)": "no leading axis",
    "lax.scan(lambda c, r: (c, r), 0.0)": "no values to scan over",
    "lax.while_loop(lambda v: v > 0, jnp.sin, x)": "boolean scalar",
    "lax.while_loop(lambda v: True, jnp.sum, x)": "equal types",
    "lax.fori_loop(jnp.int8(0), jnp.int32(2), lambda i, v: v, x)": "equal types",
    "jax.jit(lambda n: lax.fori_loop(0, n, lambda i, v: v, x, unroll=2))(3)": "statically known",
    "lax.cond(x > 0, jnp.sin, jnp.cos, x)": "must be a scalar",
    "lax.cond(True, jnp.sin, jnp.sum, x)": "float32[] from false_fun and float32[3] from true_fun",
    "lax.cond(True, jnp.sin, lambda v: [v], x)": "same pytree structure",
    "lax.cond(True, x, x)": "callable",
    "lax.switch(0.5, [jnp.sin, jnp.cos], x)": "integer",
    "lax.switch(0, [], x)": "Empty",
}


@pytest.mark.parametrize("source", MISTAKES, ids=range(len(MISTAKES)))
def test_mistakes(oracle, source):
    ours, theirs = outcome(source, {"x": X}), oracle.outcome(source, x=X)
    assert type(ours) is Raised and type(theirs) is Raised
    assert ours.classes[0] in theirs.classes, f"{ours} is not {theirs}"
    assert MISTAKES[source] in ours.message and "<source>:" in ours.message
