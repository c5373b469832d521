"""Lowers dot_general to a reduction: one that fuses if it is thin, or else blocked in registers.

Products with long sums and large results go to BLAS, which blocks the sums for the cache too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spile._impl.base import dtypes
from spile._impl.ir import sizes
from spile._impl.ir.jaxpr import Equation
from spile._impl.ir.sizes import Size
from spile._impl.loops.elements import Array, Deferred
from spile._impl.loops.nodes import (
    Index,
    Load,
    Node,
    Tensor,
    domain_index,
    estimate,
    loop_variable,
    unflatten,
    walk,
)
from spile._impl.loops.steps import Blocking, Call, variables_of

if TYPE_CHECKING:
    from spile._impl.loops.lowering.lower import Lowering

_BLAS_TYPES = {dtypes.float32: 0, dtypes.float64: 1}
_THIN = 4  # With a side this short, a product is bound by memory, and fusing it pays.
_SMALL = 16**3
_TALL = 256  # Terms. With fewer, one block of results takes them all from cache.
_LONGEST_SUM_BYTES = 8192  # A panel of this depth stays in the second-level cache.
_WORTH_PACKING = 128  # Rows that read a panel.


class Side(NamedTuple):
    """An operand, and its axes by role."""

    array: Array
    batch: Sequence[int]
    free: Sequence[int]
    summed: Sequence[int]

    def extents(self, axes: Sequence[int]) -> list[Size]:
        return [self.array.shape[axis] for axis in axes]

    def at(self, *by_role: Size) -> Index:
        placed = dict(zip((*self.batch, *self.free, *self.summed), by_role, strict=True))
        return tuple(placed[axis] for axis in range(len(placed)))


class Matrices(NamedTuple):
    """Where a batch of matrices lies within a tensor."""

    tensor: Tensor
    offset: Size
    batch_steps: list[Size]
    free_step: Size
    summed_step: Size


def lower_dot(lowering: Lowering, eqn: Equation) -> None:
    sides = []
    for operand, summed, batch in zip(eqn.invars, *eqn.params["dimension_numbers"], strict=True):
        free = [axis for axis in range(operand.aval.ndim) if axis not in (*summed, *batch)]
        sides.append(Side(lowering[operand], batch, free, summed))
    left, right = sides
    (var,), k = eqn.outvars, math.prod(left.extents(left.summed))
    m, n = (math.prod(side.extents(side.free)) for side in sides)
    extents = [estimate(x) for x in (m, n, k)]
    if k == 0:
        lowering.fill(var, np.zeros((), var.aval.dtype))
        return
    dtype, (rows, columns, depth) = var.aval.dtype, extents
    splits_sum = depth >= max(4 * rows, 4 * columns, 512)
    is_small = lowering.context.fits_registers(var.aval.shape, dtype)
    if dtype in _BLAS_TYPES and sizes.is_static(k) and k <= _THIN and not is_small:
        _spell_out(lowering, eqn, left, right)
    elif dtype not in _BLAS_TYPES or min(extents) <= _THIN or math.prod(extents) <= _SMALL:
        _sum_products(lowering, eqn, left, right)
    elif depth * dtype.itemsize <= _LONGEST_SUM_BYTES or (splits_sum and rows * columns <= 2**16):
        _block_product(lowering, eqn, left, right, splits_sum)
    else:
        _call_gemm(lowering, eqn, left, right, m, n, k)


def _spell_out(lowering: Lowering, eqn: Equation, left: Side, right: Side) -> None:
    """A sum of a few terms is an elementwise expression, which its readers can fuse."""
    b, (var,), summed = lowering.elements, eqn.outvars, left.extents(left.summed)
    batch, split = len(left.batch), len(left.batch) + len(left.free)
    count, dtype = estimate(var.aval.size * math.prod(summed)), var.aval.dtype
    arrays = [lowering.for_reuse(side.array, count) for side in (left, right)]

    def element(index: Index) -> Node:
        total = b.constant(0, dtype)
        for term in np.ndindex(*summed):
            x = b.read(arrays[0], left.at(*index[:split], *term))
            y = b.read(arrays[1], right.at(*index[:batch], *index[split:], *term))
            total = b.apply("fma", dtype, x, y, total)
        return total

    deferred = [x for x in arrays if isinstance(x, Deferred) and x.stored is None]
    cost = math.prod(summed) * (2 + sum(x.cost for x in deferred))
    depth = math.prod(summed) + max([x.depth for x in deferred], default=0)
    is_stale = any(lowering.is_updated(x) for x in eqn.invars)
    lowering.bind(var, Deferred(var.aval.shape, dtype, element, cost, depth), store=is_stale)


def _sum_products(lowering: Lowering, eqn: Equation, left: Side, right: Side) -> None:
    b, (var,) = lowering.elements, eqn.outvars
    shape = (*var.aval.shape, *left.extents(left.summed))
    count, kept = estimate(math.prod(shape)), var.aval.ndim
    batch, split = len(left.batch), len(left.batch) + len(left.free)
    if _is_summed_down_columns(lowering, left, right):
        domain = domain_index((*shape[:batch], *shape[kept:], *shape[batch:kept]))
        end = batch + len(left.summed)
        index, summed = (*domain[:batch], *domain[end:]), domain[batch:end]
    else:
        domain = domain_index(shape)
        index, summed = domain[:kept], domain[kept:]
    x, y = (
        b.read(lowering.for_reuse(side.array, count), side.at(*index[:batch], *free, *summed))
        for side, free in ((left, index[batch:split]), (right, index[split:]))
    )
    lowering.reduce(var, "add", domain, index, b.apply("mul", var.aval.dtype, x, y))


def _is_summed_down_columns(lowering: Lowering, left: Side, right: Side) -> bool:
    """Whether the larger operand is tall, as in `r @ x`. Its rows are then walked in order."""
    side = max(left, right, key=lambda side: estimate(math.prod(side.array.shape)))
    terms, results = (estimate(math.prod(side.extents(x))) for x in (side.summed, side.free))
    if terms < _TALL or results == 1:
        return False
    index = domain_index(side.array.shape)
    loads = [x for x in walk([lowering.elements.read(side.array, index)]) if type(x) is Load]
    largest = max(loads, key=lambda load: estimate(load.tensor.size), default=None)
    free = variables_of(tuple(index[axis] for axis in side.free))
    return largest is not None and any(v in free for v in variables_of(largest.index)[-1:])


def _block_product(
    lowering: Lowering, eqn: Equation, left: Side, right: Side, splits_sum: bool
) -> None:
    b, (var,), context = lowering.elements, eqn.outvars, lowering.context
    domain = domain_index((*var.aval.shape, *left.extents(left.summed)))
    index, summed = domain[: var.aval.ndim], domain[var.aval.ndim :]
    first, split = len(left.batch), len(left.batch) + len(left.free)
    batch, rows, columns = index[:first], index[first:split], index[split:]
    sharing, across = variables_of(rows), variables_of(columns)[-1]
    lanes = context.vector_bytes // var.aval.dtype.itemsize
    down = max(reversed(sharing), key=lambda v: min(estimate(v.limit), _THIN))
    height, vectors = block_shape(
        estimate(down.limit), -(-estimate(across.limit) // lanes), context.vector_registers
    )
    count = estimate(math.prod(v.limit for v in variables_of(domain)))
    x = b.read(lowering.for_reuse(left.array, count), left.at(*batch, *rows, *summed))
    readers = estimate(math.prod(v.limit for v in sharing))
    y = _read_panel(lowering, right, batch, columns, summed, vectors * lanes, readers)
    blocking = Blocking(down, height, across, vectors, lanes, frozenset(sharing), splits_sum)
    lowering.reduce(var, "add", domain, index, b.apply("mul", x.dtype, x, y), blocking=blocking)


def block_shape(rows: int, vectors: int, registers: int) -> tuple[int, int]:
    """The rows and vectors of the block that takes the fewest cycles, waste included."""

    def cycles(shape: tuple[int, int]) -> float:
        height, width = shape
        # Sums in flight hide the latency. Vectors come from further away than the scalars do.
        per_step = max(height * width, height + 4 * width, 8) + 0.2 * (height + 2 * width)
        awkward = 1.02 if rows % height else 1
        return -(-rows // height) * -(-vectors // width) * per_step * awkward

    shapes = [(h, w) for h in (2, 3, 4, 5, 6, 8, 12) for w in (1, 2, 3, 4)]
    return min([(h, w) for h, w in shapes if h * w + w < registers], key=cycles)


def _read_panel(
    lowering: Lowering,
    side: Side,
    batch: Index,
    free: Index,
    summed: Index,
    panel: int,
    readers: int,
) -> Node:
    """The operand's element, from a copy in which vectors follow each other if that pays."""
    b, array = lowering.elements, side.array
    last = max(k for k, position in enumerate(free) if position != 0)
    across, extent = free[last], side.extents(side.free)[last]
    is_cut = sizes.is_static(extent) and extent > (3 * panel if extent % panel else panel)
    is_scattered = is_cut and extent * array.dtype.itemsize >= 1024 and readers >= _WORTH_PACKING
    is_computed = isinstance(array, Deferred) and array.stored is None and array.cost > 0
    if not is_scattered:
        if is_computed and side.free[last] == len(array.shape) - 1:
            array = lowering.stored(array)
        node = b.read(array, side.at(*batch, *free, *summed))
        if isinstance(node, Load) and not node.children:
            offset = node.tensor.offset(node.index)
            if sizes.as_atom(across) not in sizes.variables(offset - across):
                return node
    count = -(-extent // panel) if is_cut else 1
    outer = [*side.extents(side.batch), *side.extents(side.free)[:last]]
    shape = (*outer, count, *side.extents(side.summed), panel if is_cut else extent)

    def element(at: Index) -> Node:
        column = at[len(outer)] * panel + at[-1]
        by_role = (*at[: len(outer)], column, *free[last + 1 :], *at[len(outer) + 1 : -1])
        read = partial(b.read, array, side.at(*by_role))
        return b.choose([extent - 1 - column], read, lambda: b.constant(0, array.dtype))

    copy = Deferred(shape, array.dtype, element)
    key = (b.read(copy, domain_index(shape)), shape)
    if key not in lowering.packed:
        lowering.packed[key] = lowering.stored(copy)
    packed = lowering.packed[key]
    number, lane = sizes.divide(across, panel) if is_cut else (0, across)
    return b.read(packed, (*batch, *free[:last], number, *summed, lane))


def _call_gemm(
    lowering: Lowering, eqn: Equation, left: Side, right: Side, m: Size, n: Size, k: Size
) -> None:
    a, b = (_in_place(lowering, side) or _rearranged(lowering, side) for side in (left, right))
    (c,) = lowering.define(eqn.outvars)
    batch = left.extents(left.batch)
    parameters = [_BLAS_TYPES[c.dtype], m, n, k, a.free_step, a.summed_step]
    parameters += [b.summed_step, b.free_step, n, len(batch)]
    for axis, extent in enumerate(batch):
        c_step = math.prod(c.shape[axis + 1 :])
        parameters += [extent, a.batch_steps[axis], b.batch_steps[axis], c_step]
    cost = estimate(c.size * k) // 16
    reads, offsets = [a.tensor, b.tensor], [a.offset, b.offset]
    spans = [_span(a, (*batch, m, k)), _span(b, (*batch, n, k))]
    lowering.steps.append(Call("gemm", parameters, reads, offsets, [c], cost, spans=spans))


def _span(matrices: Matrices, extents: Sequence[Size]) -> tuple[Size, Size]:
    steps = (*matrices.batch_steps, matrices.free_step, matrices.summed_step)
    low, high = sizes.reach([step * (n - 1) for step, n in zip(steps, extents, strict=True)])
    return matrices.offset + low, matrices.offset + high


def _in_place(lowering: Lowering, side: Side) -> Matrices | None:
    """The operand as a strided view that BLAS can read, if it is one or becomes one when stored."""
    view = _as_view(lowering, side)
    if view is None and isinstance(side.array, Deferred) and side.array.cost:
        trial = lowering.context.tensor(side.array.shape, side.array.dtype)
        if _as_view(lowering, side._replace(array=trial)):
            return _as_view(lowering, side._replace(array=lowering.stored(side.array)))
    return view


def _as_view(lowering: Lowering, side: Side) -> Matrices | None:
    free, summed = side.extents(side.free), side.extents(side.summed)
    extents = [*side.extents(side.batch), math.prod(free), math.prod(summed)]
    *batch, row, column = counters = [loop_variable(f"g{k}", n) for k, n in enumerate(extents)]
    index = side.at(*batch, *unflatten(row, free), *unflatten(column, summed))
    node = lowering.elements.read(side.array, index)
    if not isinstance(node, Load) or node.children:
        return None
    offset = node.tensor.offset(node.index)
    at_zero = {atom: 0 for counter in counters for atom in sizes.atoms(counter)}
    start = sizes.substitute(offset, at_zero)
    steps = [
        sizes.substitute(offset, at_zero | dict.fromkeys(sizes.atoms(counter), 1)) - start
        for counter in counters
    ]
    if offset != start + sum(step * counter for step, counter in zip(steps, counters, strict=True)):
        return None
    *batch_steps, free_step, summed_step = steps
    by_rows = summed_step == 1 and sizes.is_nonnegative(free_step - extents[-1])
    by_columns = free_step == 1 and sizes.is_nonnegative(summed_step - extents[-2])
    if not (by_rows or by_columns):
        return None
    return Matrices(node.tensor, start, batch_steps, free_step, summed_step)


def _rearranged(lowering: Lowering, side: Side) -> Matrices:
    """A copy of the operand as a batch of matrices, keeping its innermost axis innermost."""
    is_summed_last = max(side.summed) > max(side.free)
    order = [
        *side.batch,
        *((*side.free, *side.summed) if is_summed_last else (*side.summed, *side.free)),
    ]

    def element(index: Index) -> Node:
        return lowering.elements.read(side.array, [index[order.index(a)] for a in sorted(order)])

    copy = lowering.stored(Deferred(tuple(side.extents(order)), side.array.dtype, element))
    batch_steps = [math.prod(copy.shape[axis + 1 :]) for axis in range(len(side.batch))]
    if is_summed_last:
        return Matrices(copy, 0, batch_steps, math.prod(side.extents(side.summed)), 1)
    return Matrices(copy, 0, batch_steps, 1, math.prod(side.extents(side.free)))
