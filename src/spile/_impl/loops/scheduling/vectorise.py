"""Gives a nest its vector loop and its loop order, and lays out the temporaries that it writes."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.nodes import (
    Choose,
    Load,
    Size,
    Tensor,
    estimate,
    loop_variable,
    unflatten,
)
from spile._impl.loops.scheduling.strided import schedule_clearing, schedule_strided
from spile._impl.loops.scheduling.vector_axes import (
    Choice,
    accesses_of,
    choose_vectors,
    order_along,
)
from spile._impl.loops.steps import Blocking, Kind, Loop, Nest, Schedule
from spile._impl.model.machine import Machine


class Tile(NamedTuple):
    """`variable` runs from `start`, for `height` steps."""

    variable: Atom
    start: Size
    height: Size
    outer: tuple[Size, ...] = ()  # The values of the nest's outer variables.


def schedule_nest(
    nest: Nest, tile: Tile | None, laid_out: Container[Tensor], machine: Machine, runs: int
) -> Schedule:
    """Choose the nest's loops: as a call of the runtime if one fits, or else as generated code.

    `runs` is about how often the nest runs in a call, which says if unrolling is worth it. The
    layouts of the tensors in `laid_out` are settled, and those of its other results are chosen.
    """
    extents = {v: tile.height if tile and v == tile.variable else v.limit for v in nest.variables}
    tiled = tile and tile.variable
    if nest.blocking:
        start = tile.start if tile else 0
        depth = math.prod(estimate(extents[v]) for v in nest.assignments[0].reduced & {*extents})
        is_deep = depth >= machine.short_axis
        schedule = schedule_strided(nest, nest.blocking, tiled, start, extents) if is_deep else None
        schedule = schedule or _schedule_product(nest, nest.blocking, tiled, extents)
    else:
        schedule = schedule_clearing(nest, tiled, extents)
        schedule = schedule or _schedule_loops(nest, tiled, extents, laid_out, machine, runs)
    if tile:
        schedule.substitution[tile.variable] += tile.start
        schedule.substitution.update(zip(nest.outer, tile.outer, strict=True))
        schedule.tile_start, schedule.tile_height = tile.start, tile.height
    return schedule


def _schedule_loops(
    nest: Nest,
    tiled: Atom | None,
    extents: dict[Atom, Size],
    laid_out: Container[Tensor],
    machine: Machine,
    runs: int,
) -> Schedule:
    """Take the cheapest vector axis, lay the free results out along it, and order the loops.

    Unrolling and interleaving multiply the code, so they are only for nests that run for longer
    than they take to compile.
    """
    variables = [v for v in nest.variables if extents[v] != 1]
    free = {
        a.target: a.index
        for a in nest.assignments
        if a.is_stored
        and not (a.target.in_registers or a.target in laid_out or a.target.order or a.base)
    }
    accesses = accesses_of(nest, free)
    best = choose_vectors(nest, variables, extents, accesses, machine)
    for tensor, index in free.items():
        tensor.order = order_along(index, best.variables)

    schedule = Schedule(nest, [], [], dict.fromkeys(nest.variables, 0), tiled)
    is_hot = runs * nest.points * best.cost >= machine.compile_cost
    # A step's lanes are adjacent in `x[i % 24]` only if it takes 8 of them, and not 16 or 32.
    divisors = [d for a in accesses for d in a.divisors(best.variables) if d % best.width == 0]
    whole = math.gcd(*divisors)
    if runs * nest.points * best.cost >= 10 * machine.compile_cost:
        wider = _interleave(nest, best, extents)
        best = wider if whole % wider.width == 0 else best
    if is_hot and _is_bound_by_splits(machine, nest, best):
        best = best._replace(width=best.width // 2)
    others = [v for v in variables if v not in best.variables]
    schedule.components = best.components
    if is_hot and best.components == 1 and _shares_between_rows(machine, nest, others, extents):
        copies = _unroll_and_jam(schedule, others[0], extents[others[0]], machine.chains)
    elif is_hot and best.squares:
        across, *spelt = best.squares
        copies = _unroll(machine, schedule, others, extents, False, spelt)
        copies *= _unroll_and_jam(schedule, across, extents[across], machine.short_axis)
        schedule.adjacent = schedule.unrolled[0]
    else:
        spelt = others[-1:] if best.components > 1 else []
        copies = _unroll(machine, schedule, others, extents, is_hot, spelt)
    if best.variables:
        _add_vector_loop(machine, schedule, best, extents, copies, is_hot, whole)
    _order_loops(schedule)
    if is_hot:
        _finish_lines(machine, schedule)
    if is_hot and schedule.vector and schedule.vector is not schedule.loops[-1]:
        schedule.prefetched = _read_by_columns(machine, nest, best.variables, schedule.loops[-1])
    has_tests = any(type(node) is Choose for node in nest.nodes)
    is_linear = not has_tests and not any(a.is_curved(best.variables) for a in accesses)
    if best.variables and best.period == 1 and is_linear and schedule.may_repeat:
        _overlap_last_block(schedule, [extents[v] for v in best.variables], best.variables)
    return schedule


def _interleave(nest: Nest, choice: Choice, extents: dict[Atom, Size]) -> Choice:
    """Widen the vectors to two or four registers, if the body is a long chain such as `exp`.

    The instructions of the registers then alternate and hide each other's latency. The processor
    looks too few instructions ahead to do that across successive steps.
    """
    if (
        not nest.has_long_chain
        or choice.period > 1
        or sum(a.kind is not Kind.STORE for a in nest.assignments) > 4
    ):
        return choice
    if any(
        a.kind is Kind.CUMULATE and not a.reduced.isdisjoint(choice.variables)
        for a in nest.assignments
    ):
        return choice
    count = math.prod(estimate(extents[v]) for v in choice.variables)
    for factor in (4, 2) if nest.cost <= 32 else (2,):  # Longer bodies lack registers for four.
        width = factor * choice.width
        if 8 * (-count % width) <= count:  # Few lanes of the last step are idle.
            return choice._replace(width=width)
    return choice


def _is_bound_by_splits(machine: Machine, nest: Nest, choice: Choice) -> bool:
    """Whether it is a stencil with little arithmetic for each vector that straddles two lines."""
    is_whole_line = choice.width * nest.lane_bytes == machine.line_bytes and choice.period == 1
    if not (machine.has_slow_splits and is_whole_line) or any(a.reduced for a in nest.assignments):
        return False
    if any(type(node) is Choose for node in nest.nodes):  # Masks cost the same at any width.
        return False
    stores = [a.target.offset(a.index) for a in nest.assignments if a.is_stored]
    offsets = [*stores, *[load.tensor.offset(load.index) for load in nest.loads]]
    along = [x for x in offsets if not sizes.variables(x).isdisjoint(choice.variables)]
    starts = [sizes.substitute(x, dict.fromkeys(choice.variables, 0)) for x in along]
    splits = sum(not sizes.is_multiple(start, choice.width) for start in starts)
    return splits > 1 and nest.cost - len(offsets) <= 4 * splits


def _read_by_columns(
    machine: Machine, nest: Nest, run: tuple[Atom, ...], inner: Loop
) -> list[Load]:
    """The loads to prefetch: those that take a short piece of each long row of a large array.

    The processor's own prefetcher does not follow such strides.
    """
    return [
        load
        for load in nest.loads
        if load.variables
        and not load.children
        and estimate(load.tensor.nbytes) > 2 * machine.cached_bytes
        and load.tensor.order in (None, tuple(range(len(load.index))))
        and sizes.as_atom(load.index[-1]) == run[-1]
        and estimate(load.tensor.shape[-1]) * load.dtype.itemsize >= 8 * machine.line_bytes
        and not inner.covers.isdisjoint(load.variables)
    ]


def _schedule_product(
    nest: Nest, blocking: Blocking, tiled: Atom | None, extents: dict[Atom, Size]
) -> Schedule:
    """One panel of vectors serves all the rows while it is in cache, and the sums run innermost."""
    schedule = Schedule(nest, [], [], {}, tiled)
    (product,), down, across = nest.assignments, blocking.down, blocking.across
    block, height = blocking.vectors * blocking.width, extents[down]
    rows = min(blocking.rows, int(height)) if sizes.is_static(height) else blocking.rows

    def role(v: Atom) -> int:
        return 3 if v in product.reduced else 2 if v in blocking.sharing else int(v == across)

    for number, variable in enumerate(sorted(nest.variables, key=role)):
        extent, covers = extents[variable], frozenset({variable})
        step = block if variable == across else rows if variable == down else 1
        count = (extent + step - 1) // step
        position = loop_variable(f"n{number}", count)
        loop = Loop(sizes.as_atom(position), extent if variable == across else count, covers)
        schedule.loops.append(loop)
        if variable == across:
            lane = loop_variable("lane", block)
            position = position * block + lane
            schedule.vector, schedule.lane = loop, sizes.as_atom(lane)
            schedule.width, schedule.block = blocking.width, block
        elif variable == down:
            row = loop_variable("row", rows)
            schedule.unrolled.append(Loop(sizes.as_atom(row), rows, covers))
            if sizes.is_multiple(height, rows):
                position = position * rows + row
            elif sizes.is_nonnegative(height - rows) and schedule.tiled not in product.reduced:
                position = sizes.minimum(position * rows, height - rows) + row
            else:  # Rows past the end repeat the last one, and so write what it writes.
                position = sizes.minimum(position * rows + row, height - 1)
        schedule.substitution[variable] = position
    return schedule


def _unroll(
    machine: Machine,
    schedule: Schedule,
    variables: list[Atom],
    extents: dict[Atom, Size],
    is_hot: bool,
    spelt: Container[Atom],
) -> int:
    """Give each variable a loop, and return how often the body is spelt out.

    Those in `spelt` are unrolled, and so are short ones where that pays.
    """
    nest, copies = schedule.nest, 1
    in_order = nest.sequential.union(
        *[a.reduced for a in nest.assignments if a.kind is Kind.CUMULATE]
    )
    for number, variable in reversed(list(enumerate(variables))):
        extent = extents[variable]
        counter = schedule.substitution[variable] = loop_variable(f"n{number}", extent)
        loop = Loop(sizes.as_atom(counter), extent, frozenset({variable}))
        is_short = (
            sizes.is_static(extent) and extent <= machine.short_axis and variable not in in_order
        )
        is_short &= is_hot and (
            variable != schedule.tiled or nest.cost * copies <= machine.cheap_body // 4
        )
        if variable in spelt or (
            is_short
            and copies * extent <= 12
            and nest.cost * copies * extent <= machine.longest_body
        ):
            schedule.unrolled.insert(0, loop)
            copies *= extent
        else:
            schedule.loops.insert(0, loop)
    return copies


def _shares_between_rows(
    machine: Machine, nest: Nest, others: list[Atom], extents: dict[Atom, Size]
) -> bool:
    """Whether it is like a product of a large matrix and a vector, whose rows go best in fours.

    They then share the loads of the vector or of the sums, and memory serves four streams at once.
    """
    if len(others) != 1 or len(nest.variables) != 2 or others[0] != nest.variables[0]:
        return False
    is_large = any(estimate(x.nbytes) > machine.cached_bytes for x in nest.reads)
    is_short = 2 * nest.cost <= machine.cheap_body and sizes.is_multiple(
        extents[others[0]], machine.chains
    )
    is_along_rows = any(nest.variables[1] in a.reduced for a in nest.assignments)
    return (
        is_large
        and is_short
        and is_along_rows
        and all(a.kind is Kind.REDUCE for a in nest.assignments)
    )


def _unroll_and_jam(schedule: Schedule, variable: Atom, extent: Size, copies: int) -> int:
    """Spell out so many steps of the variable. The last group may overlap the one before it."""
    covers, count = frozenset({variable}), (extent + copies - 1) // copies
    counter, row = loop_variable("rows", count), loop_variable("row", copies)
    first = copies * counter
    if not sizes.is_multiple(extent, copies):
        first = sizes.minimum(first, extent - copies)
    schedule.substitution[variable] = first + row
    loop = Loop(sizes.as_atom(counter), count, covers)
    schedule.loops = [loop if x.covers == covers else x for x in schedule.loops] or [loop]
    schedule.unrolled.insert(0, Loop(sizes.as_atom(row), copies, covers))
    return copies


def _add_vector_loop(
    machine: Machine,
    schedule: Schedule,
    choice: Choice,
    extents: dict[Atom, Size],
    copies: int,
    is_hot: bool,
    whole: int,
) -> None:
    """Add the vector loop. A cheap body takes several vectors a step, to hide its latency.

    Their lanes together must divide `whole`, which is 0 if any number will do.
    """
    run_extents = [extents[v] for v in choice.variables]
    extent, block = math.prod(run_extents), math.lcm(choice.width, choice.period)
    count, cost = estimate(extent), schedule.nest.cost * copies
    # With one accumulator, each step of a sum would wait for the one before.
    is_chained = copies == 1 and any(a.kind is Kind.REDUCE for a in schedule.nest.assignments)
    while (
        is_hot
        and whole % (2 * block) == 0
        and 2 * block <= machine.chains * choice.width
        and 2 * block // choice.width * cost <= machine.cheap_body
        and (count % (2 * block) == 0 or count >= (4 if is_chained else 16) * block)
    ):
        block *= 2
    is_whole = sizes.is_static(extent) and count % block == 0 and whole % max(count, 1) == 0
    vectors = count // choice.width
    if is_hot and is_whole and vectors <= machine.chains and vectors * cost <= machine.cheap_body:
        block = count  # A loop of three steps costs more than they do.
    counter = loop_variable("block", (extent + block - 1) // block)
    lane = loop_variable("lane", block)
    positions = unflatten(counter * block + lane, run_extents)
    schedule.substitution.update(zip(choice.variables, positions, strict=True))
    schedule.vector = Loop(sizes.as_atom(counter), extent, frozenset(choice.variables))
    schedule.loops.append(schedule.vector)
    schedule.lane, schedule.width, schedule.block = sizes.as_atom(lane), choice.width, block


def _overlap_last_block(schedule: Schedule, extents: list[Size], run: Sequence[Atom]) -> None:
    """Have the last block end where the loop does, which takes no masks and no more code."""
    loop, block = schedule.vector, schedule.block
    assert loop
    if sizes.is_multiple(loop.extent, block) or not sizes.is_nonnegative(loop.extent - block):
        return
    steps = (loop.extent + block - 1) // block
    start = sizes.minimum(loop_variable("block", steps) * block, loop.extent - block)
    positions = unflatten(start + loop_variable("lane", block), extents)
    schedule.substitution.update(zip(run, positions, strict=True))
    schedule.vector = schedule.loops[schedule.loops.index(loop)] = loop._replace(
        extent=steps * block
    )


def _order_loops(schedule: Schedule) -> None:
    """The vector loop is innermost, unless all reductions can then stay in registers inside it."""
    reductions = {a.reduced for a in schedule.nest.assignments if a.reduced}
    if len(reductions) == 1:
        (reduced,) = reductions
        schedule.loops.sort(key=lambda loop: loop.covers <= reduced)


def transposed_variables(machine: Machine, nest: Nest) -> set[Atom]:
    """The outer variables of a transposition, which run along the rows of a large operand.

    Where a last axis is short, as a pixel's colours are, the rows run along the one before it too.
    """
    if any(a.kind is not Kind.STORE for a in nest.assignments):
        return set()

    def innermost(extents: Sequence[Size]) -> int:
        return 2 if extents and estimate(extents[-1]) <= machine.short_axis else 1

    found, variables = set[Atom](), nest.variables
    for load in nest.loads:
        if estimate(load.tensor.nbytes) <= machine.cached_bytes:
            continue
        order = load.tensor.order or range(len(load.index))
        axes = order[-innermost([load.tensor.shape[axis] for axis in order]) :]
        rows = [sizes.as_atom(load.index[axis]) for axis in axes]
        for last in variables[-innermost([v.limit for v in variables]) :]:
            if last in load.variables:
                inside = rows[rows.index(last) + 1 :] if last in rows else rows
                found.update(v for v in variables[: variables.index(last)] if v in inside)
    return found


def _finish_lines(machine: Machine, schedule: Schedule) -> None:
    """In a transposition, a short loop along the rows that are read goes innermost.

    Each line is then used up while it is in the first cache, and a few rows are written at once.
    """
    transposed, loops = transposed_variables(machine, schedule.nest), schedule.loops
    for loop in loops[:-1]:
        is_short = loop is not schedule.vector and estimate(loop.extent) <= machine.streams
        if is_short and loop.covers <= transposed:
            loops.append(loops.pop(loops.index(loop)))
            return
