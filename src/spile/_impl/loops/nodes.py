"""Tensors, and the scalar expressions that say what one element of a tensor is."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from spile._impl.base.dtypes import DType
from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom, Poly

# An extent, or a position along one axis. Type checkers take `ir.sizes.Size` for anything.
Size = int | Poly
Index = tuple[Size, ...]

_TYPICAL_DIMENSION = 1024  # Long enough to be worth vectors and, in two dimensions, threads.

_NO_VARIABLES = frozenset[Atom]()


def estimate(size: Size) -> int:
    """A number to plan with. Plans are right for any size, and fast for sizes near this one."""
    if type(size) is not Poly:
        return int(size)
    atom = sizes.as_atom(size)
    if atom and atom.operation == "min" and math.isfinite(atom.high):
        if not any(v.payload or sizes.is_dimension(v) for v in atom.variables):
            return max(int(atom.high), 1)  # A tile that is cut off at an edge is usually whole.
    typical = {v: min(v.high, _TYPICAL_DIMENSION) if v.low else 0 for v in sizes.variables(size)}
    return max(int(sizes.substitute(size, typical)), 1)


@dataclass(eq=False, repr=False)
class Tensor:
    """An array that exists at run time, in registers or in memory.

    Memory is dense. `order` lists the axes from outermost to innermost. A tensor that lives only
    within one tile has the tile's `shape`, and `origin` is the index at which the tile starts.
    """

    shape: tuple[Size, ...]
    dtype: DType
    in_registers: bool
    order: tuple[int, ...] | None = None
    origin: Index | None = None
    value: np.ndarray | None = None  # Known to the compiler; only for those in registers.
    buffer: Any = None
    spill: Any = None  # For one in registers, the buffer in which a call leaves it.

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> Size:
        return self.size * self.dtype.itemsize

    def offset(self, index: Index) -> Size:
        offset: Size = 0
        for axis in self.order or range(len(index)):
            position = index[axis] - self.origin[axis] if self.origin else index[axis]
            offset = offset * self.shape[axis] + position
        return sizes.recombine(offset)


@dataclass(eq=False, repr=False)
class Node:
    """Equal nodes are one object, which `Elements` sees to."""

    dtype: DType
    children: tuple[Node, ...] = field(default=(), init=False)
    variables: frozenset[Atom] = field(default=frozenset(), init=False)

    def _depend(self, nodes: Iterable[Node], indices: Iterable[Size] = ()) -> None:
        used, self.children = _NO_VARIABLES, tuple(nodes)
        if indices:
            used = used.union(*map(sizes.variables, indices))
            self.children += tuple([v.payload.node for v in sorted(used) if v.payload])
        self.variables = used.union(*[child.variables for child in self.children])


class Clamped(NamedTuple):
    """The payload of an index variable that is computed from data: `node`, kept in 0 .. high."""

    node: Node
    high: Size


@dataclass(eq=False, repr=False)
class Constant(Node):
    """A number that the compiler knows."""

    value: np.ndarray


@dataclass(eq=False, repr=False)
class Load(Node):
    """An element of a tensor."""

    tensor: Tensor
    index: Index

    def __post_init__(self) -> None:
        self._depend((), self.index)


@dataclass(eq=False, repr=False)
class Apply(Node):
    """An elementwise primitive."""

    operation: str
    operands: tuple[Node, ...]

    def __post_init__(self) -> None:
        self._depend(self.operands)


@dataclass(eq=False, repr=False)
class FromIndex(Node):
    """An index as a number."""

    index: Size

    def __post_init__(self) -> None:
        self._depend((), [self.index])


@dataclass(eq=False, repr=False)
class Choose(Node):
    """`then` where every test is at least 0. Elsewhere, its loads may be out of range."""

    tests: Index
    then: Node
    otherwise: Node

    def __post_init__(self) -> None:
        self._depend((self.then, self.otherwise), self.tests)


def computed_indices(index: Index) -> list[Node]:
    return [v.payload.node for size in index for v in sorted(sizes.variables(size)) if v.payload]


def walk(roots: Iterable[Node]) -> Iterator[Node]:
    """Each node that the roots depend on, once."""
    stack, seen = list(roots), set()
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            stack.extend(node.children)
            yield node


def loop_variable(name: str, extent: Size) -> Size:
    """Runs over range(extent). Loops of one name and extent share it, and so share nodes."""
    if extent == 1:
        return 0
    # Atoms are compared as text. Without brackets, `i<n` plus 1 would read as `i<n + 1`.
    limit = extent if sizes.is_static(extent) else f"({extent})"
    return sizes.variable(f"{name}<{limit}", 0, sizes.bounds(extent)[1] - 1, limit=extent)


def domain_index(shape: Iterable[Size]) -> Index:
    """Variables that run over a shape. Axes of size 1 take none, so they do not hinder merging."""
    shape = tuple(shape)
    # Symbolic sizes are equal if their names are, though their bounds may differ.
    return (_static_domain if sizes.is_static(*shape) else _domain)(shape)


def _domain(shape: tuple[Size, ...]) -> Index:
    index: list[Size] = []
    count = 0
    for extent in shape:
        index.append(loop_variable(f"i{count}", extent))
        count += extent != 1
    return tuple(index)


_static_domain = functools.lru_cache(1024)(_domain)


def unflatten(position: Size, shape: Iterable[Size]) -> Index:
    index = []
    for extent in reversed(list(shape)[1:]):
        position, remainder = sizes.divide(position, extent)
        index.append(remainder)
    return (position, *reversed(index))[: len(list(shape))]


class Cell(NamedTuple):
    """A tensor's innermost axis, taken as one item such as a pixel, and an index within it."""

    size: int = 1
    component: Size = 0


def cell_along(tensor: Tensor, index: Index, offset: Size, variable: Atom) -> Cell | None:
    """What the variable steps over, if that is adjacent elements or adjacent whole cells.

    `offset` is that of `index`, and `variable` may have been substituted into it.
    """
    if steps_by_one(offset, variable):
        return Cell()
    axis = tensor.order[-1] if tensor.order else -1
    size = tensor.shape[axis] if index and not tensor.origin else None
    if type(size) is not int:
        return None
    rest = offset - sizes.from_terms({(variable,): size})
    return None if variable in sizes.variables(rest) else Cell(size, index[axis])


def steps_by_one(offset: Size, variable: Atom) -> bool:
    """Whether successive values of the variable give successive offsets."""
    rest = offset - sizes.from_terms({(variable,): 1})
    return variable not in sizes.variables(rest)
