"""Where each tensor is while one function is generated: in registers, in memory, or both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spile._impl.backends.cpu import access
from spile._impl.backends.cpu.access import Lanes, Memory, Offset
from spile._impl.backends.cpu.bounds import Span
from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.ssa import POINTER, SsaValue, constant, type_name
from spile._impl.base import dtypes
from spile._impl.ir.sizes import Atom, Size, is_static
from spile._impl.loops.nodes import Tensor

MAX_SCALARS = 4  # Arrays this small are kept as separate scalars, which need no shuffles.


@dataclass(eq=False, repr=False)
class Held:
    """`parts` are the elements in row-major order, `width` to each. A scalar fills its lanes."""

    depth: int
    parts: list[SsaValue] | None = None
    width: int = 1
    memory: Memory | None = None


def pieces(count: int, width: int) -> list[tuple[np.ndarray, Lanes]]:
    """range(count) in vectors. Idle lanes repeat the last element, and so are in range too."""
    result = []
    for start in range(0, count, width):
        numbers = np.arange(start, start + width)
        active = None if start + width <= count else numbers < count
        result.append((np.minimum(numbers, count - 1), Lanes(width, active)))
    return result


class Frame:
    def __init__(self, b: Builder, evaluate_size: Callable[[Frame, Size], SsaValue]) -> None:
        self.b, self._evaluate_size = b, evaluate_size
        self.held: dict[Tensor, Held] = {}
        self.dimensions: dict[Any, SsaValue] = {}  # The sizes that are known only at run time.

    def size(self, size: Size) -> SsaValue:
        return self._evaluate_size(self, size)

    def read_dimensions(self, names: Sequence[Atom], table: SsaValue, first: int) -> None:
        for position, name in enumerate(names, first):
            self.dimensions[name] = self.entry(table, position, dtypes.int64)

    def entry(self, table: SsaValue, position: int, dtype: dtypes.DType = POINTER) -> SsaValue:
        """An entry of a table that never changes."""
        address = access.advance(self.b, table, dtype, position)
        return self.b.pure(f"load {type_name(dtype)}, {address}", dtype, 1, [address])

    def place(self, tensor: Tensor, address: SsaValue) -> Memory:
        """From here on the tensor is what `address` holds."""
        size = int(tensor.size) if is_static(tensor.size) else None
        memory = Memory(address, tensor.dtype, self.b.token(), size, self.span(tensor, address))
        self.held[tensor] = Held(self.b.depth, memory=memory)
        return memory

    def span(self, tensor: Tensor, address: SsaValue) -> Span | None:
        if not self.b.module.checks_addresses:
            return None
        return Span(address, self.size(tensor.nbytes))

    def place_on_stack(self, tensor: Tensor) -> Memory:
        return self.place(tensor, self.b.stack(max(int(tensor.nbytes), 1)))

    def hold(self, tensor: Tensor, parts: list[SsaValue], width: int) -> None:
        self.held[tensor] = Held(self.b.depth, parts, width)

    def alias(self, tensor: Tensor, source: Tensor) -> None:
        if source in self.held:
            self.held[tensor] = self.held[source]
        else:
            self.held.pop(tensor, None)
            tensor.value = source.value

    def memory(self, tensor: Tensor) -> Memory:
        """The tensor in memory. One in registers is spilled once, where it was computed."""
        b = self.b
        if tensor.value is not None or tensor.size == 0:
            value = np.zeros(0) if tensor.value is None else tensor.value
            address = b.module.global_constant(value)
            return Memory(address, tensor.dtype, address, span=self.span(tensor, address))
        held = self.held[tensor]
        if held.memory is None:
            with b.at(held.depth):
                address = b.stack(int(tensor.nbytes))
                self.write(tensor, address)
                span = self.span(tensor, address)
                held.memory = Memory(address, tensor.dtype, b.token(), span=span)
        return held.memory

    def read(self, tensor: Tensor, at: Offset, lanes: Lanes) -> SsaValue:
        if tensor.size == 0:
            return constant(0, tensor.dtype)
        if not tensor.in_registers:
            return access.load(self.b, self.memory(tensor), at, lanes)
        if at.uniform or at.varying:
            return access.load(self.b, self.memory(tensor), at, lanes)
        last = tensor.size - 1
        positions = [0] if last == 0 else [min(max(p, 0), last) for p in lanes.positions(at.fixed)]
        if tensor.value is not None:
            is_uniform = min(positions) == max(positions)
            return constant(
                tensor.value.ravel()[positions[: 1 if is_uniform else None]], tensor.dtype
            )
        held = self.held[tensor]
        if held.parts is None:
            at, lanes = Offset((), np.array(positions), None), lanes._replace(mask=None)
            lanes = Lanes(1) if last == 0 else lanes
            return access.load(self.b, self.memory(tensor), at, lanes, int(tensor.size))
        if lanes.active is not None and last and positions[0] % held.width == 0:
            # Idle lanes may hold anything, so a part that starts right is taken as it is.
            live = int(lanes.active.sum())
            in_order = positions[:live] == list(range(positions[0], positions[0] + live))
            if held.width == lanes.width and in_order and lanes.active[:live].all():
                return held.parts[positions[0] // held.width]
        return access.permute(self.b, held.parts.__getitem__, held.width, positions)

    def natural_width(self, tensor: Tensor) -> int:
        """How a tensor is split into registers when it crosses a loop or a branch."""
        if tensor.size <= MAX_SCALARS:
            return 1
        lanes = self.b.target.vector_bytes // max(tensor.dtype.itemsize, 4)
        return min(lanes, access.next_power_of_two(int(tensor.size)))

    def parts(self, tensor: Tensor, width: int | None = None) -> list[SsaValue]:
        width = width or self.natural_width(tensor)
        return [
            self.b.spread(self.read(tensor, Offset((), numbers, None), lanes), width)
            for numbers, lanes in pieces(int(tensor.size), width)
        ]

    def write(self, tensor: Tensor, address: SsaValue) -> None:
        """Store a tensor that is in registers."""
        held = self.held.get(tensor)
        width = held.width if held and held.parts else self.natural_width(tensor)
        memory = Memory(address, tensor.dtype, address, span=self.span(tensor, address))
        for (numbers, lanes), part in zip(
            pieces(int(tensor.size), width), self.parts(tensor, width), strict=True
        ):
            access.store(self.b, memory, Offset((), numbers, None), lanes, part)
