"""Arrays and programs on the plug-in's devices."""

import pickle
import random
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile._impl.backends.pjrt import buffers, executable
from spile._impl.base import dtypes
from spile.lax.linalg import _spectra as spectra
from tests import workloads
from tests.ops.rows import needs_x64
from tests.ops.table import ROWS
from tests.oracle import assert_same, run

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SAMPLED_ROWS = 12
ONLY_ON_THE_HOST = r"eig\b|schur|hessenberg|tridiagonal|qr"


def pytest_generate_tests(metafunc):
    if "row" in metafunc.fixturenames:
        rows = [row for row in ROWS if row.traceable]
        is_full = metafunc.config.getoption("full")
        rows = rows if is_full else random.Random(1).sample(rows, SAMPLED_ROWS)
        metafunc.parametrize("row", rows, ids=lambda row: row.source)


def lies_in(x, device, kind="device"):
    return (
        x.device is device
        and x.sharding.memory_kind == kind
        and x._remote.space == device.space(kind)
    )


@pytest.mark.parametrize(
    "path", [p for p in workloads.PROGRAMS if p.parent.name == "programs"], ids=lambda p: p.stem
)
def test_workload(path, device):
    """tests/test_workloads.py compares the CPU's results with JAX's."""
    program = workloads.load(path, jax)
    with jax.enable_x64(program.get("X64", False)):
        function, args = program["build"]()
        expected = jax.tree.leaves(jax.jit(function)(*args))
        results = jax.tree.leaves(jax.jit(function)(*jax.device_put(args, device)))
    assert all(lies_in(x, device) for x in results)
    workloads.assert_agree(*jax.device_get((results, expected)), program)


@pytest.fixture
def fixed_phases(monkeypatch):
    """An eigenvector's phase is arbitrary, so both back ends are made to choose the same one."""
    eigh_p, svd_p = spectra.eigh_p, spectra.svd_p

    def phases(vectors):
        mixed = (vectors * jnp.arange(1, vectors.shape[-2] + 1)[:, None] ** 0.5).sum(-2)
        return jnp.sign(mixed)[..., None, :].astype(vectors.dtype)

    def eigh(a, **params):
        vectors, values = eigh_p.bind(a, **params)
        return [vectors / phases(vectors), values]

    def svd(a, **params):
        (s, u, vh), k = svd_p.bind(a, **params), min(a.shape[-2:])
        turns = phases(u[..., :k])
        return [s, u.at[..., :k].divide(turns), vh.at[..., :k, :].multiply(turns.mT)]

    monkeypatch.setattr(spectra, "eigh_p", SimpleNamespace(bind=eigh))
    monkeypatch.setattr(spectra, "svd_p", SimpleNamespace(bind=svd))
    jax.clear_caches()
    yield
    jax.clear_caches()


def test_a_row_of_the_table(row, device, request):
    if re.search("eigh|svd", row.source):
        request.getfixturevalue("fixed_phases")
    inputs, x64 = row.inputs(row.dtypes[0]), needs_x64(row.dtypes[0])
    try:
        with jax.default_device(device):
            results = run(row.source, inputs, x64, jit=True)
    except NotImplementedError as error:
        assert re.search(f"no operation for ({ONLY_ON_THE_HOST})", str(error)), error
    else:
        assert_same(results, run(row.source, inputs, x64, jit=True), row.tolerance, "z" in inputs)


@pytest.mark.parametrize(
    "source",
    [
        "lax.linalg.lu(a), lax.linalg.lu(a[:, :7]), lax.linalg.lu(a[0, :, :7] * 1j)",
        "jnp.linalg.qr(a[:, :, :5]), jnp.linalg.inv(a)",
    ],
)
def test_factorisations(source, device):
    inputs = {"a": np.random.default_rng(0).normal(size=(2, 8, 8))}
    with jax.default_device(device):
        results = run(source, inputs, x64=True, jit=True)
    assert_same(results, run(source, inputs, x64=True), 100)


