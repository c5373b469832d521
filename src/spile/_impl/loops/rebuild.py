"""Builds a nest's expressions again, over other variables and tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.elements import Elements
from spile._impl.loops.nodes import (
    Apply,
    Choose,
    Clamped,
    FromIndex,
    Index,
    Load,
    Node,
    Size,
    Tensor,
)
from spile._impl.loops.steps import Assignment

Redirect = Callable[[Tensor, Index], tuple[Tensor, Index]]


class Rebuilder:
    def __init__(self, elements: Elements, values: dict[Atom, Size], redirect: Redirect) -> None:
        self._elements, self._values, self._redirect = elements, dict(values), redirect
        self._nodes: dict[Node, Node] = {}

    def assignment(self, old: Assignment) -> Assignment:
        target, index = self._access(old.target, old.index)
        value, condition = self._node(old.value), old.condition and self._node(old.condition)
        checked = tuple(Clamped(self._node(node), high) for node, high in old.checked)
        return replace(
            old, target=target, index=index, value=value, condition=condition, checked=checked
        )

    def _size(self, size: Size) -> Size:
        for atom in sorted(sizes.variables(size)):
            if atom.payload and atom not in self._values:
                position = self._node(atom.payload.node)
                self._values[atom] = self._elements.to_index(position, atom.payload.high)
        return sizes.substitute(size, self._values)

    def _access(self, tensor: Tensor, index: Index) -> tuple[Tensor, Index]:
        return self._redirect(tensor, tuple(map(self._size, index)))

    def _node(self, node: Node) -> Node:
        if node not in self._nodes:
            self._nodes[node] = self._build(node)
        return self._nodes[node]

    def _build(self, node: Node) -> Node:
        b, build = self._elements, self._node
        if type(node) is Apply:
            return b.apply(node.operation, node.dtype, *map(build, node.operands))
        if type(node) is Load:
            return b.read(*self._access(node.tensor, node.index))
        if type(node) is FromIndex:
            return b.from_index(self._size(node.index), node.dtype)
        if type(node) is Choose:
            tests = [self._size(test) for test in node.tests]
            return b.choose(tests, lambda: build(node.then), lambda: build(node.otherwise))
        return node
