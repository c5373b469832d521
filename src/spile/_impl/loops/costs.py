"""Counts the work of a scheduled program, for `cost_analysis`."""

from __future__ import annotations

from spile._impl.loops.nodes import TRANSCENDENTAL_COST, Apply, estimate, operation_cost
from spile._impl.loops.steps import Block, Call, Kernel, Nest, Segment, nested_blocks


def count_work(program: Block) -> tuple[int, int, int]:
    """Arithmetic operations, transcendental functions, and bytes read or written outside tiles."""
    operations = transcendentals = nbytes = 0
    for block, runs, _ in nested_blocks(program):
        for step in block.steps:
            nests = [step] if isinstance(step, Nest) else []
            if isinstance(step, (Kernel, Segment)):
                nests = step.nests if isinstance(step, Segment) else [x.nest for x in step.body]
            elif isinstance(step, Call) and step.routine == "gemm":
                operations += runs * 2 * estimate(step.writes[0].size * step.parameters[3])
            if nests or isinstance(step, Call):
                nbytes += runs * sum(estimate(x.nbytes) for x in (*step.reads, *step.writes))
            for nest in nests:
                names = [node.operation for node in nest.nodes if type(node) is Apply]
                dear = sum(operation_cost(name) >= TRANSCENDENTAL_COST for name in names)
                fused = sum(name in ("fma", "fms", "fnma") for name in names)
                combined = sum(
                    a.kind.value != "store" and bool(a.combine) for a in nest.assignments
                )
                operations += runs * nest.points * (len(names) - dear + fused + combined)
                transcendentals += runs * nest.points * dear
    return operations, transcendentals, nbytes
