"""Gives each tensor its memory: an operand's that can be overwritten, a result's or the arena's."""

from __future__ import annotations

import bisect
import heapq
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from spile._impl.base import dtypes
from spile._impl.ir import sizes
from spile._impl.loops.nodes import Size, Tensor
from spile._impl.loops.scheduling.reuse import may_reuse
from spile._impl.loops.steps import (
    Block,
    Call,
    ControlFlow,
    Copy,
    Invoke,
    Kernel,
    Repeat,
    Scope,
    Step,
    Switch,
    Task,
    bodies_of,
    nests_of,
)


@dataclass(eq=False, repr=False)
class Buffer:
    """Memory that is `given` by a caller or a loop, or else lies at `offset` in an arena."""

    nbytes: Size
    given: bool = False
    within: Buffer | None = None  # Set when it turns out to hold a result.
    offset: Size = 0
    scope: Scope | None = None  # Whose arena it is, if not the program's.
    first: int = -1
    last: int = -1

    @property
    def home(self) -> Buffer:
        return self.within.home if self.within else self


def _given(tensor: Tensor) -> Buffer | None:
    return None if tensor.in_registers else Buffer(tensor.nbytes, given=True)


def assign_memory(program: Block) -> Size:
    """Returns the size of the arena. The parameters and results get given buffers of their own."""
    for parameter in program.parameters:
        parameter.buffer = _given(parameter)
    planner = _Planner(program, owned=())
    planner.deliver([_given(result) for result in program.results])
    lifetimes = _Lifetimes()
    lifetimes.visit(program)
    return _pack(lifetimes.buffers)


def find_donors(program: Block) -> tuple[tuple[int, int], ...]:
    """The parameters that are read last to be copied into a result, each with that result.

    If the caller gives one up, the result can have its memory, and the copy is skipped.
    """
    parameters = {tensor: k for k, tensor in enumerate(program.parameters)}
    results = {x.buffer.home: k for k, x in enumerate(program.results) if x.buffer}
    donors = {
        parameters[step.source]: results[step.target.buffer.home]
        for step in program.steps
        if isinstance(step, Copy) and step.is_last_read
        if step.source in parameters and step.target.buffer.home in results
    }
    return tuple(donors.items())


