"""Lowers scatter, of which dynamic_update_slice is the case with one window, and long joins."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from spile._impl.base import dtypes
from spile._impl.ir import sizes
from spile._impl.ir.jaxpr import Equation
from spile._impl.loops.elements import Array, Deferred, Elements
from spile._impl.loops.lowering.builder import Lowering
from spile._impl.loops.lowering.crowding import may_be_crowded, widen_if_crowded
from spile._impl.loops.nodes import (
    Clamped,
    Constant,
    Index,
    Load,
    Node,
    Size,
    Tensor,
    domain_index,
    estimate,
    walk,
)
from spile._impl.loops.scheduling.split import MOST_PIECES
from spile._impl.loops.steps import Assignment, Call, Kind, variables_of
from spile._impl.model.machine import serial


def lower_scatter(lowering: Lowering, eqn: Equation) -> None:
    """As a select that fuses where that is possible and cheap, and otherwise in place."""
    operand, updates, *starts = (lowering[x] for x in eqn.invars)
    if math.prod(updates.shape) == 0:
        lowering[eqn.outvars[0]] = operand
    elif _lower_as_select(lowering, eqn, operand, updates, starts):
        return
    elif _suits_buckets(lowering, eqn, updates):
        _lower_by_buckets(lowering, eqn, operand, updates, starts)
    else:
        _lower_in_place(lowering, eqn, operand, updates, starts)


def _starts_at(b: Elements, eqn: Equation, starts: list[Array], position: Index) -> list[Clamped]:
    """Each start of the window at `position`, with the last one at which the window fits."""
    shape, window = eqn.invars[0].aval.shape, eqn.invars[1].aval.shape[len(position) :]
    pairs = zip(eqn.params["axes"], starts, strict=True)
    return [Clamped(b.read(start, position), shape[axis] - window[axis]) for axis, start in pairs]


def _locate(
    b: Elements, eqn: Equation, starts: list[Array], position: Index
) -> tuple[list[Size], Node | None]:
    """Where the window at `position` begins, and whether it is written at all."""
    corner: list[Size] = [0] * eqn.invars[0].aval.ndim
    checks = []
    for axis, start in zip(eqn.params["axes"], _starts_at(b, eqn, starts, position), strict=True):
        corner[axis] = b.to_index(*start)
        checks.append(b.in_range(*start))
    if eqn.params["mode"] == "clip" or not checks:
        return corner, None
    condition = reduce(partial(b.apply, "and", dtypes.bool_), checks)
    return corner, None if type(condition) is Constant and condition.value else condition


class _Lattice(NamedTuple):
    """Windows that lie at even steps along an axis of the operand, as those of `x[1::2]` do."""

    axis: int
    first: int
    step: int


def _lattice(corner: list[Size], variable: Size, window: Index) -> _Lattice | None:
    """Where the windows that `variable` counts lie, if it is plain that no two of them overlap."""
    for axis, at in enumerate(corner):
        first = sizes.terms_of(at).get((), 0)
        step = max(sizes.terms_of(at - first).values(), default=0)
        if step > 0 and at == first + step * variable and sizes.is_nonnegative(step - window[axis]):
            return _Lattice(axis, first, step)
    return None


def _is_regular(corner: list[Size], lattices: list[_Lattice | None]) -> bool:
    """Whether the lattices say all about where the windows lie."""
    spanned = {x.axis for x in lattices if x}
    return all(axis in spanned or sizes.is_static(at) for axis, at in enumerate(corner))


def _must_be_computed_first(lowering: Lowering, eqn: Equation, updates: Array) -> bool:
    """Whether the updates may read the very memory that they are to overwrite."""
    if not (isinstance(updates, Deferred) and updates.reads_updated):
        return False
    operand = lowering[eqn.invars[0]]
    base = operand if isinstance(operand, Tensor) else operand.stored
    is_one_window = math.prod(eqn.invars[2].aval.shape) == 1
    if base is None or not is_one_window or not lowering.is_last_reader(eqn, eqn.invars[0]):
        return True
    if lowering.context.fits_registers(updates.shape, updates.dtype):
        return True  # It costs nothing.
    nodes = walk([lowering.elements.read(updates, domain_index(updates.shape))])
    return any(type(node) is Load and node.tensor is base for node in nodes)


def _lower_as_select(
    lowering: Lowering, eqn: Equation, operand: Array, updates: Array, starts: list[Array]
) -> bool:
    """If at most one known window can reach an element, ask of each element whether it does.

    That costs a pass over the operand, so it is for those in registers or not yet computed, and
    for a stencil that replaces most of what it reads.
    """
    b, rank = lowering.elements, len(updates.shape) - len(operand.shape)
    window = updates.shape[rank:]
    is_computed = isinstance(operand, Deferred) and operand.stored is None
    count, written = (estimate(math.prod(x.shape)) for x in (operand, updates))
    # A point source in a large field that is stored anyway is not worth a test at every element.
    is_point = written * lowering.context.machine.tile_points <= count
    is_computed &= not (is_point and lowering.is_kept(eqn.outvars[0]))
    is_stencil = 2 * written > count and _must_be_computed_first(lowering, eqn, updates)
    if not (
        is_computed or is_stencil or lowering.context.fits_registers(operand.shape, operand.dtype)
    ):
        return False
    position = domain_index(updates.shape[:rank])
    corner, condition = _locate(b, eqn, starts, position)
    lattices = [_lattice(corner, variable, window) for variable in position]
    has_gaps = False
    for lattice, windows in zip(lattices, updates.shape, strict=False):
        if windows != 1 and (lattice is None or window[lattice.axis] != 1):
            return False
        has_gaps |= bool(lattice and (lattice.step, windows) != (1, operand.shape[lattice.axis]))
    # In a gap no window has a position, so nothing may need to be read for one.
    is_dense = count <= written * lowering.context.machine.minor
    if has_gaps and (condition or not (is_dense and _is_regular(corner, lattices))):
        return False
    if any(n != 1 and not sizes.is_static(at) for n, at in zip(window, corner, strict=True)):
        return False
    starts = [lowering.for_reuse(x, count) for x in starts]
    updates = updates if 2 * written > count else lowering.for_reuse(updates, count)
    combine, dtype = eqn.params["combine"], operand.dtype

    def element(index: Index) -> Node:
        position = tuple((index[x.axis] - x.first) // x.step if x else 0 for x in lattices)
        origin, condition = (corner, None) if has_gaps else _locate(b, eqn, starts, position)
        within = [i - at for i, at in zip(index, origin, strict=True)]
        tests: list[Size] = []
        for x, windows in zip(lattices, updates.shape, strict=False):
            if x:
                i, within[x.axis] = index[x.axis] - x.first, 0
                tests += [i, (windows - 1) * x.step - i, -(i % x.step)]
        old = b.read(operand, index)

        def updated() -> Node:
            new = b.read(updates, (*position, *within))
            new = new if combine == "set" else b.apply(combine, dtype, old, new)
            return b.apply("select_n", dtype, condition, old, new) if condition else new

        tests += [*within, *[n - 1 - i for i, n in zip(within, window, strict=True)]]
        return b.choose(tests, updated, lambda: old)

    deferred = [x for x in (operand, updates, *starts) if isinstance(x, Deferred) and not x.stored]
    cost, depth = 2 + sum(x.cost for x in deferred), 2 + max([x.depth for x in deferred], default=0)
    result = Deferred(operand.shape, dtype, element, cost, depth)
    lowering.bind(eqn.outvars[0], result, store=any(x.reads_updated for x in deferred))
    return True


def _suits_buckets(lowering: Lowering, eqn: Equation, updates: Array) -> bool:
    """Whether it adds to whole rows of an array that is too large to give each thread a copy.

    The routine passes over all of the array, and needs its updates stored. Rows that are computed
    as they are added, or are shorter than a cache line, would lose more than threads gain.
    """
    operand, starts, axes = eqn.invars[0].aval, eqn.invars[2].aval, tuple(eqn.params["axes"])
    machine, row = lowering.context.machine, operand.shape[len(axes) :]
    if not (
        eqn.params["combine"] == "add"
        and operand.dtype in (dtypes.float32, dtypes.float64)
        and sizes.is_static(operand.size, starts.size)
        and operand.size * operand.dtype.itemsize > 2 * machine.l2_bytes
        and axes == tuple(range(len(axes)))
        and updates.shape[starts.ndim :] == (*[1] * len(axes), *row)
    ):
        return False
    width = math.prod(row)
    rows = operand.size // width
    is_long = width >= machine.row_piece and _as_stored(lowering, updates) is not None
    if not ((width == 1 or is_long) and machine.cores <= rows < 2**31):
        return False
    position = domain_index(starts.shape)
    first = _locate(lowering.elements, eqn, [lowering[x] for x in eqn.invars[2:]], position)[0][0]
    if position and first == position[0] and starts.shape[0] >= machine.cores:
        return False  # The elements of a batch are buckets already.
    # In place, one thread fetches whole lines for each update, and writes them back. The shared
    # cache serves many such fetches at once.
    itemsize, count = operand.dtype.itemsize, starts.size
    each = 2 * machine.stream(max(width * itemsize, machine.line_bytes))
    is_cached = width == 1 and 4 * rows * itemsize <= machine.l3_bytes
    in_place = serial(count * each / (machine.minor if is_cached else 1))
    dealt = lowering.context.routine_cost("scatter_add", (itemsize, rows, width, count), [])
    return rows <= 2 * count and machine.accepts("buckets", in_place, dealt)


def _as_stored(lowering: Lowering, array: Array) -> Tensor | None:
    """A tensor whose memory holds the array, if that is one or a mere reshape of one."""
    index = domain_index(array.shape)
    node, dense = lowering.elements.read(array, index), Tensor(array.shape, array.dtype, False)
    is_same = type(node) is Load and node.tensor.offset(node.index) == dense.offset(index)
    return node.tensor if type(node) is Load and is_same else None


def _lower_by_buckets(
    lowering: Lowering, eqn: Equation, operand: Array, updates: Array, starts: list[Array]
) -> None:
    b, grid = lowering.elements, operand.shape[: len(starts)]

    def row_number(position: Index) -> Node:
        corner, condition = _locate(b, eqn, starts, position)
        flat = Tensor(grid, dtypes.int32, False).offset(tuple(corner[: len(grid)]))
        number, dropped = b.from_index(flat, dtypes.int32), b.constant(-1, dtypes.int32)
        return (
            b.apply("select_n", dtypes.int32, condition, dropped, number) if condition else number
        )

    rows: Array = Deferred(starts[0].shape, dtypes.int32, row_number)
    if len(starts) == 1 and starts[0].dtype == dtypes.int32 and eqn.params["mode"] != "clip":
        rows = starts[0]
    reads = [_as_stored(lowering, x) or lowering.stored(x) for x in (operand, rows, updates)]
    width, count = math.prod(operand.shape[len(grid) :]), math.prod(rows.shape)
    parameters = operand.dtype.itemsize, math.prod(grid), width, count
    cost = lowering.context.routine_cost("scatter_add", parameters, [])
    writes = lowering.define(eqn.outvars)
    lowering.steps.append(Call("scatter_add", parameters, reads, [0] * 3, writes, cost))


def _lower_in_place(
    lowering: Lowering, eqn: Equation, operand: Array, updates: Array, starts: list[Array]
) -> None:
    """Write the updates over the operand.

    Updates and indices are stored first if they read the memory that is overwritten, or are too
    expensive to compute one scalar at a time.
    """
    b, rank = lowering.elements, len(updates.shape) - len(operand.shape)
    window = updates.shape[rank:]

    def is_expensive(x: Array) -> bool:
        return isinstance(x, Deferred) and x.cost > lowering.context.machine.store_and_load + 1

    is_scalar = math.prod(window) == 1
    if _must_be_computed_first(lowering, eqn, updates) or (is_scalar and is_expensive(updates)):
        updates = lowering.stored(updates)
    starts = [
        lowering.stored(x)
        if isinstance(x, Deferred) and (x.reads_updated or is_expensive(x))
        else x
        for x in starts
    ]
    domain = domain_index(updates.shape)
    corner, condition = _locate(b, eqn, starts, domain[:rank])
    index = tuple(at + i for at, i in zip(corner, domain[rank:], strict=True))
    base, (target,) = lowering.to_overwrite(operand), lowering.define(eqn.outvars)
    combine = None if eqn.params["combine"] == "set" else eqn.params["combine"]
    value = b.read(updates, domain)
    update = Assignment(Kind.UPDATE, target, index, value, combine, base=base, condition=condition)
    if condition:
        update.checked = tuple(_starts_at(b, eqn, starts, domain[:rank]))
    in_turn = variables_of(domain[:rank])
    lattices = [_lattice(corner, variable, window) for variable in domain[:rank] if variable != 0]
    is_regular = all(lattices) and _is_regular(corner, lattices)
    if lattices and is_regular and not (condition or target.in_registers):
        # No element is written twice, so any order will do, and that of the operand is the best.
        axes = [x.axis for x in lattices if x] + list(range(len(window)))
        variables = [v for v in domain[:rank] if v != 0] + list(domain[rank:])
        domain, in_turn = tuple(variables[k] for k in np.argsort(axes, kind="stable")), ()
    elif rank and not any(lattices):
        # In `x.at[:, i].add(y)`, each row takes all its updates while it is in cache.
        leading = domain[rank:][: min(eqn.params["axes"], default=0)]
        if estimate(math.prod(window[: len(leading)])) >= lowering.context.machine.row_piece:
            domain = (*leading, *domain[:rank], *domain[rank + len(leading) :])
    nest = lowering.add_nest(domain, update, sequential=frozenset(in_turn))
    if not eqn.params["unique_indices"] and may_be_crowded(nest):
        lowering.steps.pop()
        lowering.steps.append(widen_if_crowded(lowering, nest))


def has_many_pieces(lowering: Lowering, eqn: Equation) -> bool:
    """Whether a concatenation is too long to ask, of each element, which piece it is from."""
    aval = eqn.outvars[0].aval
    is_small = lowering.context.fits_registers(aval.shape, aval.storage_dtype)
    return len(eqn.invars) > MOST_PIECES and not is_small


def for_joining(lowering: Lowering, eqn: Equation, piece: Array) -> Array:
    """A piece of a concatenation, stored if it is expensive and thinner than a vector.

    A vector of `stack([sin(x), cos(x)], -1)` holds lanes of each piece, and so would compute both
    functions in all of its lanes.
    """
    machine, aval, axis = lowering.context.machine, eqn.outvars[0].aval, eqn.params["dimension"]
    if not isinstance(piece, Deferred) or piece.stored or piece.cost <= machine.cheap_body // 2:
        return piece
    own, period = (estimate(math.prod(x.shape[axis:])) for x in (piece, aval))
    lanes = machine.lanes(max(aval.storage_dtype.itemsize, 4))
    if not 0 < own < lanes or lowering.context.fits_registers(aval.shape, aval.storage_dtype):
        return piece
    vectors = estimate(math.prod(piece.shape)) / lanes
    fused = serial(vectors * piece.cost * min(period, own + lanes) / own)
    stored = serial(vectors * (piece.cost + machine.store_and_load) + machine.call)
    return lowering.stored(piece) if machine.accepts("store piece", fused, stored) else piece


def lower_piece_by_piece(lowering: Lowering, eqn: Equation) -> None:
    (var,), axis, start = eqn.outvars, eqn.params["dimension"], 0
    lowering.fill(var, np.zeros((), var.aval.storage_dtype))
    for piece in [lowering[x] for x in eqn.invars if x.aval.size != 0]:
        base, (target,) = lowering.stored(lowering[var]), lowering.define([var])
        domain = domain_index(piece.shape)
        index = (*domain[:axis], start + domain[axis], *domain[axis + 1 :])
        value = lowering.elements.read(piece, domain)
        lowering.add_nest(domain, Assignment(Kind.UPDATE, target, index, value, base=base))
        start += piece.shape[axis]
