"""Faults are planted in the compiler, and the verifier or the checks of addresses catch each."""

import dataclasses
import re
from unittest import mock

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import export, lax
from spile._impl.backends.cpu import nests, points
from spile._impl.ir import sizes
from spile._impl.loops import verify
from spile._impl.loops.elements import Elements
from spile._impl.loops.lowering import updates
from spile._impl.loops.nodes import Clamped
from spile._impl.loops.scheduling import interchange, overlap, tiling, vectorise
from spile._impl.loops.scheduling.groups import Halo
from spile._impl.ops.shape import rev_p
from tests.fuzz.inputs import stencil_stages


def ones(*shape):
    return np.ones(shape, np.float32)


def wrapped(owner, name, change):
    """Patches a function so that `change(result, *args)` is what it returns."""
    function = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *args: change(function(*args), *args))


def rejected(fault, function, *args, match, stage):
    jax.jit(lambda *xs: function(*xs)).lower(*args).compile()
    with fault, pytest.raises(verify.LoopIRError, match=match) as caught:
        jax.jit(lambda *xs: function(*xs)).lower(*args).compile()
    assert f"after the stage '{stage}'" in caught.value.__notes__[0]


@pytest.mark.parametrize("length", [100, *export.symbolic_shape("n")])
def test_an_index_that_is_off_by_one(length):
    fault = mock.patch.object(rev_p, "element", lambda b, i, x, **_: b.read(x, [length - i[0]]))
    x = jax.ShapeDtypeStruct((length,), np.float32)
    rejected(fault, jnp.flip, x, match="load is out of bounds", stage="lower")


def test_a_missing_guard():
    fault = mock.patch.object(Elements, "choose", lambda self, tests, then, otherwise: then())
    rejected(fault, lambda x: jnp.pad(x, 1), ones(500), match="not guarded", stage="lower")


def test_a_clamp_that_is_too_loose():
    to_index = Elements.to_index
    fault = mock.patch.object(Elements, "to_index", lambda b, x, high: to_index(b, x, high + 1))
    update = lambda x, i: x.at[i].set(0)
    rejected(fault, update, ones(500), np.arange(9), match="store is out of", stage="lower")


def test_a_clamp_that_is_dropped_without_a_test():
    def claim_all(locate, b, eqn, starts, position):
        corner, condition = locate
        claimed.extend(v.payload for at in corner for v in sizes.variables(at) if v.payload)
        return corner, condition

    def count(rows, columns):
        return jnp.zeros((1000, 10)).at[jnp.arange(1000, dtype="u4")[rows], columns].add(1)

    claimed: list[Clamped] = []
    checked = property(lambda self: claimed, lambda self, _: None)
    index = np.arange(300, dtype=np.uint32)
    with wrapped(updates, "_locate", claim_all):
        fault = mock.patch.object(updates.Assignment, "checked", checked)
        rejected(fault, count, index, index, match="may lose its clamp", stage="lower")


def test_a_halo_that_is_too_thin():
    def thinner(halo, *_):
        return halo and Halo(halo.low, halo.high - 1)

    stencil = lambda x: stencil_stages(x, 0, [(1, 1, 2), (1, 1, 2)])
    fault = wrapped(overlap, "_halo", thinner)
    rejected(fault, stencil, ones(703, 301), match="load is out of bounds", stage="tile")


def test_a_last_tile_that_is_not_cut_short():
    whole = lambda v, start, height, outer: vectorise.Tile(v, start, sizes.bounds(height)[1], outer)
    fault = mock.patch.object(tiling, "Tile", whole)
    rejected(fault, jnp.sin, ones(300_001), match="tile sticks out", stage="tile")


def test_threads_that_add_to_one_sum():
    def shared(split, tiler, reduction, *_):
        return dataclasses.replace(split[0], index=(0, *reduction.index)), split[1]

    fault = wrapped(tiling.Tiler, "_split_reduction", shared)
    rejected(fault, lambda x: jnp.sin(x).sum(), ones(300_000), match="may meet", stage="tile")


def test_tiles_of_a_loop_that_write_the_same_batch_elements():
    def to_the_front(target, rewriter, whole, source, steps):
        (store,) = steps[-1].assignments
        store.index = tuple(sizes.substitute(i, {str(rewriter.first): 0}) for i in store.index)
        return target

    run = lambda x: lax.fori_loop(0, 500, lambda _, x: jnp.sin(x), x)
    fault = wrapped(interchange._Rewriter, "_publish", to_the_front)
    rejected(fault, run, ones(500), match="different values", stage="interchange")


def stopped(fault, function, *args):
    jax.jit(lambda *xs: function(*xs))(*args)
    with fault, pytest.raises(AssertionError, match="outside of an array"):
        jax.jit(lambda *xs: function(*xs))(*args)


@pytest.mark.parametrize("count", [3, 64, 100_000])  # Scalars, vectors, and threads.
@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize("position", [1000, 2**31 - 1])
def test_an_address_outside_of_its_tensor_is_stopped_though_it_is_in_the_arena(
    count, writes, position
):
    def access(x, index):
        inner, beside = lax.optimization_barrier((x + 1, x + 2))
        inner = inner.at[index].max(1, mode="clip") if writes else inner[index]
        return inner.sum() + beside.sum()

    unclamped = lambda point, clamped: point.b.resize(point.value(clamped.node), np.dtype("i8"))
    fault = mock.patch.object(points.Point, "_clamp", unclamped)
    stopped(fault, access, ones(1000), np.full(count, position, np.int32))


def test_an_interior_that_takes_in_an_edge_is_stopped():
    fault = wrapped(nests, "find_interior", lambda interior, _: interior._replace(start=0))
    stopped(fault, lambda x: jnp.pad(x, (1, 0))[:-1] + x, ones(4096))


def test_a_product_that_reads_past_its_operand_is_stopped():
    def deeper(schedule, *_):
        schedule.strided = schedule.strided._replace(depth=schedule.strided.depth + 1)
        return schedule

    stopped(wrapped(vectorise, "schedule_strided", deeper), jnp.dot, ones(40, 50), ones(50, 64))


def test_a_loop_whose_length_is_symbolic_is_dumped(tmp_path):
    def grow(x):
        return lax.while_loop(lambda v: v < 9, lambda v: v * v, x)

    jax.config.update("jax_spile_dump_to", str(tmp_path))
    try:
        assert jax.jit(jax.grad(grow))(2.0) == 32
    finally:
        jax.config.update("jax_spile_dump_to", "")
    (dump,) = tmp_path.glob("*/*memory.loops")
    assert "repeat while" in dump.read_text() and re.search("repeat .*%steps", dump.read_text())


def test_each_stage_is_dumped_with_its_indices(tmp_path):
    jax.config.update("jax_spile_dump_to", str(tmp_path))
    try:
        jax.jit(lambda x: jnp.pad(x[::-1], (2, 0)))(ones(500))
    finally:
        jax.config.update("jax_spile_dump_to", "")
    dumps = sorted(tmp_path.glob("*/*.loops"))
    assert [x.stem[3:] for x in (dumps[0], dumps[-1])] == ["lower", "memory"] and len(dumps) == 12
    for dump in dumps:
        assert "m0[- %i0 + 501]" in dump.read_text() and "if %i0 - 2 >= 0" in dump.read_text()
