"""Random layouts of convolutions, windows, gathers and scatters, with their derivatives."""

import numpy as np
import pytest

import spile as jax
from tests.ops.derivatives import check_derivatives
from tests.oracle import assert_same, function_of, run


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(100 if metafunc.config.getoption("full") else 8))


@pytest.fixture
def draw(seed):
    return np.random.default_rng(seed)


def integers(draw, low, high, count):
    return tuple(draw.integers(low, high + 1, count).tolist())


def floats(draw, shape):
    return draw.normal(size=shape).astype(np.float32)


def shuffled(draw, items):
    return tuple(np.array(items)[draw.permutation(len(items))].tolist())


def check(oracle, expression, arrays, **constants):
    """Compare the value, and its pull-back to each of `arrays`."""
    names = ", ".join(arrays)
    source = f"out, back = jax.vjp(lambda {names}: {expression}, {names}); out, back(jnp.cos(out))"
    expected = oracle.run(source, jit=True, **arrays, **constants)
    for jit in (False, True):
        assert_same(run(source, arrays | constants, jit=jit), expected, tolerance=10)


def test_convolution(draw, oracle):
    rank, groups = draw.integers(0, 4), int(draw.choice([1, 1, 2, 3]))
    features, batches = (groups, 1) if draw.random() < 0.6 else (1, groups)
    (batch, inputs, outputs), letters = integers(draw, 1, 5, 3), "XYZ"[:rank]
    lhs = {
        "N": batch * batches,
        "C": inputs * features,
        **dict(zip(letters, integers(draw, 6, 9, rank))),
    }
    rhs = {"O": outputs * groups, "I": inputs, **dict(zip(letters, integers(draw, 1, 2, rank)))}
    layouts = tuple("".join(shuffled(draw, list(sizes))) for sizes in (lhs, rhs, lhs))
    x, w = (
        floats(draw, [sizes[letter] for letter in layout])
        for sizes, layout in zip((lhs, rhs), layouts)
    )
    padding = [integers(draw, -1, 2, 2) for _ in letters]
    strides, *dilations = (integers(draw, 1, high, rank) for high in (3, 2, 3))
    arguments = strides, padding, *dilations, layouts, features, batches
    check(oracle, f"lax.conv_general_dilated(x, w, *{arguments})", {"x": x, "w": w})


def test_pooling(draw, oracle):
    rank = draw.integers(1, 4)
    reduction = draw.choice(["0.0, lax.add", "-np.inf, lax.max", "np.inf, lax.min"])
    window, strides = integers(draw, 1, 3, rank), integers(draw, 1, 3, rank)
    padding = ["SAME", "VALID", [integers(draw, 0, size - 1, 2) for size in window]][
        draw.integers(3)
    ]
    dilations = [integers(draw, 1, 2, rank) for _ in "ab"] if "add" in reduction else []
    x = floats(draw, integers(draw, 5, 11, rank))
    check(
        oracle,
        f"lax.reduce_window(x, {reduction}, *{(window, strides, padding, *dilations)})",
        {"x": x},
    )


def random_windows(draw):
    """An operand, indices, dimension numbers, the windows' sizes, and the shape of them all."""
    shape, grid = (
        integers(draw, 2, 5, draw.integers(1, 5)),
        list(integers(draw, 1, 3, draw.integers(3))),
    )
    axes = shuffled(draw, range(len(shape)))
    batching = axes[-1:] if grid and len(shape) > 1 and draw.random() < 0.4 else ()
    index_batching = integers(draw, 0, len(grid) - 1, 1) if batching else ()
    if batching:
        grid[index_batching[0]] = shape[batching[0]]
    addressed = axes[: draw.integers(1, len(shape) - len(batching) + 1)]
    collapsed = tuple(sorted(d for d in axes if d not in batching and draw.random() < 0.4))
    kept = [d for d in range(len(shape)) if d not in collapsed + batching]
    sizes = tuple(
        int(draw.integers(1, size + 1)) if d in kept else 1 for d, size in enumerate(shape)
    )
    within = tuple(sorted(shuffled(draw, range(len(grid) + len(kept)))[: len(kept)]))
    together = list(grid)
    for place, axis in zip(within, kept):
        together.insert(place, sizes[axis])
    indices = draw.integers(-1, 4, (*grid, len(addressed))).astype(np.int32)
    return (
        floats(draw, shape),
        indices,
        (within, collapsed, addressed, batching, index_batching),
        sizes,
        together,
    )


def test_gather(draw, oracle):
    x, i, numbers, sizes, _ = random_windows(draw)
    mode = draw.choice(["mode='clip'", "mode='fill', fill_value=2"])
    check(
        oracle,
        f"lax.gather(x, i, lax.GatherDimensionNumbers{numbers}, {sizes}, {mode})",
        {"x": x},
        i=i,
    )


def test_scatter(draw, oracle):
    x, i, numbers, _, shape = random_windows(draw)
    name, mode = draw.choice(["add", "sub", "max", "min"]), draw.choice(["clip", "drop"])
    expression = f"lax.scatter_{name}(x, i, u, lax.ScatterDimensionNumbers{numbers}, mode='{mode}')"
    u = floats(draw, shape)
    for jit in (False, True):
        oracle.compare(expression, jit=jit, x=x, i=i, u=u)
    # JAX's derivative of an extreme is wrong once an index is out of range, so differences judge.
    with jax.enable_x64():
        inputs = {"x": x.astype(float), "i": i, "u": u.astype(float)}
        check_derivatives(function_of(expression), inputs, draw)
