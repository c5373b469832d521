"""From a simplified jaxpr to loop nests: chooses how each equation is lowered."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import Equation, Jaxpr
from spile._impl.loops.elements import Array, Deferred
from spile._impl.loops.lowering import control, products, reductions, updates
from spile._impl.loops.lowering.builder import Lowering
from spile._impl.loops.lowering.context import Context
from spile._impl.loops.nodes import (
    Choose,
    FromIndex,
    Index,
    Node,
    Size,
    Tensor,
    domain_index,
    estimate,
)
from spile._impl.loops.steps import (
    Block,
    Call,
    Fence,
)
from spile._impl.model.machine import operation_cost
from spile._impl.ops.calls.identity import optimization_barrier_p
from spile._impl.ops.compare import select_n_p
from spile._impl.ops.control.cond import cond_p
from spile._impl.ops.control.scan import scan_p
from spile._impl.ops.control.sized import sized_call_p
from spile._impl.ops.control.while_ import while_p
from spile._impl.ops.dot import dot_general_p
from spile._impl.ops.indexing import scatter_p
from spile._impl.ops.shape import concatenate_p, pad_p, slice_p
from spile._impl.ops.windows import windows_p
from spile._impl.passes.primitives import invoke_p, known_array_p, original_of
from spile._impl.trace.lowering import HostCall

_OWN_LOWERINGS = {
    dot_general_p: products.lower_dot,
    scatter_p: updates.lower_scatter,
    scan_p: control.lower_scan,
    while_p: control.lower_while,
    cond_p: control.lower_cond,
    sized_call_p: control.lower_sized_call,
    invoke_p: control.lower_invoke,
}


def lower(context: Context, jaxpr: Jaxpr) -> Block:
    program = Lowering(context, jaxpr, _lower_equation).run(is_program=True)
    program.parameters += context.packings
    return program


def _lower_equation(lowering: Lowering, eqn: Equation) -> None:
    """Lower one equation, in the way that its primitive declares or in one of its own."""
    primitive = eqn.primitive
    if not eqn.effects and all(_is_empty(v.aval) for v in eqn.outvars):
        lowering.define(eqn.outvars)
    elif primitive in _OWN_LOWERINGS:
        _OWN_LOWERINGS[primitive](lowering, eqn)
    elif primitive is optimization_barrier_p:
        _barrier(lowering, eqn)
    elif primitive is known_array_p:
        _known_array(lowering, eqn)
    elif primitive is concatenate_p and updates.has_many_pieces(lowering, eqn):
        updates.lower_piece_by_piece(lowering, eqn)
    elif primitive.elementwise or primitive.element:
        _defer(lowering, eqn)
    elif primitive.reduction:
        reductions.lower_reduction(lowering, eqn)
    elif primitive.cumulation:
        reductions.lower_cumulation(lowering, eqn)
    elif primitive.routine:
        _call(lowering, eqn)
    else:
        raise NotImplementedError(
            f"The primitive '{primitive.name}' cannot be compiled: it has no lowering. "
            "Register one with mlir.register_lowering(primitive, mlir.lower_fun(function))."
        )


def _as_affine(value: np.ndarray) -> Callable[[Index], Size] | None:
    """Integers in even steps, such as a folded `n - arange(n)`, as a function of the index.

    As a table they would be opaque, and what they index would be gathered.
    """
    if value.dtype.kind != "i" or value.min() < -(2**31) or value.max() >= 2**31:
        return None
    wide, first = value.astype(np.int64), int(value.flat[0])
    steps = [np.unique(np.diff(wide, axis=axis)).tolist() for axis in range(value.ndim)]
    if any(len(along) > 1 for along in steps):
        return None
    return lambda index: first + sum(s[0] * i for s, i in zip(steps, index, strict=True) if s)


def _known_array(lowering: Lowering, eqn: Equation) -> None:
    value, b = eqn.params["value"].array, lowering.elements
    if value.size > lowering.context.machine.short_axis and (formula := _as_affine(value)):
        counted = Deferred(
            value.shape, value.dtype, lambda i: b.from_index(formula(i), value.dtype)
        )
        counted.is_counted = True
        lowering[eqn.outvars[0]] = counted
        return
    tensor = Tensor(value.shape, value.dtype, True, value=value)
    view = Deferred(value.shape, value.dtype, partial(b.read, tensor))
    lowering[eqn.outvars[0]] = (
        tensor if lowering.context.fits_registers(value.shape, value.dtype) else view
    )


def _barrier(lowering: Lowering, eqn: Equation) -> None:
    """Keeps a recomputation where it is, so that what it makes is not held from earlier on."""
    for operand, var in zip(eqn.invars, eqn.outvars, strict=True):
        array = lowering[operand]
        lowering[var] = (
            lowering.stored(array) if isinstance(array, Deferred) and array.cost else array
        )
    lowering.steps.append(Fence())


def _defer(lowering: Lowering, eqn: Equation) -> None:
    """Define the result as a function of the index, which its readers fuse unless it is stored.

    Its cost and depth include those of the operands that are fused into it, which is what
    `Lowering.bind` decides by.
    """
    primitive, (var,) = eqn.primitive, eqn.outvars
    shape, dtype, count = var.aval.shape, var.aval.storage_dtype, estimate(var.aval.size)
    operands = [lowering[x] for x in eqn.invars]
    if primitive is concatenate_p:
        operands = [updates.for_joining(lowering, eqn, x) for x in operands]
    elif primitive is not pad_p and not _rereads_cheaply(lowering, eqn, operands):
        operands = [lowering.for_reuse(x, count) for x in operands]
    if primitive.elementwise:
        element = partial(_elementwise, lowering, eqn, operands)
        cost = operation_cost(primitive.name)
    else:
        element = partial(_element, lowering, eqn, operands)
        cost = max(len(operands) - 1, 0)  # A view of one array is free.
        if primitive is slice_p and shape and eqn.params["strides"][-1] != 1:
            cost = 2  # Unless shuffles must pick out its elements.
    result = Deferred(shape, dtype, element, cost)
    for source, operand in zip(eqn.invars, operands, strict=True):
        result.reads_updated |= lowering.is_updated(source)
        if isinstance(operand, Deferred) and operand.stored is None:
            result.cost += operand.cost
            result.depth = max(result.depth, operand.depth + 1)
    if dtype.kind in "biu" and all(map(_is_counted, operands)):
        is_cheap = result.cost <= 2 * lowering.context.machine.store_and_load
        result.is_counted = primitive.is_index_arithmetic and is_cheap
        # Ranges often settle a select, such as that for a negative index, and leave a plain sum.
        # One of those is not worth registers either: read from there, it would be opaque.
        is_small = primitive.elementwise and lowering.context.fits_registers(shape, dtype)
        if count > 1 and (primitive is select_n_p or is_small):
            if type(lowering.elements.read(result, domain_index(shape))) is FromIndex:
                result.is_counted, result.cost = True, 0 if is_small else 1
    # A small slice taken before an update is stored now. Read later, it would force a copy.
    # A large one that only the update needs, as one colour of a checkerboard, is not worth a pass.
    share = estimate(math.prod(operands[0].shape)) // max(count, 1) if operands else 0
    is_part = share >= (16 if var in lowering.feeds_next_update else 2)
    lowering.bind(var, result, store=result.reads_updated and is_part)


def _rereads_cheaply(lowering: Lowering, eqn: Equation, operands: list[Array]) -> bool:
    """Whether it is a few overlapping windows of a padded array, whose tests cost less than a copy.

    A test of an outer axis is made once for a row. One of the last axis takes masks, which several
    readers would each pay for. A product needs plain loads.
    """
    if eqn.primitive is not windows_p or not isinstance(array := operands[0], Deferred):
        return False
    (var,), domain = eqn.outvars, domain_index(array.shape)
    most = lowering.context.machine.short_axis * estimate(math.prod(array.shape))
    if array.cost != 1 or estimate(var.aval.size) > most or not lowering.is_only_combined(var):
        return False
    node = lowering.elements.read(array, domain)
    if type(node) is not Choose:
        return False
    last = sizes.variables(domain[-1])
    return not lowering.is_kept(var) or all(last.isdisjoint(sizes.variables(x)) for x in node.tests)


def _is_counted(x: Array) -> bool:
    return math.prod(x.shape) == 1 or (isinstance(x, Deferred) and x.is_counted and not x.stored)


def _elementwise(lowering: Lowering, eqn: Equation, operands: list[Array], index: Index) -> Node:
    values = [lowering.elements.read(x, index if x.shape else ()) for x in operands]
    node = lowering.elements.apply(eqn.primitive.name, eqn.outvars[0].aval.storage_dtype, *values)
    if lowering.context.origins is not None:
        lowering.context.origins.setdefault(node, eqn.location)
    return node


def _element(lowering: Lowering, eqn: Equation, operands: list[Array], index: Index) -> Node:
    return eqn.primitive.element(lowering.elements, index, *operands, **eqn.params)


def _call(lowering: Lowering, eqn: Equation) -> None:
    call = eqn.primitive.routine(*[x.aval for x in eqn.invars], **eqn.params)
    reads, writes = [lowering.stored(lowering[x]) for x in eqn.invars], lowering.define(eqn.outvars)
    if isinstance(call, HostCall):
        name, parameters = "callback", [len(lowering.context.host_calls)]
        lowering.context.host_calls.append((call, eqn))
    else:
        name, parameters = call
    offsets = [0] * len(reads)
    is_ordered = not original_of(eqn).primitive.speculable or name == "callback"
    cost = lowering.context.routine_cost(name, parameters, reads)
    lowering.steps.append(Call(name, parameters, reads, offsets, writes, cost, is_ordered))


def _is_empty(aval: ShapedArray) -> bool:
    return aval.size == 0 or aval.storage_dtype.itemsize == 0
