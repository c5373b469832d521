"""Index algebra, checked by trying every value of its variables."""

import itertools
import math
import operator
import random

import pytest

from spile._impl.ir import inequalities, sizes

RANGES = {"i": (0, 5), "j": (0, 3), "k": (-2, 4)}
VARIABLES = {name: sizes.variable(name, *bounds) for name, bounds in RANGES.items()}
POINTS = [
    dict(zip(map(str, VARIABLES.values()), values))
    for values in itertools.product(*[range(low, high + 1) for low, high in RANGES.values()])
]


def expression(rng, depth):
    """A size, and a plain function that computes the same."""
    if depth == 0:
        name, factor = rng.choice(list(RANGES)), rng.choice([1, 1, 2, 4, 6, -1, 0])
        shift = rng.randint(-3, 8)
        return VARIABLES[
            name
        ] * factor + shift, lambda at: at[str(VARIABLES[name])] * factor + shift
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


@pytest.mark.parametrize("seed", range(4))
def test_what_is_proved_holds_and_most_that_holds_is_proved(seed):
    rng, true, proved = random.Random(seed), 0, 0
    for _ in range(40):
        (fact, fact_value), (size, value) = expression(rng, 1), expression(rng, 2)
        values = [value(at) for at in POINTS if fact_value(at) >= 0]
        if values:
            facts, tightest = frozenset([fact]), size - min(values)
            assert not inequalities.implies(facts, tightest - 1), (fact, size)
            assert inequalities.counterexample(facts, tightest) is None
            true, proved = true + 1, proved + inequalities.implies(facts, tightest)
    assert proved > true / 2


def test_a_reshape_of_symbolic_axes_is_proved_to_stay_inside():
    rows, columns = sizes.dimension("rows"), sizes.dimension("columns")
    position = sizes.variable("position", 0, math.inf, limit=rows * columns)
    assert inequalities.implies(frozenset(), rows - 1 - position // columns)
    assert not inequalities.implies(frozenset(), rows - 2 - position // columns)
    assert inequalities.counterexample(frozenset(), rows - 2 - position // columns)


def test_a_reshape_of_dense_memory_needs_no_division():
    position = 4 * VARIABLES["i"] + VARIABLES["j"]
    row, column = sizes.divide(position, 3)
    assert sizes.recombine(3 * row + column) == position
