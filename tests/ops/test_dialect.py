"""What other packages see of each operation is JAX's primitives, with JAX's parameters."""

import random

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile._impl.trace.declare import builtin_primitives
from spile.extend import core
from tests.ops.dialect import Forwarding, Untranslatable, as_source, forwarded, rebuilt
from tests.ops.rows import Row, needs_x64
from tests.ops.table import ROWS
from tests.oracle import assert_same, describe, function_of, run, to_library

TRACEABLE = [row for row in ROWS if row.traceable and not needs_x64(row.dtypes[0])]
TRANSFORMATIONS = ["plain", "vmap", "grad"]


def pytest_generate_tests(metafunc):
    """Without `--full`, each property gets a sample of the rows, under one transformation each."""
    if "row" not in metafunc.fixturenames:
        return
    cases = [(row, kind) for row in TRACEABLE for kind in TRANSFORMATIONS if applies(kind, row)]
    if not metafunc.config.getoption("full"):
        cheap = [case for case in cases if not case[0].costly]
        cases = random.Random(metafunc.function.__name__).sample(cheap, 60)
    metafunc.parametrize("row, kind", cases, ids=[f"{row.source} {kind}" for row, kind in cases])


def applies(kind, row):
    # The sign of an eigenvector is arbitrary, and the gradient of a total density is noise.
    if {"vmap": "la.eig(", "grad": "density=True"}.get(kind, "\0") in row.source:
        return False
    has_floats = row.dtypes[0] == "float32" and not set(row.names) <= set("bijk")
    is_smooth = has_floats and row.smooth and not set("nrz") & set(row.names)
    return {"plain": True, "vmap": bool(row.names), "grad": is_smooth}[kind]


def case(row, kind):
    """A function from the row's inputs to a list of arrays, and those inputs."""
    inputs = row.inputs(row.dtypes[0])

    def plain(*values):
        result = function_of(row.source)(**dict(zip(inputs, values)))
        return [x for x in jax.tree.leaves(result) if isinstance(x, jax.Array)]

    def total(*values):
        floats = [x for x in plain(*values) if jnp.issubdtype(x.dtype, jnp.inexact)]
        return sum((jnp.sin(x.real.astype("float32")).sum() for x in floats), 0.0)

    if kind == "vmap":
        other = row.inputs(row.dtypes[0], 1)
        return jax.vmap(plain), {name: np.stack([x, other[name]]) for name, x in inputs.items()}
    if kind == "grad":
        floats = [i for i, x in enumerate(inputs.values()) if x.dtype == np.float32]
        return lambda *values: list(jax.grad(total, floats)(*values)), inputs
    return plain, inputs


def test_a_jaxpr_means_the_same_to_jax(row, kind, oracle):
    function, inputs = case(row, kind)
    values = list(map(to_library, inputs.values()))
    closed = jax.make_jaxpr(function)(*values)
    try:
        source = as_source(closed, inputs)
    except Untranslatable as error:
        pytest.skip(f"{error} cannot be written out for JAX")
    expected = oracle.run(source, x64=True, jit=True, **inputs)
    assert_same(describe(function(*values)), expected, 10 * row.tolerance, weak_types=False)


def test_a_rebuilt_jaxpr_and_a_foreign_trace_compute_the_same(row, kind):
    function, inputs = case(row, kind)
    values = list(map(to_library, inputs.values()))
    expected, copy = describe(function(*values)), rebuilt(jax.make_jaxpr(function)(*values))
    core.check_jaxpr(copy.jaxpr)
    for again in (core.jaxpr_as_fun(copy), forwarded(function)):
        results = list(map(jnp.asarray, again(*values)))  # A constant comes back as NumPy has it.
        assert_same(describe(results), expected, row.tolerance, weak_types=False)


DESCRIBE = """
def text(x):
    if hasattr(x, "eqns"):
        return hasattr(x, "consts"), summary(x)
    if isinstance(x, (tuple, list)) and not hasattr(x, "name"):
        return [text(item) for item in x]
    return "..." if callable(x) or hasattr(x, "call_wrapped") else str(getattr(x, "name", x))
def summary(jaxpr):
    return [
        (
            eqn.primitive.name,
            [v.aval.str_short() for v in (*eqn.invars, *eqn.outvars)],
            {key: text(x) for key, x in eqn.params.items() if key != "ctx_mesh"},
        )
        for eqn in jaxpr.eqns
    ]
"""

