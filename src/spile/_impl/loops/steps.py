"""The statements of the loop IR. Tensors are assigned once, until memory is assigned."""

from __future__ import annotations

import enum
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.base.source import Location
from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.nodes import (
    Apply,
    Clamped,
    Index,
    Load,
    Node,
    Size,
    Tensor,
    computed_indices,
    estimate,
    walk,
)
from spile._impl.model.machine import TRANSCENDENTAL_COST, Cost, operation_cost


class Kind(enum.Enum):
    STORE = "store"  # target[index] = value
    REDUCE = "reduce"  # target[index] = all values, over the `reduced` variables, combined
    CUMULATE = "cumulate"  # target[index] = the values so far, along the `reduced` one, combined
    UPDATE = "update"  # target starts as `base`; target[index] is combined with value, if condition


@dataclass(eq=False, repr=False)
class Assignment:
    """What a nest does to one tensor."""

    kind: Kind
    target: Tensor
    index: Index
    value: Node
    combine: str | None = None
    reduced: frozenset[Atom] = frozenset()
    base: Tensor | None = None
    condition: Node | None = None  # Whether each index that comes from data is in range.
    checked: tuple[Clamped, ...] = ()  # The condition tests these, so behind it they need no clamp.
    is_stored: bool = True  # False if only later assignments of the same nest read it.
    reuses: Tensor | None = None  # An operand whose memory a store may take, if that is free.
    is_shared: bool = False  # Other threads store there too, so it can have no operand's memory.
    # Whether it asks if any batch element of a mapped `while` is still live. A tile may ask that of
    # its own elements alone, since further steps would not change those that have finished.
    is_loop_test: bool = False

    @property
    def roots(self) -> list[Node]:
        roots = [self.value, *computed_indices(self.index)]
        return [*roots, self.condition] if self.condition else roots


def identity(combine: str | None, dtype: DType) -> np.ndarray:
    """The value that `combine` leaves others unchanged with."""
    if combine in ("max", "min") and dtype in dtypes.FLOATS:
        return np.array(dtypes.infinity(dtype) * (-1 if combine == "max" else 1), dtype)
    if combine in ("max", "min") and dtype in dtypes.INTEGERS:
        return np.array(np.iinfo(dtype).min if combine == "max" else np.iinfo(dtype).max, dtype)
    if combine == "and":
        return np.array(-1).astype(dtype)
    return np.array(combine in ("mul", "min"), dtype)


class Step:
    is_ordered = False  # Keeps its place among the other such steps.
    location: Location = None  # Of a loop or a call, in the user's program.
    reads: Sequence[Tensor]
    writes: Sequence[Tensor]

    @property
    def consumes(self) -> Sequence[Tensor]:
        """Those of `reads` that the step overwrites if nothing needs them later."""
        return ()


class Blocking(NamedTuple):
    """A product keeps `rows` along `down` by `vectors` along `across` of its sums in registers."""

    down: Atom
    rows: int
    across: Atom
    vectors: int
    width: int
    sharing: frozenset[Atom]  # Their steps read the same vectors. `down` is one of them.
    splits_sum: bool  # The result is small, so threads share out the terms instead.


