"""Export, symbolic shapes, and the stored form of an exported function."""

import collections
import importlib
import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import export, lax
from spile._impl.backends import compile as compiler
from spile._impl.base import container
from tests import workloads
from tests.export.sample import ARGUMENTS, model
from tests.oracle import ROOT

SAMPLE = Path(__file__).with_name("version_1.spile")


def spec(text, dtype=np.float32, **options):
    return jax.ShapeDtypeStruct(export.symbolic_shape(text, **options), dtype)


def exported(function, *texts):
    return export.export(jax.jit(function))(*map(spec, texts))


def data(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def assert_close(got, want):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(want)):
        np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-5 * np.abs(y).max(), strict=True)


@pytest.mark.parametrize(
    "text",
    ["8*b", "b*b*2 + a - 1", "4*b - a", "mod(b, 2), floordiv(b, 3)", "max(b, 3), a*b", "(b, 4)"],
)
def test_dimensions_print_as_in_jax(oracle, text):
    oracle.compare(f"str(jax.export.symbolic_shape({text!r}))")


def test_comparing_dimensions():
    a, b = export.symbolic_shape("a, b")
    assert a + b == b + a != 2 * a and 2 * b > 1 and (4 * b + 1) % 2 == 1
    assert jax.core.max_dim(a + 1, 1) == a + 1 and jax.core.min_dim(a, 1) == 1
    with pytest.raises(jax.errors.InconclusiveDimensionOperation):
        _ = a >= b
    assert export.symbolic_shape("n", constraints=["n >= 4"])[0] > 3


def test_placeholders_take_known_sizes():
    b = export.symbolic_shape("b")[0]
    specs = export.symbolic_args_specs(([data(2, 3, 4)] * 2, data(5)), ("b, _, ...", None))
    assert [x.shape for x in jax.tree.leaves(specs)] == [(b, 3, 4), (b, 3, 4), (5,)]


@pytest.mark.parametrize("text", ["b,,", "b / 2", "_", "open('x')", "-b", "b // 0", "b ^ 999", 4])
def test_bad_shapes_are_refused(text):
    with pytest.raises(ValueError, match="symbolic shape"):
        export.symbolic_shape(text)


@pytest.mark.parametrize(
    "texts, shapes, message",
    [
        (["b, 4"], [(2, 5)], "Shape mismatch"),
        (["b", "b"], [(2,), (3,)], "Shape mismatch"),
        (["2*b"], [(3,)], "Division had remainder 1"),
        (["b + 2"], [(2,)], "Expected value >= 1"),
        (["b"], [(2, 2)], "Rank mismatch"),
    ],
)
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_call_checks_its_shapes(texts, shapes, message, wrap):
    with pytest.raises(ValueError, match=message):
        wrap(exported(lambda *xs: xs, *texts).call)(*[data(*shape) for shape in shapes])


def test_a_dimension_that_cannot_be_found_is_refused_at_once():
    with pytest.raises(ValueError, match="Cannot solve"):
        exported(jnp.sin, "a*b")


def test_a_size_too_small_for_the_program_is_refused():
    window = exported(lambda x, i: lax.dynamic_slice(x, [i[0].astype(int)], [4]), "b", "1")
    assert window.call(data(9), data(1)).shape == (4,)
    with pytest.raises(TypeError, match="cannot fit"):
        window.call(data(2), data(1))


def test_one_compilation_serves_every_size():
    function = lambda x, y: (jax.nn.softmax(x @ x.T).sum(0) / x.shape[0], jnp.append(x, y[::2]))
    served = exported(function, "b, 7", "2*n + 1")
    jitted = jax.jit(function, symbolic_shapes=("b, _", "2*n + 1"))
    before = compiler.compilations.total()
    for size in (1, 2, 7, 16, 33, 200, 1025):
        args = data(size, 7), data(2 * size + 3)
        with jax.disable_jit():
            expected = function(*map(jnp.asarray, args))
        assert_close(served.call(*args), expected)
        assert_close(jitted(*args), expected)
    assert compiler.compilations.total() == before + 2


def test_a_call_can_be_transformed_and_exported_again():
    served, x = export.export(jax.jit(model))(spec("b, 3"), ARGUMENTS[1]), data(6, 3)
    results = []
    for function in (served.call, model):
        loss = lambda x, f=function: f(x, ARGUMENTS[1])["loss"]
        again = exported(jax.grad(loss), "2*c, 3").call
        results.append([jax.jit(loss)(x), again(x), jax.vmap(loss)(x.reshape(2, 3, 3))])
    assert_close(*results)


def test_stored_derivatives_keep_custom_rules():
    function = lambda x: (jax.nn.relu(x) ** 3 * lax.stop_gradient(x)).sum()
    second = lambda f: jax.grad(lambda x: jax.grad(f)(x).sum())(data(5))
    stored = [export.deserialize(exported(function, "b").serialize(order)) for order in (0, 2)]
    assert [x.has_vjp() for x in stored] == [False, True]
    assert_close(second(stored[1].call), second(function))
    with pytest.raises(ValueError, match="No VJP"):
        jax.grad(stored[0].call)(data(5))


def test_the_first_version_of_the_format_is_read():
    stored = export.deserialize(SAMPLE.read_bytes())
    assert_close(stored.call(*ARGUMENTS), model(*ARGUMENTS))
    slope = lambda f: jax.grad(lambda x: f(x, ARGUMENTS[1])["loss"])(ARGUMENTS[0])
    assert_close(slope(stored.call), slope(model))


