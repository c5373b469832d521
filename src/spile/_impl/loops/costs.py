"""What any step of the loop IR costs, and the counts of a program's work that users can ask for."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import replace

from spile._impl.loops.nodes import Apply, Tensor, estimate
from spile._impl.loops.steps import (
    Block,
    Call,
    ControlFlow,
    Copy,
    Invoke,
    Kernel,
    Nest,
    Parallel,
    Segment,
    Step,
    Task,
    nested_blocks,
    nests_of,
)
from spile._impl.model.machine import TRANSCENDENTAL_COST, Cost, Machine, operation_cost, serial

_COLD_SHARE = 1e-4  # A thousand such nests, each twice as slow, would add a tenth.


def arithmetic(machine: Machine, nest: Nest) -> float:
    """The cycles of a nest whose operands are all in the first cache."""
    if nest.is_inline:
        return nest.cost * -(-nest.points * nest.itemsize // machine.vector_bytes)
    if nest.sequential.issuperset(nest.variables):  # Two scalar instructions run in a cycle.
        return nest.points * nest.cost / 2
    vectors = machine.vectors(nest.points, nest.itemsize)
    return vectors if nest.blocking else vectors * nest.cost + nest.points * nest.gathers


def _straddling(machine: Machine, nest: Nest) -> float:
    """A stencil's loads are not aligned, and one that straddles two cache lines takes two turns."""
    if nest.is_inline or nest.blocking or nest.sequential:
        return 0
    shifted = len(nest.loads) - len({load.tensor for load in nest.loads})
    share = machine.vector_bytes / machine.line_bytes
    return shifted * share * machine.vectors(nest.points, nest.itemsize)


def nests_work(machine: Machine, nests: Iterable[Nest], cached: Container[Tensor] = ()) -> float:
    """The cycles of nests that share tiles, of which `cached` exist only a tile at a time."""
    work, touched = 0.0, dict[Tensor, int]()
    for nest in nests:
        work += arithmetic(machine, nest) + _straddling(machine, nest)
        for x in () if nest.is_inline else (*nest.reads, *nest.writes):
            if not (x.in_registers or x in cached):
                part = min(estimate(x.size), nest.points) * x.dtype.itemsize
                touched[x] = max(touched.get(x, 0), part)
        for a in nest.assignments:
            if a.base or not a.is_stored:
                touched.pop(a.target, None)
    nbytes = sum(touched.values())
    return work + (machine.stream(nbytes) if nbytes > machine.l2_bytes else 0)


def step_cost(machine: Machine, step: Step) -> Cost:
    """A nest that has no schedule yet is taken to get threads, if it can use them."""
    if isinstance(step, Nest):
        if step.is_inline:
            return serial(arithmetic(machine, step))
        work = nests_work(machine, [step])
        return serial(work) if step.needs_copies else machine.at_best(work)
    if isinstance(step, (Kernel, Segment)):
        cached = set(step.locals) if isinstance(step, Kernel) else ()
        return serial(nests_work(machine, nests_of(step), cached))
    if isinstance(step, Call):
        return step.cost
    if isinstance(step, Copy):
        return machine.shared(serial(machine.spill(estimate(step.source.nbytes))), step.chunks)
    if isinstance(step, Invoke):
        return step.function.cost
    if isinstance(step, Task):
        return block_cost(machine, step.block)
    if isinstance(step, Parallel):
        first, *others = costs = [step_cost(machine, body) for body in step.bodies]
        if others:
            return concurrent(machine, costs)
        is_one_chunk = isinstance(step.bodies[0], Task)  # A kernel's cost is that of all its tiles.
        return machine.shared(first * step.chunks if is_one_chunk else first, step.chunks)
    if isinstance(step, ControlFlow):
        return sum((block_cost(machine, x) for x in step.blocks), serial(1)) * step.trips
    return Cost()


def concurrent(machine: Machine, costs: list[Cost]) -> Cost:
    """Of steps that each get a thread."""
    together = Cost(sum(x.work for x in costs), max(x.span for x in costs))
    return together + serial(machine.hand_off)


def block_cost(machine: Machine, block: Block) -> Cost:
    return sum((step_cost(machine, step) for step in block.steps), Cost())


def cold_nests(machine: Machine, program: Block) -> set[Nest]:
    """Those that do so little of the work that slower code for them would not show."""
    limit = _COLD_SHARE * block_cost(machine, program).work
    return {
        nest
        for block, runs, _ in nested_blocks(program)
        for step in block.steps
        for nest in nests_of(step)
        if runs * max(arithmetic(machine, nest), nest.points * nest.cost / 8) < limit
    }


def parallelism(machine: Machine, block: Block) -> float:
    """The work over its longest chain, which bounds what any number of cores can gain."""
    cost = block_cost(replace(machine, hand_off=1), block)
    return round(max(cost.work, 1) / max(cost.span, 1), 1)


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
