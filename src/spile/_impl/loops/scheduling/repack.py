"""Copies an operand into the layout that its reader's vectors want, where it is read many times.

Points with their coordinates last, taken in pairs, are the common case.
"""

from __future__ import annotations

from spile._impl.loops.lowering.context import Context
from spile._impl.loops.nodes import Index, Tensor
from spile._impl.loops.rebuild import Rebuilder
from spile._impl.loops.scheduling.vector_axes import better_layouts
from spile._impl.loops.steps import Block, Nest, Step


def repack_operands(context: Context, block: Block, runs: int) -> None:
    """Insert the copies that `better_layouts` asks for, each once, and have the nests read them."""
    copies: dict[tuple[Tensor, tuple[int, ...]], Tensor] = {}
    steps: list[Step] = []
    made: dict[Tensor, list[Step]] = {}
    for step in block.steps:
        is_plain = isinstance(step, Nest) and not (step.is_inline or step.blocking or step.consumes)
        if not is_plain:
            steps.append(step)
            continue
        assert isinstance(step, Nest)
        layouts = better_layouts(step, context.machine, runs)
        for tensor, order in layouts.items():
            if (tensor, order) not in copies:
                copies[tensor, order] = copy = Tensor(tensor.shape, tensor.dtype, False, order)
                made.setdefault(tensor, []).append(context.copy(tensor, copy))
        chosen = {tensor: copies[tensor, order] for tensor, order in layouts.items()}
        steps.append(_reading(context, step, chosen) if chosen else step)
    # A copy comes as early as it can, so that it does not part nests that could share tiles.
    written = {tensor for step in steps for tensor in step.writes}
    block.steps = [copy for tensor in made if tensor not in written for copy in made[tensor]]
    for step in steps:
        block.steps += [step, *[copy for tensor in step.writes for copy in made.get(tensor, ())]]


def _reading(context: Context, nest: Nest, copies: dict[Tensor, Tensor]) -> Nest:
    def redirect(tensor: Tensor, index: Index) -> tuple[Tensor, Index]:
        return copies.get(tensor, tensor), index

    rebuilder = Rebuilder(context.elements, {}, redirect)
    return Nest(nest.variables, [rebuilder.assignment(a) for a in nest.assignments])