SAME_EQUATIONS = """
lax.sin(x), lax.exp(x), lax.mul(x, y), lax.round(x), lax.conj(lax.complex(x, y))
lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN), lax.reduce_precision(x, 5, 3), lax.mulhi(j, j)
lax.reshape(x, (4, 3)), lax.reshape(x, (1, 3, 4)), lax.reshape(x, (12,), (1, 0)), x.reshape(3, 1, 4)
lax.squeeze(lax.expand_dims(x, (1,)), (1,)), x[1], x[:, None], x[::2], x[1, 1:], x + v, x.sum(0)
lax.split(x, (1, 3), 1), lax.stack([x, y], 1), lax.unstack(x), lax.tile(x, (2, 1))
lax.sort(x), lax.sort((x, j, y), 0, False, 2), lax.top_k(x, 2), lax.approx_min_k(v, 2)
lax.dynamic_slice(v, (k,), (2,), allow_negative_indices=False), lax.cumlogsumexp(x, 1, True)
lax.dynamic_update_slice(u, v, (k,), allow_negative_indices=False), lax.iota("int32", 3)
lax.gather(x, i[:, None], lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, 4))
lax.scatter_add(v, j[:, :1], v[:3], lax.ScatterDimensionNumbers((), (0,), (0,)))
lax.scatter(v, j[:, :1], v[:3], lax.ScatterDimensionNumbers((), (0,), (0,)), mode="clip")
lax.dot_general(x, y, (((1,), (1,)), ((), ()))), lax.betainc(p, q, f), j @ v
lax.conv_general_dilated(image, kernel, (2, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
lax.reduce_window(x, -np.inf, lax.max, (2, 2), (1, 2), "SAME")
lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 1), "VALID")
lax.reduce(x, np.float32(0), lambda a, b: lax.atan2(a, b), (1,))
lax.linalg.qr(x), lax.linalg.householder_product(m, v), lax.linalg.svd(x), lax.linalg.eig(m)
lax.scan(lambda c, r: (lax.sin(c) + r, c), v, x), jax.jit(lax.sin)(x), jax.checkpoint(lax.sin)(x)
lax.while_loop(lambda c: lax.lt(c, k), lambda c: lax.add(c, k), k)
key = jax.random.key(k); jax.random.split(key), jax.random.bits(key, (2,)), jax.random.key_data(key)
"""


@pytest.mark.parametrize("source", SAME_EQUATIONS.strip().splitlines())
def test_the_equations_are_those_of_jax(source, oracle):
    row = Row(source, ("float32",))
    *statements, last = source.split("; ")
    names = ", ".join(row.names)
    body = "; ".join([*statements, f"return {last}"])
    program = f"{DESCRIBE}def g({names}): {body}\nsummary(jax.make_jaxpr(g)({names}))"
    inputs = row.inputs("float32")
    assert run(program, inputs) == oracle.run(program, **inputs)


def test_each_primitive_has_the_name_and_the_kind_of_result_that_it_has_in_jax(oracle):
    source = """{
        name: (p.name, p.multiple_results)
        for module in (lax, lax.linalg, jax.random)
        for name in dir(module)
        if name.endswith("_p") and hasattr(p := getattr(module, name), "bind")
    }"""
    source = f"import importlib; importlib.import_module(lax.__name__ + '.linalg')\n{source}"
    ours, theirs = run(source, {}), oracle.run(source)
    assert len(ours) > 150 and ours == {name: theirs.get(name) for name in ours}


def test_a_foreign_trace_gets_numbers_as_they_were_written():
    class Noting(Forwarding):
        def process_primitive(self, primitive, args, params):
            self.seen.append(args[1])
            return args[0]

    x = jnp.ones(2)
    with core.set_current_trace(trace := Noting(None)):
        jax.lax.add(x, 2.0), jax.lax.add(x, np.float32(3))
    assert [type(number) for number in trace.seen] == [float, np.float32]


def test_every_primitive_of_our_own_has_a_spelling():
    jax.lax.linalg, jnp.linalg, jax.scipy.linalg, jax.scipy.special  # noqa: B018
    modules = jax.lax, jax.lax.linalg, core.primitives
    public = {x.name for m in modules for x in vars(m).values() if isinstance(x, core.Primitive)}
    own = {name for name, p in builtin_primitives.items() if not p.spell and name not in public}
    homes = {builtin_primitives[name].result_type.__module__ for name in own}
    # Calls, callbacks and collectives keep spile's parameters, as docs/compatibility.md says.
    assert not {
        home for home in homes if home.startswith(("spile.numpy", "spile.lax", "spile.scipy"))
    }
    assert {name for name in own if builtin_primitives[name].elementwise} == set()
