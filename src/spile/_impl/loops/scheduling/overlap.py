"""Joins the stages of a stencil, which read each other's neighbouring rows, in one group.

Each tile of a later stage makes the rows of the earlier ones that it needs. The rows at its edges
are then made twice, but nothing in between goes to memory, and threads meet once.
"""

from __future__ import annotations

from collections import Counter

from spile._impl.ir import sizes
from spile._impl.loops.costs import arithmetic
from spile._impl.loops.nodes import Tensor, estimate
from spile._impl.loops.scheduling.groups import (
    Group,
    Halo,
    overwrite_each_other,
)
from spile._impl.loops.steps import Step

_REACH = 12  # Groups that are looked at, so that the work is linear.


def overlap_groups(items: list[Step | Group], readers: Counter[Tensor]) -> list[Step | Group]:
    """Merge each group into a later one that is its only reader, where a small halo allows."""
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
            elif halo := _halo(earlier, later, readers):
                later.nests, later.axes = earlier.nests | later.nests, earlier.axes | later.axes
                later.halos |= dict.fromkeys(earlier.nests, halo)
                later.least_rows = max(later.least_rows, later.machine.minor * halo.rows)
                later.cost += earlier.cost
                del pending[k]
            elif any(nest.updates_own_rows for nest in earlier.nests):
                break
    return done[::-1]


def _halo(earlier: Group, later: Group, readers: Counter[Tensor]) -> Halo | None:
    """The rows beyond its own that a tile of `later` reads of `earlier`, or None not to merge.

    Nothing else may read what `earlier` makes, since it will exist only a tile at a time. Merging
    pays if that data would overflow the cache, and the halo, which is computed twice, is a small
    part of a tile.
    """
    machine, nests = later.machine, [*earlier.nests, *later.nests]
    if (
        None in earlier.axes.values()
        or any(nest.blocking or nest.sequential for nest in nests)
        or overwrite_each_other(nests)
        or any(base in earlier.axes for nest in nests for base in nest.consumes)
        or earlier.cost + later.cost > machine.cached_instructions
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
                # A moving window reads a range of rows, by one of its own variables.
                if not sizes.variables(shift) <= {*nest.variables} - {variable}:
                    return None
                (low, high), own = sizes.bounds(shift), later.halos.get(nest, Halo())
                if high - low > later.extent:
                    return None
                shifts += [int(low) + own.low, int(high) + own.high]
                passed.add(load.tensor)
    nbytes = sum(estimate(tensor.nbytes) for tensor in passed)
    if not shifts or nbytes < machine.cached_bytes:
        return None
    halo = Halo(min(shifts), max(shifts))
    if halo.rows * machine.minor * machine.short_axis > later.extent:
        return None
    first, second = (sum(arithmetic(machine, x) for x in y.nests) for y in (earlier, later))
    apart = machine.at_best(first + machine.stream(nbytes))
    apart += machine.at_best(second + machine.stream(nbytes))
    merged = machine.at_best(first + first / max(machine.minor, 1) + second)
    return halo if machine.accepts("overlap", apart, merged) else None
