"""Running a higher-order primitive outside `jit`: compiled, and cached by its structure."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from spile._impl.base.config import settings
from spile._impl.base.placement.devices import default_device, local_device
from spile._impl.base.placement.shardings import (
    Placement,
    common_home,
    default_placement,
    first_device,
    spelled_out,
)
from spile._impl.ir.avals import get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Jaxpr, Var
from spile._impl.ops.placement import (
    Placements,
    first_named_home,
    names_a_place,
    result_placements,
    spilling,
    uses_disk,
    with_placements,
)
from spile._impl.trace.core import Primitive, Value
from spile._impl.trace.eager import placement_of
from spile._impl.trace.staging import new_equation
from spile._impl.transforms.forms import jaxpr_has
from spile._impl.transforms.structure import freeze, structural_key
from spile._impl.transforms.tracing import make_room

Program = Any  # The back end's, which is called with the arguments and has an `executable`.
Compiler = Callable[[ClosedJaxpr, str], Program]
Divider = Callable[[ClosedJaxpr, Sequence[Value], Placements, str], Program | None]

_MAX_PROGRAMS = 1024
_programs: dict[Hashable, Any] = {}
_compile: Compiler
_divider: Divider | None = None


def install_compiler(compiler: Compiler) -> None:
    """The back end lies above this layer, so it is handed down."""
    global _compile
    _compile = compiler


def install_divider(divider: Divider | None) -> None:
    """Once there are several processes, they have a say in how a program is compiled."""
    global _divider
    _divider = divider


def compile_across(
    closed: ClosedJaxpr, consts: Sequence[Value], inputs: Placements, name: str
) -> Program | None:
    """A program that takes and gives divided arrays, if it involves other processes."""
    return _divider and _divider(closed, consts, inputs, name)


def forget_programs() -> None:
    _programs.clear()


def _remembered(key: Hashable, make: Callable[[], Any]) -> Any:
    found = _programs.get(key)
    if found is None:
        found = make()
        make_room(_programs, _MAX_PROGRAMS)
        _programs[key] = found
    return found


def compile_by_structure(closed: ClosedJaxpr, name: str) -> Program:
    """The program for a jaxpr without constants, shared by all that are written the same."""
    return _remembered((structural_key(closed), settings()), lambda: _compile(closed, name))


class Launch(NamedTuple):
    """A program, and where its results lie. With no `placements`, that is the usual place."""

    program: Program
    placements: Placements = ()
    on_disk: bool = False

    def __call__(self, *args: Value) -> list[Value]:
        if not self.on_disk:
            return with_placements(self.program(*args), self.placements)
        with spilling():
            return with_placements(self.program(*args), self.placements)


def prepare_launch(
    closed: ClosedJaxpr, inputs: Placements, home: Placement | None, compile: Callable[[], Program]
) -> Launch:
    """Compile for the devices of `home`, or else for those that the jaxpr names, or the default
    one.
    """
    home = home or first_named_home(closed) or default_placement()
    if home is None and not jaxpr_has(closed, names_a_place):
        return Launch(compile())
    committed = [where if where and where.committed else None for where in inputs]
    placements = result_placements(closed, committed, home)
    device = first_device(spelled_out(home).sharding)
    with default_device(None if device is local_device(0) else device):
        return Launch(compile(), placements, uses_disk(closed))


def run_compiled(
    primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
) -> list[Value]:
    avals, inputs = [get_aval(x) for x in args], [placement_of(x) for x in args]

    def prepare() -> Launch:
        invars, name = [Var(aval) for aval in avals], params.get("name", primitive.name)
        eqn = new_equation(primitive, invars, params)
        closed = ClosedJaxpr(Jaxpr((), invars, eqn.outvars, [eqn]))
        return prepare_launch(
            closed,
            inputs,
            common_home(name, inputs),
            lambda: compile_across(closed, (), inputs, name) or compile_by_structure(closed, name),
        )

    return _remembered((primitive, freeze(params), settings(), *avals, *inputs), prepare)(*args)
