"""Lowers a product of large matrices to the runtime's `gemm`.

That reads each operand where it lies, transposed or not and in the type in which it is stored, and
packs it block by block for the cache. Nothing fuses with it, so smaller products are better
as nests.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.ir import sizes
from spile._impl.ir.jaxpr import Var
from spile._impl.loops.elements import Array, Deferred
from spile._impl.loops.lowering.builder import Lowering
from spile._impl.loops.nodes import (
    Apply,
    Index,
    Load,
    Node,
    Size,
    Tensor,
    domain_index,
    estimate,
    loop_variable,
    unflatten,
    walk,
)
from spile._impl.loops.steps import Call

# In the order of `Element`, in native/products/tile.h.
_ELEMENTS = (
    dtypes.float32,
    dtypes.float64,
    dtypes.bfloat16,
    dtypes.float16,
    dtypes.int8,
    dtypes.uint8,
)
_BYTES = (dtypes.int8, dtypes.uint8)
_FLOATS, _INTEGERS, _SYMMETRIC = range(3)  # As `Result`, in native/runtime/gemm.cpp.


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
    panel: int = 0  # If not 0, it lies as [free / panel, summed, panel].


def lower_if_large(lowering: Lowering, var: Var, left: Side, right: Side) -> bool:
    """Define `var` as the product, unless a nest would do better."""
    dtype, k = var.aval.dtype, math.prod(left.extents(left.summed))
    m, n = (math.prod(side.extents(side.free)) for side in (left, right))
    (rows, columns, depth), machine = map(estimate, (m, n, k)), lowering.context.machine
    if (
        min(rows, columns) == 1
        or depth < machine.product_rows  # The time then goes to writing the result.
        or lowering.context.fits_registers(var.aval.shape, dtype)
    ):
        return False
    views = [_as_view(lowering, side) for side in (left, right)]
    stored = {view.tensor.dtype if view else dtype for view in views}
    if dtype not in _ELEMENTS[:2]:
        if dtype not in dtypes.INTEGERS or dtype.itemsize > 4 or not stored <= set(_BYTES):
            return False
    # Vectors run along the columns, and it is the right operand that is read only once. Columns
    # that do not fill a line would leave most of a block of registers idle.
    is_swapped = columns < machine.row_piece and rows > columns
    width = rows if is_swapped else columns
    is_narrow = stored == {dtypes.bfloat16} or dtype in dtypes.INTEGERS
    # A few rows read each packed element too seldom to repay the packing, while caches still help.
    wide = views[not is_swapped]
    is_streamed = wide and wide.free_step == 1 and stored == {dtype} and not is_swapped
    has_few_rows = machine.short_axis < rows <= machine.product_rows // 2
    limit = machine.spare_bytes if is_streamed and has_few_rows else machine.l2_bytes
    is_large = width * depth * max(dtype.itemsize, 4) > limit
    if not (is_large or (is_narrow and min(rows, columns) >= machine.product_rows)):
        return False
    if any(not view and _would_grow(lowering, side) for view, side in zip(views, (left, right))):
        return False
    is_twice = not any(views) and _are_equal(lowering, left, right)
    a = views[0] or _stored(lowering, left)
    b = a if is_twice else views[1] or _stored(lowering, right)
    batch, sum_type = left.extents(left.batch), dtypes.int32 if dtype in dtypes.INTEGERS else dtype
    if not is_swapped and sum_type == dtype:
        is_fixed = b.tensor in lowering.fixed or b.tensor in lowering.context.constants
        if is_fixed and b.tensor.dtype == dtype and not batch:
            b = _packed_once(lowering, b, rows, n, k)
        _call(lowering, a, b, lowering.define([var])[0], batch, m, n, k)
        return True
    first, split = len(batch), len(batch) + len(left.free)

    def arranged(index: Sequence[Size]) -> Index:
        return (*index[:first], *index[split:], *index[first:split]) if is_swapped else tuple(index)

    def element(index: Index) -> Node:
        node = lowering.elements.read(c, arranged(index))
        return lowering.elements.apply("convert_element_type", dtype, node)

    c = lowering.context.tensor(arranged(var.aval.shape), sum_type)
    _call(lowering, *((b, a, c, batch, n, m) if is_swapped else (a, b, c, batch, m, n)), k)
    lowering.bind(var, Deferred(var.aval.shape, dtype, element, cost=1))
    return True


def _packed_once(lowering: Lowering, b: Matrices, rows: int, n: Size, k: Size) -> Matrices:
    """Weights that many products will read, in panels. The copy leaves its loop, or the program.

    Very few rows wait for memory however the weights lie, and many hide the cost of packing.
    """
    context, elements, dtype = lowering.context, lowering.elements, b.tensor.dtype
    is_worthwhile = context.machine.short_axis < rows <= 4 * context.machine.product_rows
    if not is_worthwhile or not sizes.is_static(n, k, b.offset, b.free_step, b.summed_step):
        return b
    panel = (4 if context.vector_registers == 32 else 3) * context.machine.lanes(dtype.itemsize)

    def element(at: Index) -> Node:
        column = at[0] * panel + at[2]
        place = unflatten(b.offset + column * b.free_step + at[1] * b.summed_step, b.tensor.shape)
        read = partial(elements.read, b.tensor, place)
        return elements.choose([n - 1 - column], read, lambda: elements.constant(0, dtype))

    key, shape = (b.tensor, b.offset, b.summed_step, b.free_step, k, n), (-(-n // panel), k, panel)
    if key not in lowering.packed and b.tensor in context.constants:
        copy = lowering.packed[key] = context.tensor(shape, dtype)
        numbers = context.constants.index(b.tensor), dtype.itemsize, *key[1:], panel
        context.packings[copy] = tuple(map(int, numbers))
    elif key not in lowering.packed:
        lowering.packed[key] = lowering.stored(Deferred(shape, dtype, element))
    return Matrices(lowering.packed[key], 0, [], k, panel, panel)


def _call(
    lowering: Lowering,
    a: Matrices,
    b: Matrices,
    c: Tensor,
    batch: Sequence[Size],
    m: Size,
    n: Size,
    k: Size,
) -> None:
    parameters = [lowering.context.vector_bytes, m, n, k]
    parameters += [_ELEMENTS.index(a.tensor.dtype), a.free_step, a.summed_step]
    parameters += [_ELEMENTS.index(b.tensor.dtype), b.summed_step, b.free_step]
    result = _INTEGERS if c.dtype == dtypes.int32 else _FLOATS
    # `a @ a.T` needs only one triangle, if it has enough rows for that to be nearly half.
    if (a, m) == (b, n) and a.tensor.dtype == c.dtype:
        result = _SYMMETRIC if estimate(m) > 3 * lowering.context.machine.product_rows else result
    parameters += [result, b.panel, len(batch)]
    for axis, extent in enumerate(batch):
        c_step = math.prod(c.shape[axis + 1 :])
        parameters += [extent, a.batch_steps[axis], b.batch_steps[axis], c_step]
    cost = lowering.context.routine_cost("gemm", parameters, [])
    reads, offsets = [a.tensor, b.tensor], [a.offset, b.offset]
    spans = [_span(a, (*batch, m, k)), _span(b, (*batch, n, k))]
    lowering.steps.append(Call("gemm", parameters, reads, offsets, [c], cost, spans=spans))


def _span(matrices: Matrices, extents: Sequence[Size]) -> tuple[Size, Size]:
    if matrices.panel:
        return 0, matrices.tensor.size - 1
    steps = (*matrices.batch_steps, matrices.free_step, matrices.summed_step)
    low, high = sizes.reach([step * (n - 1) for step, n in zip(steps, extents, strict=True)])
    return matrices.offset + low, matrices.offset + high


def _are_equal(lowering: Lowering, *sides: Side) -> bool:
    """Whether they are the same matrices, as those of a covariance are."""
    left, right = ([x.extents(axes) for axes in (x.batch, x.free, x.summed)] for x in sides)
    index = domain_index([n for extents in left for n in extents])
    return (
        left == right and len({lowering.elements.read(x.array, x.at(*index)) for x in sides}) == 1
    )


def _would_grow(lowering: Lowering, side: Side) -> bool:
    """Whether the operand is larger than the arrays that it is a view of, as patches are."""
    array = side.array
    if not isinstance(array, Deferred) or array.cost:
        return False
    nodes = walk([lowering.elements.read(array, domain_index(array.shape))])
    held = sum(estimate(x.tensor.size) for x in nodes if type(x) is Load)
    return 2 * held < estimate(math.prod(array.shape))


def _before_widening(node: Node) -> Node:
    """What the node converts, if the runtime can do that as it reads."""
    while type(node) is Apply and node.operation == "convert_element_type":
        (source,) = node.children
        if not _widens(source.dtype, node.dtype):
            break
        node = source
    return node


def _widens(narrow: DType, wide: DType) -> bool:
    if narrow in _BYTES:
        return wide in (dtypes.float32, dtypes.bfloat16, dtypes.float16, dtypes.int32, dtypes.int16)
    return narrow in (dtypes.bfloat16, dtypes.float16) and wide == dtypes.float32


def _as_view(lowering: Lowering, side: Side) -> Matrices | None:
    """The operand as strided matrices with adjacent rows or columns, if it lies in memory so."""
    free, summed = side.extents(side.free), side.extents(side.summed)
    extents = [*side.extents(side.batch), math.prod(free), math.prod(summed)]
    *batch, row, column = counters = [loop_variable(f"g{k}", n) for k, n in enumerate(extents)]
    index = side.at(*batch, *unflatten(row, free), *unflatten(column, summed))
    node = _before_widening(lowering.elements.read(side.array, index))
    if not isinstance(node, Load) or node.children or node.dtype not in _ELEMENTS:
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
    if summed_step != 1 and free_step != 1:
        return None
    return Matrices(node.tensor, start, batch_steps, free_step, summed_step)


def _stored(lowering: Lowering, side: Side) -> Matrices:
    """An operand that is computed, or lies otherwise: in its own order if that serves."""
    if isinstance(side.array, Deferred) and side.array.cost:
        trial = lowering.context.tensor(side.array.shape, side.array.dtype)
        if _as_view(lowering, side._replace(array=trial)):
            view = _as_view(lowering, side._replace(array=lowering.stored(side.array)))
            assert view
            return view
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
