"""Random index expressions: NumPy is the reference in range, and JAX for the modes outside it."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from tests.oracle import assert_same, run

COMBINERS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


def random_index(generator, shape, reach=0, masks=True):
    """An index whose positions may lie up to `reach` outside their axes."""
    entries, axis, grid = [], 0, tuple(generator.integers(1, 4, generator.integers(1, 3)))
    kinds = ["int", "scalar", "slice", "slice", "array", "array", "none", "rest", *["mask"] * masks]
    while axis < len(shape) and generator.random() < 0.85:
        kind, size = generator.choice(kinds), shape[axis]
        if kind == "none":
            entries.append(None)
        elif kind == "rest" and not any(entry is Ellipsis for entry in entries):
            entries.append(Ellipsis)
            axis += generator.integers(len(shape) - axis + 1)
            entries += [slice(None)] * (len(shape) - axis - 1)
            if axis < len(shape):
                entries.append(int(generator.integers(shape[-1])))
            break
        elif kind == "mask" and not any(np.ndim(entry) for entry in entries):
            entries.append(generator.random(shape[axis : axis + generator.integers(1, 3)]) < 0.6)
            axis, kinds = axis + entries[-1].ndim, ["int", "slice", "none"]
        elif kind in ("int", "scalar", "array"):
            own = [
                n if generator.random() < 0.7 else 1 for n in grid[generator.integers(len(grid)) :]
            ]
            dtype = generator.choice(["int32", "int32", "int8", "uint8"])
            low = 0 if dtype == "uint8" else -size - reach
            positions = np.array(
                generator.integers(low, size + reach, own if kind == "array" else ()), dtype
            )
            entries.append(int(positions) if kind == "int" else positions)
            axis += 1
        else:
            start, stop = (
                None if generator.random() < 0.4 else int(generator.integers(-size - 2, size + 3))
                for _ in "ab"
            )
            entries.append(slice(start, stop, [None, 1, 2, 3, -1, -2][generator.integers(6)]))
            axis += 1
    return tuple(entries)


def random_array(generator, shape=None):
    shape = generator.integers(1, 6, generator.integers(0, 5)) if shape is None else shape
    return np.array(generator.integers(-9, 10, shape), np.float32)


def as_source(index):
    """The index as text, and the arrays that the text names. Masks stay constants."""
    arrays = {
        f"a{n}": x for n, x in enumerate(index) if isinstance(x, np.ndarray) and x.dtype != bool
    }
    words = [
        f"a{n}"
        if f"a{n}" in arrays
        else f"np.array({x.tolist()})"
        if isinstance(x, np.ndarray)
        else repr(x)
        for n, x in enumerate(index)
    ]
    return f"({''.join(f'{word}, ' for word in words)})", arrays


def count(config, usual):
    return usual * (10 if config.getoption("full") else 1)


def test_in_range_equals_numpy(pytestconfig):
    for seed in range(count(pytestconfig, 600)):
        generator = np.random.default_rng(seed)
        x = random_array(generator)
        index = random_index(generator, x.shape)
        values = random_array(generator, np.shape(x[index])[generator.integers(3) :])
        method = generator.choice(["set", *COMBINERS])
        updated, ones = x.copy(), np.zeros_like(x)
        if method == "set":
            updated[index] = values
        else:
            COMBINERS[method].at(updated, index, np.broadcast_to(values, np.shape(x[index])))
        np.add.at(ones, index, 1)
        text, arrays = as_source(index)
        source = f"x[{text}], x.at[{text}].{method}(values), jax.grad(lambda x: x[{text}].sum())(x)"
        for jit in [False, True][: 1 + (seed % 10 == 0)]:
            results = run(source, {"x": x, "values": values, **arrays}, jit=jit)
            for result, expected in zip(results, (x[index], updated, ones)):
                np.testing.assert_array_equal(
                    result.value, expected, f"{seed}: {source}", strict=True
                )


@pytest.mark.parametrize("mode", [None, "clip", "fill", "drop"])
def test_out_of_range_equals_jax(mode, oracle, pytestconfig):
    for seed in range(count(pytestconfig, 12)):
        generator = np.random.default_rng([seed, len(str(mode)), ord(str(mode)[0])])
        x = random_array(generator, generator.integers(1, 6, generator.integers(1, 4)))
        text, arrays = as_source(random_index(generator, x.shape, reach=3, masks=False))
        method, wrap = generator.choice(["set", *COMBINERS]), generator.random() < 0.8
        options = f"mode={mode!r}, wrap_negative_indices={wrap}"
        source = f"x.at[{text}].get({options}), x.at[{text}].{method}(2, {options})"
        expected = oracle.run(source, jit=True, x=x, **arrays)
        for jit in (False, True):
            assert_same(run(source, {"x": x, **arrays}, jit=jit), expected)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("compiled", [False, True])
def test_extreme_positions_stay_inside(dtype, compiled):
    def read_and_write(x, index):
        return (
            x[index],
            x.at[index].get(mode="promise_in_bounds"),
            x.at[index].set(-1, mode="promise_in_bounds"),
        )

    with jax.enable_x64():
        limits, x = np.iinfo(dtype), jnp.arange(100)
        index = jnp.array([limits.max, limits.min or limits.max], dtype)
        read, promised, written = (jax.jit(read_and_write) if compiled else read_and_write)(
            x, index
        )
    assert read.tolist() == promised.tolist() == [99, 0 if limits.min else 99]
    assert written.tolist() == list(range(100))


def test_huge_python_positions_are_clipped():
    x = jnp.arange(5)
    assert [int(x[n]) for n in (2**40, -(2**40), 10**30)] == [4, 0, 4]
    assert x.at[2**40].set(9).tolist() == x.tolist()
    assert x[np.array([2**32 + 1])].tolist() == [4]


@pytest.mark.parametrize("transform", [jax.jit, lambda f: f])
def test_a_function_is_applied_once_for_each_mention_of_a_place(transform):
    places = np.random.default_rng(0).integers(-12, 12, 40)
    expected = np.arange(30, dtype=np.int32).reshape(10, 3)
    found = transform(lambda x: x.at[places].apply(lambda y: 2 * y + 1))(jnp.array(expected))
    for place in places[(-10 <= places) & (places < 10)]:
        expected[place] = 2 * expected[place] + 1
    np.testing.assert_array_equal(found, expected)


def test_the_code_of_a_lexsort_does_not_grow_with_its_keys():
    keys = np.random.default_rng(0).integers(0, 2, (200, 50), np.int32)
    np.testing.assert_array_equal(jax.jit(jnp.lexsort)(keys), np.lexsort(keys))
    lengths = [len(jax.make_jaxpr(jnp.lexsort)(x).eqns) for x in (keys, keys[:100])]
    assert lengths[0] == lengths[1]


@pytest.mark.parametrize("index", [0, -3, 2, (1,), (2, -1), (0, 3, -2), (1, 0, 1), (), 3, (0, -5)])
@pytest.mark.parametrize("method", ["get", "set", "add", "max"])
def test_python_ints_stage_what_numpy_ints_do(index, method):
    def staged(index):
        def use(x):
            return x[index] if method == "get" else getattr(x.at[index], method)(30.5)

        x = jnp.arange(24.0).reshape(3, 4, 2)
        return str(jax.make_jaxpr(use)(x)), use(x).tolist()

    assert staged(index) == staged(jax.tree.map(np.int64, index))
