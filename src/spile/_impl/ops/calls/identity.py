"""Primitives that return their operands, and matter only to the compiler or to a policy."""

# mypy: allow-untyped-defs

from __future__ import annotations

from typing import Any

from spile._impl.ir.jaxpr import Equation
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.varying import as_they_are
from spile._impl.transforms.forms import rebuild
from spile._impl.transforms.jvp import nonzero_mask
from spile._impl.transforms.masks import Mask, chosen, merge, others
from spile._native import flatten


def optimization_barrier(operand: Any, /) -> Any:
    """Return `operand`, hiding from the compiler that the result equals it."""
    leaves, tree = flatten(operand)
    return tree.unflatten(optimization_barrier_p.bind(*leaves))


def _barrier_on_nonzero(values: Any) -> list[Value]:
    nonzero = nonzero_mask(values)
    passed = optimization_barrier_p.bind(*chosen(values, nonzero)) if any(nonzero) else []
    return merge(nonzero, passed, others(values, nonzero))


@primitive("optimization_barrier")
class optimization_barrier_p(Rules):
    """The identity, across which common subexpressions are not merged."""

    multiple_results = True
    vary = as_they_are
    can_make = ()

    def result_type(*avals):
        return list(avals)

    def impl(*args):
        return [to_array(x) for x in args]

    def jvp(primals, tangents):
        return optimization_barrier_p.bind(*primals), _barrier_on_nonzero(tangents)

    def transpose(cotangents, *args):
        return _barrier_on_nonzero(cotangents)

    def batch(args, axes):
        return optimization_barrier_p.bind(*args), axes

    def prune(eqn, used):
        return rebuild(eqn, chosen(eqn.invars, used), chosen(eqn.outvars, used))


def identity_equation(eqn: Equation, mask: Mask) -> Equation:
    """An equation that hands the chosen operands of `eqn` to the results in the same places."""
    return rebuild(eqn, chosen(eqn.invars, mask), chosen(eqn.outvars, mask), optimization_barrier_p)


def checkpoint_name(x: Any, name: str) -> Any:
    """Return `x`, labelled so that a checkpoint policy can choose to save it."""
    leaves, tree = flatten(x)
    return tree.unflatten([name_p.bind(leaf, name=name) for leaf in leaves])


@primitive("name")
class name_p(Rules):
    """The identity, with a label."""

    can_make = ()

    def result_type(x, *, name):
        return x

    def impl(x, *, name):
        return to_array(x)

    def expand(x, *, name):
        return x

    def jvp(primals, tangents, *, name):
        return name_p.bind(*primals, name=name), tangents[0]

    def transpose(cotangent, x, *, name):
        return [cotangent]

    def batch(args, axes, *, name):
        return name_p.bind(*args, name=name), axes[0]
