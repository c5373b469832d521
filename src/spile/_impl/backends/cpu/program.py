"""The entry point of a program: its steps in order, with loops and branches as machine code."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial, reduce

from spile._impl.backends.code import ENTRY, MAX_BYTES
from spile._impl.backends.cpu import abi, access, bounds
from spile._impl.backends.cpu.chunks import copier, define_dispatch, memcpy
from spile._impl.backends.cpu.conversions import convert
from spile._impl.backends.cpu.frame import Frame
from spile._impl.backends.cpu.inline import emit_inline
from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.kernels import define_segment, define_tiles, emit_nests
from spile._impl.backends.cpu.loader import Build
from spile._impl.backends.cpu.metering import Channel
from spile._impl.backends.cpu.points import new_frame
from spile._impl.backends.cpu.ssa import POINTER, Module, SsaValue, int64
from spile._impl.base import dtypes
from spile._impl.base.meters import Action
from spile._impl.ir.sizes import Atom, Size, is_static, maximum, minimum, substitute
from spile._impl.loops.costs import cold_nests, step_cost
from spile._impl.loops.memory import Buffer
from spile._impl.loops.nodes import Tensor
from spile._impl.loops.pipeline import LoopProgram
from spile._impl.loops.sites import Sites
from spile._impl.loops.steps import (
    Block,
    Call,
    Copy,
    Invoke,
    Kernel,
    Nest,
    Parallel,
    Repeat,
    Scope,
    Segment,
    Step,
    Switch,
    Task,
)
from spile._impl.model.machine import Machine

_POLL_COST = 2_000_000  # Cycles between two looks at Ctrl-C.
_NULL = SsaValue("null", POINTER, 1, 0)


def emit_program(
    program: LoopProgram,
    dimensions: list[Atom],
    build: Build,
    sites: Sites | None,
    checks_addresses: bool,
) -> None:
    """The values of `dimensions`, if any, arrive as one more constant."""
    module = Module(build, cold_nests(program.machine, program.block), checks_addresses)
    if checks_addresses:
        bounds.define_support(module)
    b, block = Builder(module), program.block
    context, buffers = b.parameter(POINTER), b.parameter(POINTER)
    frame = new_frame(b)
    if dimensions:
        frame.read_dimensions(dimensions, frame.entry(buffers, len(block.parameters)), 0)
    runtime, size = abi.Runtime(frame, context), program.arena_bytes
    arena = _NULL if size == 0 else runtime.acquire(frame.size(size))
    emitter = _Emitter(program.machine, frame, runtime, arena, sites, len(program.host_calls))
    with emitter.channel(0).timing() if sites and sites.times else contextlib.nullcontext():
        emitter.run_program(block, buffers, len(block.parameters) + bool(dimensions))
    module.define(b, bounds.take_status(b) if checks_addresses else abi.OK, ENTRY)


def _define_task(parent: _Emitter, step: Parallel, task: Task) -> str:
    """A `Chunk` whose table is laid out as an entry point's, with the context at its end."""
    caller = parent.frame
    b, block = Builder(caller.b.module), task.block
    table, chunk, scratch = b.parameter(POINTER), b.parameter(dtypes.int64), b.parameter(POINTER)
    frame = new_frame(b)
    frame.read_dimensions(list(caller.dimensions), table, len(block.parameters))
    first_result = len(block.parameters) + len(frame.dimensions)
    runtime = abi.Runtime(frame, frame.entry(table, first_result + len(block.results)))
    if step.counter:
        first = b.binary("mul", chunk, step.stride)
        frame.dimensions[step.counter] = b.intrinsic("umin", first, int(step.counter.high))
    emitter = _Emitter(parent.machine, frame, runtime, scratch, None, parent.meter_slot)
    is_counted = step in parent.counters and task is step.bodies[0]
    counter = emitter.channel(parent.counters[step].site, step) if is_counted else None
    is_while = isinstance(task.main, Repeat) and task.main.length is None
    if counter and not is_while:
        emitter.counters[task.main] = counter
    emitter.run_program(block, table, first_result)
    if counter and is_while:
        counter.send(Action.ADVANCE, int64(step.stride))
    return b.module.define(b, abi.OK)


def _define_function(parent: _Emitter, block: Block) -> str:
    """It takes the context, a table laid out as an entry point's, and its arena."""
    b = Builder(parent.b.module)
    context, table, arena = (b.parameter(POINTER) for _ in range(3))
    frame = new_frame(b)
    frame.read_dimensions(list(parent.frame.dimensions), table, len(block.parameters))
    runtime = abi.Runtime(frame, context)
    emitter = _Emitter(parent.machine, frame, runtime, arena, None, parent.meter_slot)
    emitter.run_program(block, table, len(block.parameters) + len(frame.dimensions))
    return b.module.define(b, abi.OK)


