"""What each choice of a nest's vector axis costs, and which layouts would make that less."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.nodes import (
    Apply,
    Choose,
    FromIndex,
    Index,
    Size,
    Tensor,
    cell_along,
    estimate,
)
from spile._impl.loops.steps import Kind, Nest
from spile._impl.model.machine import Machine, operation_cost, serial

_LEAST_REUSE = 4  # Reads of each element, below which no other layout is even costed.


class _Access(NamedTuple):
    offset: Size
    computed_from: frozenset[Atom]  # The variables behind indices that come from data.
    is_store: bool
    is_free: bool  # Its layout is still to be chosen.
    innermost: Atom | None = None  # The variable along a stored tensor's last axis, if it is long.
    loaded: tuple[Tensor, Index] | None = None

    def is_curved(self, variables: Sequence[Atom]) -> bool:
        """Whether any of the variables is inside a division or a clamp."""
        return bool(self._curves(variables))

    def divisors(self, variables: Sequence[Atom]) -> list[int]:
        divisions = [x for x in self._curves(variables) if x.operation in ("mod", "floordiv")]
        return [estimate(atom.operands[1]) for atom in divisions]

    def _curves(self, variables: Sequence[Atom]) -> list[Atom]:
        derived = [atom for atom in sizes.atoms(self.offset) if atom.operation]
        return [atom for atom in derived if not atom.variables.isdisjoint(variables)]


class Choice(NamedTuple):
    """Vectors along consecutive `variables`, taken as one. Each step covers whole `period`s."""

    cost: float
    variables: tuple[Atom, ...]
    width: int
    period: int
    components: int = 1  # If more, the last variable has so many steps, which are spelt out.
    # A few steps of the first of these can share their loads, with all the steps of the others.
    squares: tuple[Atom, ...] = ()


def cost_per_point(nest: Nest, machine: Machine) -> float:
    extents = {v: v.limit for v in nest.variables}
    return choose_vectors(nest, list(extents), extents, accesses_of(nest, ()), machine).cost


def better_layouts(nest: Nest, machine: Machine, runs: int) -> dict[Tensor, tuple[int, ...]]:
    """The operands that are worth copying before the nest runs, with the order for each."""
    if len(nest.variables) < 2 or runs * nest.points * nest.cost < 10 * machine.compile_cost:
        return {}
    counts = Counter(load.tensor for load in nest.loads)
    reused = {
        load.tensor
        for load in nest.loads
        if load.variables
        and len(load.index) > 1
        and not any(atom.operation for position in load.index for atom in sizes.atoms(position))
        and not (load.children or load.tensor.in_registers)
        and estimate(load.tensor.size) < nest.points
        and _LEAST_REUSE * estimate(load.tensor.size) <= nest.points * counts[load.tensor]
    }
    if not reused:
        return {}
    variables, extents = list(nest.variables), {v: v.limit for v in nest.variables}
    given = choose_vectors(nest, variables, extents, accesses_of(nest, nest.writes), machine)
    accesses = accesses_of(nest, {*nest.writes, *reused})
    best, least = dict[Tensor, tuple[int, ...]](), math.inf
    for choice in _choices(nest, variables, extents, accesses, machine):
        layouts = _layouts_along(nest, reused, choice.variables)
        cost = choice.cost * nest.points + sum(estimate(tensor.size) for tensor in layouts)
        cost *= 1.2 if choice.variables == nest.variables[:1] else 1  # Tiles will cut it short.
        if len(choice.variables) == 1 and cost < least:
            best, least = layouts, cost
    if not best:
        return {}
    # The copy also parts the nest from those that make its operands, which this leaves out.
    after = serial(least + given.cost * nest.points / max(machine.minor, 1))
    return best if machine.accepts("repack", serial(given.cost * nest.points), after) else {}


def _layouts_along(
    nest: Nest, tensors: Container[Tensor], run: tuple[Atom, ...]
) -> dict[Tensor, tuple[int, ...]]:
    """Those of the tensors whose axes would have to move for vectors along `run`."""
    layouts = {}
    for load in nest.loads:
        along = [i for i in load.index if not sizes.variables(i).isdisjoint(run)]
        if load.tensor in tensors and len(along) == 1:
            order = order_along(load.index, run)
            long_axes = [axis for axis in order if load.tensor.shape[axis] != 1]
            if long_axes != sorted(long_axes):
                layouts[load.tensor] = order
    return layouts


def order_along(index: Index, variables: Sequence[Atom]) -> tuple[int, ...]:
    """The axes, with those that the variables run along innermost."""
    along = [not sizes.variables(i).isdisjoint(variables) for i in index]
    return tuple(sorted(range(len(along)), key=along.__getitem__))


def accesses_of(nest: Nest, free: Container[Tensor]) -> list[_Access]:
    """Tests of indices count too, since they cost what an access with their pattern does."""
    tests = [test for node in nest.nodes if type(node) is Choose for test in node.tests]
    stores = [a for a in nest.assignments if a.is_stored]
    return [
        *[_access(x.tensor, x.index, False, x.tensor in free) for x in nest.loads],
        *[_access(a.target, a.index, True, a.target in free) for a in stores],
        *[_Access(test, frozenset(), False, False) for test in dict.fromkeys(tests)],
    ]


def choose_vectors(
    nest: Nest,
    variables: list[Atom],
    extents: dict[Atom, Size],
    accesses: list[_Access],
    machine: Machine,
) -> Choice:
    """The way to vectorise that costs the fewest instructions a point. It may be not to."""
    choices = _choices(nest, variables, extents, accesses, machine)
    return min(choices, key=lambda choice: choice.cost)


def _access(tensor: Tensor, index: Index, is_store: bool, is_free: bool) -> _Access:
    offset = tensor.offset(index)
    sources = [v.payload.node.variables for v in sizes.variables(offset) if v.payload]
    is_long = is_store and index and estimate(tensor.shape[-1]) % 8 == 0
    innermost = sizes.as_atom(index[-1]) if is_long else None
    loaded = None if is_store else (tensor, index)
    return _Access(offset, frozenset().union(*sources), is_store, is_free, innermost, loaded)


def _choices(
    nest: Nest,
    variables: list[Atom],
    extents: dict[Atom, Size],
    accesses: list[_Access],
    machine: Machine,
) -> Iterator[Choice]:
    """Each way to vectorise, with its cost a point: scalars, one variable, or the last few as one.

    Variables whose steps must run in order are left out, and so are runs of which a reduction
    covers only a part.
    """
    arithmetic, lanes = max(nest.cost - len(accesses), 1), machine.lanes(nest.lane_bytes)
    counters = [node.index for node in nest.nodes if type(node) is FromIndex]
    yield Choice(arithmetic + len(accesses), (), 1, 1)
    runs: list[tuple[Atom, ...]] = [(v,) for v in reversed(variables)]
    kept = [v for v in variables if not any(v in a.reduced for a in nest.assignments)]
    runs += dict.fromkeys(tuple(x[k:]) for x in (variables, kept) for k in range(len(x) - 1))
    for run in runs:
        if not nest.sequential.isdisjoint(run):
            continue
        if any(0 < len(a.reduced.intersection(run)) < len(run) for a in nest.assignments):
            continue
        run_extents = [extents[v] for v in run]
        count = math.prod(map(estimate, run_extents))
        width = min(lanes, 1 << (count - 1).bit_length())
        period, costs = 1, [_access_cost(access, run, run_extents, width) for access in accesses]
        if None in costs:  # The axes do not simply join up, so lanes follow a repeating pattern.
            if not sizes.is_static(*run_extents[1:]):
                continue
            period = math.prod(map(int, run_extents[1:]))
            # The pattern's vectors are spelt out, so a long one needs a short body.
            is_short = period <= 9 and nest.cost <= machine.cheap_body and kept == variables
            if math.lcm(period, width) > 5 * width and not is_short:
                continue
        if nest.sequential and any(
            x.is_store and cost == 2 * width and x.computed_from.isdisjoint(run)
            for x, cost in zip(accesses, costs, strict=True)
        ):
            continue  # Lanes in different rows would take a scatter away from the row in cache.
        squares: tuple[Atom, ...] = ()
        if period == 1:
            squares, costs = _read_in_squares(machine, nest, run, extents, accesses, costs, width)
        per_vector = arithmetic + sum(3 if cost is None else cost for cost in costs)
        if len(run) > 1 and period == 1:  # A counter that is used as a value is then divided out.
            divided = any(not _joins(index, run, run_extents) for index in counters)
            per_vector += divided * operation_cost("div")
        vectors = -(-count // width)
        for assignment in nest.assignments:
            if run[0] in assignment.reduced:  # Work across lanes: at each step, or once at the end.
                across = 2 * math.log2(width)
                per_vector += across if assignment.kind is Kind.CUMULATE else across / vectors
        yield Choice((per_vector * vectors + 2) / count, run, width, period, squares=squares)
    yield from _choices_by_component(nest, variables, extents, accesses, machine)


def _read_in_squares(
    machine: Machine,
    nest: Nest,
    run: tuple[Atom, ...],
    extents: dict[Atom, Size],
    accesses: list[_Access],
    costs: list[float | None],
    width: int,
    spelt: tuple[Atom, ...] = (),
) -> tuple[tuple[Atom, ...], list[float | None]]:
    """`Choice.squares`, for operands of which each lane reads another row, and the costs then.

    With a few steps along the rows spelt out, one load of each row serves them all, and shuffles
    transpose the squares. A row may be made of short cells, whose components are spelt out too.
    All the steps must read the operand, so the nest may test only what is `spelt` out anyway.
    """
    side = machine.short_axis
    loads = [
        x
        for x, cost in zip(accesses, costs, strict=True)
        if cost == 2 * width and not (x.is_store or x.computed_from or x.is_curved(run))
    ]
    tests = [test for node in nest.nodes if type(node) is Choose for test in node.tests]
    if (
        not loads
        or width < side
        or side * nest.cost > machine.cheap_body
        or any(a.kind is not Kind.STORE for a in nest.assignments)
        or not all(sizes.variables(test).issubset(spelt) for test in tests)
    ):
        return (), costs
    others = {v: n for v, n in extents.items() if v not in run and n != 1}
    short = {v for v, n in others.items() if type(n) is int and n <= side}
    may_overlap = not any(a.reuses for a in nest.assignments)
    for variable, extent in reversed(others.items()):
        if variable in spelt or not (
            sizes.is_multiple(extent, side) or (may_overlap and sizes.is_nonnegative(extent - side))
        ):
            continue
        shared, components = list[_Access](), set(spelt)
        for load in loads:
            cell = load.loaded and cell_along(*load.loaded, load.offset, variable)
            if cell and cell.size <= side:
                with_its = components | sizes.variables(cell.component)
                if len(with_its) <= 1 and with_its <= short - {variable}:
                    shared, components = [*shared, load], with_its
        if shared:
            share = 2 * width / side + 2
            costs = [share if x in shared else c for x, c in zip(accesses, costs, strict=True)]
            return (variable, *components), costs
    return (), costs


def _choices_by_component(
    nest: Nest,
    variables: list[Atom],
    extents: dict[Atom, Size],
    accesses: list[_Access],
    machine: Machine,
) -> Iterator[Choice]:
    """A vector for each step of a short last axis, and shuffles that interleave them in memory.

    For `stack([x * y, x / y], -1)`, or complex arithmetic, no lane then computes what only its
    neighbour keeps.
    """
    if len(variables) < 2 or not all(
        a.kind is not Kind.UPDATE and a.reduced <= {variables[-1]} for a in nest.assignments
    ):
        return
    (*others, last), lanes = variables, machine.lanes(nest.lane_bytes)
    if type(components := extents[last]) is not int or components > machine.short_axis:
        return
    stores = [x for x in accesses if x.is_store and not x.is_free]
    stores = [x for x in stores if sizes.terms_of(x.offset).get((last,)) == 1]
    tests = [test for node in nest.nodes if type(node) is Choose for test in node.tests]
    if not stores and frozenset({last}) not in map(sizes.variables, tests):
        return
    # The steps share what does not depend on them, and each takes one arm of a test of its own.
    own = sum(
        operation_cost(x.operation) for x in nest.nodes if type(x) is Apply and last in x.variables
    )
    arithmetic = own + max(nest.cost - len(accesses) - own, 1) / components
    accesses = [x for x in accesses if x.is_store or sizes.variables(x.offset) != {last}]
    for run in dict.fromkeys(tuple(others[k:]) for k in range(len(others))):
        run_extents, per_vector = [extents[v] for v in run], arithmetic
        count = math.prod(map(estimate, run_extents))
        counters = [node.index for node in nest.nodes if type(node) is FromIndex]
        if count < lanes or not all(_joins(index, run, run_extents) for index in counters):
            continue
        costs = [_access_cost(access, run, run_extents, lanes) for access in accesses]
        squares, costs = _read_in_squares(
            machine, nest, run, extents, accesses, costs, lanes, spelt=(last,)
        )
        for access, cost in zip(accesses, costs, strict=True):
            stride = sizes.terms_of(access.offset).get(run[-1:])
            if (
                access in stores
                and stride == components
                and _joins(access.offset, run, run_extents)
            ):
                cost = components + 1
            is_shared = last not in sizes.variables(access.offset) | access.computed_from
            per_vector += (cost or 3 * lanes) / (components if is_shared else 1)
        cost = (per_vector * -(-count // lanes) + 2) / count
        yield Choice(cost, run, lanes, 1, components, squares)


def _joins(index: Size, run: tuple[Atom, ...], extents: list[Size]) -> bool:
    """Whether the index is linear in the position along the run."""
    terms = sizes.terms_of(index)
    strides = [terms.get((v,), 0) for v in run]
    return all(s == strides[-1] * math.prod(extents[k + 1 :]) for k, s in enumerate(strides))


def _access_cost(
    access: _Access, run: tuple[Atom, ...], extents: list[Size], width: int
) -> float | None:
    """Instructions for one vector of an access; None if its lanes repeat a short pattern."""
    if access.is_free:  # Readers are likelier to want the natural order, if that fills vectors.
        return 1 if access.innermost is None or access.innermost in run else 2
    if not access.computed_from.isdisjoint(run):  # Lanes in several rows must each find their own.
        return 2 * width + (0 if _joins(access.offset, run, extents) else operation_cost("div"))
    strides = dict.fromkeys(run, 0)
    for monomial, c in sizes.terms_of(access.offset).items():
        for k, atom in enumerate(monomial):
            if atom in strides:
                strides[atom] += sizes.from_terms({monomial[:k] + monomial[k + 1 :]: c})
            elif not atom.variables.isdisjoint(run):
                divisor = atom.operands[1]
                is_aligned = (
                    atom.operation in ("mod", "floordiv") and estimate(divisor) % width == 0
                )
                if not is_aligned or len(run) > 1 or (atom.operation == "mod" and c != 1):
                    return 2 * width
    stride = strides[run[-1]]
    joins = all(strides[v] == stride * math.prod(extents[k + 1 :]) for k, v in enumerate(run))
    if not joins:
        reach = max(
            abs(estimate(s)) / math.prod(map(estimate, extents[k + 1 :]))
            for k, s in enumerate(strides.values())
        )
        # A small matrix may be read in any order, since a few vectors hold all of it.
        outer, *inner = (abs(estimate(s)) for s in strides.values())
        size = math.prod(map(estimate, extents[1:]))
        is_near = reach <= 2 or (max(inner) < outer <= min(size, 2 * width))
        return None if is_near and not access.is_store else 3 * width
    if stride in (0, 1):
        return 1
    if stride == -1:
        return 2
    is_near = sizes.is_static(stride) and abs(stride) <= 4 and not access.is_store
    return 2 * abs(stride) if is_near else 2 * width
