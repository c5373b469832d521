"""Turns a loop over independent members inside out: a tile of them runs all the steps.

The tile's state stays in registers or in cache, each member has a vector lane, and threads meet
once rather than at every step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom, Size
from spile._impl.loops.independence import LoopGraph, Members
from spile._impl.loops.lower import Context
from spile._impl.loops.nodes import (
    Apply,
    Choose,
    FromIndex,
    Index,
    Load,
    Node,
    Tensor,
    domain_index,
    estimate,
)
from spile._impl.loops.products import block_shape
from spile._impl.loops.steps import (
    Assignment,
    Block,
    Blocking,
    ControlFlow,
    Fork,
    Kind,
    Nest,
    Repeat,
    Step,
    all_steps,
    step_cost,
    variables_of,
)

_LEAST_COST = 20_000
_CACHED_BYTES = 16 * 1024  # What a tile's largest array should fit in.
_MOST_BYTES = 128 * 1024
_SHORT_BODY = 300  # Instructions. A shorter step waits on latency, unless several vectors overlap.


def turn_inside_out(context: Context, block: Block) -> None:
    for k, step in enumerate(block.steps):
        fork = _fork(context, step) if isinstance(step, Repeat) else None
        if fork:
            block.steps[k] = fork
        elif isinstance(step, ControlFlow):
            for inner in step.blocks:
                turn_inside_out(context, inner)


def _fork(context: Context, loop: Repeat) -> Fork | None:
    carries = loop.blocks[-1].parameters[loop.constants :][: loop.carries]
    if not carries or loop.has_effects or step_cost(loop) < _LEAST_COST:
        return None
    largest = max(carries, key=lambda tensor: estimate(tensor.nbytes))
    lanes = context.vector_bytes // 4
    axes = [a for a, n in enumerate(largest.shape) if sizes.is_static(n) and n >= lanes]
    graph = LoopGraph(loop) if axes else None
    for axis in axes if graph and graph.has_only_nests else ():
        assert graph
        seeds = [(largest, axis)]
        members = graph.members(seeds)
        for carry in carries:
            if members and carry not in members.axes and members.count in carry.shape:
                seeds.append((carry, carry.shape.index(members.count)))
                members = graph.members(seeds)
        tile = members and _choose_tile(loop, members, lanes)
        if members and tile:
            return _Rewriter(context, members, tile).fork(loop)
    return None


def _choose_tile(loop: Repeat, members: Members, lanes: int) -> int | None:
    """How many members run together. None if each tile would repeat too much of the work."""
    nests = [step for block in loop.blocks for step in all_steps(block) if isinstance(step, Nest)]
    per_vector = sum(n.cost * n.points for n in nests if n in members.variables) / members.count
    repeated = sum(step_cost(nest) for nest in nests if nest not in members.variables)
    member_bytes = max(estimate(t.size) * max(t.dtype.itemsize, 4) for t in members.axes)
    member_bytes //= members.count
    streams = [*loop.reads[loop.first_carry + loop.carries :], *loop.writes[loop.carries :]]
    # Each step's share of a long row of a stacked array should be many cache lines.
    is_streaming = any(estimate(math.prod(x.shape[1:])) >= 1024 for x in streams)
    tile = lanes
    while 4 * tile <= members.count and 2 * tile * member_bytes <= _CACHED_BYTES:
        work = per_vector * tile / lanes
        is_short = tile < 4 * lanes and 2 * work <= _SHORT_BODY
        has_product = tile == lanes and any(nest.blocking for nest in nests)
        if not (is_short or has_product or is_streaming or 8 * repeated > work):
            break
        tile *= 2
    is_worthwhile = repeated <= per_vector * tile / lanes and tile * member_bytes <= _MOST_BYTES
    return tile if is_worthwhile else None


class _Rewriter:
    """Gives each tensor of members the shape of one tile, with the members innermost."""

    def __init__(self, context: Context, members: Members, tile: int) -> None:
        self.context, self.elements = context, context.elements
        self.members, self.tile = members, tile
        self.first = sizes.variable(f"first<={members.count - tile}", 0, members.count - tile)
        self._tiles = {t: self._new_tile(t, axis) for t, axis in members.axes.items()}

    def _new_tile(self, tensor: Tensor, axis: int) -> Tensor:
        return self.context.tensor(_last(tensor.shape, axis, self.tile), tensor.dtype)

    def fork(self, loop: Repeat) -> Fork:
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
        first = sizes.as_atom(self.first)
        assert first
        block = Block(parameters, steps, finals + stacked)
        return Fork(block, reads, writes, self.members.count, self.tile, first)

    def _publish(self, whole: Tensor, source: Tensor, steps: list[Step]) -> Tensor:
        """Write this tile's part of a result. Nothing else touches memory that threads share."""
        target, axis = Tensor(whole.shape, whole.dtype, False), self.members.axes.get(whole)
        if whole.size == 0:
            return target
        shape = [self.tile if a == axis else n for a, n in enumerate(whole.shape)]
        domain = index = at = domain_index(shape)
        if axis is not None:
            at = _last(domain, axis, domain[axis])
            index = (*domain[:axis], self.first + domain[axis], *domain[axis + 1 :])
        store = Assignment(Kind.STORE, target, index, self.elements.read(source, at))
        nest = self.context.nest(variables_of(domain), store)
        nest.is_inline = source.in_registers
        steps.append(nest)
        return target

    def _like(self, tensor: Tensor, model: Tensor, steps: list[Step], shift: int = 0) -> Tensor:
        """The tensor, cut into a tile if `model` is."""
        if tensor in self._tiles or model not in self._tiles:
            return self._tiles.get(tensor, tensor)
        axis = self.members.axes[model] + shift
        target = self._new_tile(tensor, axis)
        *rest, member = domain = domain_index(target.shape)
        value = self.elements.read(tensor, (*rest[:axis], self.first + member, *rest[axis:]))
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
                loop.writes[k] = self._new_tile(carry, self.members.axes[carry])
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
                steps.append(self._nest(step, steps) if step in self.members.variables else step)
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

    def _nest(self, nest: Nest, steps: list[Step]) -> Nest:
        (old,), variable = nest.assignments, self.members.variables[nest]
        order = [*[v for v in nest.variables if v != variable], variable]
        domain = domain_index([*[v.limit for v in order[:-1]], self.tile])
        renamed = dict(zip(order, variables_of(domain), strict=True))
        values = dict(zip(order, domain, strict=True)) | {variable: self.first + domain[-1]}
        mapping = _Mapping(self, values, domain[-1])
        target, index = mapping.access(old.target, old.index)
        new = replace(
            old,
            target=target,
            index=index,
            value=mapping.node(old.value),
            reduced=frozenset(renamed[v] for v in old.reduced),
            base=old.base and self._like(old.base, old.target, steps),
            condition=old.condition and mapping.node(old.condition),
        )
        sequential = frozenset(renamed[v] for v in nest.sequential - {variable})
        blocking = nest.blocking and self._blocking(nest.blocking, variable, renamed, target)
        variables = variables_of(domain)
        return self.context.nest(variables, new, sequential=sequential, blocking=blocking)

    def _blocking(
        self, old: Blocking, member: Atom, renamed: dict[Atom, Atom], target: Tensor
    ) -> Blocking:
        down = renamed[old.down if old.across == member else old.across]
        lanes = self.context.vector_bytes // target.dtype.itemsize
        registers = self.context.vector_registers
        rows, vectors = block_shape(estimate(down.limit), self.tile // lanes, registers)
        return Blocking(down, rows, renamed[member], vectors, lanes, frozenset({down}), False)


class _Mapping:
    """The nodes of one nest, over the variables of its tile."""

    def __init__(self, rewriter: _Rewriter, values: dict[Atom, Size], member: Size) -> None:
        self._rewriter, self._elements = rewriter, rewriter.elements
        self._values, self._member = values, member
        self._nodes: dict[Node, Node] = {}

    def size(self, size: Size) -> Size:
        for atom in sorted(sizes.variables(size)):
            if atom.payload and atom not in self._values:
                position = self.node(atom.payload.node)
                self._values[atom] = self._elements.to_index(position, atom.payload.high)
        return sizes.substitute(size, self._values)

    def access(self, tensor: Tensor, index: Index) -> tuple[Tensor, Index]:
        index, axis = tuple(map(self.size, index)), self._rewriter.members.axes.get(tensor)
        if axis is None:
            return tensor, index
        return self._rewriter._tiles[tensor], _last(index, axis, self._member)

    def node(self, node: Node) -> Node:
        if node not in self._nodes:
            self._nodes[node] = self._rebuild(node)
        return self._nodes[node]

    def _rebuild(self, node: Node) -> Node:
        b = self._elements
        if type(node) is Apply:
            return b.apply(node.operation, node.dtype, *map(self.node, node.operands))
        if type(node) is Load:
            return b.read(*self.access(node.tensor, node.index))
        if type(node) is FromIndex:
            return b.from_index(self.size(node.index), node.dtype)
        if type(node) is Choose:
            tests = [self.size(test) for test in node.tests]
            return b.choose(tests, lambda: self.node(node.then), lambda: self.node(node.otherwise))
        return node


def _last(items: Sequence[Size], axis: int, replacement: Size) -> Index:
    """The items without the one at `axis`, and then `replacement`."""
    return (*items[:axis], *items[axis + 1 :], replacement)
