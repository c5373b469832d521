"""Puts what only one arm of a select needs behind a branch, which runs if any element takes it.

A mapped `cond` or `switch` is a select of all its branches, as is `where(done, reset(), state)`.
When a loop is interchanged, each tile asks that question of its own batch elements. Within a nest,
`loops/scheduling/arms.py` asks it of each vector.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var
from spile._impl.ir.sizes import is_static
from spile._impl.model.equations import equations_work, nbytes_of
from spile._impl.model.machine import Machine, serial
from spile._impl.ops.compare import select_n_p
from spile._impl.ops.control.cond import cond_p
from spile._impl.ops.control.scan import scan_p
from spile._impl.ops.control.while_ import any_live_p, while_p
from spile._impl.ops.convert import convert_element_type_p
from spile._impl.ops.indexing import scatter_p
from spile._impl.passes.rewrite import Graph, fired
from spile._impl.trace.basic import broadcast_in_dim_p, reshape_p, zeros
from spile._impl.trace.core import literal
from spile._impl.trace.staging import new_equation
from spile._impl.transforms.forms import equation_has, rebuild, stage

Guard = tuple[Var, int, int]  # A mask before it was broadcast, a case, and the count of cases.


def skip_unneeded_arms(
    machine: Machine, jaxpr: Jaxpr, in_loop: bool = False, live: Collection[Var] = ()
) -> Jaxpr:
    """Some element of each mask in `live` is always true, so those are not worth asking."""
    eqns = [
        _in_bodies(machine, eqn, in_loop) if eqn.primitive.is_control_flow else eqn
        for eqn in jaxpr.eqns
    ]
    return _with_branches(
        machine, Jaxpr(jaxpr.constvars, jaxpr.invars, jaxpr.outvars, eqns), in_loop, live
    )


def _in_bodies(machine: Machine, eqn: Equation, in_loop: bool) -> Equation:
    params, live = dict(eqn.params), []
    if eqn.primitive is while_p:
        test, body = params["cond_jaxpr"].jaxpr, params["body_jaxpr"].jaxpr
        tested = {x.invars[0] for x in test.eqns if x.primitive is any_live_p}
        live = [
            x for x, y in zip(body.invars[::-1], test.invars[::-1], strict=False) if y in tested
        ]
    in_loop |= eqn.primitive is not cond_p

    def visit(value: Any) -> Any:
        if type(value) is ClosedJaxpr:
            return ClosedJaxpr(skip_unneeded_arms(machine, value.jaxpr, in_loop, live))
        return tuple(map(visit, value)) if type(value) is tuple else value

    return eqn.replace(params={key: visit(value) for key, value in params.items()})


def _with_branches(
    machine: Machine, jaxpr: Jaxpr, in_loop: bool, live: Collection[Var], depth: int = 3
) -> Jaxpr:
    """`depth` bounds the nesting of new branches, and so keeps the work linear."""
    masks = _masks(jaxpr, live) if depth else {}
    if not masks:
        return jaxpr
    eqns = jaxpr.eqns
    guarded, first_select = _guarded_equations(jaxpr, masks)
    readers = defaultdict[Operand, list[int]](list)
    for k, eqn in enumerate(eqns):
        for x in eqn.invars:
            readers[x].append(k)
    # Anything else must be stored for the branch, or copied if an update of it now comes first.
    free = {*jaxpr.invars, *jaxpr.constvars}
    free -= {x for eqn in eqns if eqn.primitive is scatter_p for x in eqn.invars[:1]}
    moved, added = set[int](), defaultdict[int, list[Equation]](list)
    for guard, positions in guarded.items():
        place = first_select[guard]
        inside = {k for k in positions if k < place}
        # Those after the branch stay, and may see zeros. That could keep a loop from ending.
        if any(equation_has(eqns[k], _is_while) for k in positions if k > place):
            continue
        arm = [eqns[k] for k in sorted(inside)]
        made = dict.fromkeys(var for eqn in arm for var in eqn.outvars)
        read = dict.fromkeys(x for eqn in arm for x in eqn.invars if type(x) is Var)
        inputs = [x for x in read if x not in made]
        outputs = [x for x in made if not inside.issuperset(readers[x])]
        is_one_nest = all(x.primitive.elementwise or x.primitive.element for x in arm)
        if is_one_nest and not in_loop and guard[0].aval.size != 1:
            continue
        if _pays(machine, arm, [x for x in inputs + outputs if x not in free]):
            fired["skip_unneeded_arm"] += 1
            body = _with_branches(
                machine, Jaxpr((), inputs, outputs, arm), in_loop, live, depth - 1
            )
            added[place] += _branch(guard, body, eqns[place])
            moved |= inside
    kept = [[*added[k], eqn] for k, eqn in enumerate(eqns) if k not in moved]
    return Jaxpr(jaxpr.constvars, jaxpr.invars, jaxpr.outvars, [x for group in kept for x in group])


def _pays(machine: Machine, arm: list[Equation], crossing: list[Var]) -> bool:
    """The arm is taken to run half of the time. A branch stops fusion, so `crossing` is stored."""
    work, sizes = equations_work(machine, arm), [nbytes_of([x]) for x in crossing]
    if not work or not is_static(*sizes):
        return False
    # Each is stored on one side of the branch, and filled with zeros or selected on the other.
    price = machine.misprediction / 2 + 2 * sum(map(machine.spill, sizes))
    return machine.accepts("skip", serial(work), serial(work / 2 + price))


def _masks(jaxpr: Jaxpr, live: Collection[Var]) -> dict[Equation, Var]:
    """The selects that choose by data, once for each element of a batch, each with that mask."""
    sources: dict[Operand, Var] = {x: x for x in (*jaxpr.invars, *jaxpr.constvars)}
    found = {}
    for eqn in jaxpr.eqns:
        mask = sources.get(eqn.invars[0]) if eqn.invars else None
        if mask and eqn.primitive in (broadcast_in_dim_p, reshape_p):
            sources[eqn.outvars[0]] = mask
        elif any(x in sources for x in eqn.invars) and not _looks_for_infinities(eqn):
            sources.update(zip(eqn.outvars, eqn.outvars, strict=True))
        if mask and eqn.primitive is select_n_p and mask not in live:
            if is_static(mask.aval.size) and mask.aval.size in (1, *mask.aval.shape):
                found[eqn] = mask
    return found


def _looks_for_infinities(eqn: Equation) -> bool:
    """Such a mask guards against rare values, so the arm that does the work is always taken."""
    if not eqn.primitive.elementwise or eqn.outvars[0].aval.dtype != dtypes.bool_:
        return False
    limits = [x.val._value for x in eqn.invars if type(x) is Literal]
    is_of_itself = len(set(eqn.invars)) == 1 and eqn.invars[0].aval.dtype in dtypes.FLOATS
    return is_of_itself or not np.isfinite(limits).all()


def _guarded_equations(
    jaxpr: Jaxpr, masks: dict[Equation, Var]
) -> tuple[dict[Guard, list[int]], dict[Guard, int]]:
    """For each arm, the equations that only it needs, and the first select that reads one."""
    guards: dict[Operand, Guard | None] = dict.fromkeys(jaxpr.outvars)
    guarded, selects = defaultdict[Guard, list[int]](list), list[tuple[int, Operand, Guard]]()
    made = set[Operand]()
    for k, eqn in reversed(list(enumerate(jaxpr.eqns))):
        uses = {guards[var] for var in eqn.outvars if var in guards}
        guard = uses.pop() if len(uses) == 1 else None
        if guard and equation_has(eqn, _must_stay):
            guard = None
        if guard:
            guarded[guard].append(k)
            made.update(eqn.outvars)
        for position, x in enumerate(eqn.invars):
            use = guard
            if position and not guard and eqn in masks:
                use = masks[eqn], position - 1, len(eqn.invars) - 1
                selects.append((k, x, use))
            guards[x] = use if guards.get(x, use) == use else None
    return guarded, {guard: k for k, x, guard in selects if x in made}


def _is_while(eqn: Equation) -> bool:
    return eqn.primitive is while_p


def _must_stay(eqn: Equation) -> bool:
    """A backward pass stays beside its tape, where a memory budget can find them both."""
    is_backward = eqn.primitive is scan_p and eqn.params["reverse"]
    return bool(eqn.effects) or is_backward or not (eqn.primitive.speculable or _is_while(eqn))


def _branch(guard: Guard, body: Jaxpr, select: Equation) -> list[Equation]:
    (mask, case, count), eqns = guard, list[Equation]()

    def add(declared: Any, *operands: Any, **params: Any) -> Var:
        results = new_equation(declared, operands, params).outvars
        eqns.append(rebuild(select, operands, results, declared, **params))
        return results[0]

    flags = [literal(k == case, dtypes.bool_) for k in range(count)]
    takes = add(select_n_p, mask, *[Literal(flag, flag.aval) for flag in flags])
    if mask.aval.ndim:
        takes = add(any_live_p, takes, axes=tuple(range(mask.aval.ndim)))
    index = add(convert_element_type_p, takes, new_dtype=dtypes.int32, weak_type=False)
    nothing = stage(lambda *_: [zeros(x.aval) for x in body.outvars], [x.aval for x in body.invars])
    branches = ClosedJaxpr(Graph(Machine(), False).rewrite(nothing.jaxpr.jaxpr)), ClosedJaxpr(body)
    results: list[Any] = body.outvars
    call = rebuild(select, [index, *body.invars], results, cond_p, branches=branches)
    return [*eqns, call]
