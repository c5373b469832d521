"""Rewrites the bodies of loops and branches: constants move in, and loop invariants move out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from spile._impl.base import dtypes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var
from spile._impl.ir.sizes import is_static
from spile._impl.ops.control.cond import cond_p
from spile._impl.ops.control.while_ import while_p
from spile._impl.passes.fission import emit_scan
from spile._impl.passes.rewrite import Graph, constant, rule
from spile._impl.trace.basic import broadcast_in_dim
from spile._impl.trace.core import Value
from spile._impl.trace.staging import StagingTracer
from spile._impl.transforms.dce import prune_equations
from spile._impl.transforms.forms import equation_has
from spile._native import make_literal

_SMALL = 4096
_COUNTING = frozenset("iota add sub mul convert_element_type broadcast_in_dim reshape rev".split())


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


def _counting(graph: Graph, x: Value, depth: int = 3) -> Callable[[], Value] | None:
    """How to make `x` from iotas, if that is short. A body then sees through its masks."""
    if type(x) is not StagingTracer:
        return lambda: x
    eqn = graph.equation_of(x)
    if eqn is None or not depth or x.aval.dtype not in dtypes.INTEGERS:
        return None
    if eqn.primitive.name not in _COUNTING:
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
    return not eqn.primitive.speculable or eqn.primitive.name == "optimization_barrier"


def _hoist(
    graph: Graph, body: Jaxpr, constants: Sequence[Value]
) -> tuple[ClosedJaxpr, list[Value]]:
    """Compute now what depends on the loop's constants alone, and add that to the constants.

    Views stay inside, where they are free; so do large arrays made from little, such as masks, and
    arithmetic on counters.
    """
    if not graph.optimise:
        return ClosedJaxpr(body), list(constants)
    fixed = body.invars[: len(constants)]
    data_behind: dict[Operand, Any] = {var: var.aval.size for var in fixed}
    invariant, moved, kept = [], list[Var](), []
    for eqn in prune_equations(body.eqns, body.outvars)[0]:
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
        is_inflated = is_static(size, *behind) and size > max(_SMALL, 4 * sum(behind))
        is_integer = eqn.outvars[0].aval.dtype.kind in "iu"
        is_counting = operands and is_integer and all(n == 0 for n in behind)
        is_cheap = eqn.primitive.elementwise and (is_inflated or is_counting)
        if eqn.primitive.element or not eqn.invars or is_cheap:
            kept.append(eqn)
            data_behind.update(dict.fromkeys(eqn.outvars, sum(behind)))
        else:
            moved += eqn.outvars
            data_behind.update((var, var.aval.size) for var in eqn.outvars)
    values = graph.replay(invariant, fixed, constants, moved) if moved else []
    return ClosedJaxpr(Jaxpr((), [*moved, *body.invars], body.outvars, kept)), [*values, *constants]


@rule("scan", required=True)
def rewrite_scan(
    graph: Graph, *args: Value, jaxpr: ClosedJaxpr, num_consts: int, num_carry: int, **params: Any
) -> Value:
    constants, rest = args[:num_consts], args[num_consts:]
    body = _rewrite_body(graph, jaxpr, [*constants, *[None] * num_carry, *rest[num_carry:]])
    closed, constants = _hoist(graph, body, constants)  # type: ignore[assignment]
    params |= {"jaxpr": closed, "num_consts": len(constants), "num_carry": num_carry}
    return emit_scan(graph, [*constants, *rest], params)


@rule("while", required=True)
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


@rule("cond")
def take_known_branch(graph: Graph, index: Value, *args: Value, branches: Any) -> Value:
    value = graph.scalar(index)
    if value is None:
        return None
    jaxpr = branches[int(value)].jaxpr
    return graph.replay(jaxpr.eqns, jaxpr.invars, args, jaxpr.outvars)


@rule("cond", required=True)
def rewrite_cond(graph: Graph, index: Value, *args: Value, branches: Any) -> Value:
    rewritten = tuple(ClosedJaxpr(_rewrite_body(graph, branch, args)) for branch in branches)
    return graph.emit(cond_p, [index, *args], {"branches": rewritten})
