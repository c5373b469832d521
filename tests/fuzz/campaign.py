"""Runs many programs in a child process, so that a crash or a hang is a failure with a seed."""

import multiprocessing
import signal
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from spile._impl.passes import pipeline, rewrite  # noqa: F401 (it registers the rules)
from spile._impl.trace.declare import builtin_primitives
from tests.fuzz import check
from tests.fuzz.generate import generate
from tests.fuzz.shrink import shrink

TIME_LIMIT = 120  # Seconds of the processor for one program, so that a busy machine fails none.


@dataclass
class Outcome:
    failure: str = ""  # The same for failures that have the same cause, as far as can be told.
    details: str = ""
    primitives: Counter = field(default_factory=Counter)
    rewrites: Counter = field(default_factory=Counter)
    tally: Counter = field(default_factory=Counter)


def _attempt(make_program):
    outcome, process = Outcome(), rewrite.Graph.process_native

    def counted(graph, primitive, args, params):
        outcome.primitives[primitive.name] += 1
        return process(graph, primitive, args, params)

    rewrite.fired.clear()
    check.tally.clear()
    try:
        with mock.patch.object(rewrite.Graph, "process_native", counted):
            program = make_program()
            check.tally["programs with a symbolic axis"] += bool(program.symbol_sizes)
            check.check(program)
    except check.Mismatch as mismatch:
        subject = "the reference" if "of the reference" in str(mismatch) else "compiled code"
        outcome.failure, outcome.details = f"a wrong result from {subject}", str(mismatch)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        outcome.failure = f"{type(error).__name__} in {Path(frame.filename).name}, {frame.name}"
        outcome.details = "".join(traceback.format_exception(error, limit=-4))
    outcome.rewrites, outcome.tally = rewrite.fired, check.tally
    return outcome


def _serve(connection, makers):
    warnings.simplefilter("ignore")
    for make_program in makers:
        signal.setitimer(signal.ITIMER_PROF, TIME_LIMIT)
        signal.alarm(5 * TIME_LIMIT)  # A deadlock takes no time of the processor.
        connection.send(_attempt(make_program))


def outcomes(makers):
    """The outcome of the program that each function makes, in order."""
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(makers):
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=(sender, makers[done:]), daemon=True)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child.start()
        sender.close()
        try:
            while done < len(makers):
                outcome, done = receiver.recv(), done + 1
                yield outcome
        except EOFError:
            child.join()
            done += 1
            yield Outcome(f"a crash or a hang, with exit code {child.exitcode}")
        finally:
            child.kill()
            child.join()


def run(seeds):
    """Yields each seed with its outcome."""
    yield from zip(seeds, outcomes([lambda seed=seed: generate(seed) for seed in seeds]))


def report(seed, outcome):
    """A failure's seed and message, and the smallest script that is found to fail in its way."""
    last = outcome

    def still_fails(candidate):
        nonlocal last
        (attempt,) = outcomes([lambda: candidate])
        last = attempt if attempt.failure == outcome.failure else last
        return last is attempt

    try:
        script = shrink(generate(seed), still_fails).script()
    except Exception:
        script = "The failure is in making the program."
    return f"Seed {seed}: {outcome.failure}\n{last.details}\n\n{script}"


def unreached(total):
    """The primitives and the rewrites that compiling the programs never met."""
    staged = {
        name
        for name, primitive in builtin_primitives.items()
        if not (primitive.transparent or primitive.only_transposed)
    }
    staged.discard("ffi_call")  # It needs a compiled handler: see tests/native/test_ffi.py.
    staged.discard("pvary")  # It only changes a type, and is dropped before any rewrite.
    return sorted(staged - set(total.primitives)), sorted(
        rewrite.all_rule_names() - set(total.rewrites)
    )


def add_to(total, outcome):
    for name in ("primitives", "rewrites", "tally"):
        getattr(total, name).update(getattr(outcome, name))
