"""Equations in JAX's dialect, which other packages read and build."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from spile._impl.api.protocol.source_info import SourceInfo, from_source_info, to_source_info
from spile._impl.base.pickling import Constant
from spile._impl.ir.jaxpr import ClosedJaxpr, Effect, Equation, Jaxpr, Operand, Var, no_effects
from spile._impl.ir.printer import format_equation
from spile._impl.trace.core import Primitive


class JaxprEqnContext(Constant):
    """The options under which JAX would replay an equation. Here they are settled by tracing."""

    compute_type = xla_metadata = None
    manager = contextlib.nullcontext()


_context = JaxprEqnContext()


def closed_or_open_jaxprs(params: dict[str, Any]) -> Iterator[Jaxpr | ClosedJaxpr]:
    for value in params.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, (Jaxpr, ClosedJaxpr)):
                yield item


def jaxprs_in_params(params: dict[str, Any]) -> Iterator[Jaxpr]:
    """The jaxprs among the parameters of an equation."""
    for x in closed_or_open_jaxprs(params):
        yield x.jaxpr if isinstance(x, ClosedJaxpr) else x


class JaxprEqn(Equation):
    """`outvars = primitive[params] invars`, with JAX's parameters."""

    __slots__ = ()
    ctx = _context

    def __init__(self, *args: Any, **fields: Any) -> None:
        """Takes the arguments of `new_jaxpr_eqn`, or those of a native equation."""
        if (args and isinstance(args[0], Primitive)) or fields.keys() & {"location", "scope"}:
            super().__init__(*args, **fields)
        else:
            self._fill(*args, **fields)

    def _fill(
        self,
        invars: Sequence[Operand],
        outvars: Sequence[Var],
        primitive: Primitive,
        params: dict[str, Any],
        effects: Iterable[Effect] = no_effects,
        source_info: SourceInfo | None = None,
        ctx: Any = None,
        effs: Iterable[Effect] = no_effects,
    ) -> None:
        place = from_source_info(source_info)
        super().__init__(primitive, invars, outvars, params, frozenset(effects or effs), *place)

    @property
    def source_info(self) -> SourceInfo:
        return to_source_info(self.location, self.scope)

    def replace(
        self,
        invars: Sequence[Operand] | None = None,
        outvars: Sequence[Var] | None = None,
        primitive: Primitive | None = None,
        params: dict[str, Any] | None = None,
        effects: Iterable[Effect] | None = None,
        source_info: SourceInfo | None = None,
        ctx: Any = None,
        **place: Any,
    ) -> JaxprEqn:
        """A copy with other fields. `place` may have a `location` and a `scope`."""
        location, scope = from_source_info(source_info or self.source_info)
        return JaxprEqn(
            primitive or self.primitive,
            self.invars if invars is None else invars,
            self.outvars if outvars is None else outvars,
            self.params if params is None else params,
            self.effects if effects is None else frozenset(effects),
            **{"location": location, "scope": scope} | place,
        )

    def subjaxprs(self) -> Iterator[ClosedJaxpr]:
        for x in closed_or_open_jaxprs(self.params):
            yield x if isinstance(x, ClosedJaxpr) else ClosedJaxpr(x)

    def __repr__(self) -> str:
        return format_equation(self)


def new_jaxpr_eqn(
    invars: Sequence[Operand],
    outvars: Sequence[Var],
    primitive: Primitive,
    params: dict[str, Any],
    effects: Iterable[Effect],
    source_info: SourceInfo | None = None,
    ctx: Any = None,
) -> JaxprEqn:
    """An equation. Nothing is checked until its jaxpr is evaluated, or given to `check_jaxpr`."""
    return JaxprEqn(invars, outvars, primitive, params, effects, source_info)


def gensym() -> type[Var]:
    """A function from a type to a new variable."""
    return Var
