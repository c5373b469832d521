"""Kernels and their nests as functions. Those that are alike are generated once, and shared."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from spile._impl.backends.cpu import access
from spile._impl.backends.cpu.frame import Frame
from spile._impl.backends.cpu.inline import emit_inline
from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.nests import NestEmitter
from spile._impl.backends.cpu.points import Indexing, Point, new_frame
from spile._impl.backends.cpu.products import emit_strided
from spile._impl.backends.cpu.ssa import POINTER, SsaValue, constant
from spile._impl.base import dtypes
from spile._impl.ir import sizes
from spile._impl.loops.nodes import Apply, Choose, FromIndex, Load, Node, Tensor
from spile._impl.loops.steps import Kernel, Parallel, Schedule, Segment

_SHORT_NEST = 20  # Instructions in a body. A shorter nest costs less to repeat than to call.
_LONG_FUNCTION = 2000


def _passed(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x for x in dict.fromkeys(tensors) if x.value is None and x.size != 0]


def _enter(caller: Frame, step: Kernel | Segment) -> tuple[Frame, list[SsaValue]]:
    """A new function whose first parameter is a table of the step's tensors, and its entries."""
    b = Builder(caller.b.module)
    table, arguments, frame = (
        b.parameter(POINTER),
        _passed([*step.reads, *step.writes]),
        new_frame(b),
    )
    frame.read_dimensions(list(caller.dimensions), table, len(arguments))
    for k, tensor in enumerate(arguments):
        frame.place(tensor, frame.entry(table, k))
    entries = [caller.memory(tensor).address for tensor in arguments]
    return frame, [*entries, *caller.dimensions.values()]


def define_segment(caller: Frame, segment: Segment) -> tuple[str, list[SsaValue]]:
    frame, entries = _enter(caller, segment)
    addresses = {tensor: frame.memory(tensor).address for tensor in _passed(segment.writes)}
    for nest in segment.nests:
        emit_inline(frame, nest)
    for tensor, address in addresses.items():
        frame.write(tensor, address)
    return frame.b.module.define(frame.b), entries


def define_tiles(caller: Frame, step: Parallel, kernel: Kernel) -> tuple[str, list[SsaValue]]:
    """A `Chunk` that runs its share of the kernel's tiles, and the entries of its table."""
    frame, entries = _enter(caller, kernel)
    b = frame.b
    chunk, scratch = b.parameter(dtypes.int64), b.parameter(POINTER)
    for tensor in kernel.locals:
        offset = frame.size(tensor.buffer.offset)
        frame.place(tensor, access.advance(b, scratch, dtypes.uint8, offset))
    _emit_tiles(frame, step, kernel, chunk)
    return b.module.define(b), entries


def _emit_tiles(frame: Frame, step: Parallel, kernel: Kernel, chunk: SsaValue) -> None:
    b, tiling = frame.b, kernel.tiling
    assert tiling
    counters, count = {step.counter: chunk}, frame.size(tiling.all_tiles)
    emit_nests(frame, kernel.prologue, counters)

    def run(tile: SsaValue) -> list[SsaValue]:
        axes: list[tuple[Any, Any]] = [(counter, counter.limit) for counter in tiling.outer]
        axes.append((sizes.as_atom(tiling.tile), tiling.tiles))
        place, ((outermost, _), *rest) = dict(counters), axes
        for counter, extent in reversed(rest):
            place[counter] = b.binary("urem", tile, frame.size(extent))
            tile = b.binary("udiv", tile, frame.size(extent))
        emit_nests(frame, kernel.body, place | {outermost: tile})
        return []

    if tiling.all_tiles == step.chunks:
        run(chunk)
        return
    first, end = (
        b.binary("udiv", b.binary("mul", k, count), step.chunks)
        for k in (chunk, b.binary("add", chunk, 1))
    )
    b.repeat(b.binary("sub", end, first), [], lambda i, _: run(b.binary("add", first, i)))


