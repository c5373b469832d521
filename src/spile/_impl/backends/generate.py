"""From a jaxpr to machine code, through every stage of the compiler."""

from __future__ import annotations

import math
from collections import Counter

from spile._impl.backends.code import Code, Facts, Slot, refuse_if_huge
from spile._impl.backends.cpu.loader import Build
from spile._impl.backends.cpu.program import emit_program
from spile._impl.backends.cpu.target import Target
from spile._impl.backends.dump import Dump
from spile._impl.base import dtypes
from spile._impl.base.config import settings
from spile._impl.base.meters import MESSAGE_LENGTH, Meter
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.dimensions import dimensions_of
from spile._impl.ir.jaxpr import ClosedJaxpr, Jaxpr, refuse_if_long
from spile._impl.ir.sizes import Size, bounds, variables
from spile._impl.loops.costs import block_cost, count_work, parallelism
from spile._impl.loops.memory import find_donors
from spile._impl.loops.pipeline import LoopProgram, to_loops
from spile._impl.loops.sites import Sites
from spile._impl.loops.steps import Call, Repeat, Scope, all_steps
from spile._impl.model.machine import Machine
from spile._impl.ops.control.sized import MOST_STEPS
from spile._impl.passes.pipeline import simplify

_TINY = 5000  # Cycles.


def generate(closed: ClosedJaxpr, name: str, target: Target, prefix: str = "") -> Code:
    """`prefix` begins the name of each function, for code that a system linker will see."""
    dump, dimensions = Dump(name), dimensions_of(closed.in_avals)
    refuse_if_long(closed.jaxpr)
    dump.jaxpr("traced", closed.jaxpr)
    processor = target.vector_bytes, target.vector_registers, target.line_bytes
    machine = dump.watching(Machine(*processor, target.has_slow_splits))
    simplified = simplify(closed, machine, dump.jaxpr)
    refuse_if_huge(_least_bytes(simplified.jaxpr))
    observe = dump.loops(simplified.jaxpr, dimensions)
    loops = to_loops(simplified.jaxpr, machine, observe)
    dump.verdicts(machine)
    facts = _facts(loops, is_symbolic=bool(dimensions))
    build = Build(target, settings().enable_checks, prefix)
    options, sites = settings(), None
    if options.spile_profile or options.spile_progress:
        sites = Sites(
            machine, loops.block, loops.sources, options.spile_profile, options.spile_progress
        )
    # A library for a system linker has no way to report a stray access.
    emit_program(loops, dimensions, build, sites, options.enable_checks and not prefix)
    text = "\n".join(build.texts)
    dump.write("llvm.ll", lambda: text)
    objects = build.finish()
    dump.write("machine.s", build.assembly)
    slots = [
        Slot(
            call.function,
            tuple(call.in_avals or [x.aval for x in eqn.invars]),
            tuple(call.out_avals or [x.aval for x in eqn.outvars]),
            call.as_numpy,
        )
        for call, eqn in loops.host_calls
    ]
    if sites:
        message = ShapedArray((MESSAGE_LENGTH,), dtypes.int64)
        slots.append(Slot(Meter(name, sites.all), (message,), (), as_numpy=True))
    return Code(objects, text, simplified.consts, slots, facts)


def _least_bytes(jaxpr: Jaxpr) -> list[Size]:
    """Of arrays that are never stored too, since their elements are counted all the same."""
    jaxprs, seen = [jaxpr], set[Jaxpr]()
    for outer in jaxprs:
        inner = {x.jaxpr for eqn in outer.eqns for x in eqn.subjaxprs()} - seen
        seen |= inner
        jaxprs += inner
    return [v.aval.size for x in jaxprs for eqn in x.eqns for v in eqn.outvars]


def _facts(loops: LoopProgram, is_symbolic: bool) -> Facts:
    steps = all_steps(loops.block)
    extents = [loops.arena_bytes, *[x.nbytes for step in steps for x in step.writes]]
    refuse_if_huge(extents)
    scopes = [step for step in steps if isinstance(step, Scope)]
    own = {scope.dimension for scope in scopes}
    is_endless = scopes or any(isinstance(step, Repeat) and step.length is None for step in steps)
    tapes = [bounds(x.arena_bytes)[1] for x in scopes if x.dimension.high <= MOST_STEPS]
    return Facts(
        bool(is_symbolic or is_endless or block_cost(loops.machine, loops.block).work > _TINY),
        loops.arena_bytes + int(max(filter(math.isfinite, tapes), default=0)),
        tuple(dict.fromkeys(n for n in extents if variables(n) and own.isdisjoint(variables(n)))),
        tuple(sorted({step.routine for step in steps if isinstance(step, Call)})),
        tuple(Counter(type(step).__name__ for step in steps).items()),
        find_donors(loops.block),
        parallelism(loops.machine, loops.block),
        *count_work(loops.block),
        loops.packings,
    )
