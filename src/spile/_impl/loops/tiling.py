"""Runs consecutive nests tile by tile along an axis that they share.

What passes between them then takes one tile of memory and stays in cache, across reductions too,
and threads split the tiles. A reduction along the tiled axis keeps one partial result per chunk.
The tiles and chunks follow from the shapes alone, so no result depends on the number of threads.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from spile._impl.base import dtypes
from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom, Poly, Size
from spile._impl.loops.cluster import cluster
from spile._impl.loops.independence import axis_of
from spile._impl.loops.lower import Context
from spile._impl.loops.nodes import Tensor, domain_index, estimate, loop_variable
from spile._impl.loops.split import find_seams, split_nest
from spile._impl.loops.steps import (
    Assignment,
    Block,
    Blocking,
    Kernel,
    Kind,
    Nest,
    Schedule,
    Step,
    Tiling,
    identity,
    variables_of,
)
from spile._impl.loops.vectorise import Tile, schedule_nest

_CACHED_BYTES = 48 * 1024  # What one tile's temporaries should fit in.
_TILE_POINTS = 16 * 1024
_MIN_ROWS = 4
_ROW_PIECE = 16  # Tiles that cut through rows take whole cache lines of each.
_PARALLEL_WORK = 36_000  # Vector instructions, worth several times the hand-off to a thread.
_MAX_CHUNKS = 128
_MAX_PARTIALS = 32
_MAX_COPIES = 8
_MAX_COST = 3000
_PRODUCT_TERMS = 256
_PRODUCT_ROWS = 64  # Enough to pay for bringing the other operand into cache.


def _work(nest: Nest) -> int:
    if nest.sequential.issuperset(nest.variables):  # It runs one element at a time.
        return nest.points * nest.cost // 2
    return nest.points * (1 if nest.blocking else nest.cost) * nest.itemsize // 64


def _tile_variable(nest: Nest) -> Atom | None:
    """The outermost variable whose range can be cut into independent pieces."""
    if nest.blocking:
        return _product_tile_variable(nest, nest.blocking)
    if nest.consumes:
        return nest.variables[0] if _most_chunks(nest) > 1 else None
    seams = find_seams(nest)
    for variable in nest.variables:
        is_inner = variable != nest.variables[0]
        if is_inner and seams and variable == seams[0]:
            continue
        least = 4 * _ROW_PIECE if is_inner and variable == nest.variables[-1] else _MIN_ROWS
        if estimate(variable.limit) >= least and all(
            _can_cut(nest, a, variable) for a in nest.assignments
        ):
            return variable
    return None


def _most_chunks(nest: Nest) -> int:
    """A scatter into a small array runs as a reduction does, on one copy of it for each chunk."""
    if nest.blocking and nest.blocking.splits_sum:  # Each chunk clears a copy of the result.
        return max(nest.points // estimate(nest.writes[0].size) // _PRODUCT_TERMS, 4)
    if not nest.consumes:
        return _MAX_CHUNKS
    (update,) = nest.assignments
    if update.combine is None or not nest.sequential or nest.points < _TILE_POINTS:
        return 1
    return min(nest.points // (4 * estimate(update.target.size)), _MAX_COPIES)


def _product_tile_variable(nest: Nest, blocking: Blocking) -> Atom | None:
    reduced, across = nest.assignments[0].reduced, blocking.across
    rows = estimate(blocking.down.limit)
    is_wide = rows <= _PRODUCT_ROWS and 16 * rows <= estimate(across.limit)
    if is_wide and len(nest.variables) == 3 and not blocking.splits_sum:
        return across  # Each tile of rows would read all of the other operand.
    for variable in nest.variables:
        least = {blocking.down: 2 * blocking.rows, across: 2 * blocking.vectors * blocking.width}
        is_long = estimate(variable.limit) >= least.get(variable, _MIN_ROWS)
        if is_long and (variable in reduced) == blocking.splits_sum:
            return variable
    return None


def _grain(nest: Nest, variable: Atom) -> tuple[int, int]:
    """What a tile's rows should be a multiple of, and how many it should have to run well."""
    if nest.blocking is None:
        is_across_rows = variable == nest.variables[-1] and len(nest.variables) > 1
        return (_ROW_PIECE, 1) if is_across_rows else (1, 1)
    if variable == nest.blocking.across:
        return nest.blocking.vectors * nest.blocking.width, 1
    if variable == nest.blocking.down:
        return nest.blocking.rows, _PRODUCT_ROWS
    (product,) = nest.assignments
    along = product.reduced if variable in product.reduced else nest.blocking.sharing
    others = math.prod(estimate(v.limit) for v in along - {variable})
    return 1, -(-_PRODUCT_ROWS // others) if variable in along else 1


def _can_cut(nest: Nest, assignment: Assignment, variable: Atom) -> bool:
    if variable not in assignment.reduced:
        return _axis(assignment, variable) is not None
    partials = estimate(assignment.target.size) * min(estimate(variable.limit), _MAX_PARTIALS)
    return assignment.kind is Kind.REDUCE and 4 * partials <= nest.points


def _axis(assignment: Assignment, variable: Atom) -> int | None:
    return None if assignment.base else axis_of(assignment.index, variable)


class _Group:
    def __init__(self, nest: Nest, variable: Atom) -> None:
        self.extent = variable.limit
        self.nests: dict[Nest, Atom] = {}
        self.axes: dict[Tensor, int | None] = {}  # None for what is whole only after the last tile.
        self.cost = 0
        # A repacked operand is read across tiles: what joined it would be parted from its reader.
        self.is_closed = nest.writes[0].order is not None
        self._add(nest, variable)

    def _add(self, nest: Nest, variable: Atom) -> None:
        self.nests[nest] = variable
        self.axes.update((a.target, _axis(a, variable)) for a in nest.assignments)
        self.cost += nest.cost

    def admit(self, step: Step) -> bool:
        if not isinstance(step, Nest) or step.is_inline or self.cost + step.cost > _MAX_COST:
            return False
        variable = None if self.is_closed else _tile_variable(step)
        if variable is None or variable.limit != self.extent:
            return False
        if not self.axes.keys().isdisjoint(step.consumes):
            return False
        for load in step.loads:
            if load.tensor in self.axes:
                axis = self.axes[load.tensor]
                if axis is None or sizes.as_atom(load.index[axis]) != variable:
                    return False
        self._add(step, variable)
        return True


def _start(step: Step) -> _Group | None:
    if not isinstance(step, Nest) or step.is_inline:
        return None
    variable = _tile_variable(step)
    return None if variable is None else _Group(step, variable)


class Tiler:
    """Turns the nests of a block that are not inline into kernels."""

    def __init__(self, context: Context, block: Block, runs: int) -> None:
        self.context, self.block, self.runs = context, block, runs
        self.readers = Counter([*block.results, *[t for step in block.steps for t in step.reads]])
        # Only tensors that nothing but nests' loads see may have their axes in any order.
        self.laid_out = set(block.results)
        for step in block.steps:
            is_flexible = isinstance(step, Nest) and not step.blocking
            self.laid_out.update(step.consumes if is_flexible else step.reads)

    def run(self, may_cut: bool) -> None:
        steps: list[Step] = []
        for item in cluster(self.block.steps, _start) if may_cut else self.block.steps:
            if isinstance(item, _Group):
                steps += self._tile(item)
            else:
                steps.append(self._whole(item) if isinstance(item, Nest) else item)
        self.block.steps = steps

    def _schedule(self, nest: Nest, tile: Tile | None = None) -> list[Schedule]:
        schedules = []
        for piece in split_nest(self.context.elements, nest, tile and tile.variable):
            schedules += self._schedule_piece(piece, tile)
            self.laid_out.update(piece.writes)  # The first piece has settled their layouts.
        return schedules

    def _schedule_piece(self, nest: Nest, tile: Tile | None) -> list[Schedule]:
        """The nest, after whatever it accumulates in memory has been given its starting value."""
        schedule = schedule_nest(nest, tile, self.laid_out, self.context.vector_bytes, self.runs)
        starts = [
            self._start_reduction(nest, a, tile)
            for a in nest.assignments
            if a.kind is Kind.REDUCE
            and not (tile and tile.variable in a.reduced)
            and schedule.accumulates_in_memory(a)
        ]
        return [*starts, schedule]

    def _start_reduction(self, nest: Nest, reduction: Assignment, tile: Tile | None) -> Schedule:
        dtype = reduction.target.dtype
        start = self.context.elements.constant(identity(reduction.combine, dtype), dtype)
        kept = tuple(v for v in nest.variables if v not in reduction.reduced)
        fill = Nest(kept, [Assignment(Kind.STORE, reduction.target, reduction.index, start)])
        return schedule_nest(fill, tile, {reduction.target}, self.context.vector_bytes, self.runs)

    def _whole(self, nest: Nest) -> Step:
        if nest.is_inline:
            return nest
        writes = [a.target for a in nest.assignments if a.is_stored]
        return Kernel([], self._schedule(nest), nest.reads, writes)

    def _tile(self, group: _Group) -> list[Step]:
        inner_readers = Counter(tensor for nest in group.nests for tensor in nest.reads)
        stored = [a.target for nest in group.nests for a in nest.assignments if a.is_stored]
        temporaries = [t for t in stored if inner_readers[t] == self.readers[t]]
        work = sum(map(_work, group.nests))
        is_parallel = work >= _PARALLEL_WORK
        rows = _choose_rows(group, temporaries, is_parallel)
        if rows >= estimate(group.extent):
            return [self._whole(nest) for nest in group.nests]

        count = (group.extent + rows - 1) // rows
        chunks = min(estimate(count), work * 4 // _PARALLEL_WORK) if is_parallel else 1
        chunks = min(chunks, _MAX_PARTIALS if None in group.axes.values() else _MAX_CHUNKS)
        chunks = min(chunks, *map(_most_chunks, group.nests))
        tile, chunk = loop_variable("tile", count), loop_variable("chunk", chunks)
        start = tile * rows
        height = rows if group.extent % rows == 0 else sizes.minimum(rows, group.extent - start)
        for tensor in temporaries:
            axes, cut = range(len(tensor.shape)), group.axes[tensor]
            tensor.shape = tuple(rows if axis == cut else tensor.shape[axis] for axis in axes)
            tensor.origin = tuple(start if axis == cut else 0 for axis in axes)
            tensor.in_registers = False

        prologue, body, totals, writes = [], [], [], []
        for nest, variable in group.nests.items():
            assignments = list(nest.assignments)
            partials = [k for k, a in enumerate(assignments) if variable in a.reduced]
            for k in partials if chunks > 1 else ():
                assignments[k], total = self._split_reduction(assignments[k], chunk, chunks)
                totals.append(total)
            if nest.consumes:
                assignments[0], fill, total = self._split_update(assignments[0], chunk, chunks)
                prologue += self._schedule(fill)
                totals.append(total)
            for old, new in zip(nest.assignments, assignments, strict=True):
                if old.target in self.context.sources:
                    self.context.sources[new.target] = self.context.sources[old.target]
            nest = replace(nest, assignments=assignments)
            body += self._schedule(nest, Tile(variable, start, height))
            prologue += [self._start_reduction(nest, assignments[k], None) for k in partials]
            writes += [a.target for a in assignments if a.is_stored and a.target.origin is None]
        reads = [tensor for tensor in inner_readers if tensor not in group.axes]
        tiling = Tiling(tile, count, chunk, chunks)
        kernel = Kernel(prologue, body, reads, writes, tiling, temporaries)
        return [kernel, *map(self._whole, totals)]

    def _split_update(
        self, update: Assignment, chunk: Size, chunks: int
    ) -> tuple[Assignment, Nest, Nest]:
        """The update on the chunk's own copy, and the nests that clear and combine copies."""
        b, target, dtype = self.context.elements, update.target, update.target.dtype
        assert update.base and update.combine
        copies, index = Tensor((chunks, *target.shape), dtype, False), domain_index(target.shape)
        self.laid_out.add(copies)
        neutral = identity(update.combine, dtype)
        if update.combine == "add" and dtype in dtypes.FLOATS:
            neutral = -neutral  # Adding -0.0 keeps the sign of an element that nothing reaches.
        fill = Assignment(Kind.STORE, copies, (chunk, *index), b.constant(neutral, dtype))
        value = b.read(update.base, index)
        for k in range(chunks):
            value = b.apply(update.combine, dtype, value, b.read(copies, (k, *index)))
        total = self.context.nest(variables_of(index), Assignment(Kind.STORE, target, index, value))
        partial = replace(update, target=copies, index=(chunk, *update.index), base=None)
        return partial, Nest(variables_of(index), [fill]), total

    def _split_reduction(
        self, reduction: Assignment, chunk: Size, chunks: int
    ) -> tuple[Assignment, Nest]:
        """The reduction into one partial result per chunk, and the nest that combines those."""
        target = reduction.target
        partials = self.context.tensor((chunks, *target.shape), target.dtype)
        domain = domain_index(partials.shape)
        value, across = (
            self.context.elements.read(partials, domain),
            frozenset(sizes.atoms(domain[0])),
        )
        total = Assignment(Kind.REDUCE, target, domain[1:], value, reduction.combine, across)
        partial = replace(reduction, target=partials, index=(chunk, *reduction.index))
        return partial, Nest(variables_of(domain), [total], is_inline=partials.in_registers)


def _choose_rows(group: _Group, temporaries: list[Tensor], is_parallel: bool) -> int:
    extent = estimate(group.extent)
    row_bytes = sum(estimate(tensor.nbytes) for tensor in temporaries) // extent
    row_points = max(nest.points for nest in group.nests) // extent
    if not is_parallel and row_bytes * extent <= 4 * _CACHED_BYTES:
        return extent
    rows = min(max(_CACHED_BYTES // max(row_bytes, 1), _MIN_ROWS), _TILE_POINTS // row_points)
    if is_parallel:
        rows = min(rows, extent // 16)
    multiples, wanted = zip(*[_grain(*member) for member in group.nests.items()], strict=True)
    rows = max(rows, min(max(wanted), extent // 4))
    # With short rows the vectors may run along the tiled axis, which must then hold whole ones.
    step = 64 if rows >= 256 else 16 if row_points < 64 or rows >= 32 else 1
    step = max(multiples) if max(multiples) > 1 else step
    rows = max(rows // step, 1) * step
    if type(group.extent) is Poly or rows >= extent:
        return rows
    if is_parallel and extent < 16 * rows:  # A few tiles must share out evenly.
        count = 4 * -(-extent // (4 * rows + 2 * step))
        rows = -(-extent // (count * step)) * step
        candidates = range(rows, rows + 1)
    else:
        candidates = range(rows, rows // 2, -step)
    # A last tile that is whole, or at least holds a vector, needs less code.
    return max(candidates, key=lambda n: (extent % n == 0, min(extent % n, 16)))
