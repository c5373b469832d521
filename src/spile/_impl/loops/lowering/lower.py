"""From a simplified jaxpr to loop nests: decides which arrays are stored, and fuses the rest."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from spile._impl.base.dtypes import DType
from spile._impl.base.source import Location
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import Equation, Jaxpr, Literal, Operand, Var
from spile._impl.ir.sizes import Atom, Size
from spile._impl.loops.elements import Array, Deferred, Elements
from spile._impl.loops.lowering import control, products, updates
from spile._impl.loops.machine import Machine
from spile._impl.loops.nodes import (
    Apply,
    Index,
    Node,
    Tensor,
    domain_index,
    estimate,
    operation_cost,
)
from spile._impl.loops.routine_costs import routine_cost
from spile._impl.loops.steps import (
    Assignment,
    Block,
    Call,
    Fence,
    Function,
    Kind,
    Nest,
    Step,
    identity,
    variables_of,
)
from spile._impl.passes.primitives import COUNTING, invoke_p
from spile._impl.trace.lowering import HostCall

_REGISTER_VECTORS = 8  # Arrays of up to this many vectors live in registers.
_INLINE_COST = 160  # A nest with a small result is unrolled if that takes fewer instructions.
_RECOMPUTE_COST = 3  # Cheaper than a store and a load, so done again by each reader.
_MAX_DEPTH = 24  # Bounds the recursion of `Elements.read`; merging rejoins the pieces.

_OWN_LOWERINGS = {
    "dot_general": products.lower_dot,
    "scatter": updates.lower_scatter,
    "scan": control.lower_scan,
    "while": control.lower_while,
    "cond": control.lower_cond,
    "sized_call": control.lower_sized_call,
}


@dataclass(eq=False, repr=False)
class Context:
    """What the blocks of one program share."""

    machine: Machine
    elements: Elements = field(default_factory=Elements)
    packed: set[Tensor] = field(default_factory=set)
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
        # NEON's vectors are short but many, so there an array may take a few more of them.
        vectors = _REGISTER_VECTORS * (3 if self.vector_bytes < self.vector_registers else 2) // 2
        limit = vectors * self.vector_bytes // max(dtype.itemsize, 4)
        return 0 in shape or (sizes.is_static(*shape) and math.prod(shape) <= limit)

    def tensor(self, shape: Sequence[Size], dtype: DType) -> Tensor:
        if dtype.itemsize == 0:
            shape, dtype = (0,), np.dtype(np.uint8)
        return Tensor(tuple(shape), dtype, self.fits_registers(shape, dtype))

    def nest(self, variables: tuple[Atom, ...], assignment: Assignment, **options: Any) -> Nest:
        nest, target = Nest(variables, [assignment], **options), assignment.target
        extents = [v.limit for v in variables]
        if assignment.kind is Kind.STORE:
            nest.is_inline = target.in_registers and not self._is_better_as_loop(nest)
        elif assignment.kind is Kind.UPDATE:
            nest.is_inline = not nest.sequential and self.fits_registers(extents, target.dtype)
        elif assignment.kind is Kind.REDUCE and target.in_registers and not nest.blocking:
            vectors = -(-nest.points * nest.itemsize // self.vector_bytes)
            # With many results along rows, lanes would be gathered from memory one by one.
            is_gathered = target.size > 4 and variables[-1] in assignment.reduced
            is_gathered &= any(not load.tensor.in_registers for load in nest.loads)
            cost = nest.cost * (4 if is_gathered else 1)
            is_short = vectors <= _REGISTER_VECTORS or vectors * cost <= _INLINE_COST
            nest.is_inline = is_short and sizes.is_static(*extents)
        return nest

    def copy(self, source: Tensor, target: Tensor) -> Nest:
        """From one layout to another."""
        index = domain_index(source.shape)
        store = Assignment(Kind.STORE, target, index, self.elements.read(source, index))
        return Nest(variables_of(index), [store])

    def _is_better_as_loop(self, nest: Nest) -> bool:
        """Many copies of a long function spill registers, and are slow to compile."""
        return nest.points * nest.itemsize > 4 * self.vector_bytes and nest.has_long_chain

    def lower(self, jaxpr: Jaxpr) -> Block:
        lowering = Lowering(self, jaxpr)
        block = lowering.run()
        self.packed.update(lowering.packed.values())
        return block


class Lowering:
    def __init__(self, context: Context, jaxpr: Jaxpr) -> None:
        self.context, self.elements, self.jaxpr = context, context.elements, jaxpr
        self.steps: list[Step] = []
        self.packed: dict[Any, Tensor] = {}  # Operands of products, copied into another order.
        self._location: Location = None
        self._arrays: dict[Var, Array] = {}
        self._readers: Counter[Operand] = Counter(jaxpr.outvars)
        self._last_readers: dict[Operand, Equation | None] = {
            x: eqn for eqn in jaxpr.eqns for x in eqn.invars
        }
        self._last_readers.update(dict.fromkeys(jaxpr.outvars))
        self._reduced: set[Operand] = set()
        self._updated: set[Operand] = set()
        for eqn in jaxpr.eqns:
            # An elementwise operation reads a repeated operand at one place, and a join at several.
            self._readers.update(eqn.invars if eqn.primitive.element else set(eqn.invars))
            if eqn.primitive.reduction:
                self._reduced.add(eqn.invars[0])
            elif eqn.primitive.name == "scatter":
                self._updated.add(eqn.invars[0])
            elif eqn.primitive.name in ("scan", "while", "cond", "sized_call"):
                self._updated.update(eqn.invars)

    def run(self) -> Block:
        parameters = self.define([*self.jaxpr.invars, *self.jaxpr.constvars])
        for eqn in self.jaxpr.eqns:
            self._location, start = eqn.location, len(self.steps)
            self._lower(eqn)
            for step in self.steps[start:]:
                step.location = eqn.location
        return Block(parameters, self.steps, [self.stored(self[x]) for x in self.jaxpr.outvars])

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

    def _lower(self, eqn: Equation) -> None:
        primitive = eqn.primitive
        if not eqn.effects and all(_is_empty(v.aval) for v in eqn.outvars):
            self.define(eqn.outvars)
        elif primitive.name in _OWN_LOWERINGS and primitive.is_builtin:
            _OWN_LOWERINGS[primitive.name](self, eqn)
        elif primitive is invoke_p:
            control.lower_invoke(self, eqn)
        elif primitive.name == "optimization_barrier":
            self._barrier(eqn)
        elif primitive.name == "known_array":
            self._known_array(eqn)
        elif primitive.name == "concatenate" and updates.has_many_pieces(self, eqn):
            updates.lower_piece_by_piece(self, eqn)
        elif primitive.elementwise or primitive.element:
            self._defer(eqn)
        elif primitive.reduction:
            self._reduction(eqn)
        elif primitive.cumulation:
            self._cumulation(eqn)
        elif primitive.routine:
            self._call(eqn)
        else:
            raise NotImplementedError(
                f"The primitive '{primitive.name}' cannot be compiled: it has no lowering. "
                "Register one with mlir.register_lowering(primitive, mlir.lower_fun(function))."
            )

    def _known_array(self, eqn: Equation) -> None:
        value = eqn.params["value"].array
        tensor = Tensor(value.shape, value.dtype, True, value=value)
        view = Deferred(value.shape, value.dtype, partial(self.elements.read, tensor))
        self[eqn.outvars[0]] = (
            tensor if self.context.fits_registers(value.shape, value.dtype) else view
        )

    def _barrier(self, eqn: Equation) -> None:
        """Keeps a recomputation where it is, so that what it makes is not held from earlier on."""
        for operand, var in zip(eqn.invars, eqn.outvars, strict=True):
            array = self[operand]
            self[var] = self.stored(array) if isinstance(array, Deferred) and array.cost else array
        self.steps.append(Fence())

    def _defer(self, eqn: Equation) -> None:
        primitive, (var,) = eqn.primitive, eqn.outvars
        shape, dtype, count = var.aval.shape, var.aval.storage_dtype, estimate(var.aval.size)
        operands = [self[x] for x in eqn.invars]
        if primitive.name not in ("concatenate", "pad"):
            operands = [self.for_reuse(x, count) for x in operands]
        if primitive.elementwise:
            element = partial(self._elementwise, eqn, operands)
            cost = operation_cost(primitive.name)
        else:
            element = partial(self._element, eqn, operands)
            cost = max(len(operands) - 1, 0)  # A view of one array is free.
        result = Deferred(shape, dtype, element, cost)
        for source, operand in zip(eqn.invars, operands, strict=True):
            result.reads_updated |= self.is_updated(source)
            if isinstance(operand, Deferred) and operand.stored is None:
                result.cost += operand.cost
                result.depth = max(result.depth, operand.depth + 1)
        is_counting = primitive.name in COUNTING and dtype.kind in "biu"
        result.is_counted = (
            is_counting
            and result.cost <= 2 * _RECOMPUTE_COST
            and all(
                math.prod(x.shape) == 1
                or (isinstance(x, Deferred) and x.is_counted and not x.stored)
                for x in operands
            )
        )
        # A small slice taken before an update is stored now. Read later, it would force a copy.
        is_part = bool(operands) and 2 * count <= estimate(math.prod(operands[0].shape))
        self.bind(var, result, store=result.reads_updated and is_part)

    def is_kept(self, var: Var) -> bool:
        """Whether it is a result of the block, or has several readers."""
        return self._readers[var] > 1 or self._last_readers.get(var) is None

    def is_last_reader(self, eqn: Equation, operand: Operand) -> bool:
        return self._last_readers[operand] is eqn

    def is_updated(self, operand: Operand) -> bool:
        """Whether reading the operand reads memory that something wants to overwrite."""
        array = self[operand]
        if isinstance(array, Deferred) and array.stored is None and array.reads_updated:
            return True
        return operand in self._updated and not _in_registers(array)

    def bind(self, var: Var, array: Deferred, store: bool = False) -> None:
        readers = self._readers[var]
        if self.context.fits_registers(array.shape, array.dtype):
            store |= array.cost > 0 and not (readers == 1 and var in self._reduced)
        else:
            store |= readers > 1 and array.cost > _RECOMPUTE_COST and not array.is_counted
        self[var] = self.stored(array) if store or array.depth >= _MAX_DEPTH else array

    def _elementwise(self, eqn: Equation, operands: list[Array], index: Index) -> Node:
        values = [self.elements.read(x, index if x.shape else ()) for x in operands]
        node = self.elements.apply(eqn.primitive.name, eqn.outvars[0].aval.storage_dtype, *values)
        if self.context.origins is not None:
            self.context.origins.setdefault(node, eqn.location)
        return node

    def _element(self, eqn: Equation, operands: list[Array], index: Index) -> Node:
        return eqn.primitive.element(self.elements, index, *operands, **eqn.params)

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

    def _reduction(self, eqn: Equation) -> None:
        (operand,), (var,), combine = eqn.invars, eqn.outvars, eqn.primitive.reduction
        if _is_empty(operand.aval):
            self.fill(var, identity(combine, var.aval.dtype))
            return
        domain = domain_index(operand.aval.shape)
        index = tuple(i for axis, i in enumerate(domain) if axis not in eqn.params["axes"])
        self.reduce(var, combine, domain, index, self.elements.read(self[operand], domain))
        if eqn.primitive.name == "any_live":
            self.steps[-1].assignments[0].tests_members = True  # type: ignore[attr-defined]

    def _cumulation(self, eqn: Equation) -> None:
        operand, axis = self[eqn.invars[0]], eqn.params["axis"]
        (target,) = self.define(eqn.outvars)
        domain = index = domain_index(target.shape)
        if eqn.params["reverse"]:
            index = (*domain[:axis], target.shape[axis] - 1 - domain[axis], *domain[axis + 1 :])
        along, value = frozenset(sizes.atoms(domain[axis])), self.elements.read(operand, index)
        kind = Kind.CUMULATE if along else Kind.STORE
        self.add_nest(
            domain, Assignment(kind, target, index, value, eqn.primitive.cumulation, along)
        )

    def _call(self, eqn: Equation) -> None:
        call = eqn.primitive.routine(*[x.aval for x in eqn.invars], **eqn.params)
        reads, writes = [self.stored(self[x]) for x in eqn.invars], self.define(eqn.outvars)
        if isinstance(call, HostCall):
            name, parameters = "callback", [len(self.context.host_calls)]
            self.context.host_calls.append((call, eqn))
        else:
            name, parameters = call
        offsets, is_ordered = [0] * len(reads), not eqn.primitive.speculable or name == "callback"
        cost, shares = routine_cost(name, parameters, sum(estimate(x.size) for x in reads))
        step = Call(name, parameters, reads, offsets, writes, cost, is_ordered, parallelism=shares)
        self.steps.append(step)


def _is_empty(aval: ShapedArray) -> bool:
    return aval.size == 0 or aval.storage_dtype.itemsize == 0


def _in_registers(array: Array) -> bool:
    return isinstance(array, Tensor) and array.in_registers
