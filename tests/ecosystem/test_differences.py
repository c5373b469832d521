"""Kinds of behaviour that libraries were found to rely on. None of these needs a library."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import _src, lax
from spile.experimental import mesh_utils
from spile.experimental.layout import Format, Layout
from tests.oracle import run


@pytest.mark.parametrize(
    "error, text, statement",
    [
        (AttributeError, "nor JAX 0.10.2 has jax.scipy.stats.t.no", "jax.scipy.stats.t.no"),
        (AttributeError, "nor JAX 0.10.2 has jax._src.core.no", "jax._src.core.no"),
        (ImportError, "nor JAX 0.10.2 has jax.tree_util.no", "from spile.tree_util import no"),
        (ModuleNotFoundError, "experimental.no", "import spile.experimental.no"),
        (AttributeError, "spile lacks Lowered.compiler_ir", "jax.jit(abs).lower(1).compiler_ir()"),
    ],
)
def test_a_missing_name_is_explained(error, text, statement):
    with pytest.raises(error, match=text):
        exec(statement)


def test_a_dtype_that_a_library_defines_is_refused():
    class Accumulator(_src.dtypes.ExtendedDType):
        name, type = "accumulator", _src.dtypes.extended

    with pytest.raises(NotImplementedError, match=r"spile lacks dtypes .* Accumulator"):
        lax.convert_element_type(jnp.ones(2), Accumulator())


def test_compilations_can_be_forbidden(monkeypatch):
    def forbid(backend, *_):
        raise PermissionError(backend.platform)

    monkeypatch.setattr(_src.compiler, "backend_compile_and_load", forbid)
    with pytest.raises(PermissionError, match="cpu"):
        jax.jit(lambda x: x + 1)(1)


def test_a_format_serves_as_a_sharding():
    x = jnp.ones((2, 3))
    assert x.format == Format(Layout((0, 1), ()), x.sharding)
    assert jax.device_put(x, x.format).committed
    assert jax.ShapeDtypeStruct((2, 3), x.dtype, sharding=x.format).sharding == x.sharding


def test_specs_and_meshes():
    mesh = jax.sharding.Mesh(mesh_utils.create_device_mesh((1, 1), jax.devices()[:1]), ("a", "b"))
    spec = jax.P("a") + jax.P(jax.P.UNCONSTRAINED)
    assert jax.sharding.AxisType.Explicit not in mesh.axis_types
    assert tuple(spec) == ("a", jax.P.UNCONSTRAINED) and mesh.abstract_mesh.are_all_axes_auto
    with jax.set_mesh(mesh):
        assert jax.jit(lambda x: lax.with_sharding_constraint(x, spec))(np.eye(2)).trace() == 2
        assert jax.reshard(np.eye(2), jax.P("b")).sharding.spec == jax.P("b")
        doubled = jax.sharding.auto_axes(out_sharding=jax.P("a"))(lambda x: 2 * x)(jnp.ones(2))
    assert doubled.sharding == jax.NamedSharding(mesh, jax.P("a"))
    with pytest.raises(ValueError, match="product of mesh_shape"):
        mesh_utils.create_device_mesh((1025,))


def test_a_wrong_prefix_is_reported_by_its_path():
    with pytest.raises(ValueError, match=r"in_axes\[0\]\['b'\] is"):
        jax.vmap(lambda x: x, ({"a": 0, "b": [0]},))({"a": np.ones(2), "b": np.ones(2)})


def test_constant_initializers_have_their_own_names():
    assert jax.nn.initializers.zeros.__name__ == "zeros"


def test_the_older_random_streams(oracle):
    source = """
with jax.threefry_partitionable(False):
    key, draw = jax.random.PRNGKey(7), jax.random.bits
    drawn = [draw(key, (n, 1), f"u{size}") for n in (0, 1, 6, 7) for size in (1, 2, 4, 8)]
    drawn += [jax.random.split(key, (3, 2)), jax.random.normal(key, (3,))]
