"""Checks the loop IR: its structure, that each access is in bounds, and that threads do not meet.

A claim that cannot be proved is an error if values are found for which it fails. Otherwise it is
counted in `unproved`, which the fuzzer requires to stay empty.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, NoReturn

from spile._impl.ir import sizes
from spile._impl.ir.inequalities import counterexample, implies
from spile._impl.ir.sizes import Atom
from spile._impl.loops.nodes import (
    Apply,
    Choose,
    Clamped,
    Constant,
    FromIndex,
    Index,
    Load,
    Node,
    Size,
    Tensor,
)
from spile._impl.loops.printer import format_step
from spile._impl.loops.steps import (
    Assignment,
    Block,
    Call,
    ControlFlow,
    Function,
    Invoke,
    Kernel,
    Kind,
    Nest,
    Parallel,
    Repeat,
    Schedule,
    Scope,
    Segment,
    Step,
    Task,
    Tiling,
    all_steps,
    nests_of,
)

Facts = frozenset[Size]  # Sizes that are at least 0.

unproved: Counter[str] = Counter()


class LoopIRError(AssertionError):
    """A bug in the compiler."""


class _Access(NamedTuple):
    tensor: Tensor
    at: Index
    facts: Facts


class Verifier:
    """For all the stages of one program. It remembers what it has proved of the earlier ones."""

    def __init__(self, dimensions: Iterable[Atom], assumed: Iterable[Size]) -> None:
        self._dimensions, self._assumed = frozenset(dimensions), frozenset(assumed)
        self._proved: set[tuple[Nest, Facts]] = set()
        self._step: Step | None = None
        self._functions: set[Function] = set()  # Those checked in this stage.

    def __call__(self, program: Block) -> None:
        self._functions.clear()
        self._block(program, self._dimensions)

    def _fail(self, problem: str) -> NoReturn:
        raise LoopIRError(f"{problem}, in:\n{format_step(self._step)}" if self._step else problem)

    def _require(self, facts: Facts, goal: Size, problem: str) -> None:
        if not implies(facts, goal):
            if (values := counterexample(facts, goal)) is not None:
                self._fail(f"{problem}: {goal} is negative when {values}")
            unproved[f"{problem}: {goal} >= 0, given {sorted(map(str, facts))}"] += 1

    def _require_within(self, facts: Facts, position: Size, extent: Size, problem: str) -> None:
        self._require(facts, position, problem)
        self._require(facts, extent - 1 - position, problem)

    # Structure

    def _block(self, block: Block, scope: frozenset[Atom]) -> None:
        defined = set(block.parameters)
        for step in block.steps:
            self._step = step
            self._require_defined(step.reads, defined)
            if not defined.isdisjoint(step.writes):
                self._fail("A tensor is assigned twice")
            defined.update(step.writes)
            self._contents(step, scope)
        self._step = None
        self._require_defined(block.results, defined)

    def _require_defined(self, tensors: Iterable[Tensor], defined: set[Tensor]) -> None:
        if any(x not in defined and x.value is None and x.size != 0 for x in tensors):
            self._fail("A tensor is read before it is assigned")

    def _contents(self, step: Step, scope: frozenset[Atom]) -> None:
        if isinstance(step, (Nest, Segment)):
            for nest in nests_of(step):
                self._nest(nest, scope, self._assumed)
        elif isinstance(step, Kernel):
            self._kernel(step, scope)
        elif isinstance(step, Parallel):
            self._parallel(step, scope)
        elif isinstance(step, Call):
            for tensor, span in zip(step.reads, step.spans, strict=False):
                facts = self._assumed | {x.size - 1 for x in (*step.reads, *step.writes)}
                for offset in span:
                    self._require_within(facts, offset, tensor.size, "A routine reads too far")
        elif isinstance(step, Invoke):
            block = step.function.block
            pairs = zip(
                [*step.reads, *step.writes], [*block.parameters, *block.results], strict=True
            )
            if any(
                (x.shape, x.dtype) != (y.shape, y.dtype) and x.size * y.size != 0 for x, y in pairs
            ):
                self._fail("A function is called with other types than it has")
            if step.function not in self._functions:
                self._functions.add(step.function)
                self._block(block, scope)
        elif isinstance(step, ControlFlow):
            for source, target, skipped in _transfers(step):
                if (source.shape[skipped[0] :], source.dtype) != (
                    target.shape[skipped[1] :],
                    target.dtype,
                ) and source.size * target.size != 0:
                    self._fail(f"A tensor of shape {source.shape} is passed as {target.shape}")
            for block in step.blocks:
                self._block(block, scope | {step.dimension} if isinstance(step, Scope) else scope)

    # Bounds

    def _nest(self, nest: Nest, scope: frozenset[Atom], facts: Facts) -> None:
        has_tiles = any(x.origin for x in (*nest.reads, *nest.writes))  # Tiling reshapes those.
        if (nest, facts) in self._proved and not has_tiles:
            return
        self._proved.add((nest, facts))
        used = frozenset().union(*[root.variables for a in nest.assignments for root in a.roots])
        used = used.union(*[sizes.variables(i) for a in nest.assignments for i in a.index])
        if unbound := [v for v in used - scope - {*nest.outer, *nest.variables} if not v.payload]:
            self._fail(f"Nothing binds {unbound}")
        facts |= {v.limit - 1 for v in nest.variables if not sizes.is_static(v.limit)}
        if any(v.limit == 0 for v in nest.variables):
            return
        made = {a.target: a for a in nest.assignments}
        for node in nest.nodes:
            if type(node) is Load and (source := made.get(node.tensor)):
                if source.kind in (Kind.REDUCE, Kind.UPDATE) or source.index != node.index:
                    self._fail("A nest reads an element that it has not just made")
        for assignment in nest.assignments:
            self._assignment(assignment)
            for goal in _bounds(assignment.target, assignment.index):
                self._require(facts, goal, "A store is out of bounds")
        for load in _doubtful_loads(nest, facts):
            for goal in _bounds(load.tensor, load.at):
                self._require(load.facts, goal, "A load is out of bounds, and not guarded")

    def _assignment(self, assignment: Assignment) -> None:
        if assignment.value.dtype != assignment.target.dtype and assignment.target.size != 0:
            self._fail(f"A {assignment.value.dtype} is stored as a {assignment.target.dtype}")
        tested = _tested_by(assignment.condition)
        for variable in {v for position in assignment.index for v in sizes.variables(position)}:
            if variable.payload in assignment.checked and variable.payload not in tested:
                self._fail(f"{variable} may lose its clamp, though the condition does not test it")

    def _kernel(self, kernel: Kernel, scope: frozenset[Atom]) -> None:
        if tiling := kernel.tiling:
            scope = scope | sizes.variables(tiling.tile)
        for schedule in (*kernel.prologue, *kernel.body):
            self._nest(schedule.nest, scope, self._in_tile(schedule))
            self._schedule(schedule)

    def _in_tile(self, schedule: Schedule) -> Facts:
        if schedule.tiled is None:
            return self._assumed
        offset = sizes.from_terms({(schedule.tiled,): 1}) - schedule.tile_start
        gaps = [sizes.from_terms({(v,): 1}) - schedule.substitution[v] for v in schedule.nest.outer]
        fixed = {sign * gap for gap in gaps for sign in (1, -1)}
        return self._assumed | {offset, schedule.tile_height - 1 - offset} | fixed

    def _schedule(self, schedule: Schedule) -> None:
        """The loops stay within the nest's domain, for which its accesses have been proved."""
        variables = (*schedule.nest.outer, *schedule.nest.variables)
        ranges: dict[Atom, tuple[Size, Size]] = {v: (0, v.limit) for v in variables}
        if schedule.tiled is not None:
            start, height = ranges[schedule.tiled] = schedule.tile_start, schedule.tile_height
            for edge in (start, start + height - 1):
                facts = self._assumed | {height - 1}
                self._require_within(facts, edge, schedule.tiled.limit, "A tile sticks out")
        facts = self._assumed | {extent - 1 for _, extent in ranges.values()}
        if loop := schedule.vector:
            counter, lane = (
                sizes.from_terms({(x,): 1}) if x else 0 for x in (loop.counter, schedule.lane)
            )
            facts |= {loop.extent - 1 - counter * schedule.block - lane}
        for variable, (start, extent) in ranges.items():
            position = schedule.substitution[variable] - start
            self._require_within(facts, position, extent, f"The loops take {variable} too far")

    # Threads

    def _parallel(self, step: Parallel, scope: frozenset[Atom]) -> None:
        """Chunks may run in any order, so none may touch what another writes."""
        scope, counter = scope | {step.counter} if step.counter else scope, step.counter
        if len(step.bodies) > 1 and not set(step.reads).isdisjoint(step.writes):
            self._fail("A task reads what another makes")
        if counter is None and len(step.bodies) != step.chunks:
            self._fail("Chunks repeat one another")
        for body in step.bodies:
            if isinstance(body, Task):
                if counter and step.chunks > 1:
                    self._require_own_rows(step, body, counter)
                self._block(body.block, scope)
            else:
                self._kernel(body, scope)
                if counter and body.tiling:
                    self._require_disjoint_tiles(body, body.tiling, counter)

    def _require_disjoint_tiles(self, kernel: Kernel, tiling: Tiling, chunk: Atom) -> None:
        """No element that one chunk writes is touched by another."""
        writes, touches = defaultdict[Tensor, set[_Access]](set), set[_Access]()
        homes: dict[Tensor, Tensor] = {}  # A chain of updates has the memory of its first tensor.
        for target, base in kernel.updated.items():
            homes[target] = homes.get(base, base)
        for schedule in (*kernel.prologue, *kernel.body):
            facts, nest = self._in_tile(schedule), schedule.nest
            for a in nest.assignments:
                if a.is_stored and a.target not in kernel.locals:
                    home = homes.get(a.target, a.target)
                    writes[home].add(_Access(home, a.index, facts))
            touches.update(
                _Access(homes.get(x.tensor, x.tensor), x.index, facts) for x in nest.loads
            )
        number = sizes.from_terms({(chunk,): 1})
        order = [*[sizes.from_terms({(x,): 1}) for x in tiling.outer], tiling.tile]
        # A later tile differs first in one of its counters.
        cases = [([number, x], order[:k]) for k, x in enumerate(order) if x != 0]
        for access in touches.union(*writes.values()):
            for write in writes.get(access.tensor, ()):
                for earlier, later in {(write, access), (access, write)}:
                    if not all(self._are_apart(earlier, later, *case) for case in cases):
                        self._fail(f"Threads may meet in {list(write.at)}, {list(access.at)}")

    def _are_apart(
        self, earlier: _Access, later: _Access, counters: Sequence[Size], same: Sequence[Size]
    ) -> bool:
        """Whether they differ along some axis, if `later` has larger `counters`, and the `same`."""
        names = frozenset().union(*map(sizes.variables, (*later.at, *later.facts, *counters)))
        names -= frozenset().union(*map(sizes.variables, same))
        primed = {
            v: sizes.variable(f"{v}'", v.low, v.high, v.limit) for v in names if not _is_shared(v)
        }
        facts = earlier.facts | {sizes.substitute(fact, primed) for fact in later.facts}
        facts |= {sizes.substitute(counter, primed) - counter - 1 for counter in counters}
        gaps = [sizes.substitute(j, primed) - i for i, j in zip(earlier.at, later.at)]
        return any(implies(facts, gap - 1) or implies(facts, -gap - 1) for gap in gaps)

    def _require_own_rows(self, step: Parallel, task: Task, counter: Atom) -> None:
        """Each tile stores only its own batch elements of a result, or what all tiles agree on.

        The last tile may overlap the one before. Both then store the same values, and none reads.
        """
        steps, first, loop = all_steps(task.block), sizes.from_terms({(counter,): 1}), task.main
        assert isinstance(loop, Repeat)
        if not loop.carries:  # The loop itself keeps each step of a map to its own rows.
            if task.block.steps != [loop] or loop.first != first or loop.reverse:
                self._fail("The steps of a parallel map depend on one another")
            assert loop.length is not None
            for room in (step.stride, step.count - first):
                self._require(self._assumed, room - loop.length, "A tile runs another's steps")
            return
        shared, nests = set(task.block.results), [x for inner in steps for x in nests_of(inner)]
        for source, target, _ in reversed(_all_transfers(steps)):
            if target in shared:
                shared.add(source)
        homes = {x.buffer.home for x in shared if x.buffer and x.size != 0}
        private = {x for inner in steps for x in inner.writes if x.buffer} - shared
        if any(x.buffer.home in homes for x in private):
            self._fail("A tile works in memory that threads share")
        varying = _depending_on(counter, steps)
        if any(isinstance(x, Call) and not shared.isdisjoint(x.writes) for x in steps):
            self._fail("A tile's routine writes all of a result that threads share")
        for nest in nests:
            if any(x in shared and x.size != 0 for x in nest.reads):
                self._fail("A tile reads a result that threads share")
            for a in nest.assignments:
                is_own = any(
                    implies(self._assumed, i - first)
                    and implies(self._assumed, first + step.stride - 1 - i)
                    for i in a.index
                    if a.target in shared and counter in sizes.variables(i)
                )
                is_safe = a.kind is Kind.STORE and (is_own or a.target not in varying)
                if a.target in shared and a.target.size != 0 and not is_safe:
                    self._fail("Tiles write different values to one element")


