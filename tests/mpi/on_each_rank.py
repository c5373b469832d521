"""Checks that every process of a job runs. The argument is the number of devices in each."""

import os
import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import NamedSharding, P, lax
from jax.experimental import multihost_utils
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal

from spile import _native
from spile._impl.ops.parallel.processes import link

LOCAL = int(sys.argv[1])
jax.config.update("jax_num_cpu_devices", LOCAL)
jax.config.update("jax_enable_checks", True)
early, threads_alone = jnp.arange(3.0), _native.thread_count()
jax.distributed.initialize()
RANK, RANKS, COUNT = jax.process_index(), jax.process_count(), jax.device_count()
OWN = slice(RANK * LOCAL, (RANK + 1) * LOCAL)
MESH = jax.make_mesh((COUNT,), ("i",))
ROWS = NamedSharding(MESH, P("i"))
X = np.random.default_rng(0).normal(size=(COUNT, COUNT, 3)).astype(np.float32)
whole = multihost_utils.process_allgather


class counting_operations:
    """Those that start from Python: launches and gathers."""

    def __enter__(self):
        self.purposes, team = [], link.current.team
        link.current.team = lambda ranks, purpose: (
            self.purposes.append(purpose) or team(ranks, purpose)
        )
        return self.purposes

    def __exit__(self, *exception):
        del link.current.team


