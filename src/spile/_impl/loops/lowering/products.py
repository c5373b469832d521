"""Lowers dot_general to a reduction: one that fuses if it is thin, or else blocked in registers.

Products of large or narrow matrices go to the runtime instead: see `gemm.py`.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from spile._impl.base import dtypes
from spile._impl.ir import sizes
from spile._impl.ir.jaxpr import Equation
from spile._impl.loops.elements import Deferred
from spile._impl.loops.lowering import gemm
from spile._impl.loops.lowering.builder import Lowering
from spile._impl.loops.lowering.gemm import Side
from spile._impl.loops.nodes import (
    Index,
    Load,
    Node,
    domain_index,
    estimate,
)
from spile._impl.loops.steps import Blocking, variables_of

_FLOATS = (dtypes.float32, dtypes.float64)
_BLOCKED_TYPES = (*_FLOATS, dtypes.int32, dtypes.uint32)


def lower_dot(lowering: Lowering, eqn: Equation) -> None:
    """Choose among four lowerings, by shape and dtype.

    A sum of a few terms is elementwise. A large or narrow matrix goes to the runtime. A thin or
    small product is bound by memory, so it is a plain reduction that fuses its operands. The rest
    are blocked in registers.
    """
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
    dtype, (rows, columns, depth), machine = var.aval.dtype, extents, lowering.context.machine
    # With a short side a product is bound by memory, and a small one is over within the window.
    is_thin = min(extents) <= machine.short_axis
    is_brief = math.prod(extents) <= machine.window * machine.row_piece
    splits_sum = depth >= max(4 * rows, 4 * columns, 512) and rows * columns <= 2**16
    is_small = lowering.context.fits_registers(var.aval.shape, dtype)
    is_long_sum = splits_sum and min(rows, columns) > machine.short_axis
    if dtype in _FLOATS and sizes.is_static(k) and k <= machine.short_axis and not is_small:
        _spell_out(lowering, eqn, left, right)
    elif not (is_long_sum and dtype in _FLOATS) and gemm.lower_if_large(lowering, var, left, right):
        pass
    elif dtype not in _BLOCKED_TYPES or is_thin or is_brief:
        _sum_products(lowering, eqn, left, right)
    else:
        _block_product(lowering, eqn, left, right, splits_sum)


def _spell_out(lowering: Lowering, eqn: Equation, left: Side, right: Side) -> None:
    """A sum of a few terms is an elementwise expression, which its readers can fuse."""
    b, (var,), summed = lowering.elements, eqn.outvars, left.extents(left.summed)
    batch, split = len(left.batch), len(left.batch) + len(left.free)
    count, dtype = estimate(var.aval.size * math.prod(summed)), var.aval.dtype
    arrays = [lowering.for_reuse(side.array, count) for side in (left, right)]

    def element(index: Index) -> Node:
        total = b.constant(0, dtype)
        for term in np.ndindex(*map(int, summed)):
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
    domain = domain_index(shape)
    index, summed = domain[:kept], domain[kept:]
    x, y = (
        b.read(lowering.for_reuse(side.array, count), side.at(*index[:batch], *free, *summed))
        for side, free in ((left, index[batch:split]), (right, index[split:]))
    )
    lowering.reduce(var, "add", domain, index, b.apply("mul", var.aval.dtype, x, y))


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
    down = max(reversed(sharing), key=lambda v: min(estimate(v.limit), context.machine.short_axis))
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
    # The copy both fetches and writes each line, so twice the usual rows must then read it.
    is_reused = readers >= 2 * lowering.context.machine.product_rows
    is_scattered = is_cut and extent * array.dtype.itemsize >= 1024 and is_reused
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
