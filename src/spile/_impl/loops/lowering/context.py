"""What the blocks of one program share, and which arrays and nests live in registers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spile._impl.base.dtypes import DType
from spile._impl.base.source import Location
from spile._impl.ir import sizes
from spile._impl.ir.jaxpr import Equation, Jaxpr
from spile._impl.ir.sizes import Atom
from spile._impl.loops.elements import Elements
from spile._impl.loops.nodes import (
    Node,
    Size,
    Tensor,
    domain_index,
    estimate,
)
from spile._impl.loops.steps import (
    Assignment,
    Function,
    Kind,
    Nest,
    variables_of,
)
from spile._impl.model.machine import Cost, Machine
from spile._impl.model.routines import routine_cost
from spile._impl.trace.lowering import HostCall

_REGISTER_VECTORS = 8  # Arrays of up to this many vectors live in registers.


@dataclass(eq=False, repr=False)
class Context:
    """What the blocks of one program share."""

    machine: Machine
    elements: Elements = field(default_factory=Elements)
    packed: set[Tensor] = field(default_factory=set)
    constants: list[Tensor] = field(default_factory=list)  # The program's last parameters.
    # More constants, each with the fields of the `Packing` that makes it from one of those.
    packings: dict[Tensor, tuple[int, ...]] = field(default_factory=dict)
    functions: dict[Jaxpr, Function] = field(default_factory=dict)
    # For the profiler: where each operation is written, and the cost by place of each tensor.
    origins: dict[Node, Location] | None = None
    sources: dict[Tensor, Counter[Location]] = field(default_factory=dict)
    host_calls: list[tuple[HostCall, Equation]] = field(default_factory=list)

    @property
    def vector_bytes(self) -> int:
        return self.machine.vector_bytes

    @property
    def vector_registers(self) -> int:
        return self.machine.vector_registers

    def fits_registers(self, shape: Sequence[Size], dtype: DType) -> bool:
        """Whether an array is small enough to live in vector registers, with no memory."""
        # NEON's vectors are short but many, so there an array may take a few more of them.
        vectors = _REGISTER_VECTORS * (3 if self.vector_bytes < self.vector_registers else 2) // 2
        limit = vectors * self.vector_bytes // max(dtype.itemsize, 4)
        return 0 in shape or (sizes.is_static(*shape) and math.prod(shape) <= limit)

    def tensor(self, shape: Sequence[Size], dtype: DType) -> Tensor:
        if dtype.itemsize == 0:
            shape, dtype = (0,), np.dtype(np.uint8)
        return Tensor(tuple(shape), dtype, self.fits_registers(shape, dtype))

    def nest(self, variables: tuple[Atom, ...], assignment: Assignment, **options: Any) -> Nest:
        """A nest of one assignment, marked inline if it is small enough for straight-line code."""
        nest, target = Nest(variables, [assignment], **options), assignment.target
        extents = [v.limit for v in variables]
        if assignment.kind is Kind.STORE:
            nest.is_inline = target.in_registers and not self._is_better_as_loop(nest)
        elif assignment.kind is Kind.UPDATE:
            nest.is_inline = not nest.sequential and self.fits_registers(extents, target.dtype)
        elif assignment.kind is Kind.REDUCE and target.in_registers and not nest.blocking:
            vectors = -(-nest.points * nest.itemsize // self.vector_bytes)
            # With many results along rows, lanes would be gathered from memory one by one.
            is_gathered = (
                target.size > self.machine.short_axis and variables[-1] in assignment.reduced
            )
            is_gathered &= any(not load.tensor.in_registers for load in nest.loads)
            cost = nest.cost * (4 if is_gathered else 1)
            is_short = vectors <= _REGISTER_VECTORS or 2 * vectors * cost <= self.machine.window
            nest.is_inline = is_short and sizes.is_static(*extents)
        return nest

    def routine_cost(self, name: str, parameters: Sequence[Size], reads: Sequence[Tensor]) -> Cost:
        elements = sum(estimate(x.size) for x in reads)
        return routine_cost(self.machine, name, list(map(estimate, parameters)), elements)

    def copy(self, source: Tensor, target: Tensor) -> Nest:
        """From one layout to another."""
        index = domain_index(source.shape)
        store = Assignment(Kind.STORE, target, index, self.elements.read(source, index))
        return Nest(variables_of(index), [store])

    def _is_better_as_loop(self, nest: Nest) -> bool:
        """Many copies of a long function spill registers, and are slow to compile."""
        return nest.points * nest.itemsize > 4 * self.vector_bytes and nest.has_long_chain
