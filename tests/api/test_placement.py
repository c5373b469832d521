"""Devices, shardings, memory kinds and transfer guards."""

import gc
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import P, lax
from spile.ad_checkpoint import Offloadable
from spile.sharding import NamedSharding, SingleDeviceSharding

pytestmark = pytest.mark.usefixtures("devices")

double = jax.jit(lambda x: x * 2)
COMPUTATIONS = [
    lambda x: x + x,
    jnp.sin,
    jnp.array,
    lambda x: x[1],
    double,
    double,
    lambda x: lax.map(jnp.sin, x),
]


def where(x):
    return x.device.id, x.committed


@pytest.fixture
def rows():
    return NamedSharding(jax.make_mesh((2, 2), ("i", "j")), P("i"))


def test_the_device_count_comes_from_xla_flags_even_after_import():
    program = (
        "import os, spile; os.environ['XLA_FLAGS'] = '--a "
        "--xla_force_host_platform_device_count=3';"
        "print([d.id for d in spile.local_devices()], spile.device_count(), *spile.devices('cpu'))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True)
        == "[0, 1, 2] 3 cpu:0 cpu:1 cpu:2\n"
    )


def test_the_default_device_places_what_is_uncommitted(devices):
    outside = jnp.ones(2)
    with jax.default_device(devices[1]):
        made = [jnp.ones(2), jnp.array([1, 2]), jnp.arange(2), jax.device_put(np.ones(2))]
        made += [jax.random.split(jax.random.key(0)), *(f(outside) for f in COMPUTATIONS)]
        with jax.default_device("cpu"):
            assert where(double(outside)) == (0, False)
        assert jax.config.jax_default_device is devices[1]
        thread = threading.Thread(target=lambda: made.append(jnp.ones(2)))
        thread.start(), thread.join()
    assert where(made.pop()) == (0, False)
    assert {where(x) for x in made} == {(1, False)}
    assert {where(f(made[0])) for f in COMPUTATIONS} == {(0, False)}
    with pytest.raises(ValueError, match="must be passed either a Device object"):
        jax.default_device(1)


def test_a_committed_argument_outranks_the_default(devices):
    x = jax.device_put(np.ones(2), devices[2])
    with jax.default_device(devices[1]):
        assert {where(f(x)) for f in COMPUTATIONS} == {(2, True)}
    compiled = double.lower(x).compile()
    results = [jnp.ones(2) * x, jax.device_put(x), compiled(x), jax.jit(lambda: x + 1)()]
    results += [
        jnp.zeros(2, device=devices[2]),
        jax.grad(lambda v: v.to_device(devices[3]).sum() ** 2)(x),
    ]
    assert {where(y) for y in results} == {(2, True)}
    assert where(jax.jit(jnp.sin, device=devices[3])(x)) == (3, True)
    assert where(pickle.loads(pickle.dumps(x))) == (0, False)


@pytest.mark.parametrize("f", [jnp.add, lambda a, b: a + b, jax.jit(lambda a, b: a)])
def test_arguments_on_different_devices(devices, f):
    with pytest.raises(ValueError, match="Received incompatible devices"):
        f(*jax.device_put((1.0, 2.0), (devices[0], devices[1])))


def test_device_get():
    fetched = jax.device_get({"a": jnp.arange(2), "b": "text"})
    assert type(fetched["a"]) is np.ndarray and fetched["b"] == "text"