def _offset(tensor: Tensor) -> int | None:
    """Where the tensor is in the arena, if it is there and that is known now."""
    buffer = tensor.buffer.home if tensor.buffer else tensor.spill
    is_in_arena = buffer and not buffer.given and not buffer.scope
    return buffer.offset if buffer and is_in_arena and is_static(buffer.offset) else None


class _Emitter:
    def __init__(
        self,
        machine: Machine,
        frame: Frame,
        runtime: abi.Runtime,
        arena: SsaValue,
        sites: Sites | None,
        meter_slot: int,
    ) -> None:
        self.machine, self.frame, self.b, self.runtime = machine, frame, frame.b, runtime
        self.arenas: dict[Scope | None, tuple[SsaValue, dict[Atom, SsaValue]]] = {}
        self.arenas[None] = arena, frame.dimensions
        self.size = frame.size
        self.given: dict[Buffer, SsaValue] = {}
        self._slots: dict[tuple[int, int], SsaValue] = {}
        self.sites, self.meter_slot = sites, meter_slot
        self.counters: dict[Step, Channel] = {}  # Of the loops whose progress is shown.

    def channel(self, site: int, step: Step | None = None) -> Channel:
        """A loop's total is its steps, or its batch elements if each ends in its own time."""
        first = step.bodies[0] if isinstance(step, Parallel) else step
        loop = first.main if isinstance(first, Task) else first
        total = loop.length or 0 if isinstance(loop, Repeat) else 0
        if isinstance(step, Parallel) and isinstance(loop, Repeat) and step.count:
            total = total if loop.carries and loop.length is not None else step.count
        return Channel(self.b, self.runtime, self.meter_slot, site, self.size(total))

    def run_program(self, block: Block, table: SsaValue, first_result: int) -> None:
        """Addresses are read late and results stored early: LLVM is slow on many live values."""
        entry = partial(self.frame.entry, table)
        unbound = {parameter: k for k, parameter in enumerate(block.parameters)}
        places, due = dict[Buffer, int](), dict[Tensor, list[int]]()
        for k, result in enumerate(block.results, first_result):
            if result.buffer:
                places[result.buffer.home] = k
            else:
                due.setdefault(result, []).append(k)

        def find(tensors: Sequence[Tensor]) -> None:
            self.b.end_long_block()
            for tensor in tensors:
                if tensor in unbound:
                    self.bind(tensor, entry(unbound.pop(tensor)))
                elif tensor.buffer and (home := tensor.buffer.home) in places:
                    self.given[home] = entry(places.pop(home))

        def deliver(tensors: Sequence[Tensor]) -> None:
            for tensor in tensors:
                for k in due.pop(tensor, ()):
                    find([tensor])
                    self.frame.write(tensor, entry(k))

        for step in block.steps:
            find([*step.reads, *step.writes])
            self._run(step)
            deliver(step.writes)
        deliver(list(due))

    # Memory

    def address(self, tensor: Tensor) -> SsaValue:
        """Where a tensor that is not in registers is, or will be."""
        buffer = tensor.buffer.home
        return self.given[buffer] if buffer.given else self._in_arena(buffer)

    def _in_arena(self, buffer: Buffer) -> SsaValue:
        """The offset is in terms of its own scope's dimensions, which an inner one may hide."""
        arena, dimensions = self.arenas[buffer.scope]
        present, self.frame.dimensions = self.frame.dimensions, dimensions
        offset, self.frame.dimensions = self.size(buffer.offset), present
        return self._advance(arena, offset)

    def _advance(self, address: SsaValue, nbytes: SsaValue) -> SsaValue:
        return access.advance(self.b, address, dtypes.uint8, nbytes)

    def bind(self, parameter: Tensor, address: SsaValue) -> None:
        self.frame.place(parameter, address)
        if parameter.buffer:
            self.given[parameter.buffer] = address

    def _pass(self, parameters: Sequence[Tensor], operands: Sequence[Tensor]) -> None:
        for parameter, operand in zip(parameters, operands, strict=True):
            self.frame.alias(parameter, operand)
            if parameter.buffer and parameter.buffer is not operand.buffer:
                self.given[parameter.buffer] = self.address(operand)

    def _prepare(self, tensor: Tensor) -> SsaValue:
        """Memory for a tensor that is about to be written."""
        if tensor.spill:
            return self.frame.place(tensor, self._in_arena(tensor.spill)).address
        if tensor.in_registers:
            return self.frame.place_on_stack(tensor).address
        return self.frame.place(tensor, self.address(tensor)).address

    def _copy(
        self, target: SsaValue, source: SsaValue, nbytes: Size, chunks: int
    ) -> list[SsaValue]:
        if chunks == 1:
            memcpy(self.b, target, source, self.size(nbytes))
        else:
            lengths = self.size((nbytes // chunks + 64) // 64 * 64), self.size(nbytes)
            table = self.runtime.table([target, source, *lengths])
            self.runtime.parallel(copier(self.b.module), table, int64(chunks), int64(0))
        return []

    def _copy_unless_there(
        self, target: SsaValue, source: SsaValue, nbytes: Size, chunks: int = 1
    ) -> list[SsaValue]:
        differ = self.b.impure(f"icmp ne {source}, {target.text}", dtypes.bool_)
        return self.b.branch(differ, [list, partial(self._copy, target, source, nbytes, chunks)])

    # Steps

    def run_into(self, block: Block, destinations: Sequence[tuple[Tensor, SsaValue]]) -> None:
        """Run a block, and leave these of its results at these addresses."""
        for result, address in destinations:
            if result.buffer:
                self.given[result.buffer.home] = address
        for step in block.steps:
            self._run(step)
        for result, address in destinations:
            if result.in_registers:
                self.frame.write(result, address)

    def _run(self, step: Step) -> None:
        if (sites := self.sites) is None:
            self._step(step)
            return
        with contextlib.ExitStack() as stack:
            if step in sites.timed:
                stack.enter_context(self.channel(sites.timed[step]).timing())
            if step in sites.counted:
                self.counters[step] = self.channel(sites.counted[step], step)
                stack.enter_context(self.counters[step].counting())
            self._step(step)

    def _step(self, step: Step) -> None:
        if isinstance(step, Nest):
            self._begin_updates(step)
            emit_inline(self.frame, step)
        elif isinstance(step, (Kernel, Segment)):
            self._kernel(step)
        elif isinstance(step, Call):
            self._call(step)
        elif isinstance(step, Copy):
            copy = self._copy_unless_there if step.is_last_read else self._copy
            target, source = self._prepare(step.target), self.address(step.source)
            copy(target, source, step.source.nbytes, step.chunks)
        elif isinstance(step, Invoke):
            self._invoke(step)
        elif isinstance(step, Parallel):
            self._parallel(step)
        elif isinstance(step, Repeat):
            self._loop(step)
        elif isinstance(step, Scope):
            self._scope(step)
        elif isinstance(step, Switch):
            self._switch(step)

    def _begin_updates(self, nest: Nest) -> None:
        for update in nest.assignments:
            if update.base:
                address = self._prepare(update.target)
                if update.target.in_registers:
                    self.frame.write(update.base, address)
            elif not update.target.in_registers:
                self._prepare(update.target)

    def _invoke(self, step: Invoke) -> None:
        defined, key = self.b.module.helpers, (step.function, *self.frame.dimensions)
        if key not in defined:
            defined[key] = _define_function(self, step.function.block)
        function = SsaValue("@" + defined[key], POINTER, 1, 0)
        reads, writes = self._operands(step), map(self._prepare, step.writes)
        entries = [*reads, *self.frame.dimensions.values(), *writes]
        offsets = [*map(_offset, step.reads), *[None] * len(self.frame.dimensions)]
        offsets += map(_offset, step.writes)
        table = self.runtime.table(entries, self.arenas[None][0], offsets)
        self.runtime.call(function, table, self.address(step.scratch) if step.scratch else _NULL)

    def _operands(self, call: Call | Invoke) -> list[SsaValue]:
        """Registers pass through slots that all calls share, so the stack does not grow."""
        frame, used, addresses = self.frame, Counter[int](), []
        for tensor in call.reads:
            if tensor.value is not None or tensor.size == 0 or frame.held[tensor].memory:
                addresses.append(frame.memory(tensor).address)
                continue
            size = access.next_power_of_two(int(tensor.nbytes))
            used[size] += 1
            if (size, used[size]) not in self._slots:
                self._slots[size, used[size]] = self.b.stack(size)
            addresses.append(self._slots[size, used[size]])
            frame.write(tensor, addresses[-1])
        return addresses

    def _parallel(self, step: Parallel) -> None:
        """A kernel cannot fail, so only tasks have a place for a status."""
        b, entries, tasks, slot = self.b, list[SsaValue](), list[tuple[str, int]](), None
        for body in step.bodies:
            reads = [self.frame.memory(x).address for x in body.reads if isinstance(body, Task)]
            writes = [self._prepare(tensor) for tensor in body.writes]
            if isinstance(body, Kernel):
                name, entries = define_tiles(self.frame, step, body)
            else:
                tasks.append((_define_task(self, step, body), 1 + len(entries)))
                entries += [*reads, *self.frame.dimensions.values(), *writes, self.runtime.context]
        if tasks:
            name, slot = define_dispatch(b.module, tasks), b.stack(4)
            b.store(abi.OK, slot, 4)
            entries.insert(0, slot)
        function, table = SsaValue("@" + name, POINTER, 1, 0), self.runtime.table(entries)
        scratch = self.size(reduce(maximum, [body.scratch_bytes for body in step.bodies]))
        self.runtime.parallel(function, table, int64(step.chunks), scratch)
        if slot:
            status = b.impure(f"load i32, {slot}", dtypes.int32)
            b.leave_if(b.compare("ne", status, 0), status)

    def _kernel(self, step: Kernel | Segment) -> None:
        if isinstance(step, Kernel) and step.consumes:
            self._begin_updates(step.body[0].nest)
        else:
            for tensor in step.writes:
                self._prepare(tensor)
        if isinstance(step, Kernel):
            emit_nests(self.frame, step.body, {})
        else:
            name, entries = define_segment(self.frame, step)
            self.b.call_for_effect(name, self.runtime.table(entries))

    def _call(self, call: Call) -> None:
        operands = [
            self._advance(address, self.size(offset * x.dtype.itemsize))
            for x, address, offset in zip(
                call.reads, self._operands(call), call.offsets, strict=True
            )
        ]
        buffers = operands + [self._prepare(tensor) for tensor in call.writes]
        self.runtime.routine(call.routine, buffers, [self.size(x) for x in call.parameters])

    # Control flow

    def _flatten(self, tensors: Sequence[Tensor]) -> list[SsaValue]:
        return [part for x in tensors if x.in_registers for part in self.frame.parts(x)]

    def _unflatten(self, tensors: Sequence[Tensor], values: Iterator[SsaValue]) -> None:
        for tensor in tensors:
            if tensor.in_registers:
                width = self.frame.natural_width(tensor)
                self.frame.hold(
                    tensor, [next(values) for _ in range(0, int(tensor.size), width)], width
                )

    def _define_results(self, tensors: Sequence[Tensor], values: Iterator[SsaValue]) -> None:
        self._unflatten(tensors, values)
        for tensor in tensors:
            if not tensor.in_registers:
                self._prepare(tensor)

    def _branch(self, switch: Switch, block: Block) -> list[SsaValue]:
        self._pass(block.parameters, switch.reads[1:])
        self.run_into(block, [])
        return self._flatten(block.results)

    def _switch(self, switch: Switch) -> None:
        (index,) = self.frame.parts(switch.reads[0])
        results = self.b.branch(index, [partial(self._branch, switch, x) for x in switch.blocks])
        self._define_results(switch.writes, iter(results))

    def _scope(self, scope: Scope) -> None:
        b, outer, dimension = self.b, self.frame.dimensions, scope.dimension
        (count,) = self.frame.parts(scope.reads[0])
        count = convert(b, count, dtypes.int64)
        # The arena is linear in the count, so below this its size cannot overflow.
        for_one = maximum(substitute(scope.arena_bytes, {dimension: 2}), 1)
        most = self.size(minimum(int(dimension.high) - 1, MAX_BYTES // for_one))
        is_refused = b.impure(f"icmp ugt {count}, {most.text}", dtypes.bool_)
        b.leave_if(is_refused, abi.OUT_OF_MEMORY)
        self.frame.dimensions = outer | {dimension: b.binary("add", count, 1)}
        with self.runtime.borrowing(self.size(scope.arena_bytes)) as arena:
            self.arenas[scope] = arena, self.frame.dimensions
            results = self._branch(scope, *scope.blocks)
        self.frame.dimensions = outer
        self._define_results(scope.writes, iter(results))

    def _loop(self, loop: Repeat) -> None:
        """A carry in memory stays in place, or rotates to its second buffer or another carry's."""
        b, carries = self.b, loop.consumes
        homes = {k: self.address(x) for k, x in enumerate(carries) if not x.in_registers}
        addresses = [
            *[homes[k] for k in loop.moving],
            *map(self.address, loop.next_buffers.values()),
        ]
        initial = [*addresses, *self._flatten(carries)]
        stacked = [
            self.frame.memory(x).address for x in loop.reads[loop.first_carry + loop.carries :]
        ]
        stacked += [self._prepare(x) for x in loop.writes[loop.carries :]]
        step = partial(self._loop_step, loop, homes, stacked)
        if loop.length is None:
            steps, *final = self._while(loop, homes, initial, step)
        else:
            steps = self.size(loop.length)
            final = b.repeat(steps, initial, step)
        if loop in self.counters:
            self.counters[loop].send(Action.ADVANCE, b.binary("and", steps, self._period(loop) - 1))
        for k, current in zip(loop.moving, final, strict=False):
            self._copy_unless_there(self.address(loop.writes[k]), current, carries[k].nbytes)
        self._define_results(loop.writes[: loop.carries], iter(final[len(addresses) :]))

    def _enter(
        self,
        loop: Repeat,
        homes: dict[int, SsaValue],
        carries: Sequence[Tensor],
        state: list[SsaValue],
    ) -> None:
        for k, address in (homes | dict(zip(loop.moving, state, strict=False))).items():
            self.bind(carries[k], address)
        self._unflatten(carries, iter(state[len(loop.moving) + len(loop.next_buffers) :]))

    def _loop_step(
        self,
        loop: Repeat,
        homes: dict[int, SsaValue],
        stacked: list[SsaValue],
        i: SsaValue,
        state: list[SsaValue],
    ) -> list[SsaValue]:
        b, body, end = self.b, loop.blocks[-1], loop.constants + loop.carries
        self._poll(loop, i)
        self._pass(
            body.parameters[: loop.constants], loop.reads[loop.test_constants : loop.first_carry]
        )
        self._enter(loop, homes, body.parameters[loop.constants : end], state)
        if loop.reverse:
            assert loop.length is not None
            i = b.binary("sub", self.size(loop.length - 1), i)
        i = b.binary("add", i, self.size(loop.first))
        inputs, outputs = body.parameters[end:], body.results[loop.carries :]
        slices = [
            (x, self._advance(address, b.binary("mul", i, self.size(x.nbytes))))
            for x, address in zip([*inputs, *outputs], stacked, strict=True)
        ]
        for parameter, address in slices[: len(inputs)]:
            self.bind(parameter, address)
        present = dict(zip(loop.moving, state, strict=False))
        next_buffers = dict(zip(loop.next_buffers, state[len(present) :], strict=False))
        made = [(body.results[k], address) for k, address in next_buffers.items()]
        self.run_into(body, made + slices[len(inputs) :])
        following = [*next_buffers.values(), *[present[k] for k in loop.rotation]]
        following += [present[loop.rotation_end(k)] for k in next_buffers]
        return following + self._flatten(body.results[: loop.carries])

    def _while(
        self,
        loop: Repeat,
        homes: dict[int, SsaValue],
        initial: list[SsaValue],
        step: partial[list[SsaValue]],
    ) -> list[SsaValue]:
        """The number of steps taken, and then the final state."""

        def test(state: list[SsaValue]) -> SsaValue:
            block = loop.blocks[0]
            self._pass(block.parameters[: loop.test_constants], loop.reads[: loop.test_constants])
            self._enter(loop, homes, block.parameters[loop.test_constants :], state)
            self.run_into(block, [])
            return self.frame.parts(block.results[0])[0]

        def body(state: list[SsaValue]) -> list[SsaValue]:
            return [self.b.binary("add", state[0], 1), *step(state[0], state[1:])]

        return self.b.while_loop([int64(0), *initial], lambda state: test(state[1:]), body)

    def _period(self, loop: Repeat) -> int:
        """The steps from one poll to the next. Nothing bounds the time that a callback takes."""
        if loop in self.counters and any(
            isinstance(x, Call) and x.is_ordered for x in loop.blocks[-1].steps
        ):
            return 1
        work = max(step_cost(self.machine, loop).work, 1)
        return access.next_power_of_two(max(int(_POLL_COST * loop.trips / work), 1))

    def _poll(self, loop: Repeat, i: SsaValue) -> None:
        def poll() -> list[SsaValue]:
            if loop in self.counters:
                self.counters[loop].send(Action.ADVANCE, int64(period))
            return self.runtime.poll()

        period = self._period(loop)
        if type(loop.length) is not int or loop.length >= period:
            due = self.b.compare("eq", self.b.binary("and", i, period - 1), period - 1)
            self.b.branch(due, [list, poll], rare=True)
