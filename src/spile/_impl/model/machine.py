"""What the compiler knows of the processor, and the one rule by which it accepts a change.

Time is counted in cycles, each of which does about one vector instruction. The number of threads
is left out on purpose: a plan, and so the order of each sum, is the same however many run it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

TRANSCENDENTAL_COST = 20
_COSTS = {
    **dict.fromkeys(("div", "sqrt", "rem"), 6),
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf"), 20),
    **dict.fromkeys(("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "cbrt"), 40),
    **dict.fromkeys(("asinh", "acosh", "atanh", "erfc", "erf_inv", "pow"), 40),
    "threefry2x32": 75,
    "bitcast_convert_type": 0,
}


def operation_cost(name: str) -> int:
    """Roughly how many vector instructions an elementwise primitive takes."""
    return _COSTS.get(name, 1)


@dataclass(slots=True)
class Cost:
    """Cycles: the `work` of all cores together, and the `span`, which is its longest chain."""

    work: float = 0
    span: float = 0

    def __add__(self, later: Cost) -> Cost:
        return Cost(self.work + later.work, self.span + later.span)

    def __mul__(self, runs: float) -> Cost:
        return Cost(self.work * runs, self.span * runs)

    @property
    def time(self) -> float:
        """Few cores wait for the work, and many for the span. A plan must suit both."""
        return self.work + self.span


def serial(cycles: float) -> Cost:
    return Cost(cycles, cycles)


class Verdict(NamedTuple):
    change: str
    before: Cost
    after: Cost


@dataclass(frozen=True)
class Machine:
    """The target gives the first four fields. The others are an x86 core's, and serve NEON too."""

    vector_bytes: int = 32
    vector_registers: int = 16
    line_bytes: int = 64
    has_slow_splits: bool = False  # Whether vectors that straddle lines run faster at half width.
    l1_bytes: int = 48 * 1024
    l2_bytes: int = 1024 * 1024
    l3_bytes: int = 32 * 1024 * 1024
    cached_instructions: int = 3000  # A longer loop is fetched and decoded anew at each step.
    line_cost: int = 16  # To move 64 bytes between a core's own caches and the shared ones.
    store_and_load: int = 3  # To pass a vector on through the first cache.
    streams: int = 24  # Sequences of addresses that the prefetcher follows at once.
    chains: int = 4  # Independent operations that hide the latency of one.
    window: int = 300  # Instructions that run out of order.
    loop_step: int = 3  # To count, compare and jump.
    short_axis: int = 4  # So few steps are better spelt out than looped over, cut or blocked.
    misprediction: int = 30  # A jump that is guessed wrong.
    call: int = 1000  # To enter a routine of the runtime, and for it to find its way.
    hand_off: int = 9_000  # To share a loop with workers that are spinning.
    compile_cost: int = 40_000  # What a nest must save in a call for its code to pay.
    moment: int = 50_000_000  # A wait that nobody notices, after Ctrl-C.
    cores: int = 64  # The most that a plan provides pieces for.
    minor: int = 8  # An overhead of one part in so many is within the error of this model.
    verdicts: list[Verdict] | None = field(default=None, compare=False)  # Kept for a dump.

    def accepts(self, change: str, before: Cost, after: Cost) -> bool:
        """Whether to make the transformation called `change`. Each that may not pay asks here."""
        if self.verdicts is not None:
            self.verdicts.append(Verdict(change, before, after))
        return after.time < before.time

    # What things cost

    def vectors(self, count: float, itemsize: int) -> float:
        """The vectors that so many elements fill."""
        return count * itemsize / self.vector_bytes

    def stream(self, nbytes: float) -> float:
        """To move so much between a core's own caches and the shared ones."""
        return self.line_cost * nbytes / 64

    def spill(self, nbytes: float) -> float:
        """To store an array and read it back, where it could have stayed in registers."""
        far = 2 * self.stream(nbytes) if nbytes > self.cached_bytes else 0
        return self.store_and_load * self.vectors(nbytes, 1) + far

    def code(self, nests: int, runs: int = 1) -> Cost:
        """To compile so many more nests, spread over the `runs` that they have in a call."""
        return serial(nests * self.compile_cost / max(runs, 1))

    def shared(self, cost: Cost, chunks: float) -> Cost:
        """The same work in equal chunks, which threads take."""
        if chunks <= 1:
            return cost
        return Cost(cost.work + self.hand_off, cost.span / chunks + self.hand_off)

    def chunks_for(self, work: float) -> int:
        """As many as each outweigh a hand-off, and at most a few for each core."""
        return int(min(max(work // self.hand_off, self.short_axis), 2 * self.cores))

    def at_best(self, work: float) -> Cost:
        """Of work that can be cut anywhere: shared out if that pays."""
        alone = serial(work)
        shared = self.shared(alone, self.chunks_for(work))
        return shared if shared.time < alone.time else alone

    # Sizes that follow

    def lanes(self, itemsize: int = 4) -> int:
        return self.vector_bytes // itemsize

    @property
    def row_piece(self) -> int:
        """The 4-byte elements of a cache line. Threads that write to one line slow each other."""
        return self.line_bytes // 4

    @property
    def hot_bytes(self) -> int:
        """Two operands and a result of this size stay in the first cache."""
        return self.l1_bytes // 3

    @property
    def tile_points(self) -> int:
        """The most points of a tile, whose operands then stay in the second cache."""
        return self.cached_bytes // 8

    @property
    def cached_bytes(self) -> int:
        """An array of this size stays in the second cache, beside several others."""
        return self.l2_bytes // 8

    @property
    def spare_bytes(self) -> int:
        """What a transformation may add to a program's memory: a core's share of the last cache."""
        return 4 * self.l2_bytes

    @property
    def product_rows(self) -> int:
        """The multiply-adds that a line of a product's operand needs, to outweigh fetching it."""
        return 4 * self.line_cost

    @property
    def longest_body(self) -> int:
        """Beyond this, the steps of a loop no longer overlap, and its values leave registers."""
        return 3 * self.window // 2

    @property
    def cheap_body(self) -> int:
        """Below this, a loop's own instructions are more than a minor part of a step."""
        return self.minor * self.loop_step
