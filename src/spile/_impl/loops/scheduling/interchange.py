"""Loop interchange: the loop over independent batch elements moves outside the loop over steps.

A tile of batch elements then runs all the steps. Its state stays in registers or in cache, small
elements each have a vector lane, and threads meet once rather than at every step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.costs import arithmetic, step_cost
from spile._impl.loops.lowering.context import Context
from spile._impl.loops.lowering.products import block_shape
from spile._impl.loops.nodes import (
    Index,
    Size,
    Tensor,
    domain_index,
    estimate,
)
from spile._impl.loops.rebuild import Rebuilder
from spile._impl.loops.scheduling.independence import BatchAxes, LoopGraph
from spile._impl.loops.steps import (
    Assignment,
    Block,
    Blocking,
    Call,
    ControlFlow,
    Kind,
    Nest,
    Parallel,
    Repeat,
    Step,
    Task,
    nested_blocks,
    variables_of,
)
from spile._impl.model.machine import Cost, Machine, serial
from spile._impl.ops.routines import BATCH_PARAMETERS
from spile._impl.ops.shape import replaced

T = TypeVar("T")


def interchange_loops(context: Context, block: Block) -> None:
    """Replace each outermost loop that can be interchanged, and gains by it, with tasks."""
    for k, step in enumerate(block.steps):
        tasks = _interchanged(context, step) if isinstance(step, Repeat) else None
        if tasks:
            block.steps[k] = tasks
        elif isinstance(step, ControlFlow):
            for inner in step.blocks:
                interchange_loops(context, inner)


def _interchanged(context: Context, loop: Repeat) -> Parallel | None:
    """The loop as tiles of batch elements that each run all its steps, or None to leave it.

    It must have no effects, and be long enough to pay for a hand-off to threads. Each axis of the
    largest carry is tried as the batch axis, and the first that is independent and has a worthwhile
    tile is taken.
    """
    carries = loop.blocks[-1].parameters[loop.constants :][: loop.carries]
    machine = context.machine
    if not carries or loop.has_effects or step_cost(machine, loop).work < machine.hand_off:
        return None
    largest = max(carries, key=lambda tensor: estimate(tensor.nbytes))
    if not estimate(largest.nbytes):
        return None
    least = 2 if loop.length is None else 4
    axes = [a for a, n in enumerate(largest.shape) if sizes.is_static(n) and n >= least]
    graph = LoopGraph(loop) if axes else None
    for axis in axes if graph and graph.is_transparent else ():
        assert graph
        seeds = [(largest, axis)]
        batch = graph.batch_axes(seeds)
        for carry in carries:
            if batch and carry not in batch.axes and batch.count in carry.shape:
                seeds.append((carry, carry.shape.index(batch.count)))
                batch = graph.batch_axes(seeds)
        if batch and (tasks := _in_tiles(context, loop, batch)):
            return tasks
    return None


def _in_tiles(context: Context, loop: Repeat, batch: BatchAxes) -> Parallel | None:
    """With a batch element in each vector lane if that suits them, and else in their own layout."""
    machine = context.machine
    for in_lanes in (True, False) if _suits_lanes(machine, batch) else (False,):
        if not (tile := _choose_tile(machine, loop, batch, in_lanes)):
            continue
        # A routine may want more batch elements than the nests do, to fill its own lanes.
        tiles = {tile, max(tile, min(machine.row_piece, batch.count))} if batch.calls else {tile}
        costs = {n: _costs(context, loop, batch, n, in_lanes) for n in sorted(tiles)}
        tile = min(costs, key=lambda n: costs[n][1].time / max(costs[n][0].time, 1))
        if machine.accepts("interchange", *costs[tile]):
            return _Rewriter(context, batch, tile, in_lanes).tasks(loop)
    return None


def _element_bytes(batch: BatchAxes) -> int:
    """One batch element's part of the largest array."""
    return max(estimate(t.size) * max(t.dtype.itemsize, 4) for t in batch.axes) // batch.count


def _row_lengths(batch: BatchAxes) -> list[int]:
    return [1 if a == len(t.shape) - 1 else estimate(t.shape[-1]) for t, a in batch.axes.items()]


def _suits_lanes(machine: Machine, batch: BatchAxes) -> bool:
    """Batch elements whose own arrays fill vectors keep their layout, and are only shared out."""
    lanes, rows = machine.lanes(), _row_lengths(batch)
    return (
        batch.count >= lanes
        and 2 * sum(n >= 4 * lanes for n in rows) <= len(rows)
        and lanes * _element_bytes(batch) <= machine.cached_bytes
    )