def test_containers_of_the_user_need_a_name():
    Pair = collections.namedtuple("Pair", "left right")
    served = export.export(jax.jit(lambda p: Pair(p.right, None)))(Pair(1.0, 2.0))
    with pytest.raises(ValueError, match="unregistered type"):
        served.serialize()
    export.register_namedtuple_serialization(Pair, serialized_name="tests.Pair")
    assert export.deserialize(served.serialize()).call(Pair(3.0, 4.0)) == Pair(4.0, None)


def test_a_registered_class_is_stored_with_its_data():
    class Box:
        def __init__(self, label, x):
            self.label, self.x = label, x

    jax.tree_util.register_pytree_node(Box, lambda b: ([b.x], b.label), lambda k, xs: Box(k, *xs))
    coding = {"serialize_auxdata": str.encode, "deserialize_auxdata": bytes.decode}
    export.register_pytree_node_serialization(Box, serialized_name="tests.Box", **coding)
    blob = export.export(jax.jit(lambda x: Box("é", x + 1)))(1.0).serialize()
    assert vars(export.deserialize(blob).call(2.0)) == {"label": "é", "x": 3}


def test_a_callback_cannot_be_stored():
    with pytest.raises(NotImplementedError, match="callback"):
        exported(lambda x: jax.debug.print("{}", x), "b").serialize()


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda x: b"", "does not begin"),
        (lambda x: b"PK" + x, "does not begin"),
        (lambda x: x[:30], "cut short"),
        (lambda x: x[:-40], "checksum"),
        (lambda x: x[:500] + b"?" + x[501:], "checksum"),
        (lambda x: x[:8] + b"\x02" + x[9:], "version 2"),
    ],
)
def test_damaged_bytes_are_refused(damage, message):
    with pytest.raises(ValueError, match=message):
        export.deserialize(damage(SAMPLE.read_bytes()))


def test_a_changed_program_is_refused_or_well_typed():
    content, blobs = container.unpack(b"SPILEXPT", 1, SAMPLE.read_bytes())
    text, rng, refused = json.dumps(content), random.Random(0), 0
    digits = [k for k, letter in enumerate(text) if letter in "123456789"]
    for place in rng.sample(digits, 40):
        changed = json.loads(text[:place] + str(int(text[place]) % 9 + 1) + text[place + 1 :])
        try:
            stored = export.deserialize(container.pack(b"SPILEXPT", 1, changed, blobs))
        except ValueError as error:
            refused += "malformed" in str(error)
        else:
            jax.core.check_jaxpr(stored._closed)
    assert refused > 10


def test_the_older_paths_lead_to_the_same_code():
    for path in ("export.export", "jax2tf.jax_export"):
        old = importlib.import_module(f"spile.experimental.{path}")
        served = old.export(jnp.negative)(old.poly_spec((2, 3), np.float32, "b, _"))
        assert_close(old.call_exported(served)(data(5, 3)), jnp.asarray(-data(5, 3)))
    for path in ("export", "export.shape_poly", "jax2tf.shape_poly"):
        old = importlib.import_module(f"spile.experimental.{path}")
        assert old.symbolic_shape is export.symbolic_shape
    assert isinstance(jax.experimental.export.export(jnp.sin)(1.0), export.Exported)


def test_a_compiled_function_reports_its_costs():
    compiled = jax.jit(lambda x: jnp.sin(x) @ x).lower(data(40, 40)).compile()
    costs, memory = compiled.cost_analysis(), compiled.memory_analysis()
    assert (costs["flops"], costs["transcendentals"]) == (2 * 40**3, 40**2)
    assert memory.argument_size_in_bytes == memory.output_size_in_bytes == 4 * 40**2
    assert memory.temp_size_in_bytes >= 4 * 40**2 and "define" in compiled.as_text()


RUN_STORED = """
import pathlib, sys, numpy as np, spile as jax
for path in pathlib.Path(sys.argv[1]).glob("*.spile"):
    with jax.enable_x64(path.stem.endswith("True")):
        stored = jax.export.deserialize(path.read_bytes())
        arrays = np.load(path.with_suffix(".npz")).values()
        keys = [aval.dtype.name.startswith("key") for aval in stored.in_avals]
        leaves = [jax.random.wrap_key_data(x) if key else x for x, key in zip(arrays, keys)]
        args, _ = stored.in_tree.unflatten(leaves)
        np.savez(path.with_suffix(".out.npz"), *jax.tree.leaves(stored.call(*args)))
"""


def test_workloads_run_from_their_bytes_in_a_new_process(tmp_path, pytestconfig):
    paths = workloads.PROGRAMS if pytestconfig.getoption("--full") else workloads.PROGRAMS[1::4]
    expected = {}
    for path in paths:
        program = workloads.load(path, jax)
        with jax.enable_x64(x64 := program.get("X64", False)):
            function, args = program["build"]()
            served, stem = export.export(jax.jit(function))(*args), f"{path.stem}-{x64}"
            (tmp_path / f"{stem}.spile").write_bytes(served.serialize())
            is_key = lambda x: x.dtype.name.startswith("key")
            leaves = [jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(args)]
            np.savez(tmp_path / f"{stem}.npz", *leaves)
            expected[stem] = program, [np.asarray(x) for x in jax.tree.leaves(served.call(*args))]
    subprocess.run([sys.executable, "-c", RUN_STORED, tmp_path], check=True, cwd=ROOT)
    for stem, (program, leaves) in expected.items():
        workloads.assert_agree(np.load(tmp_path / f"{stem}.out.npz").values(), leaves, program)
