"""Jaxprs derived from other jaxprs, and their cache."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from spile._impl.base.config import settings
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Operand, Var, constants_as_inputs
from spile._impl.trace.core import Primitive, Value, eval_jaxpr, to_array
from spile._impl.trace.staging import trace_to_jaxpr
from spile._native import current_trace

F = TypeVar("F", bound=Callable[..., Any])


class FlatFunction(Protocol):
    """A function from values to a sequence of them."""

    def __call__(self, *args: Any, **kwargs: Any) -> Sequence[Value]: ...


def cached_form(derive: F) -> F:
    """Remember `derive(jaxpr, *hashable)` on the jaxpr itself, for as long as that lives."""

    @functools.wraps(derive)
    def lookup(jaxpr: Jaxpr | ClosedJaxpr, *args: Any) -> Any:
        forms, key = jaxpr.forms, (derive, settings(), current_trace().axes, *args)
        form = forms.get(key)
        if form is None:
            form = forms[key] = derive(jaxpr, *args)
        return form

    return cast(F, lookup)


def call_jaxpr(closed: ClosedJaxpr, *args: Value) -> list[Value]:
    return eval_jaxpr(closed.jaxpr, closed.consts, *args)


class Staged(NamedTuple):
    """A traced function. The values that it closed over are the leading inputs of `jaxpr`."""

    jaxpr: ClosedJaxpr
    consts: list[Value]

    def __call__(self, *args: Value) -> list[Value]:
        return call_jaxpr(self.jaxpr, *self.consts, *args)


def detached(values: Sequence[Value]) -> list[Value]:
    """Constants for later use, with copies in place of the NumPy arrays that the user still has."""
    return [to_array(x) if isinstance(x, np.ndarray) and x.nbytes else x for x in values]


def stage(function: FlatFunction, avals: Sequence[ShapedArray]) -> Staged:
    jaxpr, consts = trace_to_jaxpr(function, avals)
    return Staged(constants_as_inputs(jaxpr), consts)


def with_signature(
    closed: ClosedJaxpr,
    invars: Sequence[Var] | None = None,
    outvars: Sequence[Operand] | None = None,
) -> ClosedJaxpr:
    """The same equations, with other inputs or outputs."""
    jaxpr = closed.jaxpr
    invars = jaxpr.invars if invars is None else invars
    return ClosedJaxpr(Jaxpr((), invars, jaxpr.outvars if outvars is None else outvars, jaxpr.eqns))


@cached_form
def rearrange_inputs(closed: ClosedJaxpr, layout: tuple[int | ShapedArray, ...]) -> ClosedJaxpr:
    """Each entry of `layout` is the old position of an input, or the type of a new, unused one."""
    old = closed.jaxpr.invars
    return with_signature(closed, [old[at] if isinstance(at, int) else Var(at) for at in layout])


def rebuild(
    eqn: Equation,
    invars: Sequence[Operand],
    outvars: Sequence[Var],
    primitive: Primitive | None = None,
    /,
    **params: Any,
) -> Equation:
    """A higher-order equation from the same source line as `eqn`, with the effects of its jaxprs.

    It keeps the primitive and the other parameters of `eqn`, unless `primitive` is given.
    """
    params = eqn.params | params if primitive is None else params
    new = eqn.replace(
        primitive=primitive or eqn.primitive, invars=invars, outvars=outvars, params=params
    )
    new.effects = frozenset().union(*[sub.effects for sub in new.subjaxprs()])
    return new


def equation_has(eqn: Equation, test: Callable[[Equation], bool]) -> bool:
    """Whether `test` holds of `eqn`, or of any equation nested in it."""
    return test(eqn) or any(jaxpr_has(sub, test) for sub in eqn.subjaxprs())


@cached_form
def jaxpr_has(closed: ClosedJaxpr, test: Callable[[Equation], bool]) -> bool:
    return any(equation_has(eqn, test) for eqn in closed.eqns)
