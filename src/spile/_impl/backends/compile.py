"""From a jaxpr to a callable program."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence

import numpy as np

from spile import _native
from spile._impl.backends.code import ENTRY, Code, Slot, refuse_if_huge
from spile._impl.backends.cpu.llvm import Library
from spile._impl.backends.cpu.target import current_target
from spile._impl.base import dtypes, events
from spile._impl.base.config import settings
from spile._impl.base.meters import Handler
from spile._impl.base.pickling import Resource
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.dimensions import dimensions_of, fill_in, solve
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ir.sizes import Atom
from spile._impl.ops.callbacks.foreign import ForeignFunction
from spile._impl.trace.core import Value, using_trace
from spile._impl.trace.eager import eager_trace
from spile._impl.transforms.tracing import make_room

_MAX_SIZES = 1024

compilations: Counter[str] = Counter()


class Program(Resource):
    """Machine code for a jaxpr. With symbolic dimensions, it serves every size."""

    def __init__(self, closed: ClosedJaxpr, code: Code) -> None:
        self.in_avals, self.out_avals = tuple(closed.in_avals), tuple(closed.out_avals)
        self.dimensions, self.code = dimensions_of(self.in_avals), code
        self.text, self.arena_bytes = code.text, code.facts.arena_bytes
        self.step_counts = Counter(dict(code.facts.step_counts))
        self._constants = code.all_constants()
        self._library = Library(code.objects, ENTRY)
        if self.dimensions:
            self._jaxpr = closed
            self._by_types: dict[tuple[ShapedArray, ...], _native.Executable] = {}
        else:
            self.executable = self._specialise({})

    def __call__(self, *args: Value) -> list[Value]:
        return self.executable_for(args)(*args)

    def executable_for(self, args: Sequence[Value]) -> _native.Executable:
        if not self.dimensions:
            return self.executable
        avals = tuple(map(get_aval, args))
        executable = self._by_types.get(avals)
        if executable is None:
            values = solve(self.in_avals, avals)
            fill_in(self._jaxpr, values)  # The code is safe only for sizes that are well typed.
            refuse_if_huge(fill_in(self.code.facts.symbolic_extents, values))
            make_room(self._by_types, _MAX_SIZES)
            executable = self._by_types[avals] = self._specialise(values)
        return executable

    def costs(self) -> dict[str, float]:
        facts = self.code.facts
        counts = facts.operations, facts.transcendentals, facts.bytes_accessed
        costs = dict(zip(("flops", "transcendentals", "bytes accessed"), map(float, counts)))
        return costs | {"parallelism": facts.parallelism}

    def memory_sizes(self) -> dict[str, int]:
        arguments, results = (
            sum(aval.size * aval.storage_dtype.itemsize for aval in avals)
            for avals in (self.in_avals, self.out_avals)
        )
        return {
            "generated_code_size_in_bytes": sum(map(len, self.code.objects)),
            "argument_size_in_bytes": arguments,
            "output_size_in_bytes": results,
            "temp_size_in_bytes": self.arena_bytes,
        }

    def _specialise(self, values: dict[Atom, int]) -> _native.Executable:
        constants, slots = list(self._constants), tuple(self.code.slots)
        in_avals, out_avals = self.in_avals, self.out_avals
        if self.dimensions:
            table = np.array([values[name] for name in self.dimensions], np.int64)
            constants.append(_native.adopt(ShapedArray(table.shape, dtypes.int64), table))
            in_avals, out_avals, slots = fill_in((in_avals, out_avals, slots), values)
        library, callbacks = self._library, [_callback(slot) for slot in slots]
        is_long = self.code.facts.is_long or _native.ForeignCall in map(type, callbacks)
        # A callback may raise, and then the caller keeps its arguments as they were.
        donors = [x for x in self.code.facts.donors if x[0] < len(in_avals) and not callbacks]
        return _native.Executable(
            library.address, library, in_avals, constants, out_avals, callbacks, is_long, donors
        )


def _callback(slot: Slot) -> _native.HostCallback | _native.ForeignCall:
    if isinstance(slot.function, ForeignFunction):
        return slot.function.instantiate(slot.in_avals, slot.out_avals)
    sink = slot.function.sink if isinstance(slot.function, Handler) else None
    return _native.HostCallback(*slot, sink)


def compile_jaxpr(closed: ClosedJaxpr, name: str) -> Program:
    def generate(closed: ClosedJaxpr) -> Code:
        from spile._impl.backends.generate import generate  # A hit in the cache does without it.

        compilations[name] += 1
        return generate(closed, name, current_target())

    start, options = time.time(), settings()
    with using_trace(eager_trace):
        if options.compilation_cache_dir and options.enable_compilation_cache:
            from spile._impl.backends.cache import cached

            program = Program(closed, cached(closed, current_target(), generate))
        else:
            program = Program(closed, generate(closed))
    events.record_compilation(name, closed.in_avals, start)
    return program
