"""Kernels as functions of their own. Identical ones come out as identical text, and are shared."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from spile._impl.backends.cpu import access
from spile._impl.backends.cpu.frame import Frame
from spile._impl.backends.cpu.inline import emit_inline
from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.nests import NestEmitter
from spile._impl.backends.cpu.points import evaluate_size
from spile._impl.backends.cpu.ssa import POINTER, Value
from spile._impl.base import dtypes
from spile._impl.ir import sizes
from spile._impl.loops.nodes import Tensor
from spile._impl.loops.steps import Kernel, Schedule, Segment, Tiling


def arguments_of(step: Kernel | Segment) -> list[Tensor]:
    """The tensors whose addresses a kernel is given. The table of dimensions follows them."""
    reads = [x for x in step.reads if x.value is None and x.size != 0]
    if isinstance(step, Kernel) and step.consumes:  # The target already holds the base.
        reads = [x for x in reads if any(load.tensor is x for load in step.body[0].nest.loads)]
    return [*reads, *step.writes]


def define_kernel(caller: Frame, step: Kernel | Segment) -> str:
    """Returns the name of a function with the signature of the runtime's `Chunk`."""
    b = Builder(caller.b.module)
    table, chunk, scratch = b.parameter(POINTER), b.parameter(dtypes.int64), b.parameter(POINTER)
    arguments = arguments_of(step)
    frame = Frame(b, list(caller.dimensions), table, len(arguments))
    addresses = {tensor: frame.entry(table, k) for k, tensor in enumerate(arguments)}
    for tensor, address in addresses.items():
        frame.place(tensor, address)
    if isinstance(step, Segment):
        for nest in step.nests:
            emit_inline(frame, nest)
        for tensor in step.writes:
            frame.write(tensor, addresses[tensor])
    else:
        for tensor in step.locals:
            offset = evaluate_size(frame, tensor.buffer.offset)
            frame.place(tensor, access.advance(b, scratch, dtypes.uint8, offset))
        _emit_kernel(frame, step, chunk)
    return b.module.define(b)


def _emit_kernel(frame: Frame, kernel: Kernel, chunk: Value) -> None:
    tiling = kernel.tiling
    if tiling is None:
        _emit_nests(frame, kernel.body, {})
        return
    counters = {sizes.as_atom(tiling.chunk): chunk}
    _emit_nests(frame, kernel.prologue, counters)
    _for_each_tile(
        frame,
        tiling,
        chunk,
        lambda tile: _emit_nests(frame, kernel.body, counters | {sizes.as_atom(tiling.tile): tile}),
    )


def _for_each_tile(
    frame: Frame, tiling: Tiling, chunk: Value, emit: Callable[[Value], None]
) -> None:
    b, count = frame.b, evaluate_size(frame, tiling.count)
    first, end = (
        b.binary("udiv", b.binary("mul", k, count), tiling.chunks)
        for k in (chunk, b.binary("add", chunk, 1))
    )

    def body(step: Value, _: list[Value]) -> list[Value]:
        emit(b.binary("add", first, step))
        return []

    b.repeat(b.binary("sub", end, first), [], body)


def _emit_nests(frame: Frame, schedules: Sequence[Schedule], counters: dict[Any, Value]) -> None:
    for schedule in schedules:
        NestEmitter(frame, schedule).emit(counters)
        for assignment in schedule.nest.assignments:
            if assignment.is_stored:
                frame.place(assignment.target, frame.memory(assignment.target).address)
