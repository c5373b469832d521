"""Makes a program stop at its first fault.

Compiled code only computes one flag for each stretch of plain equations, which fuses with them.
Where it is set, Python runs that stretch again, an operation at a time, and says what went wrong.
A NaN or an infinity counts once it leaves the user's expression that made it, so those that a
library function makes and discards do not.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spile._impl.base import config, dtypes, faults
from spile._impl.ir import sizes
from spile._impl.ir.dimensions import dimensions_of, fill_in
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var
from spile._impl.ops.bitwise import bitwise_or
from spile._impl.ops.callbacks.host import call_host
from spile._impl.ops.compare import ne
from spile._impl.ops.control.cond import bind_cond, cond_p
from spile._impl.ops.control.scan import bind_scan, scan_p
from spile._impl.ops.control.sized import own_dimension, sized_call_p
from spile._impl.ops.control.while_ import bind_while, while_p
from spile._impl.ops.convert import convert_element_type, dimension_value
from spile._impl.ops.elementwise import add, sub
from spile._impl.ops.indexing import scatter_p
from spile._impl.ops.reductions import reduce_or
from spile._impl.trace.core import Value, literal, on_behalf_of
from spile._impl.trace.staging import trace_to_jaxpr
from spile._impl.transforms.dce import prune_equations
from spile._impl.transforms.forms import Staged, stage

_Origin = tuple[faults.Fault, Equation]


class _Place(NamedTuple):
    """The counters of the enclosing loops, and whether they are part of a backward pass."""

    counters: tuple[Value, ...] = ()
    is_backward: bool = False


def add_checks(closed: ClosedJaxpr) -> ClosedJaxpr:
    """`closed` has been expanded, so it has no calls."""
    jaxpr, dimensions = closed.jaxpr, dimensions_of(closed.in_avals)
    run = functools.partial(_Checker(dimensions).run, jaxpr, _Place(), *closed.consts)
    return ClosedJaxpr(*trace_to_jaxpr(run, closed.in_avals))


def _is_plain(eqn: Equation) -> bool:
    """Whether it can be run again for free. A scatter's operand would have to be copied."""
    primitive = eqn.primitive
    is_first_order = not any(eqn.subjaxprs()) and primitive.is_builtin
    return is_first_order and primitive.speculable and primitive is not scatter_p


