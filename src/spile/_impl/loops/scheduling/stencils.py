"""Recognises a loop each of whose steps makes a row of a grid from the rows near it."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial, reduce
from typing import NamedTuple

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.lowering.context import Context
from spile._impl.loops.nodes import (
    Apply,
    Choose,
    Index,
    Load,
    Node,
    Size,
    Tensor,
    domain_index,
)
from spile._impl.loops.rebuild import Rebuilder
from spile._impl.loops.scheduling.groups import start_group
from spile._impl.loops.steps import Assignment, Kind, Nest, Repeat, variables_of
from spile._impl.ops.shape import replaced


class Stencil(NamedTuple):
    """A loop's body: work on registers that needs no grid, and then sweeps along `rows`."""

    scalars: list[Nest]
    rows: dict[Nest, Atom]
    axes: dict[Tensor, int]  # Of the grids that change, the axis that those variables run along.
    period: int | None  # If some stage reads round the end of that axis, its length.

    def shift(self, index: Index, axis: int, row: Atom) -> Size:
        return self.nearest(index[axis] - sizes.from_terms({(row,): 1}))

    def nearest(self, shift: Size) -> Size:
        if self.period and sizes.is_static(shift):
            return (shift + self.period // 2) % self.period - self.period // 2
        return shift


def as_stencil(context: Context, loop: Repeat) -> Stencil | None:
    """None unless each row of each grid depends only on rows at fixed distances from it."""
    body, grids = loop.blocks[-1], [x for x in loop.consumes if not x.in_registers]
    if type(loop.length) is not int or loop.reverse or len(loop.writes) > loop.carries:
        return None
    tensors = [*body.parameters, *[x for step in body.steps for x in step.writes]]
    if not sizes.is_static(*[x.size for x in tensors]) or any(x.order for x in tensors):
        return None
    if sum(x.nbytes for x in grids) < 2 * context.machine.l2_bytes:
        return None
    if any(not x.in_registers for x in body.parameters[loop.constants + loop.carries :]):
        return None
    carries = body.parameters[loop.constants :][: loop.carries]
    changing, stencil = {x for x in carries if not x.in_registers}, Stencil([], {}, {}, None)
    for step in body.steps:
        if not isinstance(step, Nest):
            return None
        if all(x.in_registers for x in step.writes):
            if not changing.isdisjoint(step.reads) or not step.is_inline or step.consumes:
                return None
            stencil.scalars.append(step)
            continue
        nest = _as_sweep(context, step)
        group = nest and start_group(context.machine, nest)
        if not nest or not group or None in group.axes.values():
            return None
        changing.update(nest.writes)
        stencil.rows.update(group.nests)
        stencil.axes.update(group.axes)  # type: ignore[arg-type]
    # A carry has the axis of its next value, which may be another carry.
    for _ in carries:
        pairs = zip(carries, body.results, strict=False)
        stencil.axes.update({x: stencil.axes[y] for x, y in pairs if y in stencil.axes})
    if not stencil.rows or not changing <= stencil.axes.keys():
        return None
    rows = {_with_relative_rows(context, stencil, x): row for x, row in stencil.rows.items()}
    stencil = stencil._replace(rows=rows)
    shifts = _shifts(stencil)
    if not sizes.is_static(*shifts):
        return None
    extents = {x.shape[axis] for x, axis in stencil.axes.items()}
    if 2 * max([abs(int(x)) for x in shifts], default=0) > min(extents):
        # Vectors could not follow the rows round, so they need another axis.
        is_periodic = len(extents) == 1 and all(
            row != x.variables[-1] for x, row in stencil.rows.items()
        )
        return stencil._replace(period=int(*extents)) if is_periodic else None
    return stencil


def _shifts(stencil: Stencil) -> list[Size]:
    return [
        stencil.shift(load.index, stencil.axes[load.tensor], row)
        for nest, row in stencil.rows.items()
        for load in nest.loads
        if load.tensor in stencil.axes
    ]


def _with_relative_rows(context: Context, stencil: Stencil, nest: Nest) -> Nest:
    """At an edge, where only one row reads a fixed one, that is written as a distance too."""
    b, row = context.elements, sizes.from_terms({(stencil.rows[nest],): 1})

    def narrowed(rows: range, test: Size) -> range:
        if sizes.is_static(low := row - test):
            return range(max(rows.start, low), rows.stop)
        is_end = sizes.is_static(high := row + test)
        return range(rows.start, min(rows.stop, high + 1)) if is_end else rows

    @cache
    def visit(node: Node, rows: range) -> Node:
        if type(node) is Apply:
            return b.apply(node.operation, node.dtype, *[visit(x, rows) for x in node.operands])
        if type(node) is Choose:
            rest = narrowed(rows, -1 - node.tests[0]) if len(node.tests) == 1 else rows
            then = partial(visit, node.then, reduce(narrowed, node.tests, rows))
            return b.choose(node.tests, then, partial(visit, node.otherwise, rest))
        if type(node) is Load and node.tensor in stencil.axes and len(rows) == 1:
            if sizes.is_static(fixed := node.index[axis := stencil.axes[node.tensor]]):
                return b.read(node.tensor, replaced(node.index, axis, row + fixed - rows[0]))
        return node

    every = range(stencil.rows[nest].limit)
    return Nest(nest.variables, [replace(a, value=visit(a.value, every)) for a in nest.assignments])


def _as_sweep(context: Context, nest: Nest) -> Nest | None:
    """The nest as stores of whole grids. An update of a known window puts the rest back."""
    if all(a.kind is Kind.STORE for a in nest.assignments):
        return nest
    b, update = context.elements, nest.assignments[0]
    if not nest.updates_one_window or update.condition or update.base is None:
        return None
    base, index = update.base, domain_index(update.target.shape)
    values, tests = dict[Atom, Size](), []
    for at, position in zip(index, update.index, strict=True):
        corner = sizes.terms_of(position).get((), 0)
        variable = sizes.as_atom(position - corner)
        if position != corner and variable not in nest.variables:
            return None
        values |= {variable: at - corner} if variable else {}
        tests += [at - corner, corner + (variable.limit if variable else 1) - 1 - at]
    old = b.read(base, index)
    new = Rebuilder(b, values, lambda *access: access).assignment(update).value
    new = b.apply(update.combine, base.dtype, old, new) if update.combine else new
    value = b.choose(tests, lambda: new, lambda: old)
    return Nest(variables_of(index), [Assignment(Kind.STORE, update.target, index, value)])
