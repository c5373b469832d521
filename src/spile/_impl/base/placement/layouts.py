"""The order of an array's axes in memory. Between programs it is always row-major."""

from __future__ import annotations

import dataclasses

from spile._impl.base.placement.shardings import Sharding


@dataclasses.dataclass(frozen=True)
class Layout:
    """Axes from the outermost to the innermost. Asking for another order changes nothing."""

    major_to_minor: tuple[int, ...]
    tiling: tuple[tuple[int, ...], ...] | None = None
    sub_byte_element_size_in_bits: int = 0


@dataclasses.dataclass(frozen=True)
class Format:
    """A layout and a sharding. It is accepted wherever a sharding is."""

    layout: Layout | None = None
    sharding: Sharding | None = None
