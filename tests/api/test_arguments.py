"""The less common arguments and operands that JAX takes do here what they do there."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import P, lax
from spile.custom_batching import custom_vmap, sequential_vmap
from spile.sharding import Mesh

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
PRELUDE = """
for name in ("custom_batching", "experimental"):
    __import__(f"{jax.__name__}.{name}")
home = jax.sharding.SingleDeviceSharding(jax.devices()[0])
keys, words = jax.random.split(jax.random.key(1)), jax.random.key_data
z = jnp.array([1 + 7j, 200 + 1j, -300 + 20j, 1 + 8j])
sine = jax.custom_batching.custom_vmap(jnp.sin)
sine.def_vmap(lambda size, batched, x: (jnp.cos(x) + size * batched[0], batched[0]))
"""


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize(
    "source",
    [
        "jax.pure_callback(np.sort, x, -x, sharding=home)",
        "jax.experimental.io_callback(np.sort, x, -x, sharding=home, ordered=True)",
        "lax.fori_loop(np.int8(0), 300, lambda i, total: total + i.astype(int), 0)",
        "jax.device_put(x, src=jax.devices()[0])",
        "jax.vmap(jnp.sin, out_axes=None, sum_match=True)(x)",
        "jax.grad(jnp.sum, 0, False, False, False, ())(x)",
        "lax.select(x.astype(int) - 2, x, -x), lax.select(jnp.uint8(1), 3.0, 4.0)",
        "jnp.logaddexp2(z, z + 1 - 2j), jnp.logaddexp2(1j, 2j)",
        "jnp.arctan2(z, z[::-1]), lax.cummax(z), lax.cummin(z, reverse=True)",
        "jnp.fmax(z, z[::-1]), jnp.fmin(z, jnp.nan), jax.scipy.special.erfcx(x + 1j)",
        "lax.reduce_window(-x.astype(int), -np.inf, lax.max, (1, 2), (1, 1), 'SAME')",
        "lax.reduce(x.astype('bfloat16'), np.float32(0), lax.add, (0,))",
        "m = jnp.array([[4, 1], [1, 3]]); lax.linalg.cholesky(m), lax.linalg.eigh(m)[1]",
        "x[np.zeros(0, bool)], x[:, np.zeros(0, bool)], x.at[np.zeros((0, 3), bool)].set(1)",
        "[words(a) for a in (jnp.ones_like(keys), jnp.full_like(keys, 3), jnp.zeros_like(keys))]",
        "words(jnp.take(keys, jnp.array([0, 5]), fill_value=7))",
        "jnp.isin(keys, jnp.tile(keys[:1], 40))",
        "jnp.piecewise(x[0], jnp.array([False, True, False]), [1.0, jnp.sin, 3.0])",
        "lax.igamma(a=x, x=x + 1), lax.zeta(x + 1, q=x), lax.nextafter(x2=x, x1=-x)",
        "lax.polygamma(m=2.0, x=x), x.at[0].apply(func=jnp.sin), jnp.empty_like(prototype=x).shape",
        "jax.jacfwd(sine)(x), jax.vmap(lambda t: jax.jvp(sine, (x[0],), (t,)), 0, (None, 0))(x)",
        "f = jax.custom_vjp(jax.custom_batching.custom_vmap(jnp.sin))\n"
        "f.def_vmap(lambda size, batched, x: (jnp.cos(x), True))\n"
        "f.defvjp(lambda x: (f(x), None), lambda _, g: (3 * g,))\n"
        "jax.vmap(jax.value_and_grad(f))(x[0])",
        "f = lambda x: x; f.tag = 3\n"
        "[x * make(f).tag for make in (jax.jit, jax.grad, jax.vmap, jax.custom_vjp)]",
    ],
)
def test_as_in_jax(oracle, source, jit):
    oracle.compare(PRELUDE + source, jit=jit, tolerance=3, x=X)


def test_a_description_like_a_value(oracle):
    oracle.compare("[str(jax.ShapeDtypeStruct.like(a)) for a in (x, 1.0, np.ones(2))]", x=X)


def test_stages_say_which_arguments_are_donated(oracle):
    lowered = "lowered = jax.jit(jnp.add, donate_argnums=1).lower(x, x)\n"
    oracle.compare(
        lowered + "lowered.donate_argnums, [a.donated for a in lowered.args_info[0]]", x=X
    )


def test_the_names_of_the_first_release_still_work():
    assert lax.igamma(x=2.0, y=3.0) == lax.igamma(2.0, y=3.0) == lax.igamma(2.0, 3.0)
    assert lax.nextafter(y=0.0, x=1.0) < 1 and jax.core.max_dim(a=1, b=2) == 2
    assert jnp.empty_like(a=X).shape == X.shape and jnp.ones(2).at[0].apply(values=jnp.log)[0] == 0
    assert jax.make_jaxpr(jnp.sin, (), True)(X)[1].shape == X.shape
    for keyword in ("value", "new_val"):
        with jax.enable_x64(**{keyword: True}):
            assert jnp.ones(1).dtype == np.float64


def test_checkpoint_takes_static_arguments_by_name():
    power = jax.checkpoint(lambda x, word: x ** len(word), static_argnames="word")
    assert jax.grad(power)(2.0, word="abc") == jax.grad(power)(2.0, "abc") == 12


def test_make_jaxpr_binds_the_axes_that_it_is_given():
    total = jax.make_jaxpr(lambda x: lax.psum(x, "i"), axis_env=[("i", 3)])(1.0)
    replayed = jax.vmap(lambda x: jax.core.eval_jaxpr(total.jaxpr, [], x)[0], axis_name="i")
    np.testing.assert_array_equal(replayed(X[0]), [6, 6, 6])


def test_all_gather_to_invarying(devices):
    def whole(x, to="invarying"):
        gather = lambda block: lax.all_gather(block, "i", tiled=True, to=to)
        return jax.shard_map(gather, mesh=Mesh(devices, "i"), in_specs=P("i"), out_specs=P())(x)

    x = jnp.array([-0.0, np.inf, 2, 3])
    assert np.asarray(whole(x)).tobytes() == np.asarray(x).tobytes()
    np.testing.assert_array_equal(whole(x > 2), x > 2)
    assert (whole(keys := jax.random.split(jax.random.key(0), 4)) == keys).all()
    np.testing.assert_array_equal(jax.grad(lambda x: whole(x)[2] * 5)(x), [0, 0, 5, 0])
    with pytest.raises(ValueError, match="may vary"):
        whole(x, "varying")


def test_debug_functions_take_their_options_in_a_call_of_their_own(capsys):
    @jax.jit
    def show(x):
        jax.debug.print(ordered=True)("{} {ordered}", x, ordered=x + 1)
        jax.debug.callback(ordered=True)(print, x)

    show(1)
    assert capsys.readouterr().out == "1 2\n1\n"
    with pytest.raises(TypeError, match="no callback or format"):
        jax.debug.print(x=1)


def test_each_print_keeps_the_options_of_where_it_was_traced(capsys):
    @jax.jit
    def show(x):
        for options in ({"precision": 1}, {"formatter": {"float": "<{:.0f}>".format}}):
            with np.printoptions(**options):
                jax.debug.print("{}", x)

    show(np.float32([0.123]))
    with np.printoptions(sign="+"):
        show(np.float32([0.789]))
    assert capsys.readouterr().out.split() == ["[0.1]", "[<0>]", "[0.8]", "[<1>]"]


def test_a_while_loop_without_jit_gives_its_body_arrays():
    def in_place(x):
        x += 1
        return x

    start = np.zeros(2, np.float32)
    with jax.disable_jit():
        assert lax.while_loop(lambda x: x[0] < 3, in_place, start)[1] == 3
        assert lax.while_loop(lambda x: x[0] < 3, lambda x: x.at[0].add(1), start)[0] == 3
    assert not start.any()


@pytest.mark.parametrize(
    "rule",
    [
        lambda f, batched, x: (jax.vmap(jnp.sin)(x), True),
        lambda f, batched, x: (f(x), batched[0]),
        lambda f, batched, x: (jax.jit(f)(x), batched[0]),
    ],
    ids=["needs a mapped argument", "calls the function", "calls it under jit"],
)
def test_jacfwd_with_a_rule_that_cannot_serve_an_unmapped_call(rule):
    f = custom_vmap(jnp.sin)
    f.def_vmap(lambda size, batched, x: rule(f, batched, x))
    for function in (f, sequential_vmap(jnp.sin)):
        np.testing.assert_allclose(jax.jacfwd(function)(1.0), np.cos(1), rtol=1e-6)
