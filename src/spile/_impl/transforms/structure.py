"""What makes two jaxprs the same program: their structure, on which compiled code is cached.

`structure` alone decides what counts. `structural_key` makes it hashable, for the caches in memory,
and `backends/encoding.py` writes it as plain data, for the disk.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var
from spile._impl.trace.core import Primitive
from spile._impl.transforms.forms import cached_form

Operands = list[int | Literal]  # A variable is its number, in the order of definition.


class Step(NamedTuple):
    primitive: Primitive
    params: dict[str, Any]
    operands: Operands
    results: tuple[ShapedArray, ...]


class Structure(NamedTuple):
    inputs: tuple[ShapedArray, ...]  # The constants first.
    steps: list[Step]
    outputs: Operands


def structure(jaxpr: Jaxpr) -> Structure:
    """A jaxpr without the identities of its variables, its source lines, or what does not run."""
    numbers: dict[Operand, int] = {}

    def define(variables: Sequence[Var]) -> tuple[ShapedArray, ...]:
        numbers.update((var, k) for k, var in enumerate(variables, len(numbers)))
        return tuple([var.aval for var in variables])

    def read(operands: Sequence[Operand]) -> Operands:
        return [x if type(x) is Literal else numbers[x] for x in operands]

    inputs = define([*jaxpr.constvars, *jaxpr.invars])
    steps = [
        Step(eqn.primitive, _params_that_run(eqn), read(eqn.invars), define(eqn.outvars))
        for eqn in jaxpr.eqns
    ]
    return Structure(inputs, steps, read(jaxpr.outvars))


def _params_that_run(eqn: Equation) -> dict[str, Any]:
    """Without derivative rules and checkpoint policies, which are new objects in each trace."""
    if eqn.primitive.is_call or eqn.primitive.stage is not None:
        return {key: value for key, value in eqn.params.items() if not callable(value)}
    return eqn.params


class _Key:
    """A long tuple that is hashed only once."""

    __slots__ = ("hash", "parts")

    def __init__(self, parts: tuple[Hashable, ...]) -> None:
        self.parts, self.hash = parts, hash(parts)

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return type(other) is _Key and self.hash == other.hash and self.parts == other.parts


class _ByIdentity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _ByIdentity and self.value is other.value


_PLAIN = frozenset({int, bool, str, type(None)})


def freeze(value: Any) -> Any:
    """A key for parameters. It tells apart what `==` confuses: 1 from True, and 0.0 from -0.0."""
    if type(value) in _PLAIN:
        return type(value), value
    if type(value) is ClosedJaxpr:
        return _ByIdentity(value) if value.consts else structural_key(value.original())
    if type(value) is dict:
        return tuple([(key, freeze(item)) for key, item in value.items()])
    if isinstance(value, (tuple, list)):
        return type(value), *map(freeze, value)
    if isinstance(value, (float, complex, np.generic)):
        return type(value), np.asarray(value).tobytes()
    try:
        hash(value)
    except TypeError:
        return _ByIdentity(value)
    return type(value), value


def _freeze_operands(operands: Operands) -> Hashable:
    return tuple([(x.aval, x.val._value.tobytes()) if type(x) is Literal else x for x in operands])


@cached_form
def structural_key(closed: ClosedJaxpr) -> Hashable:
    """Equal for jaxprs of one structure. Unlike the data for the disk, it can hold any object."""
    inputs, steps, outputs = structure(closed.jaxpr)
    frozen = [
        (x.primitive, freeze(x.params), _freeze_operands(x.operands), x.results) for x in steps
    ]
    return _Key((inputs, *frozen, _freeze_operands(outputs)))
