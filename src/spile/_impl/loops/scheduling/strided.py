"""Recognises nests that need no code of their own: plain products, and fills with zeros."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.nodes import Constant, Load, Size, loop_variable
from spile._impl.loops.steps import Blocking, Kind, Loop, Nest, Schedule, Strided


def schedule_strided(
    nest: Nest, blocking: Blocking, tiled: Atom | None, start: Size, extents: Mapping[Atom, Size]
) -> Schedule | None:
    """Loops over the batch around one call, or None if the operands are not that plain.

    `start` is where the tile begins.
    """
    (product,), across, width = nest.assignments, blocking.across, blocking.width
    operands = [x for x in product.value.children if type(x) is Load and not x.children]
    columns, block = extents[across], blocking.vectors * width
    if len(operands) != 2 or product.target.dtype.kind != "f":
        return None
    left, right = sorted(operands, key=lambda load: across in load.variables)
    down = [v for v in nest.variables if v in blocking.sharing]
    along = [v for v in nest.variables if v in product.reduced]
    if not along or tiled in (*down[1:], *along[1:]):
        return None
    # In these terms, an operand that was cut into panels is linear too.
    panel, lane = (
        loop_variable("panel", -(-across.limit // block) + 1),
        loop_variable("lane", block),
    )
    a, b, c = (
        sizes.recombine(sizes.substitute(tensor.offset(index), {across: panel * block + lane}))
        for tensor, index in [
            *[(x.tensor, x.index) for x in (left, right)],
            (product.target, product.index),
        ]
    )
    runs = [down, along, list(sizes.atoms(panel)), list(sizes.atoms(lane))]
    steps = [[_step(offset, run, runs) for run in runs] for offset in (a, b, c)]
    (a_row, a_sum, *a_rest), (b_row, b_sum, b_panel, b_lane), (c_row, _, c_panel, c_lane) = steps
    strides = tuple(x for x in (a_row, a_sum, b_sum, b_panel, c_row) if x is not None)
    if len(strides) < 5 or (*a_rest, b_row) != (0, 0, 0):
        return None
    if (b_lane, c_lane, c_panel) != (1, 1, block):
        return None
    if b_panel != block and tiled == across and not sizes.is_multiple(start, block):
        return None  # A tile would begin within a panel.
    rows, depth = (math.prod(extents[v] for v in run) for run in (down, along))
    schedule = Schedule(nest, [], [], dict.fromkeys(nest.variables, 0), tiled)
    for number, variable in enumerate(nest.variables):
        if variable not in (*down, *along, across):
            counter = loop_variable(f"n{number}", extents[variable])
            schedule.substitution[variable] = counter
            schedule.loops.append(
                Loop(sizes.as_atom(counter), extents[variable], frozenset({variable}))
            )
    shape = (rows, columns, depth)
    schedule.strided = Strided(left, right, *shape, strides)
    return schedule


def schedule_clearing(
    nest: Nest, tiled: Atom | None, extents: Mapping[Atom, Size]
) -> Schedule | None:
    """The nest as one call, if all it does is to store zeros in adjacent elements."""
    fill, *others = nest.assignments
    if others or fill.kind is not Kind.STORE or type(fill.value) is not Constant:
        return None
    run = nest.variables
    if any(fill.value.value.tobytes()) or not run or tiled in run[1:]:
        return None
    if _step(fill.target.offset(fill.index), run, [run]) != 1:
        return None
    schedule = Schedule(nest, [], [], dict.fromkeys(run, 0), tiled)
    schedule.cleared = math.prod(extents.values())
    return schedule


def _step(offset: Size, run: Sequence[Atom], runs: Sequence[Sequence[Atom]]) -> Size | None:
    """How far the offset moves for each step of the variables in `run`, taken as one."""
    moving = {v for other in runs for v in other}
    steps = dict.fromkeys(run, 0)
    for monomial, c in sizes.terms_of(offset).items():
        varying = [atom for atom in monomial if not atom.variables.isdisjoint(moving)]
        if len(varying) > 1 or any(atom.operation for atom in varying):
            return None
        if varying and varying[0] in steps:
            steps[varying[0]] += sizes.from_terms({tuple(a for a in monomial if a not in steps): c})
    step = steps[run[-1]]
    joins = all(
        steps[v] == step * math.prod(w.limit for w in run[k + 1 :]) for k, v in enumerate(run)
    )
    return step if joins else None
