"""Checks the stages of a compilation, and writes them to numbered files, if options ask for it."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from spile._impl.base.config import settings
from spile._impl.ir.dimensions import assumed_sizes
from spile._impl.ir.jaxpr import Jaxpr
from spile._impl.ir.sizes import Atom
from spile._impl.ir.verify import verify_jaxpr
from spile._impl.loops.printer import format_block
from spile._impl.loops.steps import Block
from spile._impl.model.machine import Machine

_program_numbers = itertools.count()


@contextlib.contextmanager
def _blaming(stage: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"Found after the stage '{stage}' of compilation.")
        raise


class Dump:
    def __init__(self, name: str) -> None:
        self._folder = None
        self._stages = itertools.count()
        self._since = time.perf_counter()
        if root := settings().spile_dump_to:
            safe_name = re.sub(r"\W", "_", name)[:60]
            self._folder = os.path.join(root, f"{next(_program_numbers):03}_{safe_name}")
            os.makedirs(self._folder, exist_ok=True)

    def jaxpr(self, stage: str, jaxpr: Jaxpr) -> None:
        self.write(f"{stage}.jaxpr", jaxpr.pretty_print)
        if settings().enable_checks:
            with _blaming(stage):
                verify_jaxpr(jaxpr)

    def loops(self, jaxpr: Jaxpr, dimensions: Sequence[Atom]) -> Callable[[str, Block], None]:
        """What to call after each stage of the loop IR that `jaxpr` becomes."""
        verify = None
        if settings().enable_checks:
            from spile._impl.loops.verify import Verifier  # Few programs need it.

            verify = Verifier(dimensions, assumed_sizes(jaxpr) if dimensions else ())

        def observe(stage: str, program: Block) -> None:
            self.write(f"{stage}.loops", lambda: format_block(program))
            if verify:
                with _blaming(stage):
                    verify(program)

        return observe

    def watching(self, machine: Machine) -> Machine:
        return machine if self._folder is None else replace(machine, verdicts=[])

    def verdicts(self, machine: Machine) -> None:
        """Each transformation that was proposed, with the work and the span that decided it."""
        lines = [
            f"{'yes' if after.time < before.time else 'no':<4}{change:<20}"
            f"{before.work:12.0f}{before.span:12.0f}  ->{after.work:12.0f}{after.span:12.0f}"
            for change, before, after in machine.verdicts or ()
        ]
        self.write("verdicts.txt", lambda: "\n".join(lines))

    def write(self, file_name: str, text: Callable[[], str]) -> None:
        if self._folder is None:
            return
        with open(f"{self._folder}/times.txt", "a") as times:
            times.write(f"{file_name:<28}{1000 * (time.perf_counter() - self._since):8.1f} ms\n")
        with open(f"{self._folder}/{next(self._stages):02}_{file_name}", "w") as file:
            file.write(text() + "\n")
        self._since = time.perf_counter()
