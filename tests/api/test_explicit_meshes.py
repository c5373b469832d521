"""Programs that were written for meshes with explicit axes, against JAX on four devices."""
# ruff: noqa: E501

import numpy as np
import pytest

import spile as jax
from spile._impl.base import config
from tests.oracle import Oracle

PROGRAMS = """
jnp.einsum("ij,jk->ik", x, jax.reshard(x, P("y", None)), out_sharding=P("x", None))
jax.jit(jax.grad(lambda x: jnp.dot(x, jax.reshard(x, P("y")), out_sharding=P()).sum()))(x)
jax.reshard(jnp.matmul(x, jax.reshard(x, P("y")), out_sharding=P("x", unreduced={"y"})), P())
jnp.zeros((4, 2), out_sharding=P("x")).sharding.spec[0], tuple(jax.typeof(x).sharding.spec)
jax.random.normal(jax.random.key(0), (4,), out_sharding=P("y")).addressable_shards[1].data
x.at[jnp.array([1, 0])].get(out_sharding=P()), jnp.reshape(x, 16, out_sharding=P("x"))
jax.sharding.auto_axes(lambda x: (x @ x, seen.append(types()))[0], out_sharding=P("x"))(x), seen
jax.sharding.auto_axes(jax.sharding.explicit_axes(lambda x: (x, seen.append(types()))[0], axes="x", in_sharding=P("x")), out_sharding=P())(x), seen
jax.shard_map(lambda x: (lax.psum(x, "y"), seen.append(types()))[0], in_specs=P("x", "y"), out_specs=P("x"))(x), seen[:1]
jax.smap(lambda x: x - x.sum(), in_axes=0, out_axes=0, axis_name="x")(jax.reshard(x, P("x")))
mesh.explicit_axes, mesh.abstract_mesh.update_axis_types({"x": jax.sharding.AxisType.Auto}).auto_axes"""


@pytest.fixture(scope="module")
def oracle(pytestconfig):
    """One of its own, since JAX cannot change its number of devices."""
    cache = getattr(pytestconfig, "cache", None)
    with Oracle(cache and cache.mkdir("oracle")) as oracle:
        yield oracle


@pytest.mark.parametrize("program", PROGRAMS.strip().splitlines())
def test_as_in_jax(oracle, devices, program):
    oracle.compare(
        "jax.config.jax_num_cpu_devices == 4 or jax.config.update('jax_num_cpu_devices', 4)\n"
        "P, seen, mesh = jax.P, [], jax.make_mesh((2, 2), ('x', 'y'))\n"
        "types = lambda: repr(jax.sharding.get_abstract_mesh().axis_types)\n"
        "with jax.set_mesh(mesh):\n"
        "    x = jax.device_put(np.arange(16, dtype='f4').reshape(4, 4), P('x', 'y'))\n"
        f"    results = {program}\n"
        "results"
    )


def test_an_abstract_mesh_needs_no_devices():
    mesh = jax.sharding.AbstractMesh((512,), ("x",), (jax.sharding.AxisType.Explicit,))
    with jax.sharding.use_abstract_mesh(mesh):
        assert jax.sharding.get_abstract_mesh().explicit_axes == ("x",)
        made = jax.eval_shape(lambda: jax.numpy.ones(1024, out_sharding=jax.P("x")))
    assert made.shape == (1024,) and jax.sharding.get_abstract_mesh().empty


@config.options["num_cpu_devices"](2)
def test_what_would_give_other_numbers_is_refused():
    with jax.set_mesh(jax.make_mesh((2,), ("x",))):
        with pytest.raises(TypeError, match="cannot infer in_specs"):
            jax.shard_map(abs, out_specs=jax.P())
        with pytest.raises(NotImplementedError, match="unreduced"):
            jax.shard_map(abs, in_specs=jax.P(unreduced={"x"}), out_specs=jax.P())(np.ones(2))