class _Planner:
    """Plans the steps of a block, whose parameters have their buffers."""

    def __init__(self, block: Block, owned: Collection[Buffer], is_loop: bool = False) -> None:
        """A loop's body owns its carries, of which those in registers are None."""
        self.block = block
        self.next_values = dict(zip(owned, block.results, strict=False)) if is_loop else {}
        self.owned = set(filter(None, owned))  # What this block may overwrite.
        self.fresh: set[Buffer] = set()  # What it made, and so may place where it likes.
        self.last_reader: dict[Tensor, Step | None] = {
            x: body for step in block.steps for body in bodies_of(step) for x in body.reads
        }
        self.last_reader.update(dict.fromkeys(block.results))
        steps, block.steps = block.steps, []
        for step in steps:
            for body in bodies_of(step):
                self._plan(body)
            block.steps.append(step)

    def _allocate(self, tensor: Tensor) -> Tensor:
        if not tensor.in_registers:
            tensor.buffer = Buffer(tensor.nbytes)
            self.owned.add(tensor.buffer)
            self.fresh.add(tensor.buffer)
        return tensor

    def _copy(
        self, source: Tensor, reason: str, buffer: Buffer | None = None, is_last_read: bool = False
    ) -> Tensor:
        target = replace(source, buffer=buffer, value=None)
        target = target if buffer else self._allocate(target)
        self.block.steps.append(Copy(source, target, reason, is_last_read))
        return target

    def _obstacle(self, tensor: Tensor, step: Step, reads: Sequence[Tensor]) -> str | None:
        """Why `step`, which reads `reads`, cannot overwrite the tensor."""
        if tensor.buffer not in self.owned:
            return "it belongs to the caller"
        if self.last_reader[tensor] is not step:
            return "it is read again later"
        return "the same step also reads it" if reads.count(tensor) > 1 else None

    def _take(self, tensor: Tensor, step: Step, reads: Sequence[Tensor]) -> Tensor:
        """A tensor that `step` may overwrite: this one if nothing needs it later, or a copy."""
        obstacle = None if tensor.in_registers else self._obstacle(tensor, step, reads)
        if not obstacle:
            return tensor
        is_last_read = self.last_reader[tensor] is step and reads.count(tensor) == 1
        return self._copy(tensor, f"updated, but {obstacle}", is_last_read=is_last_read)

    def _plan(self, step: Step) -> None:
        """Give the step's results their buffers, reusing an operand's where that is allowed."""
        if isinstance(step, Repeat):
            self._plan_loop(step)
        elif isinstance(step, Switch):
            self._plan_switch(step)
        else:
            updated = self._plan_updates(step) if step.consumes else set()
            updated |= self._plan_reuse(step) if isinstance(step, Kernel) else set()
            chained = step.updated if isinstance(step, Kernel) else {}
            for tensor in step.writes:
                if tensor in chained:
                    tensor.buffer = chained[tensor].buffer
                elif tensor not in updated:
                    self._allocate(tensor)
            if isinstance(step, Kernel):
                step.scratch_bytes = _pack_locals(step)
            if isinstance(step, Task):
                step.scratch_bytes = assign_memory(step.block)
            for tensor in step.writes if isinstance(step, (Call, Invoke)) else ():
                if tensor.in_registers and tensor.size != 0:
                    tensor.spill = Buffer(tensor.nbytes)
            if isinstance(step, Invoke):
                function = step.function
                if function.scratch_bytes is None:
                    function.scratch_bytes = assign_memory(function.block)
                if function.scratch_bytes != 0:
                    step.scratch = self._allocate(
                        Tensor((function.scratch_bytes,), dtypes.uint8, False)
                    )

    def _plan_updates(self, step: Step) -> set[Tensor]:
        """Returns their targets, each of which now has the memory of what it starts as."""
        nests, updated, consumed = nests_of(step), set(), step.consumes
        reads = [*consumed, *[load.tensor for nest in nests for load in nest.loads]]
        for update in [a for nest in nests for a in nest.assignments]:
            if update.base and update.base in consumed:
                update.base = self._take(update.base, step, reads)
                update.target.buffer = update.base.buffer
                updated.add(update.target)
        return updated

    def _plan_reuse(self, kernel: Kernel) -> set[Tensor]:
        """Returns the results that got an operand's memory. The others are stored in full."""
        placed = set()
        for schedule in kernel.body:
            for store in schedule.nest.assignments:
                target, source = store.target, store.reuses
                if source is None or target in placed:
                    continue
                is_free = source in kernel.reads and not self._obstacle(source, kernel, ())
                if (
                    is_free
                    and self._suits(source.buffer, target)
                    and may_reuse(kernel, target, source)
                ):
                    target.buffer = source.buffer
                    placed.add(target)
                else:
                    store.reuses, schedule.live = None, {}
        return placed

    def _suits(self, buffer: Buffer, tensor: Tensor) -> bool:
        """Whether a result that is made in this buffer will need no copy to where it is due."""
        if buffer in self.fresh or self.next_values.get(buffer) is tensor:
            return True
        return buffer in self.next_values and self.last_reader.get(tensor) is not None

    def _plan_loop(self, loop: Repeat) -> None:
        """Decide where each carry's next value goes, so that no step need copy it.

        It is updated in place, or takes over the buffer of the carry that it was, or else
        alternates between two buffers.
        """
        first, body, reads = loop.first_carry, loop.blocks[-1], list(loop.reads)
        for k in range(loop.carries):
            loop.reads[first + k] = self._take(reads[first + k], loop, reads)
            loop.writes[k].buffer = loop.reads[first + k].buffer
        for stacked in loop.writes[loop.carries :]:
            self._allocate(stacked)
        for block in loop.blocks:
            for parameter in block.parameters:
                parameter.buffer = _given(parameter)
        if loop.length is None:
            _Planner(loop.blocks[0], owned=())
        carries = [x.buffer for x in body.parameters[loop.constants :][: loop.carries]]
        planner = _Planner(body, carries, is_loop=True)
        destinations = [_given(result) for result in body.results]
        left = {x: k for k, x in enumerate(carries) if x and body.results[k].buffer is not x}
        for k, buffer in enumerate(carries):
            source = body.results[k].buffer
            if source is buffer:
                destinations[k] = buffer
            elif source in left:  # As when the present state becomes the previous one.
                destinations[k], loop.rotation[left.pop(source)] = source, k
            else:
                loop.next_buffers[k] = self._allocate(replace(loop.writes[k]))
        for k in sorted({*loop.rotation, *loop.rotation.values()}):
            self._allocate(loop.writes[k])  # Its home may end up holding another carry.
        planner.deliver(destinations)

    def _plan_switch(self, switch: Switch) -> None:
        """Let the branches overwrite operands that nothing reads later, and place their results.

        A result that some branch leaves in such an operand stays there, so a conditional update is
        in place.
        """
        operands = switch.reads[1:]
        spent = [x.buffer for x in operands if not self._obstacle(x, switch, switch.reads)]
        planners = []
        for block in switch.blocks:
            for parameter, operand in zip(block.parameters, operands, strict=True):
                parameter.buffer = operand.buffer
            planners.append(_Planner(block, spent))
        for k, result in enumerate(switch.writes):
            reused = [b.results[k].buffer for b in switch.blocks if b.results[k].buffer in spent]
            if reused:
                result.buffer = reused[0]
                spent.remove(reused[0])
            else:
                self._allocate(result)
        for planner in planners:
            planner.deliver([result.buffer for result in switch.writes])

    def deliver(self, destinations: Sequence[Buffer | None]) -> None:
        """Have the results end up in `destinations`, by being made there wherever that is safe."""
        results = self.block.results
        in_use = {parameter.buffer for parameter in self.block.parameters}
        moves = []
        for k, destination in enumerate(destinations):
            source = results[k].buffer
            if destination is None or source is destination:
                continue
            if source is None and results[k].size == 0:  # No step writes an empty result.
                results[k].buffer = destination
            elif source in self.fresh and source.within is None and destination not in in_use:
                source.within = destination
            else:
                moves.append((k, destination))
        overwritten = {destination for _, destination in moves}
        for k, _ in moves:
            if results[k].buffer in overwritten:
                results[k] = self._copy(results[k], "results trade places")
        for k, destination in moves:
            results[k] = self._copy(results[k], "a result is held elsewhere", destination, True)


