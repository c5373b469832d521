"""From a traced jaxpr to one that the back end can lower."""

from __future__ import annotations

from collections.abc import Callable

from spile._impl.base import dtypes
from spile._impl.base.config import settings
from spile._impl.base.faults import active_checks
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr
from spile._impl.model.machine import Machine
from spile._impl.passes import accumulation, algebra, control, in_place, views  # noqa: F401 (rules)
from spile._impl.passes.checkpoints import keep_within_budget
from spile._impl.passes.contract import contract
from spile._impl.passes.functions import shared_functions
from spile._impl.passes.primitives import is_small
from spile._impl.passes.rewrite import Graph, constant
from spile._impl.passes.skipping import skip_unneeded_arms
from spile._impl.trace.core import Value, to_array, using_trace
from spile._impl.transforms.dce import prune_jaxpr
from spile._impl.transforms.forms import equation_has

Observer = Callable[[str, Jaxpr], None]


def simplify(closed: ClosedJaxpr, machine: Machine, observe: Observer) -> ClosedJaxpr:
    """The result has the same inputs and outputs, a complex one as pairs along a last axis."""
    closed, optimise = closed.original(), settings().spile_enable_passes
    if active_checks():
        from spile._impl.passes.checks import add_checks  # Few programs need it.

        closed = add_checks(expand(closed, kept=frozenset()))
        observe("checks", closed.jaxpr)
    jaxpr = _without_dead_code(closed.jaxpr)
    functions = dict.fromkeys(shared_functions(jaxpr) if optimise else ())
    graph = Graph(machine, optimise, functions=functions)
    jaxpr, consts = _rewrite(jaxpr, closed.consts, graph)
    observe("rewrite", jaxpr)
    jaxpr = _without_dead_code(jaxpr)
    observe("prune", jaxpr)
    read = {*jaxpr.outvars, *[x for eqn in jaxpr.eqns for x in eqn.invars]}
    used = {var: x for var, x in zip(jaxpr.constvars, consts, strict=True) if var in read}
    jaxpr = Jaxpr(list(used), jaxpr.invars, jaxpr.outvars, jaxpr.eqns)
    if _has_complex(jaxpr):
        jaxpr = _split_complex(jaxpr, Graph(machine, optimise))
        observe("complex", jaxpr)
    if optimise:
        jaxpr = contract(jaxpr)
        observe("contract", jaxpr)
        jaxpr = skip_unneeded_arms(machine, jaxpr)
        observe("skipping", jaxpr)
    if (bounded := keep_within_budget(jaxpr)) is not jaxpr:
        observe("checkpoints", jaxpr := bounded)
    return ClosedJaxpr(jaxpr, [to_array(x) for x in used.values()])


def expand(closed: ClosedJaxpr, kept: frozenset[str] = frozenset({"while"})) -> ClosedJaxpr:
    """The same program, not optimised, with no calls and only the primitives that are lowered.

    A `while` keeps a mapped test unless asked, since its expansion is private to the compiler.
    """
    closed = closed.original()
    graph = Graph(Machine(), False, kept)
    jaxpr, consts = _rewrite(_without_dead_code(closed.jaxpr), closed.consts, graph)
    return ClosedJaxpr(jaxpr, [to_array(x) for x in consts])


def _rewrite(jaxpr: Jaxpr, consts: list[Value], graph: Graph) -> tuple[Jaxpr, list[Value]]:
    inputs = [graph.new_input(var.aval) for var in jaxpr.invars]
    with using_trace(graph):
        args = [
            constant(var.aval, to_array(x)._value) if graph.optimise and is_small(var.aval) else x
            for var, x in zip(jaxpr.constvars, consts, strict=True)
        ]
        results = graph.replay(
            jaxpr.eqns, jaxpr.constvars + jaxpr.invars, args + inputs, jaxpr.outvars
        )
        return graph.to_jaxpr(inputs, results), graph.consts


def _without_dead_code(jaxpr: Jaxpr) -> Jaxpr:
    return prune_jaxpr(jaxpr, [True] * len(jaxpr.outvars), keep_inputs=True)[0]


def _is_complex(eqn: Equation) -> bool:
    return any(x.aval.dtype in dtypes.COMPLEXES for x in (*eqn.invars, *eqn.outvars))


def _has_complex(jaxpr: Jaxpr) -> bool:
    at_boundary = (*jaxpr.constvars, *jaxpr.invars, *jaxpr.outvars)
    return any(x.aval.dtype in dtypes.COMPLEXES for x in at_boundary) or any(
        equation_has(eqn, _is_complex) for eqn in jaxpr.eqns
    )


def _split_complex(jaxpr: Jaxpr, graph: Graph) -> Jaxpr:
    from spile._impl.passes.complex import split_complex  # Few programs need it.

    real = split_complex(jaxpr)
    count = len(real.constvars)
    flat = Jaxpr((), real.constvars + real.invars, real.outvars, real.eqns)
    flat = _without_dead_code(graph.rewrite(flat))
    return Jaxpr(flat.invars[:count], flat.invars[count:], flat.outvars, flat.eqns)
