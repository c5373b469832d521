"""Rewrites the bodies of loops and branches: constants move in, and loop invariants move out."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var
from spile._impl.ir.sizes import is_static
from spile._impl.ops.bitwise import (
    shift_left_p,
    shift_right_arithmetic_p,
    shift_right_logical_p,
    xor_p,
)
from spile._impl.ops.calls.identity import optimization_barrier_p
from spile._impl.ops.compare import select_n, select_n_p
from spile._impl.ops.control.cond import cond_p
from spile._impl.ops.control.scan import scan_p
from spile._impl.ops.control.sized import is_mapped_p, sized_call_p
from spile._impl.ops.control.while_ import while_p
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.dot import dot_general_p
from spile._impl.ops.elementwise import abs_p, max_p, min_p, mul_p, neg_p
from spile._impl.ops.indexing import gather_p
from spile._impl.ops.shape import slice as slice_
from spile._impl.ops.shape import slice_p
from spile._impl.passes.fission import emit_scan
from spile._impl.passes.maps import as_map
from spile._impl.passes.rewrite import Graph, constant, rule
from spile._impl.trace.basic import broadcast_in_dim, reshape
from spile._impl.trace.core import Value, literal
from spile._impl.trace.staging import StagingTracer
from spile._impl.transforms.dce import prune_equations
from spile._impl.transforms.forms import equation_has
from spile._native import make_literal

# With index arithmetic, these take an instruction or two and cannot fault.
_BRIEF = {neg_p, abs_p, max_p, min_p, xor_p, select_n_p}
_BRIEF |= {shift_left_p, shift_right_logical_p, shift_right_arithmetic_p}


def _recipe(graph: Graph, x: Value, aval: ShapedArray) -> Callable[[], Value] | None:
    """How a body can make for itself the operand `x`, or each slice of it, if that is constant."""
    if not graph.optimise or not aval.storage_dtype.itemsize:
        return None
    scalar = graph.scalar(x)
    if scalar is not None:
        return partial(broadcast_in_dim, make_literal(aval.update(()), scalar), aval.shape, ())
    if x.aval.shape != aval.shape:
        return None
    array = graph.array(x)
    return _counting(graph, x) if array is None else partial(constant, aval, array)


def _counting(graph: Graph, x: Value, depth: int = 5) -> Callable[[], Value] | None:
    """How to make `x` from iotas, if that is short. A body then sees through its masks."""
    if type(x) is not StagingTracer:
        return lambda: x
    eqn = graph.equation_of(x)
    if eqn is None or not depth or x.aval.dtype.kind not in "biu":
        return None
    if not eqn.primitive.is_index_arithmetic:
        return None
    operands = [_counting(graph, y, depth - 1) for y in graph.operands_of(eqn)]
    if None in operands:
        return None
    return lambda: eqn.primitive.bind(*[make() for make in operands if make], **eqn.params)


def _rewrite_body(graph: Graph, body: ClosedJaxpr, operands: Sequence[Value | None]) -> Jaxpr:
    """`operands` has what stays the same for each run of the body, and None for a carry."""
    pairs = zip(operands, body.in_avals, strict=False)
    return graph.rewrite(body.jaxpr, [x if x is None else _recipe(graph, x, a) for x, a in pairs])


def _is_bound_to_run(eqn: Equation) -> bool:
    """Whether it must stay in its loop: it may not be speculated, or is a barrier to motion."""
    return not eqn.primitive.speculable or eqn.primitive is optimization_barrier_p


def _fuses_operands(eqn: Equation) -> bool:
    """Whether it computes its operands as it reads them, so that they need not be stored."""
    primitive = eqn.primitive
    is_by_vector = primitive is dot_general_p and min(x.aval.ndim for x in eqn.invars) <= 1
    return bool(primitive.elementwise or primitive.reduction or is_by_vector)


def _gathers_numbers(eqn: Equation, data_behind: dict[Operand, Any]) -> bool:
    """Whether it looks up single elements by a table, which is no smaller than its result."""
    if eqn.primitive is not gather_p or math.prod(eqn.params["sizes"]) != 1:
        return False
    size = eqn.outvars[0].aval.size
    tables = [data_behind.get(x, 0) for x in eqn.invars[1:]]
    return is_static(size, *tables) and bool(1 < size <= sum(tables))


def _hoist(
    graph: Graph, body: Jaxpr, constants: Sequence[Value]
) -> tuple[ClosedJaxpr, list[Value]]:
    """Compute now what depends on the loop's constants alone, and add that to the constants.

    Views stay inside, where they are free; so do large arrays made from little, such as masks, and
    arithmetic on counters and their comparisons with scalars, which may bound loops.
    """
    if not graph.optimise:
        return ClosedJaxpr(body), list(constants)
    fixed = body.invars[: len(constants)]
    small, large = graph.machine.hot_bytes // 4, graph.machine.l2_bytes // 4  # Elements.
    data_behind: dict[Operand, Any] = {var: var.aval.size for var in fixed}
    invariant, moved, kept = [], list[Var](), []
    eqns = prune_equations(body.eqns, body.outvars)[0]
    unfused = {x for eqn in eqns if not _fuses_operands(eqn) for x in eqn.invars}
    for eqn in eqns:
        operands = [x for x in eqn.invars if not isinstance(x, Literal)]
        if (
            eqn.effects
            or any(x not in data_behind for x in operands)
            or equation_has(eqn, _is_bound_to_run)
        ):
            kept.append(eqn)
            continue
        invariant.append(eqn)
        behind, size = [data_behind[x] for x in operands], sum(v.aval.size for v in eqn.outvars)
        is_inflated = is_static(size, *behind) and size > max(small, 4 * sum(behind))
        is_integer = eqn.outvars[0].aval.dtype.kind in "iu"
        is_counting = operands and is_integer and all(n == 0 for n in behind)
        if eqn.primitive.is_index_arithmetic and eqn.outvars[0].aval.dtype == np.bool_:
            is_counting = is_static(size, *behind) and size > 128 and sum(behind) <= 4
        # Scaling a large array is free while it streams through, and a copy would double it.
        is_scaling = eqn.primitive in (mul_p, neg_p) and eqn.outvars[0] not in unfused
        is_scaling = (
            is_scaling and is_static(size, *behind) and large <= size <= sum(behind) <= size + 1
        )
        is_cheap = eqn.primitive.elementwise and (is_inflated or is_counting or is_scaling)
        is_view = eqn.primitive.element and not _gathers_numbers(eqn, data_behind)
        if is_view or not eqn.invars or is_cheap:
            kept.append(eqn)
            data_behind.update(dict.fromkeys(eqn.outvars, sum(behind)))
        else:
            moved += eqn.outvars
            data_behind.update((var, var.aval.size) for var in eqn.outvars)
    values = graph.replay(invariant, fixed, constants, moved) if moved else []
    return ClosedJaxpr(Jaxpr((), [*moved, *body.invars], body.outvars, kept)), [*values, *constants]


@rule(scan_p, required=True)
def rewrite_scan(
    graph: Graph, *args: Value, jaxpr: ClosedJaxpr, num_consts: int, num_carry: int, **params: Any
) -> Value:
    constants, rest = args[:num_consts], args[num_consts:]
    body = _rewrite_body(graph, jaxpr, [*constants, *[None] * num_carry, *rest[num_carry:]])
    closed, constants = _hoist(graph, body, constants)  # type: ignore[assignment]
    params |= {"jaxpr": closed, "num_consts": len(constants), "num_carry": num_carry}
    mapped = as_map(graph, [*constants, *rest], params) if graph.optimise else None
    return mapped or emit_scan(graph, [*constants, *rest], params)


@rule(slice_p)
def last_row_is_the_carry(
    graph: Graph, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any
) -> Value:
    """`states[-1]` needs no stack if each state is also the carry."""
    scan = graph.equation_of(x)
    if scan is None or scan.primitive is not scan_p or scan.params["reverse"]:
        return None
    results, count = scan.params["jaxpr"].jaxpr.outvars, scan.params["num_carry"]
    position = scan.outvars.index(graph.to_operand(x))
    is_last = position >= count and start_indices[0] + 1 == limit_indices[0] == x.aval.shape[0]
    if not is_last or results[position] not in results[:count]:
        return None
    row = graph.results_of(scan)[results.index(results[position])]
    starts, limits = (0, *start_indices[1:]), (1, *limit_indices[1:])
    return slice_(reshape(row, (1, *row.aval.shape)), starts, limits, strides)


@rule(while_p, required=True)
def rewrite_while(graph: Graph, *args: Value, **params: Any) -> Value:
    operands: list[Value] = []
    for part in ("cond", "body"):
        count = params[f"{part}_nconsts"]
        constants, args = args[:count], args[count:]
        body = _rewrite_body(graph, params[f"{part}_jaxpr"], constants)
        params[f"{part}_jaxpr"], hoisted = _hoist(graph, body, constants)
        params[f"{part}_nconsts"] = len(hoisted)
        operands += hoisted
    return graph.emit(while_p, [*operands, *args], params)


@rule(sized_call_p, required=True)
def rewrite_sized_call(graph: Graph, steps: Value, *args: Value, jaxpr: ClosedJaxpr) -> Value:
    rewritten = ClosedJaxpr(_rewrite_body(graph, jaxpr, args))
    return graph.emit(sized_call_p, [steps, *args], {"jaxpr": rewritten})


@rule(is_mapped_p)
def nothing_maps_now(graph: Graph, x: Value) -> Value:
    return literal(False, dtypes.bool_)


@rule(cond_p)
def take_known_branch(graph: Graph, index: Value, *args: Value, branches: Any) -> Value:
    value = graph.scalar(index)
    if value is None:
        return None
    jaxpr = branches[int(value)].jaxpr
    return graph.replay(jaxpr.eqns, jaxpr.invars, args, jaxpr.outvars)


@rule(cond_p)
def select_between_short_branches(graph: Graph, index: Value, *args: Value, branches: Any) -> Value:
    """A few operations on scalars cost less than one jump that is guessed wrong."""
    jaxprs = [branch.jaxpr for branch in branches]
    eqns = [eqn for jaxpr in jaxprs for eqn in jaxpr.eqns]
    made = [x for eqn in eqns for x in eqn.outvars] + list(jaxprs[0].outvars)
    if len(jaxprs) != 2 or len(eqns) > 8 or any(x.aval.size != 1 for x in made):
        return None
    if any(x.aval.dtype.kind not in "biuf" for x in made):
        return None
    if not all(eqn.primitive.is_index_arithmetic or eqn.primitive in _BRIEF for eqn in eqns):
        return None
    outcomes = [graph.replay(x.eqns, x.invars, args, x.outvars) for x in jaxprs]
    is_second = convert_element_type(index, np.dtype(bool))
    return [select_n(is_second, *cases) for cases in zip(*outcomes, strict=True)]


@rule(cond_p, required=True)
def rewrite_cond(graph: Graph, index: Value, *args: Value, branches: Any) -> Value:
    rewritten = tuple(ClosedJaxpr(_rewrite_body(graph, branch, args)) for branch in branches)
    return graph.emit(cond_p, [index, *args], {"branches": rewritten})
