"""What is too large is refused, and what is merely large takes code in proportion."""

import re
from unittest import mock

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile._impl.backends import compile as compiler
from spile._impl.backends.cpu.points import Point
from tests.fuzz.inputs import LINKS, chain, pieces


def compiled(function, *args):
    return compiler.compile_jaxpr(jax.make_jaxpr(function)(*args), "test")


def longest(text, separator):
    return max(part.count("\n") for part in re.split(separator, text))


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, lambda f: lambda x: lax.map(f, x[None])])
def test_a_program_that_doubles_at_each_level_is_refused(transform):
    function = jnp.sin
    for _ in range(40):
        function = jax.jit(lambda x, f=function: f(f(x)))
    with pytest.raises(ValueError, match=r"(?s)limit is 2,000,000.*test_limits.py.*lax.scan"):
        transform(function)(jnp.ones(()))


@pytest.mark.parametrize("leaves", [jax.tree.leaves, jax.tree.leaves_with_path])
def test_a_pytree_that_doubles_at_each_level_is_refused(leaves):
    tree = [None] * 4096
    for _ in range(40):
        tree = [tree, tree]
    with pytest.raises(ValueError, match="16,777,216 nodes"):
        leaves(tree)


def test_an_array_that_cannot_be_counted_is_refused_though_it_is_never_stored():
    with pytest.raises(MemoryError, match="no machine can address"):
        jax.jit(lambda: jnp.ones((2**31, 2**31, 8)).sum())()


def test_a_long_program_is_cut_into_short_functions():
    def chain(v):
        for k in range(1000):
            v = jnp.sin(v) * (k / 1000) + v / 3
        return v

    assert longest(compiled(chain, np.ones(16, np.float32)).text, "define ") < 4000


def test_many_arguments_and_results_make_short_blocks():
    args = [np.float32(k) for k in range(1000)]
    program = compiled(lambda *xs: xs[::-1], *args)
    assert [float(x) for x in program(*args)] == args[::-1]
    assert longest(program.text, r"\w+:\n") < 500


@pytest.mark.parametrize("shape, axis", [((), 0), ((3,), 1), ((2, 50), 1)])
def test_many_pieces_are_joined_one_by_one(shape, axis):
    pieces = list(np.random.default_rng(0).standard_normal((150, *shape), np.float32))
    with jax.enable_checks(False):  # Checks of addresses have selects of their own.
        program = compiled(lambda *xs: jnp.stack([2 * x for x in xs], axis), *pieces)
    np.testing.assert_array_equal(*program(*pieces), 2 * np.stack(pieces, axis))
    assert "select" not in program.text and program.step_counts["Copy"] == 0


@pytest.mark.parametrize("link", LINKS)
def test_the_work_of_compiling_a_chain_grows_no_faster_than_the_chain(link):
    def evaluations(count):
        run = lambda x, shift: chain(2 * x, shift, [link], count)
        with mock.patch.object(Point, "_evaluate", autospec=True, side_effect=evaluate) as counted:
            compiled(run, np.ones(1000, np.float32), np.int32(3))
        return counted.call_count

    evaluate = Point._evaluate
    assert evaluations(10) < 4 * evaluations(5)


def test_the_gradient_through_many_slices_takes_linear_work():
    def operations(count):
        loss = lambda x: sum((part * part).sum() for part in pieces(x, count))
        return compiled(jax.grad(loss), np.ones(count * 1000, np.float32)).costs()["flops"]

    assert operations(128) < 2.5 * operations(64)


def test_many_small_stores_in_a_loop_make_blocks_that_stay_short():
    def spread(x):
        return lax.map(lambda row: jnp.stack([row + k for k in range(150)], 1), x)

    x = np.arange(90, dtype=np.float32).reshape(3, 2, 15)
    program = compiled(spread, x)
    np.testing.assert_array_equal(*program(x), x[:, :, None] + np.arange(150)[:, None])
    assert max(block.count("store ") for block in re.split(r"\w+:\n", program.text)) <= 128
    assert "br label %next" not in program.text


def test_a_large_constant_is_neither_folded_nor_printed():
    edges = jnp.arange(200_000) % 1000
    degree = lambda edges, x: x / jnp.zeros(1000).at[edges].add(1)
    x = np.ones(1000, np.float32)
    passed, closed = compiled(degree, edges, x), compiled(lambda x: degree(edges, x), x)
    assert closed.step_counts == passed.step_counts
    assert closed.text.count("\n") == passed.text.count("\n")


def test_a_small_update_in_a_loop_costs_the_same_on_a_large_carry():
    def total(table):
        return lax.fori_loop(1, 50, lambda i, t: t.at[i].set(t[i] + t[i - 1]), table)[49]

    for function, copies in ((total, 1), (jax.grad(total), 0)):  # That one is of the argument.
        small, large = (compiled(function, np.ones(n, np.float32)) for n in (10**4, 10**5))
        assert large.code.facts.operations == small.code.facts.operations
        assert large.step_counts["Copy"] == copies