@dataclass(eq=False, repr=False)
class Nest(Step):
    """Assignments made in order at every point of a domain."""

    variables: tuple[Atom, ...]
    assignments: list[Assignment]
    is_inline: bool = False  # Unrolled into straight-line code on registers.
    sequential: frozenset[Atom] = frozenset()  # Their steps may write the same element.
    blocking: Blocking | None = None
    outer: tuple[Atom, ...] = ()  # More of the domain. Each tile of a kernel has one step of these.

    def __post_init__(self) -> None:
        self.nodes = list(walk([root for a in self.assignments for root in a.roots]))
        self.writes = [a.target for a in self.assignments]
        written = set(self.writes)
        self.loads = [n for n in self.nodes if type(n) is Load and n.tensor not in written]
        self.reads = list(dict.fromkeys([*[load.tensor for load in self.loads], *self.consumes]))

    @property
    def consumes(self) -> Sequence[Tensor]:
        return [a.base for a in self.assignments if a.base]

    @property
    def updates_one_window(self) -> bool:
        """Each point then has an element of its own, so that the domain can be cut anywhere."""
        return bool(self.consumes) and not self.sequential

    @property
    def updates_own_rows(self) -> bool:
        """Whether it can be cut along its first variable and still update in place."""
        if not self.sequential:
            return self.updates_one_window
        return self.variables[0] in map(sizes.as_atom, self.assignments[0].index)

    @property
    def needs_copies(self) -> bool:
        """Whether it is a scatter that threads can share only if each has a copy of the result."""
        return bool(self.sequential) and not self.updates_own_rows

    @cached_property
    def points(self) -> int:
        return math.prod(estimate(v.limit) for v in (*self.outer, *self.variables))

    @cached_property
    def cost(self) -> int:
        """Roughly the instructions at one point."""
        operations = sum(operation_cost(n.operation) for n in self.nodes if type(n) is Apply)
        return operations + len(self.loads) + len(self.assignments)

    @cached_property
    def gathers(self) -> int:
        """The loads for which data picks another place at each step of the innermost loop."""
        last = self.variables[-1:]
        return sum(
            any(v in x.variables for x in load.children for v in last) for load in self.loads
        )

    @cached_property
    def _operations(self) -> set[str]:
        return {n.operation for n in self.nodes if type(n) is Apply and n.variables}

    @property
    def has_long_chain(self) -> bool:
        return any(operation_cost(name) >= TRANSCENDENTAL_COST for name in self._operations)

    @property
    def is_random(self) -> bool:
        return "threefry2x32" in self._operations

    @cached_property
    def itemsize(self) -> int:
        """The width of a vector lane: that of the widest value, and at least 4 bytes."""
        if self.is_random:
            return 4  # Threefry works on the halves of its values, and outweighs the rest.
        varying = [n for n in self.nodes if n.variables]
        return max(
            4, *[x.dtype.itemsize for x in varying], *[x.dtype.itemsize for x in self.writes]
        )

    @cached_property
    def lane_bytes(self) -> int:
        """The same for a loop over memory, in which short integers get narrow lanes."""
        types = {x.dtype for x in self.nodes if x.variables} | {x.dtype for x in self.writes}
        is_narrow = all(dtype.kind in "biu" and dtype.itemsize < 4 for dtype in types)
        return max(dtype.itemsize for dtype in types) if is_narrow else self.itemsize


def variables_of(index: Index) -> tuple[Atom, ...]:
    return tuple(atom for size in index for atom in sizes.atoms(size))


class Loop(NamedTuple):
    """`counter` runs over range(extent), and stands for the nest's variables in `covers`."""

    counter: Atom | None
    extent: Size
    covers: frozenset[Atom]


class Strided(NamedTuple):
    """A product of plain matrices. `steps` are, in elements: the left one's from row to row and
    from term to term, the right one's from term to term and from panel to panel, and the result's.
    """

    left: Load
    right: Load
    rows: Size
    columns: Size
    depth: Size
    steps: tuple[Size, ...]