def emit_nests(frame: Frame, schedules: Sequence[Schedule], counters: dict[Any, SsaValue]) -> None:
    for schedule in schedules:
        if schedule.strided:
            emit_strided(frame, schedule, counters)
        elif schedule.cleared is not None:
            _clear(frame, schedule, counters)
        elif schedule.body_cost < _SHORT_NEST and frame.b.instruction_count < _LONG_FUNCTION:
            NestEmitter(frame, schedule).emit(counters)
        else:
            _call_nest(frame, schedule, counters | frame.dimensions)
        for assignment in schedule.nest.assignments:
            if assignment.is_stored:
                frame.place(assignment.target, frame.memory(assignment.target).address)


def _clear(frame: Frame, schedule: Schedule, counters: dict[Any, SsaValue]) -> None:
    point, (fill,) = (
        Point(frame, counters, indexing=Indexing(schedule.substitution)),
        schedule.nest.assignments,
    )
    assert schedule.cleared is not None
    size = point.integer(schedule.cleared * fill.target.dtype.itemsize)
    zero, volatile = constant(0, dtypes.uint8), constant(False, dtypes.bool_)
    operands = point.address(fill.target, fill.index), zero, size, volatile
    reach = fill.target, fill.index, 0, schedule.cleared - 1
    point.if_inside([reach], lambda: frame.b.call_for_effect("llvm.memset.p0.i64", *operands))


def _call_nest(caller: Frame, schedule: Schedule, numbers: dict[Any, SsaValue]) -> None:
    module, nest = caller.b.module, schedule.nest
    stored = [a.target for a in nest.assignments if a.is_stored]
    tensors = _passed([*[load.tensor for load in nest.loads], *stored])
    key = (nest in module.cold_nests, *numbers, *_signature(schedule, tensors))
    if key not in module.helpers:
        frame = new_frame(Builder(module))
        pointers = [frame.b.parameter(POINTER) for _ in tensors]
        frame.dimensions = {name: frame.b.parameter(dtypes.int64) for name in numbers}
        for tensor, pointer in zip(tensors, pointers, strict=True):
            frame.place(tensor, pointer)
        NestEmitter(frame, schedule).emit({})
        module.helpers[key] = module.define(frame.b)
    addresses = [caller.memory(tensor).address for tensor in tensors]
    caller.b.call_for_effect(module.helpers[key], *addresses, *numbers.values())


def _signature(schedule: Schedule, tensors: Sequence[Tensor]) -> list[Hashable]:
    """All that a nest's code depends on, with the tensors that it is passed named by position."""
    nest = schedule.nest
    names = {x: k for k, x in enumerate(dict.fromkeys([*tensors, *nest.writes]))}
    numbers: dict[Node | None, int] = {node: k for k, node in enumerate(nest.nodes)}

    def detail(node: Node) -> Hashable:
        if type(node) is Load:
            return names.get(node.tensor, node.tensor), node.tensor.offset(node.index)
        if type(node) is Apply:
            return node.operation
        if type(node) is FromIndex:
            return (node.index,)
        return (None, *node.tests) if type(node) is Choose else node

    parts: list[Hashable] = [(x.dtype, x.size, x.in_registers) for x in names]
    parts += [(n.dtype, detail(n), *[numbers[c] for c in n.children]) for n in nest.nodes]
    for a in nest.assignments:
        parts += [a.kind, a.combine, a.reduced, a.is_stored, a.target.offset(a.index)]
        parts.append((names[a.target], *[numbers[root] for root in a.roots]))
        parts.append(tuple((numbers.get(node), high) for node, high in a.checked))
    parts += [*schedule.loops, None, *schedule.unrolled, *schedule.substitution.items()]
    return [
        *parts,
        *schedule.live,
        schedule.tiled,
        schedule.vector,
        schedule.width,
        schedule.block,
        schedule.components,
    ]
