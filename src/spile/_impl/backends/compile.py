"""From a jaxpr to a callable program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile import _native
from spile._impl.backends.cpu import loader
from spile._impl.backends.cpu.program import ENTRY, emit_program
from spile._impl.backends.cpu.target import current_target
from spile._impl.backends.dump import Dump
from spile._impl.base import dtypes
from spile._impl.base.config import settings
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ir.sizes import Atom, Size
from spile._impl.loops.pipeline import to_loops
from spile._impl.loops.printer import format_block
from spile._impl.loops.steps import all_steps, block_cost
from spile._impl.passes.pipeline import simplify
from spile._impl.trace.core import Value, eager_trace, using_trace

_TINY = 5000  # Instructions. A shorter run keeps the GIL, since taking it back can cost more.
_MAX_BYTES = 2**56

compilations: Counter[str] = Counter()


class Program:
    """Machine code for a jaxpr. With symbolic dimensions, it serves every size."""

    def __init__(self, closed: ClosedJaxpr, name: str) -> None:
        self.in_avals, self.out_avals = closed.in_avals, closed.out_avals
        self.dimensions = sorted(
            {v for a in self.in_avals for n in a.shape for v in sizes.variables(n)}
        )
        dump = Dump(name)
        dump.jaxpr("traced", closed.jaxpr)
        simplified = simplify(closed, dump.jaxpr)
        self.constants = simplified.consts
        target = current_target()
        loops = to_loops(simplified.jaxpr, target.vector_bytes, target.vector_registers)
        dump.write("loops.txt", lambda: format_block(loops.block))
        steps = all_steps(loops.block)
        self.step_counts = Counter(type(step).__name__ for step in steps)
        self.arena_bytes = loops.arena_bytes
        self._extents = {loops.arena_bytes, *[x.nbytes for step in steps for x in step.writes]}
        _refuse_if_huge([n for n in self._extents if sizes.is_static(n)])
        self._host_calls = loops.host_calls
        self._is_long = (
            bool(self.dimensions)
            or block_cost(loops.block) > _TINY
            or any(getattr(step, "length", 0) is None for step in steps)
        )
        build = loader.Build(target, settings().enable_checks)
        emit_program(loops, self.dimensions, build)
        self.text = "\n".join(build.texts)
        dump.write("llvm.ll", lambda: self.text)
        self._code = build.link(ENTRY)
        dump.write("machine.s", build.assembly)
        compilations[name] += 1
        if not self.dimensions:
            self.executable = self._specialise({})

    def __call__(self, *args: Value) -> list[Value]:
        if not self.dimensions:
            return self.executable(*args)
        return self._specialise(self._solve([get_aval(x) for x in args]))(*args)

    def _solve(self, avals: Sequence[ShapedArray]) -> dict[Atom, int]:
        values: dict[Atom, int] = {}
        for declared, given in zip(self.in_avals, avals, strict=True):
            for size, number in zip(declared.shape, given.shape, strict=False):
                if atom := sizes.as_atom(size):
                    values.setdefault(atom, number)
        for name in self.dimensions:
            if values.get(name, 0) < 1:
                problem = f"Expected value >= 1 for the dimension {name}."
                raise ValueError(
                    explain(problem, "Make it a whole, non-empty axis of an argument.")
                )
        _refuse_if_huge([sizes.substitute(n, values) for n in self._extents])
        return values

    def _specialise(self, values: dict[Atom, int]) -> _native.Executable:
        def concrete(avals: Sequence[Any]) -> list[ShapedArray]:
            return [a.update([sizes.substitute(n, values) for n in a.shape]) for a in avals]

        constants = list(self.constants)
        if self.dimensions:
            table = np.array([values[name] for name in self.dimensions], np.int64)
            constants.append(_native.adopt(ShapedArray(table.shape, dtypes.int64), table))
        callbacks = [
            _native.HostCallback(
                call.function,
                concrete(call.in_avals or [x.aval for x in eqn.invars]),
                concrete(call.out_avals or [x.aval for x in eqn.outvars]),
                call.as_numpy,
            )
            for call, eqn in self._host_calls
        ]
        in_avals, out_avals = concrete(self.in_avals), concrete(self.out_avals)
        return _native.Executable(
            self._code.address, self._code, in_avals, constants, out_avals, callbacks, self._is_long
        )


def _refuse_if_huge(byte_counts: Sequence[Size]) -> None:
    """Generated code counts bytes in 64 bits, and relies on that never overflowing."""
    if (largest := max(byte_counts, default=0)) > _MAX_BYTES:
        problem = f"The program needs an array of {largest} bytes, which no machine can address."
        raise MemoryError(explain(problem, "Check the shapes, or work on the data in pieces."))


def compile_jaxpr(closed: ClosedJaxpr, name: str) -> Program:
    with using_trace(eager_trace):
        return Program(closed, name)
