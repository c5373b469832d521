"""Index algebra, checked by trying every value of its variables."""

import itertools
import operator
import random

import pytest

from spile._impl.ir import sizes

RANGES = {"i": (0, 5), "j": (0, 3), "k": (-2, 4)}
VARIABLES = {name: sizes.variable(name, *bounds) for name, bounds in RANGES.items()}
POINTS = [
    dict(zip(RANGES, values))
    for values in itertools.product(*[range(low, high + 1) for low, high in RANGES.values()])
]


def expression(rng, depth):
    """A size, and a plain function that computes the same."""
    if depth == 0:
        name, factor = rng.choice(list(RANGES)), rng.choice([1, 1, 2, 4, 6, -1, 0])
        shift = rng.randint(-3, 8)
        return VARIABLES[name] * factor + shift, lambda at: at[name] * factor + shift
    size, value = expression(rng, depth - 1)
    if rng.random() < 0.5:
        operation, n = rng.choice([operator.floordiv, operator.mod]), rng.choice([2, 3, 4, 8, 12])
        return operation(size, n), lambda at: operation(value(at), n)
    other, other_value = expression(rng, rng.randrange(depth))
    symbolic, plain = rng.choice(
        [(f, f) for f in (operator.add, operator.sub, operator.mul)]
        + [(sizes.minimum, min), (sizes.maximum, max)]
    )
    return symbolic(size, other), lambda at: plain(value(at), other_value(at))


@pytest.mark.parametrize("seed", range(8))
def test_simplified_sizes_keep_their_values_and_bounds(seed):
    rng = random.Random(seed)
    for _ in range(25):
        size, value = expression(rng, 3)
        values = [value(at) for at in POINTS]
        assert [sizes.substitute(size, at) for at in POINTS] == values, size
        low, high = sizes.bounds(size)
        assert low <= min(values) and max(values) <= high, size
        assert sizes.is_nonnegative(size) in (None, *{x >= 0 for x in values}), size
        assert not sizes.is_multiple(size, 4) or all(x % 4 == 0 for x in values), size


def test_a_reshape_of_dense_memory_needs_no_division():
    position = 4 * VARIABLES["i"] + VARIABLES["j"]
    row, column = sizes.divide(position, 3)
    assert sizes.recombine(3 * row + column) == position
