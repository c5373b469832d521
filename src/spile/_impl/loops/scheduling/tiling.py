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
from spile._impl.loops.lowering.lower import Context
from spile._impl.loops.nodes import Tensor, domain_index, estimate, loop_variable
from spile._impl.loops.scheduling.cluster import cluster
from spile._impl.loops.scheduling.factor import factor_variables
from spile._impl.loops.scheduling.groups import (
    MAX_PARTIALS,
    MIN_ROWS,
    PRODUCT_ROWS,
    ROW_PIECE,
    TILE_POINTS,
    Group,
    Margins,
    most_chunks,
    start_group,
)
from spile._impl.loops.scheduling.masks import live_tests
from spile._impl.loops.scheduling.overlap import ROWS_PER_MARGIN, overlap_groups
from spile._impl.loops.scheduling.split import split_nest
from spile._impl.loops.scheduling.vectorise import Tile, cost_per_point, schedule_nest
from spile._impl.loops.steps import (
    Assignment,
    Block,
    Kernel,
    Kind,
    Nest,
    Schedule,
    Step,
    Tiling,
    identity,
    variables_of,
)

_CACHED_BYTES = 48 * 1024  # What one tile's temporaries should fit in.
_TILE_OVERHEAD = 0.015
_MOST_ADDITIONS = 128  # To one partial sum.
_PARTIAL_BYTES = 4 * 1024 * 1024  # What further partial sums may take to keep to that.
_PARALLEL_WORK = 36_000  # Vector instructions, worth several times the hand-off to a thread.


def _work(nest: Nest) -> int:
    if nest.sequential.issuperset(nest.variables):  # It runs one element at a time.
        return nest.points * nest.cost // 2
    return nest.points * (1 if nest.blocking else nest.cost) * nest.itemsize // 64


