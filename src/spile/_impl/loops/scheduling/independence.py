"""Proves from a loop's index maps that the batch elements along one axis are independent."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.nodes import Index, Tensor
from spile._impl.loops.steps import Block, Call, ControlFlow, Fence, Nest, Repeat, Scope
from spile._impl.ops.routines import BATCH_PARAMETERS


@dataclass(eq=False, repr=False)
class BatchAxes:
    """What runs over the batch elements: an axis of each tensor or routine, or a nest's variable.

    All other tensors are the same for every batch element, or are only read.
    """

    count: int
    axes: dict[Tensor, int] = field(default_factory=dict)
    variables: dict[Nest, Atom] = field(default_factory=dict)
    calls: dict[Call, int] = field(default_factory=dict)


class LoopGraph:
    """Who touches the tensors that a loop makes."""

    def __init__(self, loop: Repeat) -> None:
        self.is_transparent = True  # Whether it is known of each step what it reads for what.
        self._calls: defaultdict[Tensor, list[Call]] = defaultdict(list)
        self._made: set[Tensor] = set()
        self._touches: defaultdict[Tensor, list[tuple[Nest, Index]]] = defaultdict(list)
        # Tensors that hold the same data. The number is what the other's axes are shifted by.
        self._links: defaultdict[Tensor, list[tuple[Tensor, int]]] = defaultdict(list)
        self._add_loop(loop)

    def _link(self, whole: Tensor, part: Tensor, shift: int = 0) -> None:
        if whole in self._made and part in self._made:
            self._links[whole].append((part, -shift))
            self._links[part].append((whole, shift))

    def _pass(self, operands: Sequence[Tensor], parameters: Sequence[Tensor], shift: int) -> None:
        for operand, parameter in zip(operands, parameters, strict=True):
            if operand in self._made:
                self._made.add(parameter)
                self._link(operand, parameter, shift)

    def _add_loop(self, loop: Repeat) -> None:
        body, end = loop.blocks[-1], loop.constants + loop.carries
        carries = body.parameters[loop.constants : end]
        self._made.update(carries)
        copies = [loop.consumes, loop.writes, body.results]
        if loop.length is None:
            test, count = loop.blocks[0], loop.test_constants
            self._pass(loop.reads[:count], test.parameters[:count], 0)
            self._pass(carries, test.parameters[count:], 0)
            self._add_block(test)
        constants = loop.reads[loop.test_constants : loop.first_carry]
        self._pass(constants, body.parameters[: loop.constants], 0)
        self._pass(loop.reads[loop.first_carry + loop.carries :], body.parameters[end:], 1)
        self._add_block(body)
        for others in copies:
            for carry, other in zip(carries, others, strict=False):
                self._link(carry, other)
        for k in range(loop.carries, len(loop.writes)):
            self._link(loop.writes[k], body.results[k], 1)

    def _add_block(self, block: Block) -> None:
        for step in block.steps:
            self._made.update(step.writes)
            if isinstance(step, Nest):
                (assignment,) = step.assignments
                self._touches[assignment.target].append((step, assignment.index))
                for load in step.loads:
                    self._touches[load.tensor].append((step, load.index))
                for base in step.consumes:
                    self._link(base, assignment.target)
            elif isinstance(step, Call) and step.routine in BATCH_PARAMETERS:
                for tensor in (*step.reads, *step.writes):
                    self._calls[tensor].append(step)
            elif isinstance(step, Repeat):
                self._add_loop(step)
            elif isinstance(step, ControlFlow) and not isinstance(step, Scope):
                for branch in step.blocks:
                    self._pass(step.reads[1:], branch.parameters, 0)
                    self._add_block(branch)
                    for result, write in zip(branch.results, step.writes, strict=True):
                        self._link(write, result)
            elif not isinstance(step, Fence):
                self.is_transparent = False

    def batch_axes(self, seeds: Sequence[tuple[Tensor, int]]) -> BatchAxes | None:
        """Follow the given axes through the loop. None if one batch element can affect another."""
        batch, pending = BatchAxes(int(seeds[0][0].shape[seeds[0][1]])), list(seeds)
        while pending:
            tensor, axis = pending.pop()
            if tensor in batch.axes or axis < 0:
                if batch.axes.get(tensor) != axis:
                    return None
                continue
            if tensor.shape[axis] != batch.count:
                return None
            batch.axes[tensor] = axis
            pending += [(other, axis + shift) for other, shift in self._links[tensor]]
            for call in self._calls[tensor]:
                if batch.calls.setdefault(call, axis) != axis or not _is_batch_axis(call, axis):
                    return None
                pending += [(x, axis) for x in (*call.reads, *call.writes) if x in self._made]
            for nest, index in self._touches[tensor]:
                variable = sizes.as_atom(index[axis])
                if variable is None or batch.variables.get(nest, variable) != variable:
                    return None
                if nest not in batch.variables:
                    batch.variables[nest] = variable
                    if not self._follow(nest, variable, batch.count, pending):
                        return None
        return batch

    def _follow(
        self, nest: Nest, variable: Atom, count: int, pending: list[tuple[Tensor, int]]
    ) -> bool:
        """Whether each value of `variable` writes only its own part of the nest's result.

        The axes that the variable runs along are added to `pending`, to be followed in turn.
        """
        (assignment,) = nest.assignments
        if variable not in nest.variables or variable.limit != count:
            return False
        for load in nest.loads:
            axis = axis_of(load.index, variable)
            if axis is not None and load.tensor in self._made:
                pending.append((load.tensor, axis))
        if assignment.is_loop_test:
            return True
        axis = axis_of(assignment.index, variable)
        if axis is None or variable in assignment.reduced:
            return False
        pending.append((assignment.target, axis))
        return True


def _is_batch_axis(call: Call, axis: int) -> bool:
    """Whether the axis is among the leading ones, along which the routine's problems are apart."""
    leading, *others = {x.shape[: axis + 1] for x in (*call.reads, *call.writes)}
    count = call.parameters[BATCH_PARAMETERS[call.routine]]
    return not others and sizes.is_static(count, *leading) and 0 < math.prod(leading) <= count


def axis_of(index: Index, variable: Atom) -> int | None:
    return next((axis for axis, i in enumerate(index) if sizes.as_atom(i) == variable), None)