@dataclass(eq=False, repr=False)
class Schedule:
    """How a nest runs: as `loops`, outermost first, around a body with `unrolled` spelt out.

    One step of the `vector` loop, which is among `loops`, does `block` elements as vectors of
    `width` lanes, numbered by `lane`. `substitution` gives the nest's variables in these terms.
    """

    nest: Nest
    loops: list[Loop]
    unrolled: list[Loop]
    substitution: dict[Atom, Size]
    tiled: Atom | None
    tile_start: Size = 0  # The range of `tiled` in the present tile.
    tile_height: Size = 0
    vector: Loop | None = None
    lane: Atom | None = None
    width: int = 1
    block: int = 1
    components: int = 1  # If more, the steps of the last unrolled loop store their lanes by turns.
    adjacent: Loop | None = None  # An unrolled loop whose steps share loads of adjacent elements.
    # A loop's steps before any of its first sizes, or from any of its second on, change nothing.
    live: dict[Loop, tuple[list[Size], list[Size]]] = field(default_factory=dict)
    arms: Any = None  # The `Arms` of its selects, which a vector jumps over if no lane takes them.
    prefetched: Sequence[Load] = ()  # Each step asks for what the next block will read.
    strided: Strided | None = None  # The body, if it is a call for a whole matrix.
    cleared: Size | None = None  # The number of elements, if the body is a call that zeroes them.

    @property
    def body_cost(self) -> int:
        copies = math.prod(loop.extent for loop in self.unrolled)
        return int(self.nest.cost * copies * self.block // self.width)

    @property
    def may_repeat(self) -> bool:
        """Whether doing some lanes twice is harmless, so that a last vector can overlap."""
        assert self.vector
        return all(
            (a.kind is Kind.STORE and not a.reuses)
            or (self.nest.updates_one_window and not a.combine)
            or (a.kind is Kind.REDUCE and a.combine in ("max", "min"))
            or (
                a.kind in (Kind.REDUCE, Kind.CUMULATE)
                and a.reduced.isdisjoint(self.vector.covers)
                and not self.accumulates_in_memory(a)
            )
            for a in self.nest.assignments
        )

    def accumulation_level(self, assignment: Assignment) -> int:
        """The outermost loop from which on a reduction stays in registers."""
        level = len(self.loops)
        while level and self.loops[level - 1].covers <= assignment.reduced:
            level -= 1
        return level

    def accumulates_in_memory(self, assignment: Assignment) -> bool:
        """Whether a reduction adds to what its target holds, rather than writing it once."""
        outer = self.loops[: self.accumulation_level(assignment)]
        return self.tiled in assignment.reduced or any(x.covers & assignment.reduced for x in outer)


class Tiling(NamedTuple):
    """`tile` runs over range(tiles) for each value of the `outer` counters, in row-major order."""

    tile: Size
    tiles: Size
    outer: tuple[Atom, ...] = ()

    @property
    def all_tiles(self) -> Size:
        return math.prod(counter.limit for counter in self.outer) * self.tiles


@dataclass(eq=False, repr=False)
class Kernel(Step):
    """Nests as machine loops. With a `tiling` it is the body of a `Parallel` step.

    Each chunk of that step then runs `prologue` once, and `body` for each tile of its share.
    """

    prologue: list[Schedule]
    body: list[Schedule]
    reads: Sequence[Tensor]
    writes: Sequence[Tensor]
    tiling: Tiling | None = None
    locals: Sequence[Tensor] = ()
    scratch_bytes: Size = 0

    @property
    def consumes(self) -> Sequence[Tensor]:
        return [x for schedule in self.body for x in schedule.nest.consumes if x not in self.writes]

    @property
    def updated(self) -> dict[Tensor, Tensor]:
        """For each update of what the kernel itself makes, its target and its base."""
        assignments = [a for schedule in self.body for a in schedule.nest.assignments]
        return {a.target: a.base for a in assignments if a.base and a.base in self.writes}


@dataclass(eq=False, repr=False)
class Segment(Step):
    """A stretch of inline nests in a function of its own, since LLVM is slow on long ones."""

    nests: list[Nest]
    reads: Sequence[Tensor]
    writes: Sequence[Tensor]


@dataclass(eq=False, repr=False)
class Call(Step):
    """A routine of the runtime. Each operand starts at its offset, counted in elements."""

    routine: str
    parameters: Sequence[Size]
    reads: Sequence[Tensor]
    offsets: Sequence[Size]
    writes: Sequence[Tensor]
    cost: Cost
    is_ordered: bool = False
    spans: Sequence[tuple[Size, Size]] = ()  # The first and last element read of strided operands.


class Fence(Step):
    """Does nothing, but no step is moved across it."""

    reads = writes = ()


@dataclass(eq=False, repr=False)
class Copy(Step):
    """Made where memory cannot be shared, for the `reason` that dumps show."""

    source: Tensor
    target: Tensor
    reason: str
    is_last_read: bool = False  # Of the source, which may then be at the target's address.

    def __post_init__(self) -> None:
        self.reads, self.writes = [self.source], [self.target]

    @property
    def chunks(self) -> int:
        """For threads, each of which then moves enough to pay for its hand-off."""
        return max(estimate(self.source.nbytes) >> 17, 1)


@dataclass(eq=False, repr=False)
class Block:
    """Reads nothing but its parameters, and constants that the compiler knows."""

    parameters: list[Tensor]
    steps: list[Step]
    results: list[Tensor]
    is_rare: bool = False  # A branch for which short code matters more than fast code.


@dataclass(eq=False, repr=False)
class ControlFlow(Step):
    """A step that runs blocks."""

    blocks: list[Block]
    reads: list[Tensor]
    writes: list[Tensor]
    is_ordered: bool = field()  # Required, though `Step` has a default.

    @property
    def trips(self) -> int:
        return 1


@dataclass(eq=False, repr=False)
class Repeat(ControlFlow):
    """A loop whose body, the last block, takes constants, carries and slices of stacked inputs.

    With a `length` it is a scan, whose body gives the carries and then slices of stacked outputs.
    Otherwise the first block is a test, which takes its own `test_constants` and the carries; those
    come first in `reads`.
    """

    constants: int
    carries: int
    length: Size | None = None
    reverse: bool = False
    test_constants: int = 0
    has_effects: bool = False
    planned_length: Size | None = None  # What the scheduler takes for the length, if not `length`.
    first: Size = 0  # The row of the stacked arrays at which a scan starts.
    is_over_devices: bool = False  # Each step is one device's share of a `shard_map`.
    recomputes: bool = False  # Its steps have run before, and run again to save memory.
    # Buffer rotation, by the carries' numbers. A carry that cannot be updated in place has a second
    # buffer for its next value. `rotation[j] == k` says that carry k's next value is carry j's
    # present one, so k takes over j's buffer and nothing is copied.
    next_buffers: dict[int, Tensor] = field(default_factory=dict)
    rotation: dict[int, int] = field(default_factory=dict)

    @property
    def moving(self) -> list[int]:
        """The carries whose address changes from step to step."""
        return [*self.next_buffers, *self.rotation.values()]

    def rotation_end(self, carry: int) -> int:
        """The carry at the end of this one's rotation, whose buffer is free after the step."""
        while carry in self.rotation:
            carry = self.rotation[carry]
        return carry

    @property
    def trips(self) -> int:
        """A loop of unknown length counts as a long one."""
        length = self.length if self.planned_length is None else self.planned_length
        return 1000 if length is None else estimate(length)

    @property
    def first_carry(self) -> int:
        return self.test_constants + self.constants

    @property
    def consumes(self) -> Sequence[Tensor]:
        return self.reads[self.first_carry : self.first_carry + self.carries]


@dataclass(eq=False, repr=False)
class Switch(ControlFlow):
    """Runs the block that `reads[0]` numbers, on the rest of `reads`."""

    @property
    def consumes(self) -> Sequence[Tensor]:
        return self.reads[1:]


@dataclass(eq=False, repr=False)
class Scope(Switch):
    """Runs its one block with `dimension` set to `reads[0] + 1`.

    What the block makes lies in an arena of its own, since its size is known only then.
    """

    dimension: Atom
    arena_bytes: Size = 0


@dataclass(eq=False, repr=False)
class Task(Step):
    """The body of a `Parallel` step that runs a block as a program of its own.

    Its arena is the scratch memory of the thread that takes it. `main` is the loop or the routine
    that it was made for, which the profiler names.
    """

    block: Block
    main: Repeat | Call
    reads: list[Tensor]
    writes: list[Tensor]
    scratch_bytes: Size = 0


@dataclass(eq=False, repr=False)
class Parallel(Step):
    """The one step that threads share. They take its `chunks` in any order.

    There is one body for all the chunks, or one for each. In chunk k, `counter` is `k * stride`, or
    its own highest value if that is less: so the last share of `count` batch elements may overlap
    the one before. Each chunk writes its own part of the results.
    """

    bodies: list[Kernel | Task]
    chunks: int
    counter: Atom | None = None
    stride: int = 1
    count: int = 0

    def __post_init__(self) -> None:
        self.reads = [tensor for body in self.bodies for tensor in body.reads]
        self.writes = [tensor for body in self.bodies for tensor in body.writes]

    @property
    def consumes(self) -> Sequence[Tensor]:
        return [tensor for body in self.bodies for tensor in body.consumes]


@dataclass(eq=False, repr=False)
class Function:
    """A block that is planned and emitted once, as a program of its own, and run by many steps."""

    block: Block
    cost: Cost
    is_ordered: bool
    rank: int  # It calls only functions of a lower rank.
    scratch_bytes: Size | None = None  # Known once its memory is assigned.


@dataclass(eq=False, repr=False)
class Invoke(Step):
    """Calls a function. Once memory is assigned, `scratch` is the function's arena."""

    function: Function
    reads: list[Tensor]
    writes: list[Tensor]
    is_ordered: bool = field()
    scratch: Tensor | None = None


def bodies_of(step: Step) -> Sequence[Step]:
    """The step itself, unless threads share it."""
    return step.bodies if isinstance(step, Parallel) else [step]


def tasks_of(step: Step) -> list[Task]:
    return [x for x in step.bodies if isinstance(x, Task)] if isinstance(step, Parallel) else []


def nests_of(step: Step) -> list[Nest]:
    """Those that do the step's work, which a kernel's prologue only prepares for."""
    if isinstance(step, Parallel):
        return [nest for body in step.bodies for nest in nests_of(body)]
    if isinstance(step, Kernel):
        return [schedule.nest for schedule in step.body]
    return step.nests if isinstance(step, Segment) else [step] if isinstance(step, Nest) else []


def nested_blocks(program: Block) -> list[tuple[Block, int, bool]]:
    """Each block, about how often it runs in a call, and whether it is within a task."""
    found, calls = [(program, 1, False)], Counter[Function]()
    for number, (block, runs, is_in_task) in enumerate(found, 1):
        for step in block.steps:
            if isinstance(step, Invoke):
                calls[step.function] += runs
            if isinstance(step, ControlFlow):
                found += [
                    (x, 0 if x.is_rare else runs * step.trips, is_in_task) for x in step.blocks
                ]
            elif isinstance(step, Parallel):
                each = runs * step.chunks // len(step.bodies)
                found += [(task.block, each, True) for task in tasks_of(step)]
        if calls and number == len(found):  # All the calls of the highest rank have been seen.
            function = max(calls, key=lambda function: function.rank)
            found.append((function.block, calls.pop(function), False))
    return found


def all_steps(program: Block) -> list[Step]:
    """Those of all blocks, with the bodies of a parallel step in place of it."""
    blocks = nested_blocks(program)
    return [body for block, _, _ in blocks for step in block.steps for body in bodies_of(step)]