def test_what_stablehlo_lacks_is_refused_under_jit_and_computed_by_the_host_outside(device):
    x = jax.device_put(X, device)
    with pytest.raises(NotImplementedError, match=r"no operation for eig(.|\n)*test_programs.py"):
        jax.jit(lambda x: jnp.linalg.eig(x @ x.T))(x)
    roots = jnp.linalg.eigvals(x @ x.T)
    assert lies_in(roots, device)
    np.testing.assert_allclose(np.sort(roots), np.linalg.eigvalsh(X @ X.T), 1e-4)
    values = lax.linalg.svd(x, compute_uv=False)
    assert lies_in(values, device)
    np.testing.assert_allclose(values, np.linalg.svd(X)[1], 1e-5)


@pytest.mark.parametrize("dtype", sorted(dtypes.ALL, key=str), ids=str)
def test_every_dtype_goes_there_and_back(dtype, device):
    with jax.enable_x64():
        for value in (X.astype(dtype), X[:0].astype(dtype), X[0, 1].astype(dtype)):
            x = jax.device_put(value, device)
            assert lies_in(x, device) and x.dtype == dtype
            np.testing.assert_array_equal(x, value)


def test_keys_weak_types_and_float0(device):
    key = jax.random.split(jax.random.key(3))
    function = jax.jit(
        lambda key, n: (
            key[1],
            jax.random.bits(key[0]),
            n + 1,
            jax.grad(jnp.float32, allow_int=True)(n),
        )
    )
    ours, theirs = function(jax.device_put(key, device), 2), function(key, 2)
    assert [x.aval for x in ours] == [x.aval for x in theirs]
    assert [x._value.tobytes() for x in ours] == [x._value.tobytes() for x in theirs]


def test_arrays_stay_on_the_device_between_calls(device, monkeypatch):
    x, step = (
        jax.device_put(X, device),
        jax.jit(lambda x: x.T @ x + np.ones((30, 3, 3), "f").sum(0)),
    )
    step(x)
    with monkeypatch.context() as patch:
        for owner, name in [
            (buffers, "upload"),
            (buffers.Buffer, "to_host"),
            (executable, "_compile"),
        ]:
            patch.setattr(owner, name, None)
        y = step(x).block_until_ready()
    assert (
        lies_in(y, device)
        and y.committed
        and y.is_ready()
        and lies_in(y.addressable_data(0), device)
    )
    np.testing.assert_array_equal(y, X.T @ X + 30)


def test_the_default_device(device):
    with jax.default_device(device):
        x = jnp.sin(jnp.asarray(X))
        total = lax.fori_loop(0, 3, lambda i, total: total + i * x, x)
        slope = jax.grad(lambda x: (x * x).sum())(x)
        on_cpu = jax.device_put(X, jax.devices()[0]) + 1
    assert all(lies_in(y, device) and not y.committed for y in (x, total, slope))
    assert (
        on_cpu._remote is None and (x + 1)._remote is None and jax.jit(jnp.sin)(x)._remote is None
    )
    np.testing.assert_allclose([total, slope], [4 * np.sin(X), 2 * np.sin(X)], 1e-6)
    with jax.default_device("xla_cpu"):
        assert lies_in(jnp.ones(2), jax.devices("xla_cpu")[0])
    assert lies_in(jax.jit(jnp.sin, backend="xla_cpu")(X), jax.devices("xla_cpu")[0])


def test_moves_between_memories_and_devices(device):
    host = jax.sharding.SingleDeviceSharding(device, memory_kind="pinned_host")
    x = jax.device_put(X, host)
    assert lies_in(x, device, "pinned_host") and lies_in(x + 1, device)
    assert lies_in(jax.jit(jnp.sin, out_shardings=host)(X), device, "pinned_host")
    other = jax.device_put(x, jax.devices("xla_cpu")[2])
    assert lies_in(other, jax.devices("xla_cpu")[2]) and other.tolist() == X.tolist()
    assert jax.device_put(other, jax.devices()[0])._remote is None
    with pytest.raises(ValueError, match=r"incompatible devices.*xla_cpu:1.*xla_cpu:2"):
        x + other
    with pytest.raises(ValueError, match="of the kind 'disk'"):
        jax.device_put(X, host.with_memory_kind("disk"))
    assert pickle.loads(pickle.dumps(host)) == host