drawn
"""
    oracle.compare(source, x64=True, jit=True)
    oracle.compare(source.replace("(0, 1, 6, 7)", "(5,)"), x64=True)


def test_options_that_programs_set_as_they_start():
    with jax.enable_custom_prng():
        assert jax.random.PRNGKey(1) == jax.random.key(1)
    with jax.default_prng_impl("rbg"), pytest.raises(ValueError, match="'rbg'"):
        jax.random.key(1)
    before = jax.config.jax_platforms
    jax.config.update("jax_platforms", "cpu")
    assert jax.config.jax_platforms == jax.default_backend()
    jax.config.update("jax_platforms", before)


@pytest.mark.parametrize(
    "around",
    [
        "f",
        "jax.jit(f)",
        "jax.checkpoint(f)",
        "lambda x: lax.cond(x > 0, f, f, x)",
        "lambda x: jax.vmap(f)(x[None])[0]",
    ],
)
def test_a_backward_rule_runs_though_its_cotangents_are_zero(oracle, around):
    """Libraries pass state back to the caller as a gradient. A whole call is skipped, though."""
    source = f"""
f, cut = jax.custom_vjp(lambda x: x), jax.custom_vjp(lambda x: x)
f.defvjp(lambda x: (x, x), lambda saved, cotangent: (saved + cotangent,))
cut.defvjp(lambda x: (x, None), lambda *_: (None,))
g = {around}
jax.grad(lambda x: cut(g(x)))(x), jax.grad(lambda x: (g(x), x)[1])(x)
"""
    oracle.compare(source, x=np.array(3, np.float32))


def test_weak_types_of_branches_and_gradients(oracle):
    """A change of weak type between the steps of a sampler compiles it again."""
    oracle.compare("""
both = jnp.array(1.0), jnp.float32(1)
pairs = [(x, y) for x in both for y in both]
[(lax.cond(True, lambda: x, lambda: y), jax.grad(lambda v: v * y)(x)) for x, y in pairs]
""")


def test_a_reshaped_numpy_array_stays_known_while_tracing(oracle):
    oracle.compare("""
def checked(x):
    rows = jnp.reshape(np.arange(6) > 1, (3, -1), "F")
    return x * np.flatnonzero(rows.all(-1))
jax.jit(checked)(2), isinstance(jnp.reshape(np.ones(2), (2, 1)), np.ndarray)
""")


def test_one_uniform_number_takes_the_shape_of_its_bounds(oracle):
    oracle.compare("jax.random.uniform(jax.random.key(0), (), float, jnp.ones(1), jnp.full(1, 3))")


def test_what_libraries_read_from_a_type(oracle):
    oracle.compare("""