class _Lifetimes:
    def __init__(self) -> None:
        self.time = 0
        self.buffers: list[Buffer] = []

    def touch(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            buffer = tensor.buffer.home if tensor.buffer else tensor.spill
            if buffer and not buffer.given:
                if buffer.first < 0:
                    buffer.first = self.time
                    self.buffers.append(buffer)
                buffer.last = self.time

    def visit(self, block: Block) -> None:
        for step in block.steps:
            self.time += 1
            used = [*step.reads, *step.writes]
            if isinstance(step, Repeat):
                used += step.next_buffers.values()
            elif isinstance(step, Invoke) and step.scratch:
                used.append(step.scratch)
            self.touch(used)
            if isinstance(step, Scope):
                self._visit_scope(step)
            elif isinstance(step, ControlFlow):
                for inner in step.blocks:
                    self.visit(inner)
            self.touch(used)
        self.touch([x for x in block.results if x.spill])

    def _visit_scope(self, scope: Scope) -> None:
        outer, self.buffers = self.buffers, []
        self.visit(*scope.blocks)
        scope.arena_bytes = _pack(self.buffers)
        for buffer in self.buffers:
            buffer.scope = scope
        self.buffers = outer


def _pack_locals(kernel: Kernel) -> Size:
    for tensor in kernel.locals:
        tensor.buffer = Buffer(tensor.nbytes)
    lifetimes = _Lifetimes()
    for lifetimes.time, schedule in enumerate(kernel.body):
        nest = schedule.nest
        lifetimes.touch([x for x in (*nest.reads, *nest.writes) if x.origin is not None])
    return _pack(lifetimes.buffers)


@dataclass(eq=False, repr=False)
class _Partition:
    nbytes: Size


def _pack(buffers: list[Buffer]) -> Size:
    """Give offsets to buffers, which come in order of first use. Returns the bytes needed."""
    partitions: list[_Partition] = []
    busy: list[tuple[int, int]] = []  # A heap of the partitions' numbers, by when each comes free.
    idle: defaultdict[Size, list[int]] = defaultdict(list)  # By size.
    idle_sizes: list[int] = []  # Those that are static, in order.
    chosen = []
    for buffer in buffers:
        while busy and busy[0][0] < buffer.first:
            number = heapq.heappop(busy)[1]
            size = partitions[number].nbytes
            if not idle[size] and sizes.is_static(size):
                bisect.insort(idle_sizes, int(size))
            heapq.heappush(idle[size], number)
        size = need = buffer.nbytes
        if sizes.is_static(need) and idle_sizes:  # The smallest that fits, or else the largest.
            place = min(bisect.bisect_left(idle_sizes, need), len(idle_sizes) - 1)
            size = idle_sizes[place]
            if len(idle[size]) == 1:
                del idle_sizes[place]
        number = heapq.heappop(idle[size]) if idle[size] else len(partitions)
        if number == len(partitions):
            partitions.append(_Partition(need))
        partitions[number].nbytes = sizes.maximum(partitions[number].nbytes, need)
        heapq.heappush(busy, (buffer.last, number))
        chosen.append(partitions[number])
    total: Size = 0
    offsets = {}
    for partition in partitions:
        offsets[partition] = total
        # The extra line keeps arrays of the same power-of-two size from sharing cache sets.
        total += (partition.nbytes + 63) // 64 * 64 + 64
    for buffer, partition in zip(buffers, chosen, strict=True):
        buffer.offset = offsets[partition]
    return total
