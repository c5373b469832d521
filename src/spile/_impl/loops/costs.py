"""Counts the work of a scheduled program, for `cost_analysis` and to see what hardly matters."""

from __future__ import annotations

from spile._impl.loops.nodes import TRANSCENDENTAL_COST, Apply, estimate, operation_cost
from spile._impl.loops.steps import (
    Block,
    Call,
    ControlFlow,
    Copy,
    Invoke,
    Kernel,
    Nest,
    Step,
    block_cost,
    forks_of,
    nested_blocks,
    nests_of,
    step_cost,
)

_COLD_SHARE = 1e-4


def cold_nests(program: Block) -> set[Nest]:
    """Those that do so little of the work that slower code for them would not show."""
    limit = _COLD_SHARE * block_cost(program)
    return {
        nest
        for block, runs, _ in nested_blocks(program)
        for step in block.steps
        for nest in nests_of(step)
        if runs * step_cost(nest) < limit
    }


def parallelism(program: Block) -> float:
    """The work over its longest chain, which bounds what any number of cores can gain."""
    return max(block_cost(program), 1) / max(_longest_chain(program, {}), 1)


def _longest_chain(block: Block, known: dict[Block, float]) -> float:
    def length(step: Step) -> float:
        if isinstance(step, Kernel) and step.tiling:
            return step_cost(step) / step.tiling.chunks
        if isinstance(step, Copy):
            return step_cost(step) / step.chunks
        if isinstance(step, Call):
            return step.cost / step.parallelism
        if forks := forks_of(step):
            return max(_longest_chain(fork.block, known) for fork in forks)
        if isinstance(step, ControlFlow):
            return step.trips * (1 + sum(_longest_chain(x, known) for x in step.blocks))
        if isinstance(step, Invoke):
            return _longest_chain(step.function.block, known)
        return step_cost(step)

    if block not in known:
        known[block] = sum(map(length, block.steps))
    return known[block]


def count_work(program: Block) -> tuple[int, int, int]:
    """Arithmetic operations, transcendental functions, and bytes read or written outside tiles."""
    operations = transcendentals = nbytes = 0
    for block, runs, _ in nested_blocks(program):
        for step in block.steps:
            nests = nests_of(step)
            if isinstance(step, Call) and step.routine == "gemm":
                operations += runs * 2 * estimate(step.writes[0].size * step.parameters[3])
            if nests or isinstance(step, Call):
                nbytes += runs * sum(estimate(x.nbytes) for x in (*step.reads, *step.writes))
            for nest in nests:
                names = [node.operation for node in nest.nodes if type(node) is Apply]
                expensive = sum(operation_cost(name) >= TRANSCENDENTAL_COST for name in names)
                fused = sum(name in ("fma", "fms", "fnma") for name in names)
                combined = sum(
                    a.kind.value != "store" and bool(a.combine) for a in nest.assignments
                )
                operations += runs * nest.points * (len(names) - expensive + fused + combined)
                transcendentals += runs * nest.points * expensive
    return operations, transcendentals, nbytes
