"""What compiling gives, and the cache keeps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.sizes import Size, is_static
from spile._impl.trace.core import Value
from spile._native import adopt

ENTRY = "entry"
MAX_BYTES = 2**56


class Slot(NamedTuple):
    """A Python function that the code calls by number."""

    function: Callable[..., Any]
    in_avals: tuple[ShapedArray, ...]
    out_avals: tuple[ShapedArray, ...]
    as_numpy: bool


class Facts(NamedTuple):
    """What is known of a program. Costs are estimates, for one call."""

    is_long: bool  # A short run keeps the GIL, since taking it back can cost more than the run.
    arena_bytes: Size
    symbolic_extents: tuple[Size, ...]  # In bytes.
    routines: tuple[str, ...]
    step_counts: tuple[tuple[str, int], ...]
    donors: tuple[tuple[int, int], ...]  # An argument, and a result that may be at its address.
    parallelism: float
    operations: int
    transcendentals: int
    bytes_accessed: int
    packings: tuple[tuple[int, ...], ...]  # Each has the fields of a `Packing`.


class Packing(NamedTuple):
    """A matrix within a constant, which the code takes as [columns / panel, rows, panel]."""

    constant: int
    itemsize: int
    offset: int
    row_step: int
    column_step: int
    rows: int
    columns: int
    panel: int

    def apply(self, constants: list[Value]) -> Value:
        flat = np.ravel(constants[self.constant]._value).view(f"f{self.itemsize}")
        strides = self.row_step * self.itemsize, self.column_step * self.itemsize
        matrix = as_strided(flat[self.offset :], (self.rows, self.columns), strides)
        packed = np.zeros((-(-self.columns // self.panel), self.rows, self.panel), flat.dtype)
        for panel, first in zip(packed, range(0, self.columns, self.panel), strict=True):
            panel[:, : self.columns - first] = matrix[:, first : first + self.panel]
        return adopt(ShapedArray(packed.shape, packed.dtype), packed)


class Code(NamedTuple):
    """Object files, which hold no address and no large constant."""

    objects: list[bytes]
    text: str
    constants: list[Value]
    slots: list[Slot]
    facts: Facts

    def all_constants(self) -> list[Value]:
        """Those that the entry point takes. The packed ones are made now, and never stored."""
        packed = [Packing(*fields).apply(self.constants) for fields in self.facts.packings]
        return [*self.constants, *packed]


def refuse_if_huge(byte_counts: list[Size]) -> None:
    """Generated code counts bytes in 64 bits, and relies on that never overflowing."""
    if (largest := max(filter(is_static, byte_counts), default=0)) > MAX_BYTES:
        problem = f"The program needs an array of {largest} bytes, which no machine can address."
        raise MemoryError(explain(problem, "Check the shapes, or work on the data in pieces."))
