"""Checking that a jaxpr is well formed, by the same type rules that tracing uses."""

from __future__ import annotations

from spile._impl.base.source import describe
from spile._impl.ir.avals import get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var
from spile._impl.ir.printer import format_equation


class JaxprTypeError(TypeError):
    """A jaxpr is malformed."""


def verify_jaxpr(jaxpr: Jaxpr | ClosedJaxpr) -> None:
    """Raise `JaxprTypeError` unless `jaxpr` and all inside it are sound. Weak types are ignored."""
    pending = [jaxpr.jaxpr if isinstance(jaxpr, ClosedJaxpr) else jaxpr]
    seen = set(pending)
    while pending:
        current = pending.pop()
        _verify_one_level(current)
        inner = {sub.jaxpr for eqn in current.eqns for sub in eqn.subjaxprs()} - seen
        seen |= inner
        pending += inner


def _verify_one_level(jaxpr: Jaxpr) -> None:
    defined: set[Var] = set()
    for var in (*jaxpr.constvars, *jaxpr.invars):
        _define(var, defined)
    for eqn in jaxpr.eqns:
        try:
            _verify_equation(eqn, defined)
        except (TypeError, ValueError) as error:
            where = f"in the equation\n  {format_equation(eqn)}\nfrom {describe(eqn.location)}"
            raise JaxprTypeError(f"{error}\n{where}") from error
    for operand in jaxpr.outvars:
        _read(operand, defined)


def _define(var: Var, defined: set[Var]) -> None:
    if not isinstance(var, Var) or var in defined:
        raise JaxprTypeError(f"{var} is bound twice, or is not a variable")
    defined.add(var)


def _read(operand: Operand, defined: set[Var]) -> None:
    if type(operand) is Literal:
        if operand.aval.shape or not operand.aval.matches(get_aval(operand.val)):
            raise JaxprTypeError(f"{operand} is not a scalar of its type, {operand.aval}")
    elif operand not in defined:
        raise JaxprTypeError(f"{operand} is used before it is defined")


def _verify_equation(eqn: Equation, defined: set[Var]) -> None:
    for operand in eqn.invars:
        _read(operand, defined)
    if type(eqn) is Equation and any(sub.jaxpr.constvars for sub in eqn.subjaxprs()):
        raise JaxprTypeError("A jaxpr that is a parameter has constants")
    result, effects = eqn.primitive.abstract_eval(*[v.aval for v in eqn.invars], **eqn.params)
    expected = list(result) if eqn.primitive.multiple_results else [result]
    actual = [var.aval for var in eqn.outvars]
    if [(a.shape, a.dtype) for a in expected] != [(a.shape, a.dtype) for a in actual]:
        raise JaxprTypeError(f"The results are typed {actual}, and should be {expected}")
    if set(effects) != eqn.effects:
        raise JaxprTypeError(f"The effects are {set(eqn.effects)}, and should be {set(effects)}")
    for var in eqn.outvars:
        _define(var, defined)
