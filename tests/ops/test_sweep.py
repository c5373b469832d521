"""The table's expressions on unusual inputs. Where JAX gives an answer, so must we."""

import ast

import numpy as np

from tests.ops.table import LIBRARY_PARTS
from tests.oracle import Raised, assert_same, describe, function_of, outcome, run

# Where these inputs have no one right answer, or JAX's is an accident of its algorithm.
UNSPECIFIED = {
    "test_empty_axis": [
        "take_along_axis(x, i",
        "delete(u, k",
        "'mean'",
        "irfft(u)",
        ".hfft(u)",
        "argwhere(x * b, size",
    ],
    "test_long_axis_compiles_to_the_same": ["cumprod(x)"],  # It overflows on the way.
    "test_axis_of_one": ["reduceat", "delete(u, k", "type(1), lax.max"],
    "test_infinities_and_nan": [
        *[
            "fft",
            "geomspace",
            "histogramdd",
            "trapezoid",
            "weights=p",
            "'odd'",
            "view('complex64')",
        ],
        *["conv_with_general_padding", "dilated_patches", "dilated_local"],
    ],
}


def are_only_arguments(row):
    """Whether the inputs are only handed to functions, so that NumPy's methods play no part."""
    nodes = list(ast.walk(ast.parse(row.source)))
    handed = {x for node in nodes if isinstance(node, ast.Call) for x in node.args}
    handed |= {x for node in handed if isinstance(node, ast.List) for x in node.elts}
    return row.names and all(
        node in handed for node in nodes if getattr(node, "id", None) in row.names
    )


def pytest_generate_tests(metafunc):
    if metafunc.function is test_numpy_arrays_and_python_numbers_are_accepted:
        chosen = [
            row
            for row in LIBRARY_PARTS
            if are_only_arguments(row) and row.source.startswith(("jnp", "lax", "jax"))
        ]
    else:
        every = 1 if metafunc.config.getoption("full") else 40
        chosen = [
            row
            for row in LIBRARY_PARTS
            if set("xypftu") & {*row.names} and row.seed % every == 1 % every
        ]
        unspecified = UNSPECIFIED.get(metafunc.function.__name__, ())
        chosen = [row for row in chosen if not any(text in row.source for text in unspecified)]
    metafunc.parametrize("row", chosen, ids=lambda row: row.source)


def test_numpy_arrays_and_python_numbers_are_accepted(row):
    inputs = row.inputs(row.dtypes[0])
    expected = run(row.source, inputs)
    for plain in (inputs, {name: x if x.ndim else x.item() for name, x in inputs.items()}):
        assert_same(describe(function_of(row.source)(**plain)), expected, weak_types=False)


def check(row, inputs, oracle):
    expected = oracle.outcome(row.source, jit=row.traceable, **inputs)
    if type(expected) is not Raised:
        for jit in {False, row.traceable}:
            assert_same(run(row.source, inputs, jit=jit), expected, row.tolerance)


def shortened(row, length):
    """The inputs, with their axes of 3 or 7 elements cut."""
    return {
        name: x[(*[slice(length if size in (3, 7) else None) for size in x.shape], ...)]
        for name, x in row.inputs(row.dtypes[0]).items()
    }


def test_empty_axis(row, oracle):
    check(row, shortened(row, 0), oracle)


def test_axis_of_one(row, oracle):
    check(row, shortened(row, 1), oracle)


def test_long_axis_compiles_to_the_same(row):
    """The samples are too small to fill a vector. Here their axes of 3 or 7 elements have 77."""
    generator, inputs = np.random.default_rng(row.seed), {}
    for name, x in row.inputs(row.dtypes[0]).items():
        shape = [77 if size in (3, 7) else size for size in x.shape]
        inputs[name] = np.asarray(generator.choice(x.ravel(), shape))
    expected = outcome(row.source, inputs)
    if type(expected) is not Raised and row.traceable:
        assert_same(run(row.source, inputs, jit=True), expected, 10 * row.tolerance)


def test_infinities_and_nan(row, oracle):
    inputs = row.inputs(row.dtypes[0])
    for x in inputs.values():
        if x.dtype.kind == "f" and x.size > 4:
            x.flat[[1, 2, 4, -1]] = np.inf, -0.0, -np.inf, np.nan
    check(row, inputs, oracle)
