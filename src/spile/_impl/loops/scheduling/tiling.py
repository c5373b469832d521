"""Runs consecutive nests tile by tile along the axes that they share.

What passes between them then takes one tile of memory and stays in cache, across reductions too,
and threads split the tiles. A reduction along the tiled axis keeps one partial result per chunk.
The tiles and chunks follow from the shapes alone, so no result depends on the number of threads.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial

from spile._impl.base import dtypes
from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.lowering.context import Context
from spile._impl.loops.nodes import Size, Tensor, domain_index, loop_variable
from spile._impl.loops.scheduling.arms import skippable_arms
from spile._impl.loops.scheduling.cluster import cluster
from spile._impl.loops.scheduling.factor import factor_variables
from spile._impl.loops.scheduling.groups import Group, Halo, start_group
from spile._impl.loops.scheduling.masks import live_ranges
from spile._impl.loops.scheduling.overlap import overlap_groups
from spile._impl.loops.scheduling.split import split_nest
from spile._impl.loops.scheduling.tile_plans import TilePlan, cumulation_tiles, plan_tiles
from spile._impl.loops.scheduling.vector_axes import cost_per_point
from spile._impl.loops.scheduling.vectorise import Tile, schedule_nest
from spile._impl.loops.steps import (
    Assignment,
    Block,
    Kernel,
    Kind,
    Nest,
    Parallel,
    Schedule,
    Step,
    Tiling,
    identity,
    variables_of,
)
from spile._impl.model.machine import serial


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

    def run(self, is_in_task: bool) -> None:
        """Group the block's nests, plan each group's tiles, and replace the nests with kernels.

        Nothing is cut within a task, which is one thread's work already, or in a rare branch.
        """
        items: list[Step | Group] = [*self.block.steps]
        machine, may_cut = self.context.machine, not (is_in_task or self.block.is_rare)
        if may_cut:
            groups = cluster(self.block.steps, partial(start_group, machine, readers=self.readers))
            items = overlap_groups(groups, self.readers)
        self.block.steps = [step for item in items for step in self.schedule(item, may_cut)]

    def schedule(self, item: Step | Group, may_cut: bool = True) -> list[Step]:
        steps: list[Step] = []
        for plan in plan_tiles(item, self.readers) if isinstance(item, Group) else [item]:
            if isinstance(plan, TilePlan):
                steps += self._tile(plan)
            elif not isinstance(plan, Nest):
                steps.append(plan)
            elif may_cut and (rows := cumulation_tiles(self.context.machine, plan, self.runs)):
                steps += self._cumulate_in_tiles(plan, rows)
            else:
                steps.append(self._whole(plan))
        return steps

    def _schedule(self, nest: Nest, tile: Tile | None = None) -> list[Schedule]:
        schedules = []
        for piece, part in split_nest(self.context.machine, self.context.elements, nest, tile):
            schedules += self._schedule_piece(*self._factored(piece, part))
            self.laid_out.update(piece.writes)  # The first piece has settled their layouts.
        return schedules

    def _factored(self, nest: Nest, tile: Tile | None) -> tuple[Nest, Tile | None]:
        """The nest with a reshape's variable split in two, if that pays."""
        factored, part = factor_variables(self.context.elements, nest, tile)
        if factored is nest:
            return nest, tile
        machine = self.context.machine
        before, after = (serial(cost_per_point(x, machine) * nest.points) for x in (nest, factored))
        # It fixes the layout of the results, which may cost their readers half as much again.
        if not machine.accepts("factor", before, after * 1.5):
            return nest, tile
        self.laid_out.update(nest.writes)  # An axis of these now has two variables.
        return factored, part

    def _schedule_piece(self, nest: Nest, tile: Tile | None) -> list[Schedule]:
        """The nest, after whatever it accumulates in memory has been given its starting value."""
        schedule = schedule_nest(nest, tile, self.laid_out, self.context.machine, self.runs)
        schedule.live = live_ranges(self.context.machine, self.context.elements, schedule)
        schedule.arms = skippable_arms(self.context.machine, nest)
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
        outer = tuple(v for v in nest.outer if v not in reduction.reduced)
        store = Assignment(Kind.STORE, reduction.target, reduction.index, start)
        fill = Nest(kept, [store], outer=outer) if tile else Nest((*outer, *kept), [store])
        return schedule_nest(fill, tile, {reduction.target}, self.context.machine, self.runs)

    def _whole(self, nest: Nest) -> Step:
        if nest.is_inline:
            return nest
        writes = [a.target for a in nest.assignments if a.is_stored]
        return Kernel([], self._schedule(nest), nest.reads, writes)

    def _tile(self, plan: TilePlan) -> list[Step]:
        group, rows, chunks, temporaries = plan
        count = (group.extent + rows - 1) // rows
        tile, chunk = loop_variable("tile", count), loop_variable("chunk", chunks)
        outer = tuple(loop_variable(f"outer{k}", n) for k, n in enumerate(group.outer))
        start = tile * rows
        height = rows if group.extent % rows == 0 else sizes.minimum(rows, group.extent - start)
        halos = {t: halo for nest, halo in group.halos.items() for t in nest.writes}
        for tensor in temporaries:
            halo = halos.get(tensor, Halo())
            ranges = {axis: (at, 1) for axis, at in zip(group.outer_axes[tensor], outer)}
            ranges[group.axes[tensor]] = start + halo.low, rows + halo.rows
            box = [ranges.get(axis, (0, n)) for axis, n in enumerate(tensor.shape)]
            tensor.origin, tensor.shape = zip(*box, strict=True)
            tensor.in_registers = False

        prologue, body, totals, writes = [], [], [], []
        for nest, variable in group.nests.items():
            assignments = list(nest.assignments)
            partials = [k for k, a in enumerate(assignments) if variable in a.reduced]
            for k in partials if chunks > 1 else ():
                assignments[k], total = self._split_reduction(assignments[k], chunk, chunks)
                totals.append(total)
            if nest.needs_copies:
                assignments[0], fill, total = self._split_update(assignments[0], chunk, chunks)
                prologue += self._schedule(fill)
                totals.append(total)
            for old, new in zip(nest.assignments, assignments, strict=True):
                if old.target in self.context.sources:
                    self.context.sources[new.target] = self.context.sources[old.target]
            piece = Tile(variable, start, height, outer)
            if nest in group.halos:
                piece = _widened(variable, start, rows, group.halos[nest])
            nest = replace(nest, assignments=assignments)
            body += self._schedule(nest, piece)
            prologue += [self._start_reduction(nest, assignments[k], None) for k in partials]
            writes += [a.target for a in assignments if a.is_stored and a.target.origin is None]
        reads = [x for nest in group.nests for x in nest.reads if x not in group.axes]
        tiling = Tiling(tile, count, variables_of(outer))
        kernel = Kernel(prologue, body, list(dict.fromkeys(reads)), writes, tiling, temporaries)
        return [Parallel([kernel], chunks, sizes.as_atom(chunk)), *map(self._whole, totals)]

    def _cumulate_in_tiles(self, nest: Nest, rows: int) -> list[Step]:
        """Total each tile, cumulate the totals, and then cumulate each tile from its start."""
        b, (whole,), (along, *across) = self.context.elements, nest.assignments, nest.variables
        assert whole.combine
        dtype, count = whole.target.dtype, -(-along.limit // rows)
        tile, chunk = loop_variable("tile", count), loop_variable("chunk", count)
        piece = Tile(along, tile * rows, sizes.minimum(rows, along.limit - tile * rows))
        shape, rest = (
            (count, *[v.limit for v in across]),
            [sizes.from_terms({(v,): 1}) for v in across],
        )
        totals, starts = (Tensor(shape, dtype, False) for _ in range(2))
        self.laid_out.update([totals, starts])

        def in_tiles(nest: Nest, *before: Schedule) -> Parallel:
            body = [*before, *self._schedule(nest, piece)]
            kernel = Kernel([], body, nest.reads, nest.writes[-1:], Tiling(tile, count))
            return Parallel([kernel], int(count), sizes.as_atom(chunk))

        total = replace(whole, kind=Kind.REDUCE, target=totals, index=(tile, *rest))
        summing = Nest(nest.variables, [total])
        first_pass = in_tiles(summing, self._start_reduction(summing, total, None))
        at = domain_index(shape)
        neutral = identity(whole.combine, dtype)
        nothing = b.constant(
            -neutral if whole.combine == "add" and dtype.kind == "f" else neutral, dtype
        )
        before = b.choose(
            [at[0] - 1], lambda: b.read(totals, (at[0] - 1, *at[1:])), lambda: nothing
        )
        running = Assignment(
            Kind.CUMULATE, starts, at, before, whole.combine, frozenset(variables_of(at[:1]))
        )
        within = replace(whole, target=replace(whole.target), is_stored=False)
        parts = b.read(starts, (tile, *rest)), b.read(within.target, within.index)
        store = Assignment(
            Kind.STORE, whole.target, whole.index, b.apply(whole.combine, dtype, *parts)
        )
        second_pass = in_tiles(Nest(nest.variables, [within, store]))
        return [first_pass, self._whole(Nest(variables_of(at), [running])), second_pass]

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
        own = replace(update, target=copies, index=(chunk, *update.index), base=None)
        return own, Nest(variables_of(index), [fill]), total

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
        own = replace(reduction, target=partials, index=(chunk, *reduction.index))
        return own, Nest(variables_of(domain), [total], is_inline=partials.in_registers)


def _widened(variable: Atom, start: Size, rows: int, halo: Halo) -> Tile:
    """The tile and its halo, cut off at the ends of the axis."""
    first = sizes.maximum(start + halo.low, 0)
    end = sizes.minimum(start + rows + halo.high, variable.limit)
    return Tile(variable, first, sizes.maximum(end - first, 0))
