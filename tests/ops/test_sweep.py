"""The table's expressions on unusual inputs. Where JAX gives an answer, so must we."""

import ast
from unittest import mock

import numpy as np

from spile._impl.ops.calls import large
from tests.ops.table import LIBRARY_PARTS, ROWS
from tests.oracle import Raised, assert_same, describe, function_of, outcome, run, to_library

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
    "test_narrow_types_in_64_bit_mode": ["tri(3)", "shape_as_value", "pascal", "owens", "sph_harm"],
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
    every = 1 if metafunc.config.getoption("full") else 40
    if metafunc.function is test_numpy_arrays_and_python_numbers_are_accepted:
        chosen = [
            row
            for row in LIBRARY_PARTS
            if are_only_arguments(row) and row.source.startswith(("jnp", "lax", "jax"))
        ]
    elif metafunc.function is test_narrow_types_in_64_bit_mode:
        chosen = [row for row in ROWS if row.traceable and row.seed % every == 1 % every]
    else:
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
        result = function_of(row.source)(**plain)
        if row.source.startswith("jnp.reshape("):  # As in JAX, it stays a NumPy array.
            assert type(result) is np.ndarray
            result = to_library(result)
        assert_same(describe(result), expected, weak_types=False)


def test_narrow_types_in_64_bit_mode(row, oracle):
    """There a stray default dtype widens a result. Nothing is compiled, so it is quick."""
    source = f"""if True:
        from tests.oracle import function_of
        function = function_of({row.source!r}, jax.__name__)
        types = jax.eval_shape(function, {", ".join(f"{name}={name}" for name in row.names)})
    \n[str(x.dtype) for x in jax.tree.leaves(types)]"""
    for dtype in sorted({"float32", "float16", "int32", "complex64"} & {*row.dtypes}):
        expected = oracle.outcome(source, True, **row.inputs(dtype))
        if type(expected) is not Raised:
            assert run(source, row.inputs(dtype), True) == expected, dtype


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
    with (
        mock.patch.object(large, "_make_plan", return_value=None),
        mock.patch.dict(large._plans, clear=True),
    ):
        expected = outcome(row.source, inputs)  # By NumPy, however large.
    if type(expected) is not Raised and row.traceable:
        assert_same(run(row.source, inputs, jit=True), expected, 10 * row.tolerance)


def test_infinities_and_nan(row, oracle):
    inputs = row.inputs(row.dtypes[0])
    for x in inputs.values():
        if x.dtype.kind == "f" and x.size > 4:
            x.flat[[1, 2, 4, -1]] = np.inf, -0.0, -np.inf, np.nan
    check(row, inputs, oracle)
