"""What the scheduler knows of the processor, and the limits that follow from it.

Time is counted in vector instructions. The number of threads is left out on purpose: a plan, and
so the order of each sum, is the same however many run it. The target gives the first four
fields. The others were fitted on x86, and serve for NEON too.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    vector_registers: int
    line_bytes: int = 64
    has_slow_splits: bool = False  # Whether vectors that straddle lines run faster at half width.
    l1_bytes: int = 48 * 1024
    l2_bytes: int = 1024 * 1024
    l3_bytes: int = 32 * 1024 * 1024
    line_cost: int = 16  # To move 64 bytes between a core's own caches and the shared ones.
    streams: int = 24  # Sequences of addresses that the prefetcher follows at once.
    chains: int = 4  # Independent operations that hide the latency of one.
    window: int = 300  # Instructions that run out of order.
    misprediction: int = 30  # A jump that is guessed wrong.
    hand_off: int = 9_000  # To share a loop with workers that are spinning.
    wake_up: int = 50_000  # The same, if they sleep.
    compile_cost: int = 40_000  # What a nest must run in a call for a longer body to pay.
    moment: int = 50_000_000  # A wait that nobody notices, after Ctrl-C.
    cores: int = 64  # The most that a plan provides pieces for.

    def lanes(self, itemsize: int = 4) -> int:
        return self.vector_bytes // itemsize

    def traffic(self, nbytes: int) -> int:
        """The time to write so much beyond a core's caches, and to read it back."""
        return 2 * self.line_cost * nbytes // 64

    @property
    def parallel_work(self) -> int:
        """The least work for which a hand-off is a small part of the time."""
        return 4 * self.hand_off

    @property
    def tile_points(self) -> int:
        """The points of a tile, which then reads and writes about what the first cache holds."""
        return self.l1_bytes // 3

    @property
    def cached_bytes(self) -> int:
        """An array of this size stays in the second cache, beside several others."""
        return self.l2_bytes // 8

    @property
    def row_piece(self) -> int:
        """The 4-byte elements of a cache line. Threads that write to one line slow each other."""
        return self.line_bytes // 4
