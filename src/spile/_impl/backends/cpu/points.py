"""Evaluates nodes and indices at one point of a domain, or at one vector of points."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from spile._impl.backends.cpu import access, operations, threefry
from spile._impl.backends.cpu.access import Lanes, Memory, Offset
from spile._impl.backends.cpu.bounds import Span, is_inside
from spile._impl.backends.cpu.frame import Frame
from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.ssa import SsaValue, constant, int64
from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom, Poly, Size
from spile._impl.loops.nodes import (
    Apply,
    Choose,
    Clamped,
    Constant,
    FromIndex,
    Index,
    Load,
    Node,
    Tensor,
    cell_along,
    estimate,
    walk,
)
from spile._impl.loops.scheduling.arms import Arms, is_select
from spile._impl.loops.steps import Assignment, Loop

Number = Any  # An int, an array with one int per lane, or an int64 Value.
Reach = tuple[Tensor, Index, Size, Size]  # The first and last element, counted from the index.

_SCALAR = Lanes(1)
_SHIFTING = frozenset(
    "add sub rem min max lt le gt ge eq ne and select_n convert_element_type".split()
)
_ON_NUMBERS: dict[str | None, Callable[[Any, Any], Any]] = {
    "floordiv": lambda a, b: a // b,
    "mod": lambda a, b: a % b,
    "max": np.maximum,
    "min": np.minimum,
}


class Indexing:
    """A nest's indices in terms of the counters of the loops that run it."""

    def __init__(self, substitution: dict[Atom, Size], adjacent: Loop | None = None) -> None:
        self._substitution, self.adjacent = substitution, adjacent
        self._sizes: dict[Size, Size] = {}
        self._offsets: dict[Any, Size] = {}

    def size(self, size: Size) -> Size:
        if not self._substitution or type(size) is not Poly:
            return size
        if size not in self._sizes:
            self._sizes[size] = sizes.recombine(sizes.substitute(size, self._substitution))
        return self._sizes[size]

    def offset(self, tensor: Tensor, index: tuple[Size, ...]) -> Size:
        if (tensor, index) not in self._offsets:
            self._offsets[tensor, index] = self.size(tensor.offset(index))
        return self._offsets[tensor, index]


