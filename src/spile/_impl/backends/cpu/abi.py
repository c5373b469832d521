"""Calls from generated code into the runtime. Mirrors native/runtime/abi.h."""

from __future__ import annotations

from collections.abc import Sequence

from spile import _native
from spile._impl.backends.cpu import access
from spile._impl.backends.cpu.frame import Frame
from spile._impl.backends.cpu.ssa import POINTER, Value, constant
from spile._impl.base import dtypes

OK, OUT_OF_MEMORY = (constant(status, dtypes.int32) for status in range(2))
_ACQUIRE, _PARALLEL, _POLL, _ROUTINES = range(4)


class Runtime:
    def __init__(self, frame: Frame, context: Value) -> None:
        self._frame, self._b, self.context = frame, frame.b, context
        self._tables: dict[tuple[str, int], Value] = {}

    def table(self, values: Sequence[Value]) -> Value:
        """An array of pointers or of int64s on the stack, good until the next one like it."""
        b, size = self._b, access.next_power_of_two(max(len(values), 8))
        key = (values[0].type if values else "ptr", size)
        if key not in self._tables:
            self._tables[key] = b.stack(8 * size)
        for k, value in enumerate(values):
            slot = b.impure(f"getelementptr i64, {self._tables[key]}, i64 {k}", POINTER)
            b.statement(f"store {value}, {slot}")
        return self._tables[key]

    def _field(self, table: Value, position: int) -> Value:
        """Loaded at each use, rather than held in a register through the loops around it."""
        slot = self._b.impure(f"getelementptr ptr, {table}, i64 {position}", POINTER)
        return self._b.impure(f"load ptr, {slot}", POINTER)

    def _call(self, function: Value, *args: Value) -> None:
        arguments = ", ".join(map(str, (self.context, *args)))
        status = self._b.impure(f"call i32 {function.text}({arguments})", dtypes.int32)
        self._b.leave_if(self._b.compare("ne", status, 0), status)

    def acquire(self, nbytes: Value) -> Value:
        function = self._field(self.context, _ACQUIRE)
        memory = self._b.impure(f"call ptr {function.text}({self.context}, {nbytes})", POINTER)
        self._b.leave_if(self._b.impure(f"icmp eq {memory}, null", dtypes.bool_), OUT_OF_MEMORY)
        return memory

    def parallel(self, function: Value, arguments: Value, chunks: Value, scratch: Value) -> None:
        self._call(self._field(self.context, _PARALLEL), function, arguments, chunks, scratch)

    def poll(self) -> list[Value]:
        self._call(self._field(self.context, _POLL))
        return []

    def routine(self, name: str, buffers: Sequence[Value], parameters: Sequence[Value]) -> None:
        function = self._field(self._field(self.context, _ROUTINES), _native.ROUTINES.index(name))
        self._call(function, self.table(buffers), self.table(parameters))