def test_shards_are_views_of_the_whole(rows, devices):
    whole = np.arange(400.0, dtype="f4").reshape(4, 100)
    x = jax.device_put(whole, rows)
    shards = x.addressable_shards
    assert [(s.device, s.index[0], s.replica_id) for s in shards] == [
        (devices[k], slice(2 * (k // 2), 2 * (k // 2) + 2), k % 2) for k in range(4)
    ]
    assert all((s.data == whole[s.index]).all() and s.data.device is s.device for s in shards)
    assert np.shares_memory(np.asarray(shards[3].data), np.asarray(x))
    assert x.devices() == set(devices) and not x.is_fully_replicated
    for rebuilt in (
        jax.make_array_from_callback(x.shape, rows, whole.__getitem__),
        jax.make_array_from_single_device_arrays(x.shape, rows, [s.data for s in shards[::-1]]),
    ):
        assert rebuilt.sharding == rows and (rebuilt == whole).all()


def test_results_get_shardings(rows):
    x, columns = jax.device_put(np.ones((4, 2)), rows), rows.update(spec=P(None, "j"))
    assert (
        (x + 1).sharding
        == double(x).sharding
        == jax.grad(lambda v: (v * v).sum())(x).sharding
        == rows
    )
    assert x.sum().sharding == jax.jit(jnp.sum)(x).sharding == rows.update(spec=P())
    assert jax.jit(lambda v: lax.with_sharding_constraint(v, columns) + 1)(x).sharding == columns
    assert jax.jit(jnp.sin, in_shardings=rows)(np.ones(2)).sharding == rows
    assert jax.vmap(lambda v: jax.device_put(v, rows))(np.ones((3, 2))).sharding.spec == P(
        None, "i"
    )
    mapped = jax.shard_map(jnp.sin, in_specs=P("i"), out_specs=P("i", "j"))
    with jax.set_mesh(rows.mesh):
        first, second = jax.jit(lambda v: (v, v), out_shardings=(P(None, "j"), None))(x)
        assert mapped(x).sharding.spec == jax.jit(mapped)(x).sharding.spec == P("i", "j")
        assert jax.sharding.get_abstract_mesh().shape == {"i": 2, "j": 2}
    assert jax.sharding.get_abstract_mesh().empty
    assert (first.sharding, second.sharding) == (columns, rows)
    assert rows.is_equivalent_to(rows.update(spec=P("i", None)), 2) and not rows.is_equivalent_to(
        columns, 2
    )


def test_mistakes_with_shardings(rows):
    with pytest.raises(ValueError, match=r"Axis 0 of the argument v\['w'\] has size 3.*'i'"):
        jax.jit(lambda v: v, in_shardings=rows)({"w": np.ones(3)})
    with pytest.raises(ValueError, match="not evenly divisible"):
        jax.device_put(np.ones(3), rows)
    with pytest.raises(RuntimeError, match="non-empty mesh"):
        jax.jit(jnp.sin, in_shardings=P("i"))(np.ones(2))
    with pytest.raises(ValueError, match="only accepts"):
        jax.device_put(1, "cpu")
    with pytest.raises(ValueError, match="Number of devices 4"):
        jax.make_mesh((5,), ("i",))


def test_every_type_has_a_sharding():
    sharding = jax.typeof(np.ones((2, 3))).sharding
    assert sharding.mesh.empty and sharding.spec == P(None, None)
    assert jax.core.ShapedArray((2,), np.float32, sharding=sharding).shape == (2,)
    assert jax.eval_shape(lambda x: hasattr(x, "sharding") * x[:0], np.ones(1)).sharding is None


def mapped_files(folder):
    with open("/proc/self/maps") as maps:
        return sum(str(folder) in line for line in maps)


@pytest.fixture
def disk(tmp_path):
    jax.config.update("jax_spile_disk_folder", tmp_path)
    yield tmp_path
    jax.config.update("jax_spile_disk_folder", "")


@pytest.mark.parametrize("kind", ["device", "pinned_host", "unpinned_host", "disk"])
def test_memory_kinds(devices, rows, disk, kind):
    x = jnp.arange(200_000)
    assert kind in [memory.kind for memory in devices[0].addressable_memories()]
    for target in (SingleDeviceSharding(devices[1], memory_kind=kind), rows.with_memory_kind(kind)):
        moved = [jax.device_put(x, target), jax.jit(lambda v: v + 0, out_shardings=target)(x)]
        assert all(y.sharding == target and (y == x).all() for y in moved)
        assert (moved[0] + 1).sharding.memory_kind == "device"
        back = jax.device_put(moved[0], target.with_memory_kind("device"))
        if sys.platform == "linux":
            assert mapped_files(disk) == 2 * (kind == "disk")
            moved.clear()
            gc.collect()
            assert mapped_files(disk) == 0
        assert (back == x).all() and os.listdir(disk) == []


def test_an_unknown_kind_and_a_disk_without_room(rows, disk):
    with pytest.raises(ValueError, match="Could not find memory addressable by device"):
        rows.with_memory_kind("tape")
    disk.rmdir()
    with pytest.raises(OSError, match="could not claim space"):
        jax.device_put(jnp.ones(10**6), rows.with_memory_kind("disk"))


@pytest.mark.parametrize("kind", ["pinned_host", "disk", "hbm"])
def test_offloading_residuals(disk, kind):
    step = jax.checkpoint(
        lambda x, _: (jnp.sin(x), None), policy=lambda *_, **__: Offloadable("device", kind)
    )
    gradient = jax.grad(lambda x: lax.scan(step, x, length=3)[0].sum())
    x = jnp.full(100_000, 0.5)
    text = str(jax.make_jaxpr(gradient)(x))
    assert text.count(f"target={kind}") == text.count("target=device") == text.count(" cos ") == 1
    if kind == "hbm":
        with pytest.raises(ValueError, match="Could not find memory addressable by device"):
            jax.jit(gradient)(x)
        return
    expected = jax.grad(lambda v: jnp.sin(jnp.sin(jnp.sin(v))))(0.5)
    np.testing.assert_allclose([gradient(x), jax.jit(gradient)(x)], expected, 1e-6)


def test_transfer_guards(capsys):
    with jax.transfer_guard_host_to_device("disallow_explicit"):
        assert jax.eval_shape(lambda: jnp.array([1, 2, 3])).shape == (3,)
        for transfer in (jnp.array, lambda v: jax.device_put(np.array(v))):
            with pytest.raises(RuntimeError, match="Disallowed host-to-device transfer"):
                transfer([1, 2, 3])
    with jax.transfer_guard("disallow"):
        x = jax.device_put(np.ones(2))
        for transfer in (jnp.sin, double, double):
            with pytest.raises(RuntimeError, match="Disallowed host-to-device transfer"):
                transfer(np.ones(2))
        double(x)
    with jax.transfer_guard("log"):
        jnp.sin(np.ones(2))
    assert "host-to-device transfer at test_placement.py" in capsys.readouterr().err
