"""The loop IR as text, for dumps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from spile._impl.base.dtypes import short_name
from spile._impl.loops.nodes import Apply, Tensor
from spile._impl.loops.steps import (
    Block,
    Call,
    ControlFlow,
    Copy,
    Fork,
    Kernel,
    Nest,
    Repeat,
    Schedule,
    Segment,
    Step,
    Together,
)


def format_block(block: Block) -> str:
    return "\n".join(_Printer().block(block))


def _indent(lines: Iterable[str]) -> Iterator[str]:
    return ("  " + line for line in lines)


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Tensor, str] = {}

    def names(self, tensors: Iterable[Tensor]) -> str:
        return ", ".join(map(self._name, tensors))

    def _name(self, tensor: Tensor) -> str:
        """`r` is registers, `m` memory, and `t` a tile's. The first mention has the type."""
        if tensor.value is not None:
            return " ".join(str(tensor.value).split())
        if tensor in self._names:
            return self._names[tensor]
        kind = "r" if tensor.in_registers else "m" if tensor.origin is None else "t"
        name = self._names[tensor] = f"{kind}{len(self._names)}"
        is_permuted = tensor.order and list(tensor.order) != sorted(tensor.order)
        order = tensor.order if is_permuted else ""
        return f"{name}:{short_name(tensor.dtype)}{list(tensor.shape)}{order}"

    def block(self, block: Block) -> Iterator[str]:
        yield f"block({self.names(block.parameters)}):"
        for step in block.steps:
            yield from _indent(self._step(step))
        yield f"  return {self.names(block.results)}"

    def _step(self, step: Step) -> Iterator[str]:
        if isinstance(step, Nest):
            yield self._nest(step)
        elif isinstance(step, Kernel):
            tiling = step.tiling
            yield (
                f"kernel, {tiling.tiles} tiles in {tiling.chunks} chunks:" if tiling else "kernel:"
            )
            yield from _indent(map(self._schedule, [*step.prologue, *step.body]))
        elif isinstance(step, Segment):
            yield "segment:"
            yield from _indent(map(self._nest, step.nests))
        elif isinstance(step, Copy):
            yield f"{self.names(step.writes)} = copy({self.names(step.reads)})  # {step.reason}"
        elif isinstance(step, Call):
            results, operands = self.names(step.writes), self.names(step.reads)
            yield f"{results} = {step.routine}({operands}) {step.parameters}"
        elif isinstance(step, Together):
            yield "together:"
            yield from _indent(line for fork in step.forks for line in self._step(fork))
        elif isinstance(step, Fork):
            tiles = f"{step.count} by {step.tile}"
            yield f"{self.names(step.writes)} = fork {tiles}({self.names(step.reads)}):"
            yield from _indent(self.block(step.block))
        elif isinstance(step, ControlFlow):
            kind = f"repeat {step.length or 'while'}" if isinstance(step, Repeat) else "switch"
            yield f"{self.names(step.writes)} = {kind}({self.names(step.reads)}):"
            for block in step.blocks:
                yield from _indent(self.block(block))

    def _nest(self, nest: Nest) -> str:
        targets = [
            f"{a.kind.value}{'-' + a.combine if a.combine else ''} {self._name(a.target)}"
            for a in nest.assignments
            if a.is_stored
        ]
        counts = Counter(node.operation for node in nest.nodes if isinstance(node, Apply))
        operations = " ".join(name + f"*{n}" * (n > 1) for name, n in sorted(counts.items()))
        return f"{'; '.join(targets)} <- {self.names(nest.reads)} {{{operations}}}"

    def _schedule(self, schedule: Schedule) -> str:
        vectors = f" by {schedule.block // schedule.width}x{schedule.width} lanes"
        loops = [
            f"{loop.extent}{vectors if loop is schedule.vector else ''}" for loop in schedule.loops
        ]
        loops += [f"{loop.extent} unrolled" for loop in schedule.unrolled]
        if schedule.cleared is not None:
            loops.append(f"{schedule.cleared} at once")
        if product := schedule.strided:
            loops.append(f"{product.rows} by {product.columns} by {product.depth} strided")
        return f"for {', '.join(loops)}: {self._nest(schedule.nest)}"
