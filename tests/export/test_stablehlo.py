"""StableHLO text, compiled and run by XLA in another process."""

import random

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import export, lax
from tests import workloads
from tests.ops.rows import needs_x64
from tests.ops.table import ROWS
from tests.oracle import Leaf, assert_same, function_of, to_library

SAMPLED_ROWS = 50
# LAPACK's routines are not part of StableHLO.
NOT_EXPRESSIBLE = "qr householder_product eigh svd eig schur hessenberg tridiagonal".split()


def plain(leaves):
    is_key = lambda x: x.dtype.name.startswith("key")
    arrays = [jnp.asarray(x) for x in jax.tree.leaves(leaves)]
    return [np.asarray(jax.random.key_data(x) if is_key(x) else x) for x in arrays]


def under_xla(oracle, text, args):
    return oracle.run(
        "from tests.export import xla; xla.run(text, args)", text=text, args=plain(args)
    )


def assert_alike(results, expected, **options):
    leaves = ([Leaf(x, False) for x in arrays] for arrays in (results, plain(expected)))
    assert_same(*leaves, **options)


def pytest_generate_tests(metafunc):
    is_full = metafunc.config.getoption("full")
    if "table_row" in metafunc.fixturenames:
        rows = [row for row in ROWS if row.traceable]
        rows = rows if is_full else random.Random(0).sample(rows, SAMPLED_ROWS)
        metafunc.parametrize("table_row", rows, ids=lambda row: row.source)
    if "path" in metafunc.fixturenames:
        paths = workloads.PROGRAMS if is_full else workloads.PROGRAMS[2::5]
        metafunc.parametrize("path", paths, ids=lambda path: path.stem)


def test_a_row_of_the_table_is_the_same_stored_and_under_xla(table_row, oracle):
    row = table_row
    dtype = random.Random(row.seed).choice([row.dtypes[0], *row.dtypes])
    function = jax.jit(lambda inputs: jax.tree.leaves(function_of(row.source)(**inputs)))
    with jax.enable_x64(needs_x64(dtype)):
        inputs = {name: to_library(x) for name, x in row.inputs(dtype).items()}
        exported, expected = export.export(function)(inputs), function(inputs)
        assert_alike(plain(export.deserialize(exported.serialize()).call(inputs)), expected)
        text = exported.mlir_module()
        if '"spile.' in text:
            assert any(f'"spile.{name}' in text for name in NOT_EXPRESSIBLE)
        else:
            options = {"tolerance": row.tolerance, "elementwise": "z" in inputs}
            assert_alike(under_xla(oracle, text, inputs), expected, **options)


def test_a_workload(path, oracle):
    program = workloads.load(path, jax)
    with jax.enable_x64(program.get("X64", False)):
        function, args = program["build"]()
        results = under_xla(oracle, jax.jit(function).lower(*args).as_text(), args)
        workloads.assert_agree(results, plain(jax.jit(function)(*args)), program)


def test_symbolic_shapes(oracle):
    def function(x, y, key):
        rows = lax.scan(lambda c, row: (c + row, c * row), x[0], x, reverse=True)[1]
        joined = jnp.concatenate([jnp.pad(rows, ((1, 2), (0, 0))).ravel(), y[1::2]])
        noise = jax.random.uniform(key, y.shape)
        return jnp.cumsum(joined) / x.shape[0], jnp.sort(y + noise), x.at[:, 1].add(x[::-1, 0]), key

    args = (
        np.sin(np.arange(15.0, dtype="f")).reshape(5, 3),
        np.arange(7.0, dtype="f"),
        jax.random.key(1),
    )
    specs = export.symbolic_args_specs(args, ("b, _", "2*n + 1", None))
    text = export.export(jax.jit(function))(*specs).mlir_module()
    assert "tensor<?x3xf32>" in text
    assert_alike(under_xla(oracle, text, args), function(*map(jnp.asarray, args)))


@pytest.mark.parametrize(
    "name, precision", [(None, "DEFAULT"), ("tensorfloat32", "HIGH"), ("float32", "HIGHEST")]
)
def test_precision_is_written(name, precision):
    with jax.default_matmul_precision(name):
        text = jax.jit(jnp.dot).lower(jnp.ones((2, 2)), jnp.ones(2)).as_text()
    assert text.count(f"#stablehlo<precision {precision}>") == 2


@pytest.mark.parametrize("kind, count", [(None, 0), ("device", 0), ("pinned_host", 1)])
def test_only_another_memory_kind_is_written(kind, count, oracle):
    sharding = jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind=kind)
    text = jax.jit(jnp.sin, out_shardings=sharding).lower(jnp.ones(2)).as_text()
    assert text.count("annotate_device_placement") == text.count("pinned_host") == count
    assert parses(oracle, text)


def parses(oracle, text):
    source = "from jaxlib import _jax; bool(_jax.mlir.serialize_portable_artifact(text, '1.0.0'))"
    return oracle.run(source, text=text)


def test_callbacks_are_custom_calls_and_names_stay_text(oracle):
    def function(x):
        with jax.named_scope('a"\n\\é'):
            jax.debug.print("{}", x)
            return -x

    function.__name__ = 'f" {'
    text = jax.jit(function).lower(1.0).as_text(debug_info=True)
    assert '"spile.host_call"' in text and "test_stablehlo.py" in text and parses(oracle, text)
