"""Properties that every row of the table has. A new property here reaches every operation."""

import random

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from tests.ops.derivatives import check_derivatives
from tests.ops.rows import needs_x64
from tests.ops.table import REJECTED, ROWS
from tests.oracle import Raised, assert_same, describe, function_of, outcome, run


def pytest_generate_tests(metafunc):
    """Without `--full`, each row gets one of its dtypes: half the time the first."""
    if "dtype" not in metafunc.fixturenames:
        return
    cases = []
    for row in ROWS:
        chooser = random.Random(row.seed)
        chosen = [chooser.choice([row.dtypes[0], chooser.choice(row.dtypes)])]
        for dtype in row.dtypes if metafunc.config.getoption("full") else chosen:
            cases.append(pytest.param(row, dtype, id=f"{row.source} {dtype}"))
    metafunc.parametrize("row, dtype", cases)


def for_rows(condition):
    chosen = [row for row in ROWS if row.traceable and condition(row)]
    return pytest.mark.parametrize("row", chosen, ids=lambda row: row.source)


def test_matches_jax_eagerly_and_compiled(row, dtype, oracle):
    inputs, x64 = row.inputs(dtype), needs_x64(dtype)
    expected = oracle.run(row.source, x64, row.traceable, **inputs)
    options = {"tolerance": row.tolerance, "elementwise": "z" in inputs}
    assert_same(run(row.source, inputs, x64), expected, **options)
    if row.traceable:
        assert_same(run(row.source, inputs, x64, jit=True), expected, **options)


@for_rows(lambda row: row.names)
def test_vmap_equals_a_loop(row):
    """Each input is mapped along some axis, and all but one may also be left unmapped."""
    chooser, function = random.Random(row.seed), function_of(row.source)
    elements = [row.inputs(row.dtypes[0], variant) for variant in range(3)]
    axes = {name: chooser.randint(0, x.ndim) for name, x in elements[0].items()}
    axes |= {
        name: None
        for name in chooser.sample(row.names, len(row.names) - 1)
        if chooser.random() < 0.4
    }
    elements = [
        {name: jnp.asarray((elements[0] if axes[name] is None else element)[name]) for name in axes}
        for element in elements
    ]
    batch = {
        name: elements[0][name]
        if axis is None
        else jnp.stack([element[name] for element in elements], axis)
        for name, axis in axes.items()
    }
    expected = jax.tree.map(
        lambda *results: jnp.stack(results), *[function(**element) for element in elements]
    )
    actual = jax.vmap(lambda inputs: function(**inputs), [axes])(batch)
    assert_same(describe(actual), describe(expected), row.tolerance, weak_types=False)


@for_rows(lambda row: row.smooth and "float64" in row.dtypes and not {"z", "r"} & {*row.names})
def test_derivatives(row):
    """Finite differences check forward mode, and reverse mode must be its adjoint."""
    for dtype in sorted({"float64", "complex128"} & {*row.dtypes}):
        with jax.enable_x64():
            check_derivatives(
                function_of(row.source), row.inputs(dtype), np.random.default_rng(row.seed)
            )


@pytest.mark.parametrize("row", REJECTED, ids=lambda row: row.source)
def test_rejects_as_jax_does(row, oracle):
    inputs = row.inputs(row.dtypes[0])
    expected, actual = oracle.outcome(row.source, **inputs), outcome(row.source, inputs)
    assert type(expected) is Raised and type(actual) is Raised
    assert expected.classes[0] in actual.classes, actual
    assert "<source>" in actual.message, "the message does not name the user's line"
