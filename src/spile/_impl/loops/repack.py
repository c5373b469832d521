"""Copies an operand into the layout that its reader's vectors want, where it is read many times.

Points with their coordinates last, taken in pairs, are the common case.
"""

from __future__ import annotations

from spile._impl.loops.lower import Context
from spile._impl.loops.nodes import Index, Tensor, domain_index
from spile._impl.loops.rebuild import Rebuilder
from spile._impl.loops.steps import Assignment, Block, Kind, Nest, Step, variables_of
from spile._impl.loops.vectorise import better_layouts


def repack_operands(context: Context, block: Block, runs: int) -> None:
    copies: dict[tuple[Tensor, tuple[int, ...]], Tensor] = {}
    steps: list[Step] = []
    for step in block.steps:
        is_plain = isinstance(step, Nest) and not (step.is_inline or step.blocking or step.consumes)
        if not is_plain:
            steps.append(step)
            continue
        assert isinstance(step, Nest)
        layouts = better_layouts(step, context.vector_bytes, runs)
        for tensor, order in layouts.items():
            if (tensor, order) not in copies:
                copies[tensor, order] = copy = Tensor(tensor.shape, tensor.dtype, False, order)
                index = domain_index(tensor.shape)
                store = Assignment(Kind.STORE, copy, index, context.elements.read(tensor, index))
                steps.append(Nest(variables_of(index), [store]))
        chosen = {tensor: copies[tensor, order] for tensor, order in layouts.items()}
        steps.append(_reading(context, step, chosen) if chosen else step)
    block.steps = steps


def _reading(context: Context, nest: Nest, copies: dict[Tensor, Tensor]) -> Nest:
    def redirect(tensor: Tensor, index: Index) -> tuple[Tensor, Index]:
        return copies.get(tensor, tensor), index

    rebuilder = Rebuilder(context.elements, {}, redirect)
    return Nest(nest.variables, [rebuilder.assignment(a) for a in nest.assignments])
