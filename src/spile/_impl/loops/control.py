"""Lowers scan, while and cond."""

from __future__ import annotations

from typing import TYPE_CHECKING

from spile._impl.ir.jaxpr import Equation
from spile._impl.loops.nodes import Tensor
from spile._impl.loops.steps import Repeat, Switch

if TYPE_CHECKING:
    from spile._impl.loops.lower import Lowering


def _operands(lowering: Lowering, eqn: Equation, carries: range) -> list[Tensor]:
    return [
        (lowering.to_overwrite if k in carries else lowering.stored)(lowering[x])
        for k, x in enumerate(eqn.invars)
    ]


def lower_scan(lowering: Lowering, eqn: Equation) -> None:
    params = eqn.params
    constants, carries = params["num_consts"], params["num_carry"]
    reads = _operands(lowering, eqn, range(constants, constants + carries))
    body, writes = lowering.context.lower(params["jaxpr"].jaxpr), lowering.define(eqn.outvars)
    length, reverse, effects = params["length"], params["reverse"], bool(eqn.effects)
    lowering.steps.append(
        Repeat(
            [body], reads, writes, effects, constants, carries, length, reverse, has_effects=effects
        )
    )


def lower_while(lowering: Lowering, eqn: Equation) -> None:
    params = eqn.params
    for_test, for_body = params["cond_nconsts"], params["body_nconsts"]
    reads = _operands(lowering, eqn, range(for_test + for_body, len(eqn.invars)))
    blocks = [lowering.context.lower(params[name].jaxpr) for name in ("cond_jaxpr", "body_jaxpr")]
    writes = lowering.define(eqn.outvars)
    loop = Repeat(blocks, reads, writes, True, for_body, len(writes), test_constants=for_test)
    loop.has_effects = bool(eqn.effects)
    lowering.steps.append(loop)


def lower_cond(lowering: Lowering, eqn: Equation) -> None:
    reads = _operands(lowering, eqn, range(0))
    blocks = [lowering.context.lower(branch.jaxpr) for branch in eqn.params["branches"]]
    lowering.steps.append(Switch(blocks, reads, lowering.define(eqn.outvars), bool(eqn.effects)))