def _grain(nest: Nest, variable: Atom) -> tuple[int, int]:
    """What a tile's rows should be a multiple of, and how many it should have to run well."""
    if nest.blocking is None:
        is_across_rows = variable == nest.variables[-1] and len(nest.variables) > 1
        return (ROW_PIECE, 1) if is_across_rows else (1, 1)
    if variable == nest.blocking.across:
        return nest.blocking.vectors * nest.blocking.width, 1
    if variable == nest.blocking.down:
        return nest.blocking.rows, PRODUCT_ROWS
    (product,) = nest.assignments
    along = product.reduced if variable in product.reduced else nest.blocking.sharing
    others = math.prod(estimate(v.limit) for v in along - {variable})
    return 1, -(-PRODUCT_ROWS // others) if variable in along else 1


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

    def run(self, is_forked: bool) -> None:
        steps: list[Step] = []
        items: list[Step | Group] = [*self.block.steps]
        if not (is_forked or self.block.is_rare):
            items = overlap_groups(cluster(self.block.steps, start_group), self.readers)
        for item in items:
            if isinstance(item, Group):
                steps += self._tile(item)
            else:
                steps.append(self._whole(item) if isinstance(item, Nest) else item)
        self.block.steps = steps

    def _schedule(self, nest: Nest, tile: Tile | None = None) -> list[Schedule]:
        schedules = []
        for piece in split_nest(self.context.elements, nest, tile and tile.variable):
            schedules += self._schedule_piece(self._factored(piece, tile), tile)
            self.laid_out.update(piece.writes)  # The first piece has settled their layouts.
        return schedules

    def _factored(self, nest: Nest, tile: Tile | None) -> Nest:
        factored = factor_variables(self.context.elements, nest, tile and tile.variable)
        if factored is nest:
            return nest
        before, after = (cost_per_point(x, self.context.vector_bytes) for x in (nest, factored))
        if 1.5 * after > before:
            return nest
        self.laid_out.update(nest.writes)  # An axis of these now has two variables.
        return factored

    def _schedule_piece(self, nest: Nest, tile: Tile | None) -> list[Schedule]:
        """The nest, after whatever it accumulates in memory has been given its starting value."""
        schedule = schedule_nest(nest, tile, self.laid_out, self.context.vector_bytes, self.runs)
        schedule.live = live_tests(self.context.elements, nest)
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

    def _tile(self, group: Group) -> list[Step]:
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
        windows = {nest.writes[0] for nest in group.nests if nest.updates_one_window}
        if any(axis is None and tensor not in windows for tensor, axis in group.axes.items()):
            chunks = min(chunks, MAX_PARTIALS)
        chunks = min(chunks, *map(most_chunks, group.nests))
        chunks = max(chunks, _chunks_for_accuracy(group, estimate(count)))
        tile, chunk = loop_variable("tile", count), loop_variable("chunk", chunks)
        start = tile * rows
        height = rows if group.extent % rows == 0 else sizes.minimum(rows, group.extent - start)
        margins = {t: margin for nest, margin in group.margins.items() for t in nest.writes}
        for tensor in temporaries:
            axes, cut = range(len(tensor.shape)), group.axes[tensor]
            margin = margins.get(tensor, Margins())
            tensor.shape = tuple(rows + margin.rows if a == cut else tensor.shape[a] for a in axes)
            tensor.origin = tuple(start + margin.low if a == cut else 0 for a in axes)
            tensor.in_registers = False

        prologue, body, totals, writes = [], [], [], []
        for nest, variable in group.nests.items():
            assignments = list(nest.assignments)
            partials = [k for k, a in enumerate(assignments) if variable in a.reduced]
            for k in partials if chunks > 1 else ():
                assignments[k], total = self._split_reduction(assignments[k], chunk, chunks)
                totals.append(total)
            if nest.sequential:
                assignments[0], fill, total = self._split_update(assignments[0], chunk, chunks)
                prologue += self._schedule(fill)
                totals.append(total)
            for old, new in zip(nest.assignments, assignments, strict=True):
                if old.target in self.context.sources:
                    self.context.sources[new.target] = self.context.sources[old.target]
            piece = Tile(variable, start, height)
            if nest in group.margins:
                piece = _widened(variable, start, rows, group.margins[nest])
            nest = replace(nest, assignments=assignments)
            body += self._schedule(nest, piece)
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


def _chunks_for_accuracy(group: Group, tiles: int) -> int:
    """Enough chunks that no partial sum is added to very often, since that is done one by one."""
    additions, nbytes = 0, 0
    for nest, variable in group.nests.items():
        if nest.sequential:
            return 1  # Its copies are combined in straight-line code.
        # Sums along different axes cannot all stay in registers, and go to memory at each step.
        is_mixed = len({a.reduced for a in nest.assignments if a.reduced}) > 1
        for a in nest.assignments:
            if variable in a.reduced:
                nbytes += estimate(a.target.nbytes)
                if a.combine == "add" and a.target.dtype.kind == "f":
                    additions = max(additions, estimate(variable.limit) if is_mixed else tiles)
    return min(additions // _MOST_ADDITIONS, _PARTIAL_BYTES // max(nbytes, 1), tiles)


def _widened(variable: Atom, start: Size, rows: int, margins: Margins) -> Tile:
    first = sizes.maximum(start + margins.low, 0)
    end = sizes.minimum(start + rows + margins.high, variable.limit)
    return Tile(variable, first, sizes.maximum(end - first, 0))


def _choose_rows(group: Group, temporaries: list[Tensor], is_parallel: bool) -> int:
    extent = estimate(group.extent)
    row_bytes = sum(estimate(tensor.nbytes) for tensor in temporaries) // extent
    row_points = max(nest.points for nest in group.nests) // extent
    if not is_parallel and row_bytes * extent <= 4 * _CACHED_BYTES:
        return extent
    rows = min(max(_CACHED_BYTES // max(row_bytes, 1), MIN_ROWS), TILE_POINTS // row_points)
    if is_parallel:
        rows = min(rows, extent // 16)
    multiples, wanted = zip(*[_grain(*member) for member in group.nests.items()], strict=True)
    overlaps = [ROWS_PER_MARGIN * margins.rows for margins in group.margins.values()]
    rows = max(rows, min(max([*wanted, *overlaps]), extent // 4))
    # With short rows the vectors may run along the tiled axis, which must then hold whole ones.
    step = 64 if rows >= 256 else 16 if row_points < 64 or rows >= 32 else 1
    grained = [(nest.points, n) for nest, n in zip(group.nests, multiples, strict=True) if n > 1]
    step = max(grained)[1] if grained else step  # The heaviest nest has its way.
    rows = max(rows // step, 1) * step
    if type(group.extent) is Poly or rows >= extent:
        return rows
    if is_parallel and extent < 16 * rows:  # A few tiles must share out evenly.
        count = 4 * -(-extent // (4 * rows + 2 * step))
        heights = [-(-extent // (n * step)) * step for n in range(count, 2 * count + 1)]
        return min(heights, key=lambda height: _shared_time(extent, height))
    candidates = range(rows, rows // 2, -step)
    # A last tile that is whole, or at least holds a vector, needs less code.
    return max(candidates, key=lambda n: (extent % n == 0, min(extent % n, 16)))


def _shared_time(extent: int, rows: int) -> float:
    """The rows that the busiest of two threads takes, and of four, with a little for each tile."""
    whole, rest = divmod(extent, rows)
    two, four = (max(-(-whole // n) * rows, whole // n * rows + rest) for n in (2, 4))
    return (two + four / 2) * (1 + _TILE_OVERHEAD * (whole + bool(rest)))
