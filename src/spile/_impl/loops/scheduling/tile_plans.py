"""Chooses how a group of nests is cut: along which axes, into what tiles, and into how many chunks.

Nothing here changes the program. `tiling.py` carries a plan out.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from spile._impl.ir.sizes import Atom, Poly, is_static
from spile._impl.loops.costs import arithmetic, nests_work
from spile._impl.loops.nodes import Tensor, estimate
from spile._impl.loops.scheduling.cluster import cluster
from spile._impl.loops.scheduling.factor import divisors_of
from spile._impl.loops.scheduling.groups import (
    Group,
    most_chunks,
    start_group,
)
from spile._impl.loops.scheduling.vectorise import transposed_variables
from spile._impl.loops.steps import Kind, Nest
from spile._impl.model.machine import Cost, Machine, serial

_MOST_ADDITIONS = 128  # To one partial sum, which are made one by one and so drift.


class TilePlan(NamedTuple):
    """Tiles have `rows` along the group's axis, and one step along each of its outer axes."""

    group: Group
    rows: int
    chunks: int
    temporaries: list[Tensor]  # Only the group reads these, so a tile's part of each is enough.


def plan_tiles(group: Group, readers: Counter[Tensor]) -> list[TilePlan | Nest]:
    """The group's work in order. A nest stands for itself if it is not worth cutting."""
    machine, temporaries = group.machine, _temporaries(group, readers)
    work = nests_work(machine, group.nests, set(temporaries))
    if parts := _cut_next_axis(group, readers, temporaries, work):
        return [
            plan
            for part in parts
            for plan in (plan_tiles(part, readers) if isinstance(part, Group) else [part])
        ]
    alone = serial(work)
    is_parallel = machine.accepts("threads", alone, machine.shared(alone, machine.chunks_for(work)))
    rows = _choose_rows(group, temporaries, is_parallel)
    if rows >= estimate(group.extent) and not group.outer:
        return list(group.nests)
    tiles = group.repeats * estimate((group.extent + rows - 1) // rows)
    chunks = _choose_chunks(group, tiles, work) if is_parallel else 1
    return [TilePlan(group, rows, max(chunks, _chunks_for_accuracy(group, tiles)), temporaries)]


def _temporaries(group: Group, readers: Counter[Tensor]) -> list[Tensor]:
    """What only the group's own nests read, and so need never be whole in memory."""
    inner_readers = Counter(tensor for nest in group.nests for tensor in nest.reads)
    stored = [a.target for nest in group.nests for a in nest.assignments if a.is_stored]
    return [x for x in stored if inner_readers[x] == readers[x] and x not in group.updated]


def _revisited_bytes(group: Group, temporaries: list[Tensor]) -> int:
    """Of all that one nest leaves for another, whose tiles should therefore stay in cache."""
    last = [new for new in group.updated.values() if new not in group.updated]
    return _bytes([*temporaries, *last])


def _bytes(tensors: list[Tensor]) -> int:
    return sum(estimate(tensor.nbytes) for tensor in tensors)


def _cut_next_axis(
    group: Group, readers: Counter[Tensor], temporaries: list[Tensor], total: float
) -> list[Group | Nest] | None:
    """The nests grouped along their next axis too, if one row is too much for a tile.

    It is if the rows are too few to occupy all cores, take long, or overflow the cache. Nests that
    do not share the next axis are parted, so what passes between them then goes through memory.
    """
    machine = group.machine
    if group.halos or not is_static(group.extent) or any(x.sequential for x in group.nests):
        return None
    rows, kept = group.repeats * group.extent, _revisited_bytes(group, temporaries)
    is_cached = kept <= rows * machine.l2_bytes
    is_coarse = rows < machine.cores and total >= 2 * machine.minor * rows * machine.hand_off
    if is_cached and not is_coarse and total <= rows * machine.moment:
        return None
    whole = {}
    for nest, variable in group.nests.items():
        if nest.blocking and variable in (nest.blocking.down, nest.blocking.across):
            return None
        whole[_one_row(nest, variable)] = nest
    parts: list[Group | Nest] = []
    after = Cost()
    for part in cluster(list(whole), partial(start_group, machine, readers=readers)):
        if isinstance(part, Group) and all(_sums_within_tiles(*x) for x in part.nests.items()):
            part.outer_axes = {t: [*group.outer_axes[t], group.axes[t]] for t in part.axes}
            parts.append(part)
            after += machine.at_best(
                nests_work(machine, part.nests, set(_temporaries(part, readers)))
            )
            continue
        for row in part.nests if isinstance(part, Group) else [part]:
            assert isinstance(row, Nest)
            parts.append(replace(whole[row], variables=(*row.outer, *row.variables), outer=()))
            after += machine.shared(serial(nests_work(machine, [row])), rows)
    overflow = 2 * machine.stream(max(kept - rows * machine.l2_bytes, 0))
    before = machine.shared(serial(total + overflow), min(rows, machine.chunks_for(total)))
    if total > rows * machine.moment:  # An answer to Ctrl-C is worth a minor overhead.
        before += serial(total / max(machine.minor, 1))
    return parts if machine.accepts("next axis", before, after) else None


def _one_row(nest: Nest, variable: Atom) -> Nest:
    variables = tuple(v for v in nest.variables if v != variable)
    blocking = nest.blocking
    blocking = blocking and blocking._replace(sharing=blocking.sharing - {variable})
    return replace(nest, variables=variables, outer=(*nest.outer, variable), blocking=blocking)


def _sums_within_tiles(nest: Nest, variable: Atom) -> bool:
    """Whether each reduction along an outer axis is along the tiled one too, and so by chunks."""
    return all(a.reduced.isdisjoint(nest.outer) or variable in a.reduced for a in nest.assignments)


def _choose_chunks(group: Group, tiles: int, work: float) -> int:
    """How many runs of tiles the threads share out. The number of threads has no say in it.

    More chunks balance the load and let Ctrl-C through sooner. Each costs a hand-off, and a copy of
    every partial result.
    """
    machine, partial_bytes = group.machine, _partial_bytes(group)
    # Each chunk has a copy of each partial result, which is cleared and later added up.
    most = 2 * machine.cores
    if partial_bytes:
        most = machine.cores if machine.cores * partial_bytes <= machine.l1_bytes else most // 4
    chunks = min(machine.chunks_for(work), most)
    limits = [n for nest in group.nests if (n := most_chunks(machine, nest))]
    # Ctrl-C is noticed between chunks.
    room = machine.spare_bytes // partial_bytes if partial_bytes else tiles
    return max(min(max(chunks, min(int(work // machine.moment), room)), tiles, *limits), 1)


def _partial_bytes(group: Group) -> int:
    return _bytes(
        [
            a.target
            for nest, variable in group.nests.items()
            for a in nest.assignments
            if variable in a.reduced or nest.needs_copies
        ]
    )


def _chunks_for_accuracy(group: Group, tiles: int) -> int:
    """Enough chunks that no partial sum is added to very often."""
    additions = 0
    for nest, variable in group.nests.items():
        if nest.needs_copies:
            return 1  # Its copies are combined in straight-line code.
        # Sums along different axes cannot all stay in registers, and go to memory at each step.
        is_mixed = len({a.reduced for a in nest.assignments if a.reduced}) > 1
        for a in nest.assignments:
            if variable in a.reduced and a.combine == "add" and a.target.dtype.kind == "f":
                steps = group.repeats * estimate(variable.limit) if is_mixed else tiles
                additions = max(additions, steps)
    room = max(group.machine.spare_bytes // max(_partial_bytes(group), 1), 1)
    return min(additions // _MOST_ADDITIONS, room, tiles)


def _grain(machine: Machine, nest: Nest, variable: Atom) -> tuple[int, int]:
    """What a tile's rows should be a multiple of, and how many it should have to run well."""
    if (
        nest.variables == (variable,)
        and (whole := math.lcm(*[d for _, d in divisors_of(nest)])) > 1
    ):
        # A flattened array is cut between its rows, so that `factor.py` can take them apart.
        if machine.row_piece * machine.short_axis * whole <= estimate(variable.limit):
            return machine.row_piece * whole, 1
    if nest.blocking is None:
        is_across_rows = variable == nest.variables[-1] and len(nest.variables) > 1
        is_across_rows |= variable in transposed_variables(machine, nest)
        return (machine.row_piece, 1) if is_across_rows else (1, 1)
    if variable == nest.blocking.across:
        return nest.blocking.vectors * nest.blocking.width, 1
    if variable == nest.blocking.down:
        return nest.blocking.rows, machine.product_rows
    (product,) = nest.assignments
    along = product.reduced if variable in product.reduced else nest.blocking.sharing
    others = math.prod(estimate(v.limit) for v in along - {variable, *nest.outer})
    return 1, -(-machine.product_rows // others) if variable in along else 1


def _choose_rows(group: Group, temporaries: list[Tensor], is_parallel: bool) -> int:
    """The height of a tile: the most rows whose temporaries fit the first-level cache.

    It is lowered to leave threads enough tiles, raised to what products and halos need to pay off,
    and then rounded so that vectors are whole and the last tile is not a sliver.
    """
    machine, extent, repeats = group.machine, estimate(group.extent), group.repeats
    row_bytes = _revisited_bytes(group, temporaries) // (extent * repeats)
    row_points = max(max(nest.points for nest in group.nests) // (extent * repeats), 1)
    if not is_parallel and row_bytes * extent <= 4 * machine.l1_bytes:
        return extent
    rows = max(machine.l1_bytes // max(row_bytes, 1), 1 if group.updated else machine.short_axis)
    rows = min(rows, machine.tile_points // row_points)
    if is_parallel:
        rows = min(rows, extent * repeats // 16)
    grains = [_grain(machine, *pair) for pair in group.nests.items()]
    multiples, wanted = zip(*grains, strict=True)
    rows = max(rows, min(max(*wanted, group.least_rows), extent * repeats // 4))
    # With short rows the vectors may run along the tiled axis, which must then hold whole ones.
    step = 64 if rows >= 256 else 16 if row_points < 64 or rows >= 32 else 1
    if step == 1 and any(a.kind is Kind.REDUCE for x in group.nests for a in x.assignments):
        step = (
            machine.chains
            if extent % machine.chains == 0 and row_points <= machine.tile_points
            else 1
        )
    grained = [(nest.points, n) for nest, n in zip(group.nests, multiples, strict=True) if n > 1]
    step = max(grained)[1] if grained else step  # The heaviest nest has its way.
    rows = max(rows // step, 1) * step
    if type(group.extent) is Poly:
        return rows
    if rows >= extent:
        return extent
    if is_parallel and extent * repeats < 16 * rows:  # A few tiles must share out evenly.
        count = 4 * -(-extent // (4 * rows + 2 * step))
        heights = [-(-extent // (n * step)) * step for n in range(count, 2 * count + 1)]
        return min(heights, key=lambda height: _shared_time(machine, extent, height))
    candidates = range(rows, rows // 2, -step)
    # A last tile that is whole, or at least holds a vector, needs less code.
    return max(candidates, key=lambda n: (extent % n == 0, min(extent % n, 16)))


def _shared_time(machine: Machine, extent: int, rows: int) -> float:
    """The rows that the busiest thread takes, on 2, 4, 8 and more cores, the fewer weighing more.

    Each tile also reads anew what all of them share, as a product does its other operand.
    """
    (whole, rest), time = divmod(extent, rows), 0.0
    for cores in (2**k for k in range(1, machine.cores.bit_length())):
        time += max(-(-whole // cores) * rows, whole // cores * rows + rest) / cores
    return time * (1 + (whole + bool(rest)) / machine.product_rows)


def cumulation_tiles(machine: Machine, nest: Nest, runs: int) -> int | None:
    """The rows of a tile, if the nest is one long cumulation that is worth doing in two passes."""
    cumulation, *others = nest.assignments
    if (
        others
        or cumulation.kind is not Kind.CUMULATE
        or cumulation.reduced != {*nest.variables[:1]}
    ):
        return None
    extent = nest.variables[0].limit
    if not is_static(extent, cumulation.target.size) or cumulation.combine == "mul":
        return None  # A product of a tile may overflow where the running product does not.
    if extent < 2 * max(machine.cores, machine.row_piece):
        return None
    # The first pass computes each term too, but stores nothing and shuffles no lanes.
    lanes, one = machine.lanes(nest.itemsize), nests_work(machine, [nest])
    one += nest.points / lanes * 2 * math.log2(lanes) * (len(nest.variables) == 1)
    terms = arithmetic(machine, nest) + machine.stream(_bytes([*nest.reads]))
    two = machine.at_best(terms) + machine.at_best(one) + machine.code(2, runs)
    if cumulation.target.nbytes < machine.l2_bytes or not machine.accepts(
        "two passes", serial(one), two
    ):
        return None
    return -(-extent // (2 * machine.cores * machine.row_piece)) * machine.row_piece
