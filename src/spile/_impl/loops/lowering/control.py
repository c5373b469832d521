"""Lowers scan, while, cond and calls."""

from __future__ import annotations

from dataclasses import replace

from spile._impl.ir.jaxpr import Equation
from spile._impl.loops.costs import block_cost
from spile._impl.loops.lowering.builder import Lowering
from spile._impl.loops.nodes import Tensor, estimate
from spile._impl.loops.rebuild import Rebuilder
from spile._impl.loops.steps import Function, Invoke, Nest, Repeat, Scope, Switch
from spile._impl.ops.control.sized import own_dimension


def _operands(lowering: Lowering, eqn: Equation, carries: range) -> list[Tensor]:
    return [
        (lowering.to_overwrite if k in carries else lowering.stored)(lowering[x])
        for k, x in enumerate(eqn.invars)
    ]


def lower_scan(lowering: Lowering, eqn: Equation) -> None:
    params, effects = eqn.params, bool(eqn.effects)
    constants, carries = params["num_consts"], params["num_carry"]
    reads = _operands(lowering, eqn, range(constants, constants + carries))
    is_long = estimate(params.get("trips", params["length"])) >= 16  # It repays a copy.
    body = lowering.inner_block(params["jaxpr"].jaxpr, range(constants * is_long))
    writes = lowering.define(eqn.outvars)
    loop = Repeat([body], reads, writes, effects, constants, carries, has_effects=effects)
    loop.length, loop.reverse = params["length"], params["reverse"]
    loop.recomputes, loop.planned_length = params.get("recomputes", False), params.get("trips")
    loop.is_over_devices = params.get("over_devices", False)
    _add_loop(lowering, loop)


def lower_while(lowering: Lowering, eqn: Equation) -> None:
    params = eqn.params
    for_test, for_body = params["cond_nconsts"], params["body_nconsts"]
    reads = _operands(lowering, eqn, range(for_test + for_body, len(eqn.invars)))
    test, body = (params[name].jaxpr for name in ("cond_jaxpr", "body_jaxpr"))
    blocks = [lowering.inner_block(test), lowering.inner_block(body, range(for_body))]
    writes = lowering.define(eqn.outvars)
    loop = Repeat(blocks, reads, writes, True, for_body, len(writes), test_constants=for_test)
    loop.has_effects = bool(eqn.effects)
    loop.planned_length = params.get("trips")
    _add_loop(lowering, loop)


def _add_loop(lowering: Lowering, loop: Repeat) -> None:
    """Constants that the body's products need in another order are copied once, before it."""
    context, body = lowering.context, loop.blocks[-1]
    outer = dict(zip(body.parameters[: loop.constants], loop.reads[loop.test_constants :]))
    kept = []
    for step in body.steps:
        is_packing = isinstance(step, Nest) and step.writes[0] in context.packed
        if not is_packing or not outer.keys() >= set(step.reads):
            kept.append(step)
            continue
        assert isinstance(step, Nest)
        (inner,) = step.writes
        outer[inner] = replace(inner)
        context.packed.add(outer[inner])
        rebuilder = Rebuilder(context.elements, {}, lambda tensor, index: (outer[tensor], index))
        lowering.steps.append(context.nest(step.variables, rebuilder.assignment(*step.assignments)))
        body.parameters.insert(0, inner)
        loop.reads.insert(loop.test_constants, outer[inner])
        loop.constants += 1
    body.steps = kept
    lowering.steps.append(loop)


def lower_cond(lowering: Lowering, eqn: Equation) -> None:
    reads = _operands(lowering, eqn, range(0))
    blocks = [lowering.inner_block(branch.jaxpr) for branch in eqn.params["branches"]]
    lowering.steps.append(Switch(blocks, reads, lowering.define(eqn.outvars), bool(eqn.effects)))


def lower_sized_call(lowering: Lowering, eqn: Equation) -> None:
    reads = _operands(lowering, eqn, range(0))
    block, writes = lowering.inner_block(eqn.params["jaxpr"].jaxpr), lowering.define(eqn.outvars)
    is_ordered = bool(eqn.effects) or any(step.is_ordered for step in block.steps)
    lowering.steps.append(Scope([block], reads, writes, is_ordered, own_dimension(eqn.params)))


def lower_invoke(lowering: Lowering, eqn: Equation) -> None:
    jaxpr, functions = eqn.params["jaxpr"].jaxpr, lowering.context.functions
    if jaxpr not in functions:
        block = lowering.inner_block(jaxpr)
        is_ordered = any(step.is_ordered for step in block.steps)
        cost = block_cost(lowering.context.machine, block)
        functions[jaxpr] = Function(block, cost, is_ordered, len(functions))
    reads, function = _operands(lowering, eqn, range(0)), functions[jaxpr]
    lowering.steps.append(
        Invoke(function, reads, lowering.define(eqn.outvars), function.is_ordered)
    )