def _choose_tile(machine: Machine, loop: Repeat, batch: BatchAxes, in_lanes: bool) -> int | None:
    """How many batch elements run together.

    A larger tile hides latency and repeats less of the work that all elements share, but its state
    must stay in cache and leave enough tiles for the threads. None if no tile's state would fit.
    """
    lanes = machine.lanes()
    room = machine.hot_bytes  # For the largest array, since a step has a few.
    blocks = [found for block in loop.blocks for found in nested_blocks(block)]
    nests = {x: runs for block, runs, _ in blocks for x in block.steps if isinstance(x, Nest)}
    own = [nest for nest in nests if nest in batch.variables]
    per_vector = sum(nest.cost * nest.points for nest in own) / batch.count
    # What the batch elements share is repeated by each tile, with all the steps of its inner loops.
    most_runs = max([nests[nest] for nest in own], default=1) or 1
    shared = [nest for nest in nests if nest not in batch.variables]
    repeated = sum(arithmetic(machine, nest) * max(nests[nest] // most_runs, 1) for nest in shared)
    element_bytes, rows = _element_bytes(batch), _row_lengths(batch)
    has_product = any(nest.blocking for nest in nests)
    if not in_lanes:
        least = 12 if has_product else 1
        tile = min(-(-batch.count // 4), max(room // element_bytes, least))
        # Small batch elements are cheaper in lockstep, unless each ends in its own time.
        if max(rows) < lanes and element_bytes < room and loop.length is not None:
            return None
        if any(nest.blocking and batch.variables.get(nest) in nest.blocking[:3:2] for nest in own):
            tile = max(tile, 2)  # A product keeps its shape.
        elif loop.length is None and batch.count <= machine.cores:
            tile = 1
    else:
        streams = [*loop.reads[loop.first_carry + loop.carries :], *loop.writes[loop.carries :]]
        # Each step's share of a long row of a stacked array should be many cache lines.
        is_streaming = any(estimate(math.prod(x.shape[1:])) >= 1024 for x in streams)
        tile = lanes
        while 4 * tile <= batch.count and 2 * tile * element_bytes <= room:
            work = per_vector * tile / lanes
            is_short = tile < 4 * lanes and 2 * work <= machine.window
            if not (
                is_short
                or is_streaming
                or machine.minor * repeated > work
                or (has_product and tile == lanes)
            ):
                break
            tile *= 2
    return tile if tile * element_bytes <= machine.cached_bytes else None


def _costs(
    context: Context, loop: Repeat, batch: BatchAxes, tile: int, in_lanes: bool
) -> tuple[Cost, Cost]:
    """Of the loop with all its batch elements in lockstep, and of its tiles."""
    machine, tiles = context.machine, -(-batch.count // tile)
    before, each = serial(1), 1.0
    for block, runs, _ in [found for outer in loop.blocks for found in nested_blocks(outer)]:
        for step in block.steps:
            whole = step_cost(machine, step) if isinstance(step, (Nest, Call)) else Cost()
            part = whole.work  # What the batch elements share is repeated by each tile.
            if isinstance(step, Nest) and step in batch.variables:
                part = arithmetic(machine, step) * tile / batch.count
                # In lockstep, a vector along a short last axis is partly idle, or is shuffled.
                row = estimate(step.variables[-1].limit)
                is_short = in_lanes and row < machine.lanes(step.itemsize)
                whole += serial(arithmetic(machine, step) * is_short)
            elif isinstance(step, Call) and step in batch.calls:
                parameters = _for_tile(step, batch.count, tile)
                part = context.routine_cost(step.routine, parameters, []).work
            before += whole * runs
            each += part * runs
    if any(a.is_loop_test for nest in batch.variables for a in nest.assignments):
        # The slowest of many batch elements takes more steps than the slowest of a few.
        before *= math.log2(2 * batch.count) / math.log2(2 * tile)
    return before * loop.trips, machine.shared(serial(each * loop.trips * tiles), tiles)


def _for_tile(call: Call, count: int, tile: int) -> list[Size]:
    position = BATCH_PARAMETERS[call.routine]
    return [n // count * tile if k == position else n for k, n in enumerate(call.parameters)]


class _Rewriter:
    """Gives each tensor of batch elements the shape of one tile."""

    def __init__(self, context: Context, batch: BatchAxes, tile: int, in_lanes: bool) -> None:
        self.context, self.elements = context, context.elements
        self.batch, self.tile, self.in_lanes = batch, tile, in_lanes
        self.first = sizes.variable(f"first<={batch.count - tile}", 0, batch.count - tile)
        self._tiles = {t: self._new_tile(t, axis) for t, axis in batch.axes.items()}

    def _new_tile(self, tensor: Tensor, axis: int) -> Tensor:
        return self.context.tensor(self._placed(tensor.shape, axis, self.tile), tensor.dtype)

    def tasks(self, loop: Repeat) -> Parallel:
        reads, writes = list(loop.reads), list(loop.writes)
        body, steps = loop.blocks[-1], list[Step]()
        parameters = [replace(tensor) for tensor in reads]
        carries = body.parameters[loop.constants :][: loop.carries]
        slices = body.results[loop.carries :]
        del body.results[loop.carries :]
        loop.reads = list(parameters)
        loop.writes = [replace(tensor) for tensor in writes[: loop.carries]]
        self._loop(loop, steps)
        body.results += [self._publish(x, self._tiles.get(x, x), body.steps) for x in slices]
        finals = [self._publish(x, y, steps) for x, y in zip(carries, loop.writes, strict=True)]
        stacked = [replace(tensor, in_registers=False) for tensor in writes[loop.carries :]]
        loop.writes += stacked
        task, count = (
            Task(Block(parameters, steps, finals + stacked), loop, reads, writes),
            self.batch.count,
        )
        return Parallel([task], -(-count // self.tile), sizes.as_atom(self.first), self.tile, count)

    def _publish(self, whole: Tensor, source: Tensor, steps: list[Step]) -> Tensor:
        """Write this tile's part of a result. Nothing else touches memory that threads share."""
        target, axis = Tensor(whole.shape, whole.dtype, False), self.batch.axes.get(whole)
        if whole.size == 0:
            return target
        shape = [self.tile if a == axis else n for a, n in enumerate(whole.shape)]
        domain = index = at = domain_index(shape)
        if axis is not None:
            at = self._placed(domain, axis, domain[axis])
            index = (*domain[:axis], self.first + domain[axis], *domain[axis + 1 :])
        value = self.elements.read(source, at)
        store = Assignment(Kind.STORE, target, index, value, is_shared=True)
        nest = self.context.nest(variables_of(domain), store)
        nest.is_inline = source.in_registers
        steps.append(nest)
        return target

    def _like(self, tensor: Tensor, model: Tensor, steps: list[Step], shift: int = 0) -> Tensor:
        """The tensor, copied into the shape of one tile if `model` has a batch axis."""
        if tensor in self._tiles or model not in self._tiles:
            return self._tiles.get(tensor, tensor)
        axis = self.batch.axes[model] + shift
        target = self._new_tile(tensor, axis)
        domain = domain_index(target.shape)
        rest = list(domain)
        element = rest.pop(-1 if self.in_lanes else axis)
        value = self.elements.read(tensor, (*rest[:axis], self.first + element, *rest[axis:]))
        store = Assignment(Kind.STORE, target, domain, value)
        steps.append(self.context.nest(variables_of(domain), store))
        return target

    def _all(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [self._tiles.get(tensor, tensor) for tensor in tensors]

    def _loop(self, loop: Repeat, steps: list[Step]) -> None:
        body, first = loop.blocks[-1], loop.first_carry
        carries = body.parameters[loop.constants :][: loop.carries]
        for k, carry in enumerate(carries):
            loop.reads[first + k] = self._like(loop.reads[first + k], carry, steps)
            if carry in self._tiles and loop.writes[k] not in self._tiles:
                loop.writes[k] = self._new_tile(carry, self.batch.axes[carry])
        if loop.length is None:
            self._block(loop.blocks[0], ())
        self._block(body, carries, loop.writes[loop.carries :])
        loop.reads, loop.writes = self._all(loop.reads), self._all(loop.writes)
        steps.append(loop)

    def _block(
        self, block: Block, models: Sequence[Tensor], stacked: Sequence[Tensor] = ()
    ) -> None:
        steps: list[Step] = []
        for step in block.steps:
            if isinstance(step, Nest):
                steps.append(self._nest(step, steps) if step in self.batch.variables else step)
            elif isinstance(step, Call) and step in self.batch.calls:
                self._call(step, steps)
            elif isinstance(step, Call):
                steps.append(step)
            elif isinstance(step, Repeat):
                self._loop(step, steps)
            elif isinstance(step, ControlFlow):
                for branch in step.blocks:
                    self._block(branch, step.writes)
                step.reads, step.writes = self._all(step.reads), self._all(step.writes)
                steps.append(step)
        for k, model in enumerate([*models, *stacked]):
            block.results[k] = self._like(block.results[k], model, steps, -(k >= len(models)))
        block.parameters, block.steps = self._all(block.parameters), steps

    def _call(self, call: Call, steps: list[Step]) -> None:
        """The routine on one tile. It takes each batch element whole, so lanes are copied apart."""
        context, axis = self.context, self.batch.calls[call]

        def dense(tensor: Tensor) -> tuple[Tensor, Index, Index]:
            """The tile in the routine's layout, an index of it, and the same in the loop's."""
            result = context.tensor(replaced(tensor.shape, axis, self.tile), tensor.dtype)
            index = domain_index(result.shape)
            return result, index, self._placed(index, axis, index[axis])

        def copy(target: Tensor, to: Index, source: Tensor, at: Index) -> Tensor:
            store = Assignment(Kind.STORE, target, to, self.elements.read(source, at))
            steps.append(context.nest(variables_of(to), store))
            return target

        def operand(whole: Tensor) -> Tensor:
            if whole in self._tiles and not self.in_lanes:
                return self._tiles[whole]
            target, index, at = dense(whole)
            if whole in self._tiles:
                return copy(target, index, self._tiles[whole], at)
            return copy(target, index, whole, replaced(index, axis, self.first + index[axis]))

        tiles, call.reads = self._all(call.writes), list(map(operand, call.reads))
        call.writes = [dense(x)[0] for x in call.writes] if self.in_lanes else tiles
        call.parameters = _for_tile(call, self.batch.count, self.tile)
        call.cost = context.routine_cost(call.routine, call.parameters, [])
        steps.append(call)
        for target, source in zip(tiles, call.writes, strict=True):
            if target is not source and target.size != 0:
                *rest, element = index = domain_index(target.shape)
                copy(target, index, source, (*rest[:axis], element, *rest[axis:]))

    def _nest(self, nest: Nest, steps: list[Step]) -> Nest:
        (old,), variable = nest.assignments, self.batch.variables[nest]
        position = nest.variables.index(variable)
        order = self._placed(nest.variables, position, variable)
        domain = domain_index([self.tile if v == variable else v.limit for v in order])
        renamed = {v: new for v, at in zip(order, domain, strict=True) for new in sizes.atoms(at)}
        values = dict(zip(order, domain, strict=True))
        element = values[variable]
        values[variable] = self.first + element

        def redirect(tensor: Tensor, index: Index) -> tuple[Tensor, Index]:
            if tensor not in self._tiles:
                return tensor, index
            return self._tiles[tensor], self._placed(index, self.batch.axes[tensor], element)

        new = Rebuilder(self.elements, values, redirect).assignment(old)
        new.reduced = frozenset(renamed[v] for v in old.reduced if v in renamed)
        if new.kind is Kind.REDUCE and not new.reduced:  # The test of a single batch element.
            new.kind = Kind.STORE
        new.base = old.base and self._like(old.base, old.target, steps)
        sequential = frozenset(renamed[v] for v in nest.sequential - {variable})
        blocking = nest.blocking and self._blocking(nest.blocking, variable, renamed)
        variables = variables_of(domain)
        return self.context.nest(variables, new, sequential=sequential, blocking=blocking)

    def _blocking(self, old: Blocking, element: Atom, renamed: dict[Atom, Atom]) -> Blocking:
        """A product's block of registers in the tile. Its vectors follow the lanes' batch axis."""
        down, across, sharing = old.down, old.across, old.sharing
        if self.in_lanes and across != element:
            down, across, sharing = across, element, frozenset({across})
        down, across = renamed[down], renamed[across]
        shape = estimate(down.limit), -(-estimate(across.limit) // old.width)
        rows, vectors = block_shape(*shape, self.context.vector_registers)
        if not self.in_lanes:
            vectors = old.vectors  # Its operand may have been cut into panels of that width.
            rows = min(rows, old.rows)
        sharing = frozenset(renamed[v] for v in sharing if v in renamed)
        return Blocking(down, rows, across, vectors, old.width, sharing, False)

    def _placed(self, items: Sequence[T], axis: int, replacement: T) -> tuple[T, ...]:
        """The items, with `replacement` for the one at `axis`, moved last if elements are lanes."""
        before, after = items[:axis], items[axis + 1 :]
        return (*before, *after, replacement) if self.in_lanes else (*before, replacement, *after)
