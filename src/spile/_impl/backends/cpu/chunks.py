"""Functions with the signature of the runtime's `Chunk` that hold no nest: copies, and dispatch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from spile._impl.backends.cpu import access
from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.points import new_frame
from spile._impl.backends.cpu.ssa import POINTER, Module, SsaValue, constant
from spile._impl.base import dtypes


def define_dispatch(module: Module, tasks: Sequence[tuple[str, int]]) -> str:
    """Runs the task that the chunk numbers, or the only one, on its own part of the table.

    Each task comes with where that part starts. The table's first entry is a place to leave a bad
    status in, since the pool ignores what a chunk returns.
    """
    b = Builder(module)
    table, chunk, scratch = b.parameter(POINTER), b.parameter(dtypes.int64), b.parameter(POINTER)

    def run(name: str, start: int) -> list[SsaValue]:
        part = access.advance(b, table, POINTER, start)
        return [b.impure(f"call i32 @{name}({part}, {chunk}, {scratch})", dtypes.int32)]

    def report() -> list[SsaValue]:
        slot = b.impure(f"load ptr, {table}", POINTER)
        b.statement(f"store atomic {status}, {slot} monotonic, align 4")
        return []

    cases = [partial(run, *task) for task in tasks]
    (status,) = b.branch(chunk, cases) if len(cases) > 1 else cases[0]()
    b.branch(b.compare("ne", status, 0), [list, report], rare=True)
    return module.define(b)


def memcpy(b: Builder, target: SsaValue, source: SsaValue, nbytes: SsaValue) -> None:
    volatile = constant(False, dtypes.bool_)
    b.call_for_effect("llvm.memcpy.p0.p0.i64", target, source, nbytes, volatile)


def copier(module: Module) -> SsaValue:
    """A `Chunk` whose table has a target, a source, the bytes of one chunk and those of all."""
    if copier not in module.helpers:
        frame = new_frame(b := Builder(module))
        table, chunk, _ = b.parameter(POINTER), b.parameter(dtypes.int64), b.parameter(POINTER)
        each, total = (frame.entry(table, k, dtypes.int64) for k in (2, 3))
        start = b.intrinsic("umin", b.binary("mul", chunk, each), total)
        target, source = (
            access.advance(b, frame.entry(table, k), dtypes.uint8, start) for k in (0, 1)
        )
        memcpy(b, target, source, b.intrinsic("umin", each, b.binary("sub", total, start)))
        module.helpers[copier] = module.define(b)
    return SsaValue("@" + module.helpers[copier], POINTER, 1, 0)