def _is_shared(variable: Atom) -> bool:
    """Whether it is the same in all threads: a dimension, or an index from one number."""
    if variable.payload:
        return all(map(_is_shared, variable.payload.node.variables))
    return sizes.is_dimension(variable)


def _bounds(tensor: Tensor, index: Index) -> list[Size]:
    """What must be at least 0 for the index to be in range. A tile's is counted from its origin."""
    origin = tensor.origin or [0] * len(index)
    positions = [i - start for i, start in zip(index, origin, strict=True)]
    return [*positions, *[n - 1 - i for i, n in zip(positions, tensor.shape, strict=True)]]


def _doubtful_loads(nest: Nest, facts: Facts) -> Iterator[_Access]:
    """The loads that are not plainly in bounds, once for each set of tests that guards them."""
    readers, pending = defaultdict[Node, list[Node]](list), list[Node]()
    for node in nest.nodes:
        for child in node.children:
            readers[child].append(node)
        if type(node) is Load and node.tensor not in nest.writes:
            if not all(map(sizes.is_nonnegative, _bounds(node.tensor, node.index))):
                pending.append(node)
    loads, doubtful = set(pending), set[Node]()
    while pending:
        if (node := pending.pop()) not in doubtful:
            doubtful.add(node)
            pending += readers[node]
    stack, seen = [(root, facts) for a in nest.assignments for root in a.roots], set()
    while stack:
        node, known = item = stack.pop()
        if node not in doubtful or item in seen:
            continue
        seen.add(item)
        if type(node) is Load and node in loads:
            yield _Access(node.tensor, node.index, known)
        children = node.children
        if type(node) is Choose:
            failed = {-node.tests[0] - 1} if len(node.tests) == 1 else set()
            stack += [(node.then, known.union(node.tests)), (node.otherwise, known | failed)]
            children = children[2:]
        stack += [(child, known) for child in children]


