"""A plan may not cost much more than its program would, run equation by equation.

That catches a whole kind of slowness: a chain whose work or code doubles at each link, or a pass
that stores or repeats what the user's loop did once.
"""

import math
from typing import NamedTuple

from spile._impl.loops.nodes import estimate
from spile._impl.passes.pipeline import expand

UNKNOWN_TRIPS = 1024  # At least what the scheduler takes a `while` to run.


class Counts(NamedTuple):
    work: float
    code: float
    memory: float


# A count may be this multiple of the plain program's, and so much more.
FACTORS, ALLOWANCES = Counts(16, 100, 4), Counts(20_000, 10_000, 200_000)


def _plain(jaxpr):
    """Elements that are read or made, equations, and the bytes of all results at once."""
    work = code = memory = 0
    for eqn in jaxpr.eqns:
        results = sum(estimate(x.aval.size) for x in eqn.outvars)
        memory += sum(estimate(x.aval.size) * max(x.aval.dtype.itemsize, 4) for x in eqn.outvars)
        work += results + sum(estimate(x.aval.size) for x in eqn.invars)
        code += 1 + len(eqn.invars) / 4
        if eqn.primitive.name == "dot_general":
            (summed, _), _ = eqn.params["dimension_numbers"]
            work += results * estimate(math.prod(eqn.invars[0].aval.shape[a] for a in summed))
        trips = UNKNOWN_TRIPS if eqn.primitive.name == "while" else eqn.params.get("length", 1)
        for inner in (_plain(x.jaxpr) for x in eqn.subjaxprs()):
            work += estimate(trips) * inner.work
            code, memory = code + inner.code, memory + inner.memory
    return Counts(work, code, memory)


def excesses(closed, program):
    """Each count of the compiled program, over the most that it may be."""
    jaxpr, facts = expand(closed, kept=frozenset()).jaxpr, program.code.facts
    plain = _plain(jaxpr)
    given = sum(estimate(x.aval.size) * x.aval.dtype.itemsize for x in jaxpr.invars)
    plain = plain._replace(memory=plain.memory + given)
    work, lines = facts.operations + facts.transcendentals, program.text.count("\n")
    # The tape of a `while` is counted at the most that the budget allows.
    found = Counts(work, lines, 0 if program.step_counts["Scope"] else estimate(facts.arena_bytes))
    return Counts(*[x / (k * y + c) for x, y, k, c in zip(found, plain, FACTORS, ALLOWANCES)])