class _Checker:
    def __init__(self, dimensions: Sequence[sizes.Atom]) -> None:
        self.kinds, self.dimensions = faults.active_checks(), dimensions
        self.number_kinds = [kind for kind in faults.NON_FINITE if kind in self.kinds]

    def run(self, jaxpr: Jaxpr, place: _Place, *args: Value) -> list[Value]:
        env: dict[Operand, Value] = dict(zip([*jaxpr.constvars, *jaxpr.invars], args, strict=True))
        readers: defaultdict[Operand, list[Equation | None]] = defaultdict(list)
        for reader in (*jaxpr.eqns, None):
            for operand in reader.invars if reader else jaxpr.outvars:
                readers[operand].append(reader)
                if type(operand) is Literal:
                    env[operand] = operand.val
        stretch: list[Equation] = []
        for eqn in jaxpr.eqns:
            if _is_plain(eqn):
                stretch.append(eqn)
            else:
                self._check(stretch + [eqn] * (eqn.primitive is scatter_p), env, readers, place)
                stretch = []
            inner = place._replace(is_backward=place.is_backward or faults.BACKWARD in eqn.scope)
            results = on_behalf_of(eqn, self._bind, (eqn, inner, [env[x] for x in eqn.invars]), {})
            results = results if eqn.primitive.multiple_results else [results]
            env.update(zip(eqn.outvars, results, strict=True))
        self._check(stretch, env, readers, place)
        return [env[x] for x in jaxpr.outvars]

    def _bind(self, eqn: Equation, place: _Place, args: list[Value]) -> Any:
        primitive, params = eqn.primitive, eqn.params
        if primitive is cond_p:
            runs = [functools.partial(self.run, x.jaxpr, place) for x in params["branches"]]
            return bind_cond(
                args[0], [stage(f, [x.aval for x in args[1:]]) for f in runs], args[1:]
            )
        if primitive is sized_call_p:
            checker = _Checker(sorted({*self.dimensions, own_dimension(params)}))
            run = functools.partial(checker.run, params["jaxpr"].jaxpr, place)
            jaxpr, consts = stage(run, [x.aval for x in args[1:]])
            return eqn.primitive.bind(args[0], *consts, *args[1:], jaxpr=jaxpr)
        if primitive is while_p:
            first, last = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            test = self._counted(params["cond_jaxpr"], args[:first], place, step=0)
            body = self._counted(params["body_jaxpr"], args[first:last], place, step=1)
            return bind_while(test, body, [literal(0, dtypes.int64), *args[last:]])[1:]
        if primitive is scan_p:
            count, rest = params["num_consts"], dict(params)
            body = self._counted(rest.pop("jaxpr"), args[:count], place, 1 - 2 * params["reverse"])
            last = convert_element_type(dimension_value(params["length"] - 1), dtypes.int64)
            start = last if params["reverse"] else literal(0, dtypes.int64)
            rest |= {"num_consts": 0, "num_carry": params["num_carry"] + 1}
            return bind_scan(body, [start, *args[count:]], **rest)[1:]
        return eqn.primitive.bind(*args, **params)

    def _counted(
        self, part: ClosedJaxpr, constants: list[Value], place: _Place, step: int
    ) -> Staged:
        """A loop's test or body, with the number of the iteration as a new first carry."""

        def run(i: Value, *args: Value) -> list[Value]:
            inner = place._replace(counters=(*place.counters, i))
            results = self.run(part.jaxpr, inner, *constants, *args)
            return [add(i, step), *results] if step else results

        return stage(run, [literal(0, dtypes.int64).aval, *part.in_avals[len(constants) :]])

    def _check(
        self, eqns: list[Equation], env: dict[Operand, Value], readers: Any, place: _Place
    ) -> None:
        escaping, watched = self._watch(eqns, readers)
        tests = [self._is_wrong(env[var]) for var in watched]
        refusable = [eqn for eqn in eqns if self._add_refusals(eqn, env, tests)]
        if not tests:
            return
        # A refused operation is not run again, so only a gather's indices and shapes are needed.
        roots = [*escaping, *[x for eqn in refusable for x in eqn.invars]]
        needed = {*prune_equations([eqn for eqn in eqns if _is_plain(eqn)], roots)[0], *refusable}
        again = [eqn for eqn in eqns if eqn in needed]
        made = {var for eqn in again for var in eqn.outvars}
        read = dict.fromkeys(x for eqn in again for x in eqn.invars)
        inputs: list[Any] = [x for x in read if type(x) is Var and x not in made]
        marks = [[var in escaping for var in eqn.outvars] for eqn in again]
        rerun = ClosedJaxpr(Jaxpr((), inputs, [], again))
        diagnose = _Diagnosis(rerun, marks, self.kinds, self.dimensions, place.is_backward)
        values = [dimension_value(sizes.Poly({(name,): 1})) for name in self.dimensions]
        operands = [*values, *[env[x] for x in inputs], *place.counters]
        avals = [x.aval for x in operands]
        branches = [stage(lambda *_: [], avals), stage(lambda *xs: call_host(diagnose, xs), avals)]
        anywhere = [reduce_or(test, range(test.aval.ndim)) for test in tests]
        flag = convert_element_type(functools.reduce(bitwise_or, anywhere), dtypes.int32)
        bind_cond(flag, branches, operands)

    def _watch(self, eqns: list[Equation], readers: Any) -> tuple[set[Var], list[Var]]:
        """The values in which a new NaN could leave its expression, and the fewest to test."""
        inside = {eqn for eqn in eqns if _is_plain(eqn)}
        suspects: dict[Operand, Equation] = {}
        escaping = set[Var]()
        for eqn in eqns if self.number_kinds else ():
            is_harmless = not eqn.primitive.can_make
            sources = [suspects[x] for x in eqn.invars if x in suspects]
            if eqn in inside and (
                not is_harmless or any(x.location == eqn.location for x in sources)
            ):
                for var in [var for var in eqn.outvars if var.aval.dtype in dtypes.INEXACT]:
                    suspects[var] = eqn
                    if any(x not in inside or x.location != eqn.location for x in readers[var]):
                        escaping.add(var)
        kind = "inf" if "inf" in self.kinds else "nan"
        covered, watched = set[Operand](), []
        for eqn in reversed([eqn for eqn in eqns if eqn in inside]):
            for var in eqn.outvars:
                if var in escaping and var not in covered:
                    watched.append(var)
                    covered.add(var)
            if kind in eqn.primitive.passes_on and eqn.outvars[0] in covered:
                covered.update(eqn.invars if eqn.outvars[0].aval.size != 0 else ())
        return escaping, watched

    def _is_wrong(self, x: Value) -> Value:
        probe = sub(x, x) if "inf" in self.kinds else x
        return ne(probe, probe)

    def _add_refusals(self, eqn: Equation, env: dict[Operand, Value], tests: list[Value]) -> bool:
        """Add a test for each precondition of `eqn`, and say whether it has any."""
        avals = [x.aval for x in eqn.invars]
        conditions = faults.integer_preconditions(self.kinds, eqn.primitive, avals, eqn.params)
        for condition in conditions:
            operands = [env[eqn.invars[condition.position]]]
            if condition.limit is not None:
                operands.append(dimension_value(condition.limit))
                operands = [convert_element_type(x, dtypes.int64) for x in operands]
            with config.enable_x64():  # So that the operators keep int64.
                tests.append(condition.fails(*operands))
        return bool(conditions)