t, mesh = jax.typeof(jnp.ones(2)), jax.sharding.Mesh(jax.devices()[:1], "a")
kept = dict(memory_space=t.memory_space, manual_axis_type=t.manual_axis_type, sharding=t.sharding)
[
    jax.core.ShapedArray(t.shape, t.dtype, **kept) == t == t.to_ct_aval(),
    t.memory_space is jax.memory.Space.Device, t.update_weak_type(True).weak_type,
    len(t.mat.varying | t.sharding.spec.reduced | jax.P().update(unreduced=set()).unreduced),
    mesh.update(axis_names=("b",)).shape["b"], jnp.ones(1).sharding.has_addressable_devices,
]
""")


@pytest.mark.parametrize(
    "call",
    [
        "jax.jit(f)(x, like)",
        "jax.jit(lambda x: jax.checkpoint(f)(x, like))(x)",
        "jax.jit(lambda x: lax.cond(x > 0, f, f, x, like))(x)",
        "jax.grad(lambda x: jax.jit(f)(x, like))(x)",
    ],
)
def test_a_description_serves_as_an_operand_that_is_never_read(oracle, call):
    source = "like, x = jax.ShapeDtypeStruct((3,), 'f4'), jnp.ones(())\n"
    oracle.compare(f"{source}f = lambda x, like: x * like.size\n{call}")
    with pytest.raises(TypeError, match="ShapeDtypeStruct"):
        run(f"{source}f = lambda x, like: x * like.sum()\n{call}", {})


def test_typed_keys_pass_through_device_get():
    key, number = jax.device_get((jax.random.key(1), jnp.ones(1)))
    assert key == jax.random.key(1) and type(number) is np.ndarray


def test_a_jitted_function_has_a_signature_and_a_cost():
    product = jax.jit(lambda x, y=1: x @ x)
    assert inspect.getfullargspec(product).args == ["x", "y"]
    assert product.lower(np.eye(64)).cost_analysis()["flops"] >= 64**3


def test_zeros_like_lies_where_its_argument_does():
    x = jax.device_put(np.ones(2), jax.NamedSharding(jax.make_mesh((1,), ("a",)), jax.P("a")))
    assert jnp.zeros_like(x).sharding == x.sharding


def test_einsum_tells_a_product_of_the_callers_which_dtype_to_give():
    def narrow(x, y, *args, **kwargs):
        return lax.dot_general(x.astype("bfloat16"), y.astype("bfloat16"), *args, **kwargs)

    assert jnp.einsum("i,i", jnp.ones(257), jnp.ones(257), _dot_general=narrow) == 257


def test_an_interpreter_finds_the_function_of_a_custom_derivative():
    [eqn] = jax.make_jaxpr(jax.nn.relu)(1.0).eqns
    params = eqn.primitive.get_bind_params(eqn.params)
    assert params["subfuns"][0].call_wrapped(-1.0) == [0]
    assert jax.grad(lambda x: eqn.primitive.bind(x, **params)[0])(0.0) == 0


def test_arrays_that_jax_pickled_load_under_the_alias(oracle):
    arrays = "[jnp.array(1.5), jnp.arange(6).reshape(2, 3).T, jnp.ones(2, 'bfloat16')]"
    saved = oracle.run(f"__import__('pickle').dumps({arrays})")
    program = f"""
import pickle, sys, jax.numpy as jnp
for got, want in zip(pickle.load(sys.stdin.buffer), {arrays}, strict=True):
    assert got.aval == want.aval and (got == want).all()
"""
    subprocess.run([sys.executable, "-m", "spile", "run", "-c", program], input=saved, check=True)


@pytest.mark.parametrize(
    "source",
    [
        "lax.cond(i > 0, lambda v: (v, i + 1), lambda v: (v, i), x)",
        "lax.switch(i, [lambda: (x, 0), lambda: (x, 1), lambda: (x, 5)])",
        "lax.while_loop(lambda c: c[1] < i, lambda c: (c[0], c[1] + c[0][0]), (x, 0.0))",
        "lax.fori_loop(0, i, lambda _, c: (c[0], c[1] + 1), (x, 0))",
    ],
)
def test_state_that_is_only_passed_on_stays_unmapped(oracle, source):
    mapped = f"jax.vmap(lambda i: {source}, out_axes=(None, 0))(jnp.arange(3))"
    oracle.compare(mapped, x=np.array([1, 2], np.float32), jit=True)


def test_the_operands_of_cond_may_be_callable():
    model = jax.tree_util.Partial(jnp.add, 1)
    assert lax.cond(True, lambda f, g: f(g(1)), lambda f, g: f(0), model, model) == 3


def test_cotangents_in_looser_forms(oracle):
    oracle.compare("""
f = jax.custom_vjp(lambda box: 2 * box["x"][0])
f.defvjp(lambda box: (f(box), None), lambda _, cotangent: ({"x": 3 * cotangent},))
jax.grad(f)({"x": [jnp.ones(())]}), jax.vjp(lambda x: (2 * x, 1), 1.0)[1]((1.0, jnp.array(7)))
""")


def test_what_a_checkpointing_library_reads():
    x, state = jnp.ones(2), _src.distributed.global_state
    assert (state.client, state.process_id) == (None, 0)
    assert x.sharding._addressable_device_assignment == x.sharding._device_assignment == (x.device,)
    assert jax.make_array_from_single_device_arrays((2,), x.sharding, [x], dtype=x.dtype)[0] == 1
    with pytest.raises(ValueError, match="dtypes"):
        jax.make_array_from_single_device_arrays((2,), x.sharding, [x], dtype=np.int8)
