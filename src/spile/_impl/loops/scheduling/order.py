"""Orders a reduction's loops as its largest operand lies in memory.

`a.T @ r` then runs down the rows of `a` as `a @ x` does, and the two can share one pass over it.
"""

from __future__ import annotations

from spile._impl.ir import sizes
from spile._impl.loops.lowering.context import Context
from spile._impl.loops.nodes import domain_index, estimate
from spile._impl.loops.rebuild import Rebuilder
from spile._impl.loops.steps import Block, Kind, Nest, Step, variables_of


def order_as_in_memory(context: Context, block: Block) -> None:
    block.steps = [_ordered(context, step) for step in block.steps]


def _ordered(context: Context, nest: Step) -> Step:
    """A reduction with its loops in the order of the operands that overflow the cache.

    Any other step is left as it is, and so is a reduction whose large operands disagree.
    """
    if not isinstance(nest, Nest) or nest.is_inline or nest.blocking or len(nest.variables) < 2:
        return nest
    if nest.assignments[0].kind is not Kind.REDUCE:
        return nest
    orders = {
        tuple(sizes.as_atom(i) for i in load.index if i != 0)
        for load in nest.loads
        if estimate(load.tensor.nbytes) > context.machine.cached_bytes and not load.tensor.order
    }
    if len(orders) != 1 or (order := orders.pop()) == nest.variables:
        return nest
    variables = [v for v in order if v is not None]
    if sorted(variables) != sorted(nest.variables):
        return nest
    domain = domain_index(v.limit for v in variables)
    renamed = dict(zip(variables, variables_of(domain), strict=True))
    rebuilder = Rebuilder(context.elements, dict(zip(variables, domain)), lambda *same: same)
    reduction = rebuilder.assignment(*nest.assignments)
    reduction.reduced = frozenset(renamed[v] for v in reduction.reduced)
    return Nest(variables_of(domain), [reduction])
