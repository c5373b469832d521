"""The block being built: its steps so far, and which of its arrays are stored or still fused."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from spile._impl.base.source import Location
from spile._impl.ir.jaxpr import Equation, Jaxpr, Literal, Operand, Var
from spile._impl.loops.elements import Array, Deferred
from spile._impl.loops.lowering.context import Context
from spile._impl.loops.nodes import (
    Apply,
    Index,
    Node,
    Tensor,
    domain_index,
    estimate,
)
from spile._impl.loops.steps import (
    Assignment,
    Block,
    Kind,
    Nest,
    Step,
    variables_of,
)
from spile._impl.model.machine import operation_cost
from spile._impl.ops.indexing import scatter_p
from spile._impl.trace.basic import reshape_p

_MAX_DEPTH = 24  # Bounds the recursion of `Elements.read`; merging rejoins the pieces.


class Lowering:
    """One jaxpr on its way to a block. `lower_equation` adds each equation's steps and results."""

    def __init__(
        self, context: Context, jaxpr: Jaxpr, lower_equation: Callable[[Lowering, Equation], None]
    ) -> None:
        self._lower_equation = lower_equation
        self.context, self.elements, self.jaxpr = context, context.elements, jaxpr
        self.steps: list[Step] = []
        self.packed: dict[Any, Tensor] = {}  # Operands of products, copied into another order.
        self.fixed: set[Tensor] = set()  # Parameters that stay the same for many runs of the block.
        self._location: Location = None
        self._arrays: dict[Var, Array] = {}
        self._readers: Counter[Operand] = Counter(jaxpr.outvars)
        self._last_readers: dict[Operand, Equation | None] = {
            x: eqn for eqn in jaxpr.eqns for x in eqn.invars
        }
        self._last_readers.update(dict.fromkeys(jaxpr.outvars))
        self._reduced: set[Operand] = set()
        self._updated: set[Operand] = set()
        self._moved: set[Operand] = set()
        for eqn in jaxpr.eqns:
            # An elementwise operation reads a repeated operand at one place, and a join at several.
            self._readers.update(eqn.invars if eqn.primitive.element else set(eqn.invars))
            if eqn.primitive.reduction:
                self._reduced.add(eqn.invars[0])
            elif eqn.primitive is scatter_p:
                self._updated.add(eqn.invars[0])
            elif eqn.primitive.is_control_flow:
                self._updated.update(eqn.invars)
            if not (eqn.primitive.elementwise or eqn.primitive.reduction):
                self._moved.update(eqn.invars)
        self.feeds_next_update = self._terms_of_updates()

    def _terms_of_updates(self) -> set[Operand]:
        """What only the next scatter needs, element for element, to compute its updates."""
        found, pending = set[Operand](), set[Operand]()
        for eqn in reversed(self.jaxpr.eqns):
            if eqn.primitive is scatter_p or eqn.primitive.is_control_flow:
                pending = {eqn.invars[1]} if eqn.primitive is scatter_p else set()
            elif eqn.outvars and (var := eqn.outvars[0]) in pending and self._readers[var] == 1:
                found.add(var)
                if eqn.primitive.elementwise or eqn.primitive is reshape_p:
                    pending.update(eqn.invars)
        return found

    def run(self, fixed: Iterable[int] = (), is_program: bool = False) -> Block:
        parameters = self.define([*self.jaxpr.invars, *self.jaxpr.constvars])
        self.fixed = {parameters[k] for k in fixed}
        self.context.constants += parameters[len(self.jaxpr.invars) :]
        for eqn in self.jaxpr.eqns:
            self._location, start = eqn.location, len(self.steps)
            self._lower_equation(self, eqn)
            for step in self.steps[start:]:
                step.location = eqn.location
        outvars = self._before_reshapes() if is_program else self.jaxpr.outvars
        results = [self.stored(self[x]) for x in outvars]
        self.context.packed.update(self.packed.values())
        return Block(parameters, self.steps, results)

    def _before_reshapes(self) -> list[Operand]:
        """The results, or the stored arrays that they reshape: a caller sees only bytes."""
        sources: dict[Operand, Operand] = {}
        for eqn in self.jaxpr.eqns:
            if eqn.primitive is reshape_p and eqn.outvars[0].aval.size != 0:
                source, view = self[eqn.invars[0]], self[eqn.outvars[0]]
                is_view = isinstance(view, Deferred) and view.stored is None
                if is_view and isinstance(source, Tensor) and not source.in_registers:
                    sources[eqn.outvars[0]] = eqn.invars[0]
        return [sources.get(x, x) for x in self.jaxpr.outvars]

    def inner_block(self, jaxpr: Jaxpr, fixed: Iterable[int] = ()) -> Block:
        """The body of a loop, a branch or a function."""
        return Lowering(self.context, jaxpr, self._lower_equation).run(fixed)

    def __getitem__(self, operand: Operand) -> Array:
        if isinstance(operand, Literal):
            dtype = operand.aval.storage_dtype
            if dtype.itemsize == 0:
                return self.context.tensor((), dtype)
            return Tensor((), dtype, True, value=operand.val._value)
        return self._arrays[operand]

    def __setitem__(self, var: Var, array: Array) -> None:
        self._arrays[var] = array

    def define(self, variables: Sequence[Var]) -> list[Tensor]:
        tensors = [self.context.tensor(v.aval.shape, v.aval.storage_dtype) for v in variables]
        self._arrays.update(zip(variables, tensors, strict=True))
        return tensors

    def is_kept(self, var: Var) -> bool:
        """Whether it is a result of the block, or has several readers."""
        return self._readers[var] > 1 or self._last_readers.get(var) is None

    def is_only_combined(self, var: Var) -> bool:
        """Whether all that reads it is elementwise, or a reduction."""
        return var not in self._moved

    def is_last_reader(self, eqn: Equation, operand: Operand) -> bool:
        return self._last_readers[operand] is eqn

    def is_updated(self, operand: Operand) -> bool:
        """Whether reading the operand reads memory that something wants to overwrite."""
        array = self[operand]
        if isinstance(array, Deferred) and array.stored is None and array.reads_updated:
            return True
        return operand in self._updated and not _in_registers(array)

    def bind(self, var: Var, array: Deferred, store: bool = False) -> None:
        """Define `var` as the array, and decide whether it is stored now or fused into its readers.

        A large one is stored if several readers would each repeat more work than a load costs. A
        small one is, since registers are free, unless it is a view or only feeds a reduction.
        """
        readers = self._readers[var]
        if self.context.fits_registers(array.shape, array.dtype):
            store |= array.cost > 0 and not (readers == 1 and var in self._reduced)
        else:
            is_cheap = array.cost <= self.context.machine.store_and_load or array.is_counted
            store |= readers > 1 and not is_cheap
        self[var] = self.stored(array) if store or array.depth >= _MAX_DEPTH else array

    def for_reuse(self, array: Array, reads: int) -> Array:
        """The array, stored if `reads` would otherwise compute its elements several times.

        A mask of counters is as cheap to make as to load, and once stored it could bound no loop.
        """
        if not isinstance(array, Deferred) or array.is_counted or not array.cost:
            return array
        return self.stored(array) if reads > estimate(math.prod(array.shape)) else array

    def stored(self, array: Array) -> Tensor:
        if isinstance(array, Tensor):
            return array
        if array.stored is None:
            array.stored = self._evaluate(array)
        return array.stored

    def to_overwrite(self, array: Array) -> Tensor:
        """The array as a tensor: one of its own, where that is as cheap as a copy."""
        if isinstance(array, Deferred) and array.stored is None and not array.cost:
            return self._evaluate(array)
        return self.stored(array)

    def _evaluate(self, array: Deferred) -> Tensor:
        target, index = self.context.tensor(array.shape, array.dtype), domain_index(array.shape)
        self.add_nest(
            index, Assignment(Kind.STORE, target, index, self.elements.read(array, index))
        )
        return target

    def add_nest(self, domain: Index, assignment: Assignment, **options: Any) -> Nest:
        nest = self.context.nest(variables_of(domain), assignment, **options)
        self.steps.append(nest)
        if (origins := self.context.origins) is not None:
            costs = self.context.sources[assignment.target] = Counter[Location]()
            for node in nest.nodes:
                if type(node) is Apply:
                    place = origins.get(node, self._location)
                    costs[place] += operation_cost(node.operation) * nest.points
            if assignment.kind is not Kind.STORE or not costs:
                costs[self._location] += nest.points
        return nest

    def reduce(
        self, var: Var, combine: str, domain: Index, index: Index, value: Node, **options: Any
    ) -> None:
        """Define `var[index]` as `value`, combined over the rest of the domain."""
        (target,) = self.define([var])
        reduced = frozenset(variables_of(domain)) - frozenset(variables_of(index))
        kind = Kind.REDUCE if reduced else Kind.STORE
        self.add_nest(domain, Assignment(kind, target, index, value, combine, reduced), **options)

    def fill(self, var: Var, value: np.ndarray) -> None:
        node = self.elements.constant(value, value.dtype)
        self[var] = Deferred(var.aval.shape, value.dtype, lambda index: node)


def _in_registers(array: Array) -> bool:
    return isinstance(array, Tensor) and array.in_registers
