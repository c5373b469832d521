"""Running a higher-order primitive outside `jit`: compiled, and cached by its structure."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from spile._impl.base.config import settings
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var
from spile._impl.trace.core import Primitive, Value
from spile._impl.trace.staging import new_equation
from spile._impl.transforms.forms import cached_form
from spile._impl.transforms.tracing import make_room

Runner = Callable[..., list[Value]]
Compiler = Callable[[ClosedJaxpr, str], Runner]

_MAX_PROGRAMS = 1024
_programs: dict[Hashable, Runner] = {}
_compile: Compiler


def install_compiler(compiler: Compiler) -> None:
    """The back end lies above this layer, so it is handed down."""
    global _compile
    _compile = compiler


def forget_programs() -> None:
    _programs.clear()


def run_compiled(
    primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
) -> list[Value]:
    avals = [get_aval(x) for x in args]
    key = (primitive, _freeze(params), settings(), *avals)
    program = _programs.get(key)
    if program is None:
        invars = [Var(aval) for aval in avals]
        eqn = new_equation(primitive, invars, params)
        closed = ClosedJaxpr(Jaxpr((), invars, eqn.outvars, [eqn]))
        program = _compile(closed, params.get("name", primitive.name))
        make_room(_programs, _MAX_PROGRAMS)
        _programs[key] = program
    return program(*args)


class _Structure:
    """Equal for jaxprs that compute the same thing in the same way. Hashed only once."""

    __slots__ = ("hash", "parts")

    def __init__(self, parts: tuple[Hashable, ...]) -> None:
        self.parts, self.hash = parts, hash(parts)

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return type(other) is _Structure and self.hash == other.hash and self.parts == other.parts


class _ByIdentity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _ByIdentity and self.value is other.value


def _freeze(value: Any) -> Hashable:
    """A key that tells apart what `==` confuses: 1 from True, and 0.0 from -0.0."""
    if type(value) is ClosedJaxpr:
        return _structure(value)
    if type(value) is dict:
        return tuple((key, _freeze(item)) for key, item in value.items())
    if isinstance(value, (tuple, list)):
        return type(value), *map(_freeze, value)
    if isinstance(value, (float, complex, np.generic)):
        return type(value), np.asarray(value).tobytes()
    try:
        hash(value)
    except TypeError:
        return _ByIdentity(value)
    return type(value), value


def _params_that_run(eqn: Equation) -> dict[str, Any]:
    """Without derivative rules and checkpoint policies, which are new objects in each trace."""
    if eqn.primitive.is_call or eqn.primitive.stage is not None:
        return {key: value for key, value in eqn.params.items() if not callable(value)}
    return eqn.params


@cached_form
def _structure(closed: ClosedJaxpr) -> _Structure:
    numbers: dict[Operand, int] = {}

    def define(variables: Sequence[Var]) -> tuple[ShapedArray, ...]:
        for var in variables:
            numbers[var] = len(numbers)
        return tuple(var.aval for var in variables)

    def read(operands: Sequence[Operand]) -> Hashable:
        return tuple(
            (v.aval, v.val._value.tobytes()) if type(v) is Literal else numbers[v] for v in operands
        )

    parts: list[Hashable] = [define(closed.jaxpr.invars)]
    for eqn in closed.eqns:
        params = _freeze(_params_that_run(eqn))
        parts.append((eqn.primitive, params, read(eqn.invars), define(eqn.outvars)))
    return _Structure((*parts, read(closed.jaxpr.outvars)))
