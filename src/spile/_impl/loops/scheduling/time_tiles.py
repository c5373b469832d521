"""Tiles a stencil's loop in time: each tile of rows takes several steps while it is in cache.

The steps are spelt out as stages of one group, whose tiles overlap as in `overlap.py`. A grid that
is too large for the caches then goes through memory once for all of them. No bit changes.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from spile._impl.base.config import settings
from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.costs import arithmetic
from spile._impl.loops.lowering.context import Context
from spile._impl.loops.nodes import (
    Index,
    Tensor,
    domain_index,
    loop_variable,
)
from spile._impl.loops.rebuild import Rebuilder
from spile._impl.loops.scheduling.groups import Group, Halo, Stage
from spile._impl.loops.scheduling.stencils import Stencil, as_stencil
from spile._impl.loops.scheduling.tiling import Tiler
from spile._impl.loops.steps import Assignment, Block, Kind, Nest, Repeat, Step, variables_of
from spile._impl.model.machine import Machine, serial
from spile._impl.ops.shape import replaced


def tile_in_time(context: Context, block: Block, runs: int) -> None:
    if settings().spile_progress:  # It counts the user's steps.
        return
    steps: list[Step] = []
    for step in block.steps:
        stencil = as_stencil(context, step) if isinstance(step, Repeat) else None
        if isinstance(step, Repeat) and stencil and (count := _steps(context, step, stencil, runs)):
            steps += _tiled(context, step, stencil, count, runs)
        else:
            steps.append(step)
    block.steps = steps


def _steps(context: Context, loop: Repeat, stencil: Stencil, runs: int) -> int | None:
    """The most steps whose rows fit the second cache, if the loop waits for memory without them."""
    machine, extent = context.machine, min(row.limit for row in stencil.rows.values())
    grids = [x for x in loop.consumes if not x.in_registers]
    nbytes, cost = sum(int(x.nbytes) for x in grids), sum(nest.cost for nest in stencil.rows)
    work, traffic = sum(arithmetic(machine, x) for x in stencil.rows), 2 * machine.stream(nbytes)
    # Grids that take turns change in place, which the shared cache serves as fast as tiles would.
    results = set(loop.blocks[-1].results)
    if (
        sum(not results.isdisjoint(x.writes) for x in stencil.rows) > 1
        and nbytes < machine.l3_bytes
    ):
        return None
    assert type(loop.length) is int
    for count in range(machine.short_axis, 1, -1):
        stages = _Stages(context, loop, stencil, count)
        made = [x.rows for grid, x in stages.halos().items() if grid not in stages.parameters]
        halo = max(made, default=0)
        rows = _tile_rows(machine, halo) + halo
        # A stage's operands and its results are live at once.
        fits = 2 * rows * nbytes <= extent * machine.l2_bytes and 4 * rows <= extent
        is_short = 2 * count <= loop.length and count * cost <= machine.cached_instructions
        if halo and fits and is_short:
            # A sweep's arithmetic runs while its next rows are fetched.
            before = serial(max(work, traffic))
            after = serial(max(work + work / machine.minor, traffic / count))
            after += machine.code(count * len(stencil.rows), runs * loop.length)
            return count if machine.accepts("time tiles", before, after) else None
    return None


def _tile_rows(machine: Machine, halo: int) -> int:
    """The first stage has this halo and the last none, so half of it is what is made twice."""
    return machine.minor * halo // 2


class _Stages:
    """`count` copies of a loop's body, each with tensors of its own."""

    def __init__(self, context: Context, loop: Repeat, stencil: Stencil, count: int) -> None:
        self.context, self.stencil, body = context, stencil, loop.blocks[-1]
        end = loop.constants + loop.carries
        self.parameters = [replace(x) for x in body.parameters[:end]]
        self.parameters += [
            context.tensor((count, *x.shape), x.dtype) for x in body.parameters[end:]
        ]
        self.copies: list[dict[Tensor, Tensor]] = []
        self.margins: dict[Tensor, tuple[int, int]] = {}  # The rows that a stage's grid has extra.
        self.slices = set(body.parameters[end:])
        carries = self.parameters[loop.constants : end]
        for _ in range(count):
            given = [*self.parameters[: loop.constants], *carries, *self.parameters[end:]]
            copy = dict(zip(body.parameters, given, strict=True))
            copy |= {x: replace(x) for step in body.steps for x in step.writes}
            carries = [copy.get(x, x) for x in body.results]
            self.copies.append(copy)
        self.results = carries

    def halos(self) -> dict[Tensor, Halo]:
        """The rows beyond a tile's own that later stages read of each grid."""
        stencil, halos = self.stencil, {x: Halo() for x in self.results if not x.in_registers}
        for copy in reversed(self.copies):
            for nest, row in reversed(stencil.rows.items()):
                if not (read := [halos[copy[x]] for x in nest.writes if copy[x] in halos]):
                    continue
                own = Halo(min(x.low for x in read), max(x.high for x in read))
                halos |= {copy[x]: own for x in nest.writes}
                for load in nest.loads:
                    if (axis := stencil.axes.get(load.tensor)) is not None:
                        shift = int(stencil.shift(load.index, axis, row))
                        low, high = own.low + shift, own.high + shift
                        before = halos.get(copy[load.tensor], Halo(low, high))
                        halos[copy[load.tensor]] = Halo(
                            min(before.low, low), max(before.high, high)
                        )
        return halos

    def block(self, runs: int) -> Block:
        context, stencil, halos = self.context, self.stencil, self.halos()
        scalars, stages, axes = list[Step](), list[Stage](), dict[Tensor, int]()
        for number, copy in enumerate(self.copies):
            for nest in stencil.scalars:
                rebuilder = Rebuilder(context.elements, {}, partial(self._in_copy, number))
                assignments = list(map(rebuilder.assignment, nest.assignments))
                scalars.append(replace(nest, assignments=assignments))
            for nest, row in stencil.rows.items():
                if (halo := halos.get(copy[nest.writes[0]])) is not None:
                    stages.append(self._stage(number, nest, row, halo))
                    axes |= {copy[x]: stencil.axes[x] for x in nest.writes}
        # Tiles overlap in these, so each copies out the rows that are its own.
        wider = [x for x in dict.fromkeys(self.results) if x in axes and halos[x] != Halo()]
        exports = {x: self._export(x, axes[x]) for x in wider}
        results = [exports[x][0].writes[0] if x in exports else x for x in self.results]
        extent = max(row.limit for row in stencil.rows.values())
        group = Group.of_stages(context.machine, [*stages, *exports.values()], extent)
        group.least_rows = _tile_rows(context.machine, max(halo.rows for _, _, halo in stages))
        block = Block(self.parameters, [*scalars, *group.nests], results)
        block.steps = [*scalars, *Tiler(context, block, runs).schedule(group)]
        return block

    def _in_copy(self, number: int, tensor: Tensor, index: Index) -> tuple[Tensor, Index]:
        index = (number, *index) if tensor in self.slices else index
        return self.copies[number].get(tensor, tensor), index

    def _stage(self, number: int, nest: Nest, row: Atom, halo: Halo) -> Stage:
        """Round a period, its grids grow margins, which repeat the rows at the other end."""
        stencil, period = self.stencil, self.stencil.period
        position = wrapped = sizes.from_terms({(row,): 1})
        before, after = (max(-halo.low, 0), max(halo.high, 0)) if period else (0, 0)
        if period and (before or after):
            position = loop_variable("wrapped", before + row.limit + after)
            wrapped = (position - before) % period
        for old in nest.writes:
            grid, axis = self.copies[number][old], stencil.axes[old]
            grid.shape = replaced(grid.shape, axis, before + row.limit + after)
            self.margins[grid] = before, after
            if old in self.context.sources:
                self.context.sources[grid] = self.context.sources[old]

        def redirect(old: Tensor, index: Index) -> tuple[Tensor, Index]:
            grid, index = self._in_copy(number, old, index)
            if grid not in self.margins:
                return grid, index
            shift = stencil.nearest(index[axis := stencil.axes[old]] - wrapped)
            return grid, replaced(index, axis, position - before + shift + self.margins[grid][0])

        rebuilder = Rebuilder(self.context.elements, {row: wrapped}, redirect)
        (variable,) = sizes.atoms(position)
        variables = tuple(variable if v == row else v for v in nest.variables)
        stage = Nest(variables, list(map(rebuilder.assignment, nest.assignments)))
        return stage, variable, Halo(halo.low + before, halo.high + before)

    def _export(self, grid: Tensor, axis: int) -> Stage:
        before, after = self.margins[grid]
        target = replace(grid, shape=replaced(grid.shape, axis, grid.shape[axis] - before - after))
        index = domain_index(target.shape)
        value = self.context.elements.read(grid, replaced(index, axis, index[axis] + before))
        nest = Nest(variables_of(index), [Assignment(Kind.STORE, target, index, value)])
        return nest, next(sizes.atoms(index[axis])), Halo()


def _tiled(context: Context, loop: Repeat, stencil: Stencil, count: int, runs: int) -> list[Step]:
    """A loop that takes `count` steps at a time, and then the old one for those left over."""
    assert type(loop.length) is int
    (rounds, rest), end = divmod(loop.length, count), loop.constants + loop.carries
    steps, reads = list[Step](), loop.reads[:end]
    for stacked in loop.reads[end:]:
        grouped = context.tensor((rounds, count, *stacked.shape[1:]), stacked.dtype)
        index = domain_index(grouped.shape)
        value = context.elements.read(stacked, (count * index[0] + index[1], *index[2:]))
        steps.append(
            context.nest(variables_of(index), Assignment(Kind.STORE, grouped, index, value))
        )
        reads.append(grouped)
    body = _Stages(context, loop, stencil, count).block(runs * rounds)
    writes = [replace(x) for x in loop.writes] if rest else loop.writes
    tiled = Repeat([body], reads, writes, False, loop.constants, loop.carries, rounds)
    tiled.location, tiled.recomputes = loop.location, loop.recomputes
    loop.reads[loop.constants : end] = writes
    loop.first, loop.length = rounds * count, rest
    return [*steps, tiled, *[loop] * bool(rest)]
