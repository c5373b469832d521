"""Chooses the jitted functions that are compiled once and called, rather than inlined each time.

A call stops fusion, constants and hoisting at its boundary. So it is only for functions whose
copies would take seconds to compile, and that are long enough to hide the cost of a call.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from spile._impl.base import dtypes
from spile._impl.ir.jaxpr import Equation, Jaxpr
from spile._impl.ops.calls.call import jit_p
from spile._impl.ops.control.scan import scan_p
from spile._impl.ops.control.while_ import while_p
from spile._impl.ops.indexing import scatter_p
from spile._impl.passes.primitives import is_small

_LEAST_SAVED = 4000  # Equations, which take about a second to compile.
_SHORTEST = 50  # Equations, beside which a call and the fusion that it stops are minor.
_IN_A_LOOP = 1 / 8  # Copies in a loop run often, and so are more worth their compilation.


def shared_functions(program: Jaxpr) -> set[Jaxpr]:
    """The jitted functions to keep as calls: those long enough, with enough copies, to save time.

    Callers are decided before what they call, since a shared caller holds only one copy of that.
    """
    lengths: dict[Jaxpr, int] = {}

    def length(jaxpr: Jaxpr) -> int:
        """With all calls inlined. A jaxpr enters `lengths` after all that it holds."""
        if jaxpr not in lengths:
            inner = [length(x.jaxpr) for eqn in jaxpr.eqns for x in eqn.subjaxprs()]
            lengths[jaxpr] = len(jaxpr.eqns) + sum(inner)
        return lengths[jaxpr]

    if length(program) < _LEAST_SAVED:
        return set()
    calls, others = Counter[Jaxpr](), Counter({program: 1.0})
    shared, barred = set[Jaxpr](), set[Jaxpr]()
    for jaxpr in lengths:
        if any(_needs_inlining(eqn, barred) for eqn in jaxpr.eqns):
            barred.add(jaxpr)
    for jaxpr, count in reversed(lengths.items()):
        copies = calls[jaxpr]
        is_worthwhile = count >= _SHORTEST and (copies - 1) * count >= _LEAST_SAVED
        if is_worthwhile and jaxpr not in barred and not jaxpr.constvars:
            shared.add(jaxpr)
            copies = 1
        copies += others[jaxpr]
        for eqn, inner in _held_by(jaxpr):
            weight = _IN_A_LOOP if eqn.primitive in (scan_p, while_p) else 1
            (calls if eqn.primitive is jit_p else others)[inner] += copies * weight  # type: ignore[assignment]
    return shared


def _held_by(jaxpr: Jaxpr) -> Iterator[tuple[Equation, Jaxpr]]:
    return ((eqn, x.jaxpr) for eqn in jaxpr.eqns for x in eqn.subjaxprs())


def _needs_inlining(eqn: Equation, barred: set[Jaxpr]) -> bool:
    """A function cannot update its argument in place, and complex numbers are split in line."""
    is_update = eqn.primitive is scatter_p and not is_small(eqn.outvars[0].aval)
    is_complex = any(x.aval.dtype in dtypes.COMPLEXES for x in (*eqn.invars, *eqn.outvars))
    holds_one = any(x.jaxpr in barred for x in eqn.subjaxprs())
    return bool(eqn.effects) or is_update or is_complex or holds_one
