"""Calls from generated code into the runtime. Mirrors native/runtime/abi.h."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from spile import _native
from spile._impl.backends.cpu import access
from spile._impl.backends.cpu.frame import Frame
from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.ssa import POINTER, Module, SsaValue, constant, int64
from spile._impl.base import dtypes

OK, OUT_OF_MEMORY = (constant(status, dtypes.int32) for status in range(2))
_ACQUIRE, _PARALLEL, _POLL, _ROUTINES, _BORROW, _GIVE_BACK = range(6)
_STACK_BYTES = 2048  # A short loop within a long one should not call the runtime for its tape.


def _filler(module: Module) -> str:
    """A function that sets `table[k] = base + offsets[k]` for each k below a count."""
    if _filler not in module.helpers:
        b = Builder(module)
        table, base, offsets = (b.parameter(POINTER) for _ in range(3))

        def fill(k: SsaValue, _: list[SsaValue]) -> list[SsaValue]:
            offset = b.impure(
                f"load i64, {access.advance(b, offsets, dtypes.int64, k)}", dtypes.int64
            )
            address = access.advance(b, base, dtypes.uint8, offset)
            b.statement(f"store {address}, {access.advance(b, table, POINTER, k)}")
            return []

        b.repeat(b.parameter(dtypes.int64), [], fill, is_positive=True)
        module.helpers[_filler] = module.define(b)
    return module.helpers[_filler]


class Runtime:
    def __init__(self, frame: Frame, context: SsaValue) -> None:
        self._frame, self._b, self.context = frame, frame.b, context
        self._tables: dict[tuple[str, int], SsaValue] = {}

    def table(
        self,
        values: Sequence[SsaValue],
        base: SsaValue | None = None,
        offsets: Sequence[int | None] = (),
    ) -> SsaValue:
        """An array of pointers or of int64s on the stack, good until the next one like it.

        `offsets` may say how far some values are from `base`. A loop then fills those in, since
        LLVM takes more than linear time on a store for each.
        """
        b, size = self._b, access.next_power_of_two(max(len(values), 8))
        key = (values[0].type if values else "ptr", size)
        if key not in self._tables:
            self._tables[key] = b.stack(8 * size)
        table, filled = self._tables[key], {k for k, x in enumerate(offsets) if x is not None}
        if base is None or len(filled) < 8:
            filled = set()
        else:
            known = b.module.global_constant(np.array([x or 0 for x in offsets], np.int64))
            b.call_for_effect(_filler(b.module), table, base, known, int64(len(offsets)))
        for k, value in enumerate(values):
            if k not in filled:
                slot = b.impure(f"getelementptr i64, {table}, i64 {k}", POINTER)
                b.statement(f"store {value}, {slot}")
        return table

    def _field(self, table: SsaValue, position: int) -> SsaValue:
        """Loaded at each use, rather than held in a register through the loops around it."""
        slot = self._b.impure(f"getelementptr ptr, {table}, i64 {position}", POINTER)
        return self._b.impure(f"load ptr, {slot}", POINTER)

    def call(self, function: SsaValue, *args: SsaValue) -> None:
        arguments = ", ".join(map(str, (self.context, *args)))
        status = self._b.impure(f"call i32 {function.text}({arguments})", dtypes.int32)
        self._b.leave_if(self._b.compare("ne", status, 0), status)

    @contextlib.contextmanager
    def borrowing(self, nbytes: SsaValue) -> Iterator[SsaValue]:
        """Memory for the code that is generated in this block."""
        b, stack = self._b, self._b.stack(_STACK_BYTES)
        is_large = b.compare("gt", nbytes, _STACK_BYTES)

        def give_back() -> list[SsaValue]:
            b.statement(f"call void {self._field(self.context, _GIVE_BACK).text}({self.context})")
            return []

        yield b.branch(is_large, [lambda: [stack], lambda: [self.acquire(nbytes, _BORROW)]])[0]
        b.branch(is_large, [list, give_back])

    def acquire(self, nbytes: SsaValue, field: int = _ACQUIRE) -> SsaValue:
        function = self._field(self.context, field)
        memory = self._b.impure(f"call ptr {function.text}({self.context}, {nbytes})", POINTER)
        self._b.leave_if(self._b.impure(f"icmp eq {memory}, null", dtypes.bool_), OUT_OF_MEMORY)
        return memory

    def parallel(
        self, function: SsaValue, arguments: SsaValue, chunks: SsaValue, scratch: SsaValue
    ) -> None:
        self.call(self._field(self.context, _PARALLEL), function, arguments, chunks, scratch)

    def poll(self) -> list[SsaValue]:
        self.call(self._field(self.context, _POLL))
        return []

    def routine(
        self, name: str, buffers: Sequence[SsaValue], parameters: Sequence[SsaValue]
    ) -> None:
        function = self._field(self._field(self.context, _ROUTINES), _native.ROUTINES.index(name))
        self.call(function, self.table(buffers), self.table(parameters))