def test_deletion_and_donation(device):
    x = jax.device_put(X, device)
    view, y = np.asarray(x), jax.jit(jnp.negative, donate_argnums=0)(x)
    assert x.is_deleted() and not y.is_deleted() and view.tolist() == (-y).tolist()
    for use in (np.asarray, jnp.sin, jax.jit(jnp.sin), jax.block_until_ready):
        with pytest.raises(RuntimeError, match="deleted"):
            use(x)


def test_several_devices_at_once_are_refused(device):
    devices = jax.devices("xla_cpu")[:2]
    with pytest.raises(NotImplementedError, match="cannot be spread"):
        jax.device_put(X, jax.NamedSharding(jax.sharding.Mesh(devices, "i"), jax.P("i")))
    mapped = jax.pmap(jnp.sin, devices=[device])
    for function in (mapped, jax.jit(mapped)):
        with pytest.raises(NotImplementedError, match="pmap"):
            function(X[:1])
    with jax.default_device(device):
        np.testing.assert_allclose(jax.pmap(jnp.sin)(X[:1]), np.sin(X[:1]), 1e-6)


def test_stages_and_symbolic_shapes(device):
    x = jax.device_put(X, device)
    compiled = jax.jit(jnp.sin).lower(x).compile()
    assert "stablehlo.sine" in compiled.as_text() and lies_in(compiled(x), device)
    assert compiled.cost_analysis()["transcendentals"] == 6
    assert compiled.memory_analysis().output_size_in_bytes == 24
    total = jax.jit(lambda x: x.sum(0), symbolic_shapes=("b, _",))
    assert total(X)._remote is None and lies_in(total(x), device)
    assert total(x).tolist() == [3, 5, 7] and total(x[:1]).tolist() == [0, 1, 2]


def test_an_exported_function_runs_where_its_arguments_lie(device):
    exported = jax.export.export(jax.jit(jnp.negative))(X)
    with jax.default_device(device):
        assert lies_in(exported.call(X), device)
    assert exported.call(X)._remote is None
    x = exported.call(jax.device_put(X, device))
    assert lies_in(x, device) and x.tolist() == (-X).tolist()


def test_checks_are_not_dropped(device):
    with jax.default_device(device), jax.debug_nans():
        with pytest.raises(FloatingPointError):
            jnp.log(-1.0)
        with pytest.raises(NotImplementedError, match="host transfers"):
            jax.jit(jnp.log)(-1.0)


def test_the_cache_is_keyed_by_the_topology(device, tmp_path, monkeypatch):
    compiled, compile = [], executable._compile
    monkeypatch.setattr(executable, "_compile", lambda *args: compiled.append(1) or compile(*args))

    def count_compilations(table=1.0):
        compiled.clear()
        x = jax.jit(lambda x: x + np.full(999, table, "f"), device=device)(1.0)
        assert x.tolist() == [table + 1] * 999
        return len(compiled)

    with jax._impl.base.config.cache_dir(tmp_path):
        assert [count_compilations(), count_compilations(), count_compilations(5.0)] == [1, 0, 0]
        (entry,) = tmp_path.iterdir()
        entry.write_bytes(entry.read_bytes()[:-9])
        with pytest.warns(UserWarning, match="damaged"):
            assert count_compilations() == 1
        monkeypatch.setattr(device.client, "topology", device.client.topology + b"other")
        assert count_compilations() == 1 and len(list(tmp_path.iterdir())) == 2


def test_a_process_loads_nothing_until_asked_and_ends_with_work_under_way():
    program = """if True:
        import sys, spile as jax
        jax.jit(abs)(1), jax.devices()
        assert not [name for name in sys.modules if "pjrt" in name]
        x = jax.device_put(jax.numpy.ones((500, 500)), jax.devices("xla_cpu")[0])
        y = jax.jit(lambda x: x @ x @ x @ x)(x)
        assert "jax" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_constants_are_compared_with_their_signs(device):
    known = np.array([-3000, -1, 0, 100], np.int32)
    with jax.default_device(device):
        result = jax.jit(lambda x: x + (jnp.array(known) < 0))(np.zeros(4, np.float32))
    np.testing.assert_array_equal(result, [1, 1, 0, 0])
