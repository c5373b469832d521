"""Which blocks of an array each process holds."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from spile._impl.base.placement.devices import local_device
from spile._impl.base.placement.shardings import Sharding

Corner = tuple[int, ...]  # Where a block starts.


def corner_of(index: tuple[slice, ...]) -> Corner:
    return tuple(part.start or 0 for part in index)


class Division(NamedTuple):
    """A process stacks its distinct blocks along a new first axis, in the order of their corners.

    Shardings with equal divisions need no communication to turn into one another.
    """

    block: tuple[int, ...]
    held: tuple[tuple[int, tuple[Corner, ...]], ...]  # By process.

    @property
    def own(self) -> tuple[Corner, ...]:
        return dict(self.held)[local_device(0).process_index]

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return len(self.own), *self.block

    @property
    def is_partial(self) -> bool:
        """Whether some process lacks a block. All processes agree on this."""
        return len({corners for _, corners in self.held}) > 1

    def place(self, corner: Corner) -> tuple[Any, ...]:
        """The index of a block in the whole array."""
        return tuple(slice(a, a + n) for a, n in zip(corner, self.block, strict=True))


@functools.lru_cache(maxsize=1024)
def divide(sharding: Sharding, shape: tuple[int, ...]) -> Division:
    held: dict[int, set[Corner]] = {}
    for device, index in sharding.devices_indices_map(shape).items():
        held.setdefault(device.process_index, set()).add(corner_of(index))
    by_process = tuple((process, tuple(sorted(held[process]))) for process in sorted(held))
    return Division(sharding.shard_shape(shape), by_process)