@dataclass(frozen=True, eq=False, repr=False)
class _Diagnosis:
    """Runs a stretch again. It returns if the flag was set only by what came into the stretch."""

    stretch: ClosedJaxpr
    escapes: list[list[bool]]
    kinds: Sequence[str]
    dimensions: Sequence[sizes.Atom]
    is_backward: bool

    def __call__(self, *args: Value) -> None:
        values = dict(zip(self.dimensions, map(int, args), strict=False))
        jaxpr = (fill_in(self.stretch, values) if values else self.stretch).jaxpr
        env: dict[Operand, Value] = dict(zip(jaxpr.invars, args[len(values) :], strict=False))
        with faults.unchecked():
            found = self._first_fault(jaxpr, env)
        if found:
            counters = [str(int(i)) for i in args[len(values) + len(jaxpr.invars) :]]
            context = "".join(f", at loop iteration {i}" for i in counters[:1])
            context += "".join(f" and inner iteration {i}" for i in counters[1:])
            if self.is_backward or faults.BACKWARD in found[1].scope:
                context += ", in the backward pass"
            raise found[0].error(found[1].location, context)

    def _first_fault(self, jaxpr: Jaxpr, env: dict[Any, Value]) -> _Origin | None:
        traces: dict[tuple[Operand, str], tuple[_Origin, np.ndarray]] = {}
        for eqn, escapes in zip(jaxpr.eqns, self.escapes, strict=True):
            primitive = eqn.primitive
            args = [x.val if isinstance(x, Literal) else env[x] for x in eqn.invars]
            operands = [x._value for x in args]
            if fault := faults.find_refused(self.kinds, primitive, operands, eqn.params):
                return fault, eqn
            results = primitive.bind(*args, **eqn.params)
            results = results if primitive.multiple_results else [results]
            for var, result, escapes_now in zip(eqn.outvars, results, escapes, strict=True):
                env[var] = result
                for kind in [kind for kind in faults.NON_FINITE if kind in self.kinds]:
                    earlier = [traces[x, kind] for x in eqn.invars if (x, kind) in traces]
                    if trace := _follow(kind, eqn, operands, result._value, earlier):
                        if escapes_now:
                            return trace[0]
                        traces[var, kind] = trace
        return None


def _follow(
    kind: str,
    eqn: Equation,
    operands: list[np.ndarray],
    result: np.ndarray,
    earlier: list[tuple[_Origin, np.ndarray]],
) -> tuple[_Origin, np.ndarray] | None:
    """The first fault that reaches the result, and the elements that it or a later one reaches."""
    present = faults.holds(kind, result)
    found = [
        (origin, present & (at if eqn.primitive.elementwise else True)) for origin, at in earlier
    ]
    if fault := faults.find_made(kind, eqn.primitive, operands, result):
        found.append(((fault, eqn), faults.newly_made(kind, eqn.primitive, operands, result)))
    found = [(origin, at) for origin, at in found if at.any()]
    return (found[0][0], np.logical_or.reduce([at for _, at in found])) if found else None
