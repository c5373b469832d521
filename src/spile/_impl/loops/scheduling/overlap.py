"""Joins the stages of a stencil, which read each other's neighbouring rows, in one group.

Each tile of a later stage makes the rows of the earlier ones that it needs. The rows at its edges
are then made twice, but nothing in between goes to memory, and threads meet once.
"""

from __future__ import annotations

from collections import Counter

from spile._impl.ir import sizes
from spile._impl.loops.nodes import Tensor, estimate
from spile._impl.loops.scheduling.groups import (
    MAX_COST,
    MIN_ROWS,
    Group,
    Margins,
    overwrite_each_other,
)
from spile._impl.loops.steps import Step

ROWS_PER_MARGIN = 8  # A tile has this many rows for each that is made twice.
_REACH = 12  # Groups that are looked at, so that the work is linear.


def overlap_groups(items: list[Step | Group], readers: Counter[Tensor]) -> list[Step | Group]:
    pending, done = list(items), []
    while pending:
        later = pending.pop()
        done.append(later)
        if not isinstance(later, Group):
            continue
        for k in range(len(pending) - 1, max(len(pending) - _REACH, 0) - 1, -1):
            earlier = pending[k]
            if not isinstance(earlier, Group):
                if earlier.consumes or not earlier.writes:
                    break  # Reading after an update would force a copy, and fences hold.
            elif margins := _margins(earlier, later, readers):
                later.nests, later.axes = earlier.nests | later.nests, earlier.axes | later.axes
                later.margins |= dict.fromkeys(earlier.nests, margins)
                later.cost += earlier.cost
                del pending[k]
            elif any(nest.updates_one_window for nest in earlier.nests):
                break
    return done[::-1]


def _margins(earlier: Group, later: Group, readers: Counter[Tensor]) -> Margins | None:
    """The rows of `earlier` that a tile of `later` reads, if nothing else reads any."""
    nests = [*earlier.nests, *later.nests]
    if (
        None in earlier.axes.values()
        or any(nest.blocking or nest.sequential for nest in nests)
        or overwrite_each_other(nests)
        or any(base in earlier.axes for nest in nests for base in nest.consumes)
        or earlier.cost + later.cost > MAX_COST
        or not sizes.is_static(earlier.extent, later.extent)
    ):
        return None
    inside = Counter(tensor for nest in nests for tensor in nest.reads)
    if any(inside[tensor] != readers[tensor] for tensor in earlier.axes):
        return None
    shifts, passed = [], set[Tensor]()
    for nest, variable in later.nests.items():
        for load in nest.loads:
            if (axis := earlier.axes.get(load.tensor)) is not None:
                shift = load.index[axis] - sizes.from_terms({(variable,): 1})
                if not sizes.is_static(shift):
                    return None
                shifts += [shift + margin for margin in later.margins.get(nest, Margins())]
                passed.add(load.tensor)
    if not shifts or sum(estimate(tensor.nbytes) for tensor in passed) < later.machine.cached_bytes:
        return None
    margins = Margins(min(shifts), max(shifts))
    return margins if margins.rows * ROWS_PER_MARGIN * MIN_ROWS <= later.extent else None
