"""The machine code of an exported function, and what must hold of its sizes."""

from __future__ import annotations

from dataclasses import dataclass

from spile._impl.backends.code import Code
from spile._impl.backends.cpu.loader import machine_for
from spile._impl.backends.cpu.target import Target, current_target, portable_targets
from spile._impl.backends.generate import generate
from spile._impl.base import config, faults
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.dimensions import assumed_sizes, dimensions_of
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ir.sizes import Size
from spile._impl.ops.callbacks.foreign import ForeignFunction
from spile._impl.ops.parallel.launch import is_region
from spile._impl.ops.routines import IN_BLAS
from spile._impl.trace.core import using_trace
from spile._impl.trace.eager import eager_trace
from spile._impl.transforms.forms import jaxpr_has

_MOST_CONSTANT_BYTES = 1 << 30  # Code reaches them by offsets of 32 bits.


@dataclass(eq=False)
class ExportedProgram:
    """One entry point. Its symbols begin with `prefix`."""

    prefix: str
    closed: ClosedJaxpr
    code: Code

    def needs_blas(self) -> bool:
        return not IN_BLAS.isdisjoint(self.code.facts.routines)

    def nonnegative_sizes(self) -> list[Size]:
        """The program is well typed for exactly the dimensions that leave none of them negative."""
        own = set(dimensions_of(self.closed.in_avals))
        assumed = assumed_sizes(self.closed.jaxpr) if own else []
        return [size for size in assumed if sizes.variables(size) <= own]


def choose_target(cpu: str | None) -> Target:
    targets = portable_targets()
    if cpu is None:
        host = current_target()
        present = {*host.features.split(","), ""}
        fitting = [x for x in targets.values() if present.issuperset(x.features.split(","))]
        # On a Mac LLVM reports no features. The first family is then the one that is sure to fit.
        fitting = fitting or [*targets.values()][:1]
        return targets["x86-64-v3"] if host.cpu == "haswell" else fitting[-1]
    if not isinstance(cpu, str) or cpu not in targets:
        problem = f"spile cannot export for the CPU {cpu!r} from this machine."
        fix = f"Choose from {', '.join(targets)}, or export on a machine of that architecture."
        raise ValueError(explain(problem, fix))
    return targets[cpu]


def compile_program(closed: ClosedJaxpr, name: str, prefix: str, target: Target) -> ExportedProgram:
    if jaxpr_has(closed, is_region):
        problem = f"Cannot export {name} to C, since it holds a pmap or a shard_map."
        raise NotImplementedError(explain(problem, "Use vmap, which runs on every core too."))
    # Checks and meters report to Python.
    with faults.unchecked(), config.progress(False), config.profiling(False):
        with using_trace(eager_trace):
            code = generate(closed, name, target, prefix)
    if any(isinstance(slot.function, ForeignFunction) for slot in code.slots):
        problem = f"Cannot export {name} to C, since it holds a call of jax.ffi."
        raise NotImplementedError(explain(problem, "Use pure_callback, which C can supply."))
    return ExportedProgram(prefix, closed, code)


def object_files(program: ExportedProgram, target: Target) -> list[bytes]:
    """The code, and its constants, each called `{prefix}constant{number}`."""
    constants = {
        f"{program.prefix}constant{number}": constant._value
        for number, constant in enumerate(program.code.all_constants())
    }
    if (total := sum(x.nbytes for x in constants.values())) > _MOST_CONSTANT_BYTES:
        problem = f"The function closes over {total} bytes, and a C library holds at most 1 GiB."
        raise ValueError(explain(problem, "Pass the large arrays as arguments."))
    lines = [f'target triple = "{target.triple}"']
    for symbol, value in constants.items():
        data = (value.tobytes() or b"\0").hex("\\")
        lines.append(f'@{symbol} = constant [{value.nbytes or 1} x i8] c"\\{data}", align 64')
    with machine_for(target) as machine:
        return [*program.code.objects, machine.compile("\n".join(lines))]