def _tested_by(condition: Node | None) -> set[Clamped]:
    """The numbers that are in range wherever the condition holds: `unsigned(x) <= high`."""
    if type(condition) is not Apply:
        return set()
    if condition.operation == "and":
        return set().union(*map(_tested_by, condition.operands))
    if condition.operation != "le" or condition.operands[0].dtype.kind != "u":
        return set()
    number, limit = condition.operands
    if not isinstance(limit, (Constant, FromIndex)):
        return set()
    high = int(limit.value) if isinstance(limit, Constant) else limit.index
    tested = {Clamped(number, high)}
    if type(number) is Apply and number.operation == "convert_element_type":
        # A negative number becomes one of at least half the range. No size reaches 2**63.
        bits, (source,) = 8 * number.dtype.itemsize, number.operands
        is_below_half = bits == 64 or sizes.bounds(high)[1] < 2 ** (bits - 1)
        if source.dtype.itemsize <= number.dtype.itemsize and is_below_half:
            tested.add(Clamped(source, high))
    return tested


_Transfer = tuple[Tensor, Tensor, tuple[int, int]]  # With the leading axes that each has extra.


def _transfers(step: ControlFlow) -> list[_Transfer]:
    """Each tensor whose contents a loop or a branch passes on, and the tensor that gets them."""

    def pairs(sources: Sequence[Tensor], targets: Sequence[Tensor], *extra: int) -> list[_Transfer]:
        skipped = (extra[0], extra[1]) if extra else (0, 0)
        return [(x, y, skipped) for x, y in zip(sources, targets, strict=True)]

    if not isinstance(step, Repeat):
        inward = [x for block in step.blocks for x in pairs(step.reads[1:], block.parameters)]
        return inward + [x for block in step.blocks for x in pairs(block.results, step.writes)]
    body, count, end = step.blocks[-1], step.carries, step.constants + step.carries
    carries, operands = body.parameters[step.constants : end], step.reads[step.test_constants :]
    found = pairs(operands[:end], body.parameters[:end])
    found += pairs(operands[end:], body.parameters[end:], 1, 0)
    for test in step.blocks[:-1]:
        found += pairs([*step.reads[: step.test_constants], *carries], test.parameters)
    found += pairs(body.results[:count], carries) + pairs(carries, step.writes[:count])
    return found + pairs(body.results[count:], step.writes[count:], 0, 1)


def _all_transfers(steps: Sequence[Step]) -> list[_Transfer]:
    return [x for step in steps if isinstance(step, ControlFlow) for x in _transfers(step)]


def _depending_on(variable: Atom, steps: Sequence[Step]) -> set[Tensor]:
    """The tensors whose values are computed from the variable."""
    following, pending = defaultdict[Tensor, list[Tensor]](list), list[Tensor]()
    for source, target, _ in _all_transfers(steps):
        following[source].append(target)
    nests = [nest for step in steps for nest in nests_of(step)]
    for step in [*nests, *[x for x in steps if isinstance(x, Call)]]:
        for source, target in itertools.product(step.reads, step.writes):
            following[source].append(target)
    for nest in nests:
        pending += [a.target for a in nest.assignments if variable in a.value.variables]
    found: set[Tensor] = set()
    while pending:
        if (tensor := pending.pop()) not in found:
            found.add(tensor)
            pending += following[tensor]
    return found