def check_devices_and_cores():
    prefix = "PMI" if "PMI_RANK" in os.environ else "OMPI_COMM_WORLD"
    assert (RANK, RANKS) == (int(os.environ[f"{prefix}_RANK"]), int(os.environ[f"{prefix}_SIZE"]))
    assert [(d.id, d.process_index) for d in jax.devices()] == [
        (k, k // LOCAL) for k in range(RANKS * LOCAL)
    ]
    assert jax.local_devices() == jax.devices()[OWN] == MESH.local_devices
    assert jax.local_device_count() == len(jax.local_devices(RANKS - 1)) == LOCAL
    assert early.device is (early + 1).device is jax.local_devices()[0]
    assert pickle.loads(pickle.dumps(jax.devices())) == jax.devices()
    on_this_host = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED).size
    assert _native.thread_count() == max(threads_alone // on_this_host, 1)


def check_every_collective_against_vmap():
    turn = [(k, (k + 1) % COUNT) for k in range(COUNT)]

    def member(x):
        large = jnp.resize(x, 70_001)  # Summed in parts.
        return [
            *[f(x, "i") for f in (lax.psum, lax.pmean, lax.pmax, lax.pmin, lax.all_gather)],
            lax.psum_scatter(x, "i"),
            lax.all_to_all(x, "i", 0, 0),
            lax.ppermute(x, "i", turn),
            lax.ppermute(x, "i", [(0, COUNT - 1)]),
            lax.axis_index("i") + 100 * lax.axis_size("i"),
            lax.psum(large, "i"),
            lax.all_gather(large, "i")[:, -1],
            lax.psum(x[:0], "i"),
        ]

    results, expected = jax.pmap(member, "i")(X[OWN]), jax.vmap(member, axis_name="i")(X)
    for got, want in zip(results, expected, strict=True):
        assert_allclose(got, want[OWN], atol=1e-5)
    multihost_utils.assert_equal([results[0], results[-3]])  # Bit for bit.


def check_a_loop_of_collectives_is_one_operation():
    def member(x):
        return lax.fori_loop(0, 100, lambda _, v: lax.pmax(v, "i") + 1, x)

    with counting_operations() as purposes:
        result = jax.jit(jax.pmap(member, "i"))(np.arange(COUNT)[OWN])
    assert len(purposes) == 1 and result.tolist() == [COUNT + 99] * LOCAL


def check_pmap_gradients_and_a_pmap_on_one_process():
    def loss(x):
        return (lax.psum(x, "i") ** 2).sum() * x[0, 0]

    expected = jax.grad(lambda x: jax.vmap(loss, axis_name="i")(x).sum())(X)
    got = jax.grad(lambda x: jax.pmap(loss, "i", axis_size=COUNT)(x).sum())(X[OWN])
    assert_allclose(got, expected[OWN], rtol=1e-4, atol=1e-4)
    if RANK == 0:
        assert_array_equal(jax.pmap(jnp.negative)(X[OWN]), -X[OWN])
        count = jax.pmap(lambda x: lax.psum(x, "i"), "i", devices=jax.local_devices())
        assert count(np.ones(LOCAL)).tolist() == [LOCAL] * LOCAL


def check_a_divided_array_stays_divided():
    with counting_operations() as purposes:
        x = jax.make_array_from_process_local_data(ROWS, X[OWN])
        centre = jax.shard_map(
            lambda x: x - lax.pmean(x, "i"), mesh=MESH, in_specs=P("i"), out_specs=P("i")
        )
        y = jax.jit(lambda x: centre(2 * centre(x)) + np.ones_like(X), in_shardings=ROWS)(x) - x
    assert len(purposes) == 2 and not any("gather" in purpose for purpose in purposes)
    assert isinstance(y, jax.Array) and (y.shape, y.sharding) == (X.shape, ROWS)
    assert not y.is_fully_addressable and not ROWS.is_fully_addressable
    expected = 2 * (X - X.mean(0)) + 1 - X
    assert [shard.device for shard in y.addressable_shards] == jax.local_devices()
    for shard in y.addressable_shards:
        assert_allclose(shard.data, expected[shard.index], atol=1e-5)
    assert sum(shard.data is None for shard in y.global_shards) == COUNT - LOCAL
    assert_allclose(whole(y), expected, atol=1e-5)
    for read in (np.asarray, jax.device_get, pickle.dumps, lambda y: y.tolist()):
        with pytest.raises(RuntimeError, match=r"(?s)non-addressable.*process_allgather"):
            read(y)


def check_any_other_operation_gathers():
    x = jax.make_array_from_callback(X.shape, ROWS, X.__getitem__)
    assert_allclose(x.sum(0), X.sum(0), atol=1e-5)
    assert_allclose(lax.scan(lambda c, x: (c + x, None), X[0] * 0, x)[0], X.sum(0), atol=1e-5)
    square = jax.jit(lambda w, x: ((x @ w) ** 2).mean(), donate_argnums=1)
    assert_allclose(jax.grad(square)(X[0, 0], x), jax.grad(square)(X[0, 0], X), atol=1e-5)
    assert_array_equal(jax.device_put(x, NamedSharding(MESH, P())), X)
    assert_allclose(square.lower(X[0, 0], x).compile()(X[0, 0], x), square(X[0, 0], X), rtol=1e-5)
    assert x.is_deleted()


def check_shard_map_gradients_on_a_grid():
    def f(a, b):
        return lax.psum(jnp.tanh(a) @ b, "columns")

    devices = np.reshape(jax.devices(), (2, -1) if COUNT % 2 == 0 else (1, -1))
    a, b = X[..., 0], X[:, 0]
    expected = jax.value_and_grad(lambda a, b: ((jnp.tanh(a) @ b) ** 2).sum(), (0, 1))(a, b)
    for grid, check, wrap in [(devices, True, jax.jit), (devices.T, False, lambda f: f)]:
        mesh, specs = (
            jax.sharding.Mesh(grid, ("rows", "columns")),
            (P("rows", "columns"), P("columns")),
        )
        product = jax.shard_map(f, mesh=mesh, in_specs=specs, out_specs=P("rows"), check_vma=check)
        divided = jax.make_array_from_process_local_data(NamedSharding(mesh, specs[0]), a, a.shape)
        got = wrap(jax.value_and_grad(lambda a, b, f=product: (f(a, b) ** 2).sum(), (0, 1)))(
            divided, b
        )
        for x, want in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
            assert_allclose(whole(x), want, rtol=1e-4, atol=1e-4)
        some = jax.shard_map(
            lambda x: x * lax.psum(x, "rows"),
            mesh=mesh,
            in_specs=P("rows"),
            out_specs=P("rows"),
            axis_names={"rows"},
        )
        blocks = b.reshape(len(grid), -1, 3)
        assert_allclose(whole(some(b)), (blocks * blocks.sum(0)).reshape(b.shape), atol=1e-5)


def check_shard_map_in_a_loop_with_keys_and_callbacks():
    seen = []

    @jax.shard_map(mesh=MESH, in_specs=P("i"), out_specs=P("i"))
    def turn(keys):
        jax.debug.callback(seen.append, lax.axis_index("i"))
        return lax.ppermute(keys, "i", [(k, (k + 1) % COUNT) for k in range(COUNT)])

    keys = jax.random.split(jax.random.key(0), COUNT)
    got = jax.jit(lambda x: lax.fori_loop(0, 3, lambda _, x: turn(x), turn(x)))(keys)
    assert_array_equal(jax.random.key_data(got), np.roll(jax.random.key_data(keys), 4, 0))
    assert sorted(map(int, seen)) == sorted(4 * list(range(COUNT)[OWN]))


def check_multihost_utils():
    multihost_utils.sync_global_devices("here")
    assert whole(RANK).tolist() == list(range(RANKS))
    assert_array_equal(whole({"x": X[OWN]}, tiled=True)["x"], X)
    tree = {"a": np.full(3, RANK), "b": RANK > 0}
    assert multihost_utils.broadcast_one_to_all(tree)["a"].tolist() == [0] * 3
    assert multihost_utils.broadcast_one_to_all(tree, RANK == 1)["b"]
    x = multihost_utils.host_local_array_to_global_array([X[OWN], X], MESH, [P("i"), P()])
    assert_array_equal(whole(x), [X, X])
    back = multihost_utils.global_array_to_host_local_array(x, MESH, [P(None, "i"), P("i")])
    assert_array_equal(back[0], X[:, OWN])
    assert_array_equal(back[1], X[OWN])
    with pytest.raises(AssertionError, match=r"Oh\. The value\['a'\] of process 1"):
        multihost_utils.assert_equal(tree, "Oh.")
    with pytest.raises(ValueError, match="one source"):
        multihost_utils.broadcast_one_to_all(1, is_source=True)


def check_what_cannot_cross_is_explained():
    remote = jax.local_devices((RANK + 1) % RANKS)[0]
    with pytest.raises(ValueError, match="other processes"):
        jax.device_put(1.0, remote)
    with pytest.raises(ValueError, match="another process"):
        jax.default_device(remote)
    with pytest.raises(ValueError, match="available in a process"):
        jax.pmap(jnp.sin)(X)
    with pytest.raises(ValueError, match="local data has the shape"):
        jax.make_array_from_process_local_data(ROWS, X[OWN], (4 * COUNT, COUNT, 3))
    with pytest.raises(TypeError, match="Only arrays"):
        whole(object())
    with pytest.raises(RuntimeError, match=r"before jax\.distributed\.initialize"):
        jax.config.update("jax_num_cpu_devices", 7)
    with pytest.raises(RuntimeError, match="only be called once"):
        jax.distributed.initialize()
    if (child := os.fork()) == 0:
        with pytest.raises(RuntimeError, match="forked child"):
            multihost_utils.sync_global_devices("child")
        os._exit(int(early.sum()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


def check_leaving():
    jax.distributed.shutdown()
    assert not jax.distributed.is_initialized() and jax.process_count() == 1
    assert jax.pmap(lambda x: lax.psum(x, "i"), "i")(np.ones(LOCAL))[0] == LOCAL


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
sys.stdout.write("passed\n")