class Point:
    def __init__(
        self,
        frame: Frame,
        bindings: dict[Any, Number],
        lanes: Lanes = _SCALAR,
        indexing: Indexing | None = None,
    ) -> None:
        self.frame, self.b, self.lanes = frame, frame.b, lanes
        self.indexing = indexing or Indexing({})
        self.forwarded: dict[Tensor, SsaValue] = {}  # What earlier assignments made at this point.
        # Tests of `Choose` on which all lanes agree here.
        self.answers: Mapping[Size, bool | SsaValue] = {}
        self.arms: Arms | None = None
        self._numbers = bindings | frame.dimensions
        self._values: dict[Node, SsaValue] = {}
        self._offsets: dict[tuple[Poly, object], Offset] = {}

    # Indices

    def offset(self, size: Size) -> Offset:
        if type(size) is not Poly:
            return Offset((), size, None)
        # Most loads of a nest have the same few offsets. A value serves only within its scope.
        key = size, self.b.scope
        if (known := self._offsets.get(key)) is None:
            known = self._offsets[key] = self._evaluate_offset(size)
        return known

    def _evaluate_offset(self, size: Poly) -> Offset:
        fixed: Any = 0
        uniform, varying = [], None
        for monomial, factor in size.terms.items():
            product = None
            for atom in monomial:
                number = self._atom(atom)
                if type(number) is not SsaValue:
                    factor = number * factor
                else:
                    product = number if product is None else self.b.binary("mul", product, number)
            if product is None:
                fixed = fixed + factor
                continue
            if isinstance(factor, np.ndarray) or factor != 1:
                product = self.b.binary("mul", product, constant(factor, dtypes.int64))
            if product.lanes == 1:
                uniform.append(product)
            else:
                varying = product if varying is None else self.b.binary("add", varying, product)
        # Outer terms come first, so that their sum leaves the inner loops.
        return Offset(tuple(sorted(uniform, key=lambda term: term.depth)), fixed, varying)

    def _sum(self, at: Offset, dtype: DType = dtypes.int64) -> SsaValue:
        terms = [*at.uniform, *([at.varying] if at.varying else [])]
        terms = [self.b.resize(term, dtype) for term in terms]
        if not terms or type(at.fixed) is not int or at.fixed:
            terms.insert(len(at.uniform), self.b.resize(constant(at.fixed, dtypes.int64), dtype))
        return reduce(lambda x, y: self.b.binary("add", x, y), terms)

    def number(self, size: Size) -> Number:
        at = self.offset(size)
        return self._sum(at) if at.uniform or at.varying else at.fixed

    def integer(self, size: Size) -> SsaValue:
        return self._sum(self.offset(size))

    def address(self, tensor: Tensor, index: tuple[Size, ...], skipped: Size = 0) -> SsaValue:
        memory, offset = self.frame.memory(tensor), self.indexing.offset(tensor, index) + skipped
        return access.advance(self.b, memory.address, memory.stored_dtype, self.integer(offset))

    def if_inside(self, reaches: Sequence[Reach], emit: Callable[[], None]) -> None:
        """Emit a call that touches these elements. If addresses are checked, do that first."""
        b, verdicts = self.b, []
        for tensor, index, low, high in reaches:
            if span := self.frame.memory(tensor).span:
                nbytes = self.integer((high - low + 1) * tensor.dtype.itemsize)
                verdicts.append(is_inside(b, span, self.address(tensor, index, low), nbytes))

        def run() -> list[SsaValue]:
            emit()
            return []

        if verdicts:
            b.branch(reduce(partial(b.binary, "and"), verdicts), [list, run])
        else:
            run()

    def _atom(self, atom: Atom) -> Number:
        if atom not in self._numbers:
            number = self._clamp(atom.payload) if atom.payload else self._derived(atom)
            if isinstance(number, np.generic) or (
                isinstance(number, np.ndarray) and not np.ptp(number)
            ):
                number = int(number.flat[0])
            self._numbers[atom] = number
        return self._numbers[atom]

    def _clamp(self, clamped: Clamped) -> Number:
        b, x = self.b, self.value(clamped.node)
        high = self.number(clamped.high)
        is_narrow = type(high) is int and high <= np.iinfo(x.dtype).max
        if x.constant is not None and is_narrow:
            return np.clip(x.constant, 0, high).astype(np.int64)
        if x.dtype.kind == "i":
            x = b.intrinsic("smax", x, 0)
        x = b.bitcast(x, np.dtype(f"u{x.dtype.itemsize}"))
        if is_narrow:
            return b.resize(b.intrinsic("umin", x, high), dtypes.int64)
        return b.intrinsic("umin", b.resize(x, dtypes.int64), high)

    def _derived(self, atom: Atom) -> Number:
        b, (x, y) = self.b, map(self.number, atom.operands)
        if type(x) is not SsaValue and type(y) is not SsaValue:
            return _ON_NUMBERS[atom.operation](x, y)
        x, y = (z if type(z) is SsaValue else constant(z, dtypes.int64) for z in (x, y))
        if atom.operation in ("max", "min"):
            return b.intrinsic("s" + atom.operation, x, y)
        if y.constant is None:
            y = b.intrinsic("smax", y, 1)  # An empty axis must not trap.
        low, high = sizes.bounds(atom.operands[0])
        if low < 0:
            below = b.select(b.compare("lt", x, 0), b.binary("sub", y, 1), 0)
            quotient = b.binary("sdiv", b.binary("sub", x, below), y)
        elif high < 2**32 and sizes.bounds(atom.operands[1])[1] < 2**32:
            narrow = b.binary("udiv", b.resize(x, dtypes.uint32), b.resize(y, dtypes.uint32))
            quotient = b.resize(narrow, dtypes.int64)
        else:
            quotient = b.binary("udiv", x, y)
        return (
            b.binary("sub", x, b.binary("mul", quotient, y))
            if atom.operation == "mod"
            else quotient
        )

    def _narrowest(self, size: Size) -> DType:
        low, high = sizes.bounds(size)
        return dtypes.int32 if -(2**31) <= low and high < 2**31 else dtypes.int64

    # Nodes

    def value(self, node: Node) -> SsaValue:
        value = self._values.get(node)
        if value is None:
            value = self._values[node] = self._evaluate(node)
        return value

    def assume(self, node: Node, value: SsaValue) -> None:
        self._values[node] = value

    def _evaluate(self, node: Node) -> SsaValue:
        if self.arms and is_select(node):
            for case, arm in enumerate(node.children[1:]):
                if arm not in self._values and self.arms.may_skip(node, arm):
                    self._compute_if_taken(self.arms, node, case)
        if self.arms and type(node) is Load and node.tensor in self.arms.skipped:
            return self.value(*self.arms.operands(node))
        if type(node) is Apply:
            return operations.apply(
                self.b, node.operation, node.dtype, *map(self.value, node.operands)
            )
        if type(node) is Load:
            return self.forwarded.get(node.tensor) or self._load(node)
        if type(node) is Constant:
            return constant(node.value, node.dtype)
        if type(node) is FromIndex:
            return self._from_index(self.indexing.size(node.index), node.dtype)
        assert type(node) is Choose
        return self._choose(node)

    def _compute_if_taken(self, arms: Arms, select: Node, case: int) -> None:
        """An arm of a select, behind a jump. What is jumped over is zero, and no lane keeps it."""
        b, (mask, *cases) = self.b, select.children
        flags = [constant(k == case, dtypes.bool_) for k in range(len(cases))]
        takes = operations.apply(b, "select_n", dtypes.bool_, self.value(mask), *flags)
        before, behind, needed = arms.plan(cases[case], self._values)
        for node in before:
            self.value(node)
        results: list[SsaValue] = []

        def compute() -> list[SsaValue]:
            inner = self._within(self.lanes.active, None)
            for node in behind:
                inner.value(node)
            results.extend(map(inner.value, needed))
            return results

        is_idle = b.binary("xor", b.any(takes), True)
        nothing = lambda: [constant(0, x.dtype, x.lanes) for x in results]
        self._values.update(zip(needed, b.branch(is_idle, [compute, nothing]), strict=True))

    def _from_index(self, size: Size, dtype: DType) -> SsaValue:
        at, narrowest = self.offset(size), self._narrowest(size)
        if dtype == dtypes.uint64 and narrowest == dtypes.int32 and sizes.bounds(size)[0] >= 0:
            return threefry.widen(self.b, self._sum(at, dtypes.uint32))
        if dtype in dtypes.INTEGERS:
            return self._sum(at, dtype)
        return operations.apply(self.b, "convert_element_type", dtype, self._sum(at, narrowest))

    def _load(self, node: Load) -> SsaValue:
        tensor, lanes = node.tensor, self.lanes
        size = self.indexing.offset(tensor, node.index)
        at = self.offset(size)
        if lanes.mask is not None:
            last = tensor.size - 1
            if sizes.is_nonnegative(size) and sizes.is_nonnegative(last - size):
                lanes = lanes._replace(mask=None)
            elif lanes.mask and lanes.mask.lanes == 1 and (safe := self._moved_within(at, last)):
                at, lanes = safe, lanes._replace(mask=None)
            elif at.varying is None and not isinstance(at.fixed, np.ndarray):
                # A scalar has no mask, so one that may not be needed is read from somewhere safe.
                at, lanes = self._scalar_within(at, last), Lanes(1)
                if type(last) is Poly and not sizes.is_nonnegative(last):
                    at, lanes = at._replace(fixed=np.arange(2) * 0), self._if_nonempty(last)
                    return self.b.extract(self.frame.read(tensor, at, lanes), 0)
        elif at.varying and lanes.active is None and self._counts_along_lanes(node):
            return access.load_if_adjacent(self.b, self.frame.memory(tensor), at, lanes)
        elif at.varying is None and lanes.active is None and (column := self._column(node, at)):
            return column
        return self.frame.read(tensor, at, lanes)

    def _column(self, load: Load, at: Offset) -> SsaValue | None:
        """The load, if each lane has a row of its own along which the unrolled steps go."""
        loop, tensor = self.indexing.adjacent, load.tensor
        if not (loop and loop.counter) or load.children or tensor.in_registers:
            return None
        side, step = int(loop.extent), self._numbers[loop.counter]
        if np.size(at.fixed) < side or abs(np.diff(at.fixed)).min() < side:
            return None
        offset = self.indexing.offset(tensor, load.index)
        cell = cell_along(tensor, load.index, offset, loop.counter)
        if cell is None or cell.size > side:
            return None
        within = self.offset(self.indexing.size(cell.component))
        if within.uniform or within.varying or type(within.fixed) is not int:
            return None
        assert type(step) is int
        column = (step * cell.size + within.fixed) % side
        rows = at._replace(fixed=at.fixed - column)
        return access.load_column(self.b, self.frame.memory(tensor), rows, side, column)

    def _counts_along_lanes(self, load: Load) -> bool:
        """Whether the index is made of counters and scalars, as it is for a shift by some data."""
        if load.tensor.in_registers or estimate(load.tensor.size) < 16 * self.lanes.width:
            return False
        sources = [node for node in walk(load.children) if type(node) is Load]
        is_counted = all(x in self._values and self._values[x].lanes == 1 for x in sources)
        return is_counted and not any(
            type(x) is Apply and x.operation not in _SHIFTING for x in walk(load.children)
        )

    def _moved_within(self, at: Offset, last: Size) -> Offset | None:
        """For lanes that are all needed or all not: the same offsets, if those are in range."""
        if at.varying or not at.uniform or not sizes.is_static(last):
            return None
        positions = self.lanes.positions(at.fixed)
        low, span = min(positions), max(positions) - min(positions)
        if span > last:
            return None
        start = self.b.intrinsic("umin", self._sum(at._replace(fixed=low)), last - span)
        return Offset((start,), at.fixed - low, None)

    def _scalar_within(self, at: Offset, last: Size) -> Offset:
        if not at.uniform and sizes.is_static(last):
            return Offset((), min(max(at.fixed, 0), last), None)
        return Offset((self.b.intrinsic("umin", self._sum(at), self.integer(last)),), 0, None)

    def _if_nonempty(self, last: Size) -> Lanes:
        return Lanes(2, np.array([True, False]), self.b.compare("ge", self.integer(last), 0))

    def _choose(self, node: Choose) -> SsaValue:
        b, lanes = self.b, self.lanes
        holds, condition = np.ones(lanes.width, bool), None
        for written in node.tests:
            test = self.indexing.size(written)
            answer = self.answers.get(written, sizes.is_nonnegative(test))
            if isinstance(answer, SsaValue):
                condition = answer if condition is None else b.binary("and", condition, answer)
                continue
            at = self.offset(test) if answer is None else Offset((), answer - 1, None)
            if at.uniform or at.varying:
                passes = b.compare("ge", self._sum(at, self._narrowest(test)), 0)
                condition = passes if condition is None else b.binary("and", condition, passes)
            else:
                holds &= at.fixed >= 0
        active = np.ones(lanes.width, bool) if lanes.active is None else lanes.active
        if not (holds & active).any():
            return self.value(node.otherwise)
        everywhere = not (active & ~holds).any()
        if condition is None and everywhere:
            return self.value(node.then)
        if everywhere and condition and condition.lanes == 1:
            if either := self._load_either(condition, node.then, node.otherwise):
                return either
        chosen = Lanes(lanes.width, None if everywhere else holds, condition).condition(b)
        assert chosen is not None
        if _is_operand(node.otherwise, node.then):
            self.value(node.otherwise)  # Once for both arms, or a chain of updates would double.
        then = self._within(lanes.active if everywhere else holds & active, condition)
        if condition is None:
            otherwise = self._within(active & ~holds, None)
        else:
            otherwise = self._within(lanes.active, b.binary("xor", chosen, True))
        return b.select(chosen, then.value(node.then), otherwise.value(node.otherwise))

    def _load_either(self, condition: SsaValue, *nodes: Node) -> SsaValue | None:
        """A choice between two runs of memory is a choice between two addresses."""
        b, lanes, loads = self.b, self.lanes, [x for x in nodes if type(x) is Load]
        if len(loads) < 2 or lanes.mask or any(x.children or x.tensor.in_registers for x in loads):
            return None
        if any(x.tensor in self.forwarded for x in loads):
            return None
        x, y = (self.offset(self.indexing.offset(load.tensor, load.index)) for load in loads)
        if x.varying or y.varying or np.ptp(x.fixed - y.fixed):
            return None
        shift = int(np.ravel(x.fixed - y.fixed)[0])
        common = [term for term in x.uniform if term in y.uniform and term.depth > condition.depth]
        memories, addresses = [self.frame.memory(load.tensor) for load in loads], []
        for memory, at, extra in zip(memories, (x, y), (shift, 0), strict=True):
            own = list(at.uniform)
            for term in common:
                if term not in own:
                    return None
                own.remove(term)
            addresses.append(access.advance(b, memory.address, memory.stored_dtype, *own, extra))
        latest = max(memories, key=lambda memory: memory.state.depth)
        memory = latest._replace(address=b.select(condition, *addresses), size=None)
        if memory.span:
            parts = zip(*[x.span or () for x in memories], strict=True)
            memory = memory._replace(span=Span(*[b.select(condition, *pair) for pair in parts]))
        return access.load(b, memory, Offset(tuple(common), y.fixed, None), lanes)

    def _within(self, active: np.ndarray | None, mask: SsaValue | None) -> Point:
        """This point with fewer lanes. What it learns is not true of the others, so stays in it."""
        inner = copy.copy(self)
        if self.lanes.mask is not None:
            mask = self.b.binary("and", self.lanes.mask, mask) if mask else self.lanes.mask
        inner.lanes = Lanes(self.lanes.width, active, mask)
        inner._values, inner._numbers = dict(self._values), dict(self._numbers)
        inner._offsets = {}
        return inner

    # Assignments

    def combine(self, assignment: Assignment, x: SsaValue, y: SsaValue) -> SsaValue:
        assert assignment.combine
        return operations.apply(self.b, assignment.combine, assignment.target.dtype, x, y)

    def accumulate(self, assignment: Assignment, total: SsaValue) -> SsaValue:
        """`total` combined with the assignment's value, in the lanes that count."""
        node = assignment.value
        is_product = type(node) is Apply and node.operation == "mul" and node.dtype.kind == "f"
        if is_product and assignment.combine == "add" and node.dtype.itemsize >= 4:
            x, y = map(self.value, node.children)
            more = self.b.fma(x, y, total)
        else:
            more = self.combine(assignment, total, self.value(node))
        counts = self.lanes.condition(self.b)
        return more if counts is None else self.b.select(counts, more, total)

    def fold(
        self, assignment: Assignment, vector: SsaValue, width: int, down_to: int = 1
    ) -> SsaValue:
        """Combine the two halves of `width` lanes until `down_to` are left."""
        while width > down_to:
            width //= 2
            halves = (self.b.shuffle(vector, range(k, k + width)) for k in (0, width))
            vector = self.combine(assignment, *halves)
        return vector

    def _target(self, assignment: Assignment) -> tuple[Memory, Offset]:
        offset = self.indexing.offset(assignment.target, assignment.index)
        return self.frame.memory(assignment.target), self.offset(offset)

    def held(self, assignment: Assignment) -> SsaValue:
        """What the target holds just now."""
        memory, at = self._target(assignment)
        return access.load(self.b, memory._replace(state=self.b.token()), at, self.lanes)

    def store(self, assignment: Assignment, value: SsaValue) -> None:
        access.store(self.b, *self._target(assignment), self.lanes, value)

    def store_with(self, assignment: Assignment, points: Sequence[Point]) -> None:
        """Store what each of the points has made. They have the same lanes as this one."""
        stores = [(x._target(assignment)[1], x.forwarded[assignment.target]) for x in points]
        access.store_together(self.b, self.frame.memory(assignment.target), self.lanes, stores)

    def update(self, assignment: Assignment, value: SsaValue, may_branch: bool = False) -> None:
        condition = self.value(assignment.condition) if assignment.condition else None
        if may_branch and condition and self.lanes.width == 1 and condition.constant is None:
            update = partial(self._update_in_range, assignment, value)
            self.b.branch(self.b.binary("xor", condition, True), [update, list], rare=True)
        else:
            self._update_if(condition, assignment, value)

    def _update_in_range(self, assignment: Assignment, value: SsaValue) -> list[SsaValue]:
        """Behind a branch on the condition, the indices that it tests need no clamp."""
        inner = self._within(self.lanes.active, None)
        for position in assignment.index:
            for atom in sizes.variables(position):
                if atom.payload in assignment.checked:
                    x = self.value(atom.payload.node)
                    unsigned = self.b.bitcast(x, np.dtype(f"u{x.dtype.itemsize}"))
                    inner._numbers[atom] = self.b.resize(unsigned, dtypes.int64)
        inner._update_if(None, assignment, value)
        return []

    def _update_if(
        self, condition: SsaValue | None, assignment: Assignment, value: SsaValue
    ) -> None:
        if assignment.combine or condition:
            old = self.held(assignment)
            value = self.combine(assignment, old, value) if assignment.combine else value
            value = self.b.select(condition, value, old) if condition else value
        self.store(assignment, value)


def _is_operand(node: Node, of: Node, depth: int = 2) -> bool:
    """Whether computing `of` takes `node`, within a few operations and under no guard."""
    if type(of) is not Apply or not depth:
        return False
    return any(x is node or _is_operand(node, x, depth - 1) for x in of.operands)


def new_frame(b: Builder) -> Frame:
    return Frame(b, _evaluate_size)


def _evaluate_size(frame: Frame, size: Size) -> SsaValue:
    return int64(size) if sizes.is_static(size) else Point(frame, {}).integer(size)
