"""Runs the primitives' `element` rules into nodes. Reading a deferred array is what fuses it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.ir import sizes
from spile._impl.loops.nodes import (
    Apply,
    Choose,
    Clamped,
    Constant,
    FromIndex,
    Index,
    Load,
    Node,
    Size,
    Tensor,
)


@dataclass(eq=False, repr=False)
class Deferred:
    """An array that is not stored: each reader computes the elements that it needs."""

    shape: tuple[Size, ...]
    dtype: DType
    element: Callable[[Index], Node]
    cost: int = 0  # Instructions per element, those of deferred operands included.
    depth: int = 0
    reads_updated: bool = False  # It reads an array that something wants to overwrite.
    is_counted: bool = False  # It is made of counters and scalars, by cheap integer operations.
    stored: Tensor | None = None
    known: dict[Index, Node] = field(default_factory=dict)


Array = Tensor | Deferred


class Elements:
    """The `ElementBuilder` of the loop IR."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self._indices: dict[Clamped, Size] = {}

    def _node(self, *key: Any) -> Node:
        node = self._nodes.get(key)
        if node is None:
            node = self._nodes[key] = key[0](*key[1:])
        return node

    def read(self, operand: Array, index: Sequence[Size]) -> Node:
        if isinstance(operand, Tensor) and operand.origin:  # A tile of one row is not broadcast.
            return self._node(Load, operand.dtype, operand, tuple(index))
        index = tuple([0 if n == 1 else i for i, n in zip(index, operand.shape, strict=True)])
        if isinstance(operand, Deferred):
            if operand.stored is None:
                if index not in operand.known:
                    operand.known[index] = operand.element(index)
                return operand.known[index]
            operand = operand.stored
        if operand.value is not None and sizes.is_static(*index):
            clipped = [
                int(min(max(i, 0), n - 1)) for i, n in zip(index, operand.shape, strict=True)
            ]
            return self.constant(operand.value[tuple(clipped)], operand.dtype)
        return self._node(Load, operand.dtype, operand, index)

    def constant(self, value: Any, dtype: DType) -> Node:
        array = np.array(value, dtypes.storage_dtype(dtype))
        key = (Constant, array.dtype, array.tobytes())
        if key not in self._nodes:
            self._nodes[key] = Constant(array.dtype, array)
        return self._nodes[key]

    def apply(self, name: str, dtype: DType, *operands: Node) -> Node:
        dtype, first = dtypes.storage_dtype(dtype), operands[0]
        if name in ("convert_element_type", "bitcast_convert_type") and first.dtype == dtype:
            return first
        if name == "select_n" and type(first) is Constant:
            return operands[1 + min(max(int(first.value), 0), len(operands) - 2)]
        if name == "and" and dtype == dtypes.bool_ and type(first) is Constant:
            return operands[1] if first.value else first
        if FromIndex in map(type, operands):
            known = self._on_indices(name, dtype, [exact_index(x) for x in operands])
            if known is not None:
                return known
        return self._node(Apply, dtype, name, operands)

    def _on_indices(self, name: str, dtype: DType, indices: list[Size | None]) -> Node | None:
        """Arithmetic on counters stays an index, so that what it gathers is seen to be a slice."""
        if any(index is None for index in indices):
            return None
        x, y = indices[0], indices[-1]
        assert x is not None and y is not None
        if name in _TESTS:
            holds = sizes.is_nonnegative(_TESTS[name](x, y))
            return None if holds is None else self.constant(holds, dtype)
        if name in _ARITHMETIC and dtype in dtypes.INTEGERS:
            result = _ARITHMETIC[name](x, y)
            return self.from_index(result, dtype) if _fits(result, dtype) else None
        return None

    def from_index(self, index: Size, dtype: DType) -> Node:
        if sizes.is_static(index):
            return self.constant(np.array(index).astype(dtype), dtype)
        return self._node(FromIndex, dtype, index)

    def to_index(self, element: Node, high: Size) -> Size:
        known = exact_index(element)
        if known is not None:
            return sizes.minimum(sizes.maximum(known, 0), high)
        if high == 0:
            return 0
        clamped = Clamped(element, high)
        if clamped not in self._indices:
            name, bound = f"at{len(self._indices)}", sizes.bounds(high)[1]
            self._indices[clamped] = sizes.variable(name, 0, bound, high + 1, clamped)
        return self._indices[clamped]

    def in_range(self, element: Node, high: Size) -> Node:
        known = exact_index(element)
        if known is not None:
            yes, no = (self.constant(answer, dtypes.bool_) for answer in (True, False))
            return self.choose([known, high - known], lambda: yes, lambda: no)
        # Seen as unsigned, a negative number is above any limit that fits the signed type.
        narrow = element.dtype.itemsize <= 4 and sizes.bounds(high)[1] < 2**31
        unsigned = dtypes.uint32 if narrow else dtypes.uint64
        position = self.apply("convert_element_type", unsigned, element)
        return self.apply("le", dtypes.bool_, position, self.from_index(high, unsigned))

    def choose(
        self, tests: Sequence[Size], then: Callable[[], Node], otherwise: Callable[[], Node]
    ) -> Node:
        answers = [sizes.is_nonnegative(test) for test in tests]
        if False in answers:
            return otherwise()
        undecided = tuple(t for t, answer in zip(tests, answers, strict=True) if answer is None)
        chosen = then()
        other = otherwise() if undecided else chosen
        return (
            chosen
            if other is chosen
            else self._node(Choose, chosen.dtype, undecided, chosen, other)
        )


_TESTS: dict[str, Callable[[Size, Size], Size]] = {
    "lt": lambda x, y: y - x - 1,
    "le": lambda x, y: y - x,
    "gt": lambda x, y: x - y - 1,
    "ge": lambda x, y: x - y,
}
_ARITHMETIC: dict[str, Callable[[Size, Size], Size]] = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "convert_element_type": lambda x, _: x,
}


def _fits(index: Size, dtype: DType) -> bool:
    atom = sizes.as_atom(index)
    if atom is not None and atom.operation is None and dtype == dtypes.int64:
        return True  # A variable is kept in 64 bits, even if it has no bound.
    low, high = sizes.bounds(index)
    limits = np.iinfo(dtype)
    return max(limits.min, -(2**62)) <= low and high <= min(limits.max, 2**62)


def exact_index(node: Node) -> Size | None:
    """The index that an integer node equals, if it cannot have wrapped around."""
    if node.dtype not in dtypes.INTEGERS:
        return None
    if type(node) is Constant:
        return int(node.value) if _fits(int(node.value), node.dtype) else None
    return node.index if type(node) is FromIndex and _fits(node.index, node.dtype) else None
