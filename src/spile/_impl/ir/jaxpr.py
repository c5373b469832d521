"""The jaxpr: a typed, first-order program in single-assignment form."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from spile._impl.base.source import Location, explain
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.debug_info import DebugInfo

MAX_EQUATIONS = 2_000_000
_NO_DEBUG_INFO = DebugInfo("unknown", "<unknown>", None, None)


class Effect:
    """Something an equation does besides computing. Effects happen once each, in program order."""

    repeatable = True  # Whether a checkpoint may make it happen again in the backward pass.

    def silence(self, eqn: Equation) -> list[Equation]:
        """Equations that give the results of `eqn` without this effect. None, if none can."""
        return []


Effects = frozenset[Effect]
no_effects: Effects = frozenset()


class Var:
    """A variable of a jaxpr, whose type is `aval`. Variables are compared by identity."""

    __slots__ = ("aval",)

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"Var(id={id(self)}):{self.aval.str_short()}"


class DropVar(Var):
    """In an equation that another package builds, a result that nothing reads."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "_"


class Literal:
    """A scalar operand. In a native jaxpr, `val` is an array made by `make_literal`."""

    __slots__ = ("aval", "val")

    def __init__(self, val: Any, aval: ShapedArray) -> None:
        self.val, self.aval = val, aval

    def __repr__(self) -> str:
        return f"Literal({self.val})"


Operand = Var | Literal


class Equation:
    __slots__ = ("effects", "invars", "location", "outvars", "params", "primitive", "scope", "span")
    span: Any  # Only some have one: see `staging.Span`.

    def __init__(
        self,
        primitive: Any,
        invars: Sequence[Operand],
        outvars: Sequence[Var],
        params: dict[str, Any],
        effects: Effects = no_effects,
        location: Location = None,
        scope: str = "",
    ) -> None:
        self.primitive, self.invars, self.outvars = primitive, invars, outvars
        self.params, self.effects, self.location = params, effects, location
        self.scope = scope  # The enclosing named scopes, as in "outer/inner/".

    def replace(self, **changes: Any) -> Equation:
        return Equation(**{name: getattr(self, name) for name in _EQUATION_FIELDS} | changes)

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {name: getattr(self, name) for name in _EQUATION_FIELDS}

    def subjaxprs(self) -> Iterator[ClosedJaxpr]:
        for value in self.params.values():
            for item in value if type(value) is tuple else (value,):
                if type(item) is ClosedJaxpr:
                    yield item.original()


_EQUATION_FIELDS = Equation.__slots__[:-1]


class Jaxpr:
    """Never changed once built, and compared by identity, so that caches can key on it."""

    __slots__ = (
        "__weakref__",
        "constvars",
        "debug_info",
        "effects",
        "eqns",
        "forms",
        "invars",
        "outvars",
    )
    is_high = False

    def __init__(
        self,
        constvars: Sequence[Var],
        invars: Sequence[Var],
        outvars: Sequence[Operand],
        eqns: Sequence[Equation],
        effects: Any = None,
        debug_info: DebugInfo | None = None,
        is_high: bool = False,
    ) -> None:
        """JAX's `effects` and `is_high` say nothing that the equations do not."""
        self.debug_info = debug_info or _NO_DEBUG_INFO
        self.constvars, self.invars = list(constvars), list(invars)
        self.outvars, self.eqns = list(outvars), list(eqns)
        self.effects = no_effects.union(*[eqn.effects for eqn in self.eqns if eqn.effects])
        self.forms: dict[Any, Any] = {}  # What was derived from this jaxpr, and dies with it.

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy leaves out `forms`, which holds machine code."""
        return Jaxpr, (self.constvars, self.invars, self.outvars, self.eqns)

    @property
    def in_avals(self) -> list[ShapedArray]:
        return [var.aval for var in self.invars]

    @property
    def out_avals(self) -> list[ShapedArray]:
        return [var.aval for var in self.outvars]

    def replace(self, **changes: Any) -> Jaxpr:
        names = ("constvars", "invars", "outvars", "eqns", "debug_info")
        return Jaxpr(**{name: getattr(self, name) for name in names} | changes)

    def original(self) -> Jaxpr:
        """The native jaxpr that this one only shows in JAX's dialect, or else itself."""
        return self

    def __repr__(self) -> str:
        return self.pretty_print()

    def pretty_print(self, *, source_info: bool = False, name_stack: bool = False) -> str:
        from spile._impl.ir.printer import format_jaxpr  # The printer imports this module.

        return format_jaxpr(self, source_info=source_info, name_stack=name_stack)


class ClosedJaxpr:
    """A jaxpr and the values of its `constvars`. One that is a parameter has no constants."""

    __slots__ = ("__weakref__", "consts", "jaxpr")

    def __init__(self, jaxpr: Jaxpr, consts: Sequence[Any] = ()) -> None:
        self.jaxpr, self.consts = jaxpr, list(consts)

    @property
    def in_avals(self) -> list[ShapedArray]:
        return [var.aval for var in self.jaxpr.invars]

    @property
    def out_avals(self) -> list[ShapedArray]:
        return [var.aval for var in self.jaxpr.outvars]

    @property
    def eqns(self) -> list[Equation]:
        return self.jaxpr.eqns

    @property
    def effects(self) -> Effects:
        return self.jaxpr.effects

    @property
    def forms(self) -> dict[Any, Any]:
        return self.jaxpr.forms

    constvars = property(lambda self: self.jaxpr.constvars)
    invars = property(lambda self: self.jaxpr.invars)
    outvars = property(lambda self: self.jaxpr.outvars)
    debug_info = property(lambda self: self.jaxpr.debug_info)
    literals = property(lambda self: self.consts)
    is_high = False

    def replace(
        self, *, jaxpr: Jaxpr | None = None, consts: Sequence[Any] | None = None
    ) -> ClosedJaxpr:
        return ClosedJaxpr(jaxpr or self.jaxpr, self.consts if consts is None else consts)

    def map_jaxpr(self, f: Callable[[Jaxpr], Jaxpr]) -> ClosedJaxpr:
        return self.replace(jaxpr=f(self.jaxpr))

    def original(self) -> ClosedJaxpr:
        jaxpr = self.jaxpr.original()
        return self if jaxpr is self.jaxpr else self.replace(jaxpr=jaxpr)

    def __repr__(self) -> str:
        return repr(self.jaxpr)

    def pretty_print(self, **options: bool) -> str:
        return self.jaxpr.pretty_print(**options)


def inlined_length(jaxpr: Jaxpr) -> int:
    """The number of equations, with those of a body counted at each place that calls it."""
    if inlined_length not in jaxpr.forms:
        bodies = [x.jaxpr for eqn in jaxpr.eqns if eqn.params for x in eqn.subjaxprs()]
        jaxpr.forms[inlined_length] = len(jaxpr.eqns) + sum(map(inlined_length, bodies))
    return int(jaxpr.forms[inlined_length])


def refuse_if_long(jaxpr: Jaxpr) -> None:
    if (length := inlined_length(jaxpr)) > MAX_EQUATIONS:
        problem = f"The program has {length:,} operations, and the limit is {MAX_EQUATIONS:,}."
        fix = "Each call of a function counts, so repeat it with lax.scan or lax.fori_loop."
        raise ValueError(explain(problem, fix))


def constants_as_inputs(jaxpr: Jaxpr) -> ClosedJaxpr:
    """The same program, taking its constants as leading arguments."""
    return ClosedJaxpr(Jaxpr((), jaxpr.constvars + jaxpr.invars, jaxpr.outvars, jaxpr.eqns))
