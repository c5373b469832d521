"""The loop IR as text, for dumps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from spile._impl.base.dtypes import short_name
from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.nodes import Apply, Choose, Constant, FromIndex, Load, Node, Size, Tensor
from spile._impl.loops.steps import (
    Block,
    Call,
    ControlFlow,
    Copy,
    Function,
    Invoke,
    Kernel,
    Loop,
    Nest,
    Parallel,
    Repeat,
    Schedule,
    Scope,
    Segment,
    Step,
    Task,
)


def format_block(block: Block) -> str:
    return "\n".join(_Printer().block(block))


def format_step(step: Step) -> str:
    return "\n".join(_Printer().step(step))


def _size(size: Size) -> str:
    """A loop's variable has its limit in its name. That is shown once, where the loop begins."""
    text = str(size)
    for variable in sorted(sizes.variables(size), key=len, reverse=True):
        text = text.replace(variable, variable.partition("<")[0])
    return text


def _index(index: Iterable[Size]) -> str:
    return f"[{', '.join(map(_size, index))}]"


def _indent(lines: Iterable[str]) -> Iterator[str]:
    return ("  " + line for line in lines)


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Tensor, str] = {}
        self._shown: set[Function] = set()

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
        origin = f" from {_index(tensor.origin)}" if tensor.origin else ""
        return f"({name}: {short_name(tensor.dtype)}{_index(tensor.shape)}{order}{origin})"

    def block(self, block: Block) -> Iterator[str]:
        yield f"block({self.names(block.parameters)}):"
        for step in block.steps:
            yield from _indent(self.step(step))
        yield f"  return {self.names(block.results)}"

    def step(self, step: Step) -> Iterator[str]:
        if isinstance(step, Nest):
            yield from self._nest(step)
        elif isinstance(step, Kernel):
            yield f"kernel, {step.tiling.all_tiles} tiles:" if step.tiling else "kernel:"
            yield from _indent(x for s in (*step.prologue, *step.body) for x in self._schedule(s))
        elif isinstance(step, Segment):
            yield "segment:"
            yield from _indent(line for nest in step.nests for line in self._nest(nest))
        elif isinstance(step, Copy):
            yield f"{self.names(step.writes)} = copy({self.names(step.reads)})  # {step.reason}"
        elif isinstance(step, Call):
            results, operands = self.names(step.writes), self.names(step.reads)
            yield f"{results} = {step.routine}({operands}) {step.parameters}"
        elif isinstance(step, Invoke):
            name = f"function{step.function.rank}"
            yield f"{self.names(step.writes)} = {name}({self.names(step.reads)})"
            if step.function not in self._shown:
                self._shown.add(step.function)
                yield from _indent(self.block(step.function.block))
        elif isinstance(step, Parallel):
            shares = f", {step.count} by {step.stride}" if step.count else ""
            yield f"parallel, {step.chunks} chunks{shares}:"
            yield from _indent(line for body in step.bodies for line in self.step(body))
        elif isinstance(step, Task):
            yield f"{self.names(step.writes)} = task({self.names(step.reads)}):"
            yield from _indent(self.block(step.block))
        elif isinstance(step, ControlFlow):
            kind = "switch"
            if isinstance(step, Repeat):
                kind = f"repeat {'while' if step.length is None else step.length}"
            kind = f"with {step.dimension}" if isinstance(step, Scope) else kind
            yield f"{self.names(step.writes)} = {kind}({self.names(step.reads)}):"
            for block in step.blocks:
                yield from _indent(self.block(block))

    def _nest(self, nest: Nest) -> Iterator[str]:
        ranges = [f"{v.partition('<')[0]} < {_size(v.limit)}" for v in nest.variables]
        yield f"{'unrolled ' * nest.is_inline}for {', '.join(ranges) or '()'}:"
        yield from _indent(self._assignments(nest))

    def _assignments(self, nest: Nest) -> Iterator[str]:
        """Each node once, after those that it depends on."""
        names: dict[Node | None, str] = {}
        lines: list[str] = []
        clamps: set[Atom] = set()

        def define_clamps(index: Iterable[Size]) -> None:
            for v in sorted({v for i in index for v in sizes.variables(i) if v.payload} - clamps):
                clamps.add(v)
                lines.append(f"{v} = clamp({name(v.payload.node)}, 0, {_size(v.payload.high)})")

        def name(node: Node) -> str:
            if type(node) is Constant:
                return str(node.value)
            if node not in names:
                text = expression(node)
                names[node] = f"v{len(names)}"
                lines.append(f"{names[node]} = {text}")
            return names[node]

        def expression(node: Node) -> str:
            if type(node) is Apply:
                return f"{node.operation}({', '.join(map(name, node.operands))})"
            if type(node) is Load:
                define_clamps(node.index)
                return self._name(node.tensor) + _index(node.index)
            if type(node) is FromIndex:
                define_clamps([node.index])
                return f"{short_name(node.dtype)}({_size(node.index)})"
            assert type(node) is Choose
            define_clamps(node.tests)
            tests = " and ".join(f"{_size(test)} >= 0" for test in node.tests)
            return f"{name(node.then)} if {tests} else {name(node.otherwise)}"

        for a in nest.assignments:
            value, condition = name(a.value), f" if {name(a.condition)}" if a.condition else ""
            define_clamps(a.index)
            how = " ".join(filter(None, [a.kind.value if a.is_stored else "let", a.combine]))
            home = a.base or a.reuses
            base = f"  # in {self._name(home)}" if home else ""
            lines.append(
                f"{how} {self._name(a.target)}{_index(a.index)} <- {value}{condition}{base}"
            )
        yield from lines

    def _schedule(self, schedule: Schedule) -> Iterator[str]:
        def counted(loop: Loop) -> str:
            return f"{(loop.counter or '_').partition('<')[0]} over {_size(loop.extent)}"

        vectors = f" by {schedule.block // schedule.width}x{schedule.width} lanes"
        loops = [counted(loop) + vectors * (loop is schedule.vector) for loop in schedule.loops]
        loops += [f"{counted(loop)} unrolled" for loop in schedule.unrolled]
        if schedule.cleared is not None:
            loops.append(f"{_size(schedule.cleared)} at once")
        if product := schedule.strided:
            shape = product.rows, product.columns, product.depth
            loops.append(f"{' by '.join(map(_size, shape))} strided")
        yield f"for {', '.join(loops) or '()'}:"
        for variable, position in schedule.substitution.items():
            yield f"  {variable.partition('<')[0]} = {_size(position)}"
        for loop, (firsts, ends) in schedule.live.items():
            yield f"  # {counted(loop)} is needed only from {_index(firsts)} up to {_index(ends)}"
        yield from _indent(self._assignments(schedule.nest))
