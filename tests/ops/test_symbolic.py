"""What JAX can trace with an axis of symbolic size, we can, and it compiles to the same values."""

import numpy as np
import pytest

import spile as jax
from spile import lax
from spile._impl.api.stages import compile_jaxpr
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.trace.staging import trace_to_jaxpr
from tests.ops.table import LIBRARY_PARTS, ROWS
from tests.oracle import Raised, assert_same, describe, function_of, to_library

SYMBOLIC = {3: "n", 7: "m"}  # The sizes of the samples' axes that become symbols.
PARTS = [
    part for row in ROWS if row.traceable for part in row.parts() if set("xypfut") & {*part.names}
]


def pytest_generate_tests(metafunc):
    if "row" not in metafunc.fixturenames:
        return
    every = 1 if metafunc.config.getoption("full") else 16
    metafunc.parametrize(
        "row", [row for row in PARTS if row.seed % every == 0], ids=lambda row: row.source
    )


def test_symbolic_axis(row, oracle):
    inputs = {name: to_library(x) for name, x in row.inputs(row.dtypes[0]).items()}
    shapes = [[SYMBOLIC.get(size, size) for size in x.shape] for x in inputs.values()]
    avals = [
        ShapedArray(
            [sizes.dimension(size) if type(size) is str else size for size in shape], x.dtype
        )
        for shape, x in zip(shapes, inputs.values())
    ]

    def flat(*arrays):
        return jax.tree.leaves(function_of(row.source)(**dict(zip(inputs, arrays))))

    def with_cotangents(*arrays):
        floats = {n: x for n, x in enumerate(arrays) if x.dtype.kind == "f"}

        def of_floats(floats):
            return [
                x for x in flat(*(dict(enumerate(arrays)) | floats).values()) if x.dtype.kind == "f"
            ]

        results, pull_back = jax.vjp(of_floats, floats)
        return [floats[n] + cotangent for n, cotangent in pull_back(results)[0].items()]

    try:
        closed = ClosedJaxpr(*trace_to_jaxpr(flat, avals))
    except (
        TypeError,
        ValueError,
        IndexError,
        RuntimeError,
        jax.errors.InconclusiveDimensionOperation,
    ) as error:
        if "cannot reshape" not in str(error):  # JAX lets this one pass until the size is known.
            assert not jax_can_trace(oracle, row, shapes, [x.dtype for x in avals])
        return
    checked = [(flat, closed)]
    if row.smooth and row in LIBRARY_PARTS:
        checked.append((with_cotangents, ClosedJaxpr(*trace_to_jaxpr(with_cotangents, avals))))
    for function, closed in checked:
        compiled, expected = (
            compile_jaxpr(closed, "symbolic")(*inputs.values()),
            function(*inputs.values()),
        )
        assert_same(describe(compiled), describe(expected), row.tolerance, weak_types=False)


def jax_can_trace(oracle, row, shapes, dtypes):
    *statements, result = row.source.split("; ")
    source = "\n".join(
        [
            "symbols = dict(zip('nm', jax.export.symbolic_shape('n, m')))",
            f"def function({', '.join(row.names)}): {'; '.join([*statements, f'return {result}'])}",
            "shapes = [[symbols.get(size, size) for size in shape] for shape in shapes]",
            "str(jax.eval_shape(function, *map(jax.ShapeDtypeStruct, shapes, dtypes)))",
        ]
    )
    return type(oracle.outcome(source, shapes=shapes, dtypes=dtypes)) is not Raised


STRIDED = {
    "pool": lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 4, 1), (1, 3, 1), "VALID"),
    "convolution": lambda x: lax.conv_general_dilated(
        x, np.ones((3, 2, 2), "f"), (2,), "VALID", dimension_numbers=("NWC", "WIO", "NWC")
    ),
    "slice": lambda x: x[:, 1::3],
    "cumprod": lambda x: lax.cumprod(x, 1, reverse=True),
}


@pytest.mark.parametrize("function", STRIDED.values(), ids=STRIDED)
def test_one_gradient_serves_every_size_down_to_an_empty_result(function):
    gradient = jax.grad(lambda x: jax.numpy.sin(function(x)).sum())
    compiled = jax.jit(gradient, symbolic_shapes=("_, n, _",))
    for size in (1, 2, 3, 4, 9, 10, 11):
        x = np.random.default_rng(size).normal(size=(2, size, 2)).astype("f")
        np.testing.assert_allclose(compiled(x), gradient(x), 1e-4, 1e-5)
