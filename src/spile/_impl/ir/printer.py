"""Jaxprs as text, laid out in 80 columns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spile._impl.base.source import describe
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var

_WIDTH = 80


class _Break(NamedTuple):
    """A new line, or `flat` if the enclosing group fits on one."""

    flat: str = " "


class _Indent(NamedTuple):
    columns: int
    body: Any


class _Group(NamedTuple):
    body: Any


_Document = Any  # A string, one of the three classes above, or a list of documents.
_Pending = list[tuple[int, bool, _Document]]  # A stack of (indentation, is flat, document).


def _fits(room: int, body: _Document, rest: _Pending) -> bool:
    """Whether `body`, flat, and what follows it up to the next line break take at most `room`."""
    stack, following = [(True, body)], len(rest)
    while room >= 0:
        if not stack:
            if not following:
                return True
            following -= 1
            stack.append(rest[following][1:])
        flat, item = stack.pop()
        if isinstance(item, str):
            room -= len(item)
        elif isinstance(item, _Break):
            if not flat:
                return True
            room -= len(item.flat)
        elif isinstance(item, list):
            stack.extend((flat, part) for part in reversed(item))
        else:
            stack.append((flat, item.body))
    return False


def _render(document: _Document) -> str:
    pieces, column = [], 0
    pending: _Pending = [(0, False, document)]
    while pending:
        indent, flat, item = pending.pop()
        if isinstance(item, list):
            pending.extend((indent, flat, part) for part in reversed(item))
        elif isinstance(item, _Indent):
            pending.append((indent + item.columns, flat, item.body))
        elif isinstance(item, _Group):
            pending.append((indent, flat or _fits(_WIDTH - column, item.body, pending), item.body))
        elif isinstance(item, _Break) and not flat:
            pieces.append("\n" + " " * indent)
            column = indent
        else:
            pieces.append(item if isinstance(item, str) else item.flat)
            column += len(pieces[-1])
    return "".join(pieces)


def _join(separator: _Document, items: Iterable[_Document]) -> list[_Document]:
    return [part for item in items for part in (separator, item)][1:]


def _fill(items: Iterable[str], separator: str = "") -> _Document:
    """As many items to a line as it takes."""
    return _Indent(2, _join([separator, _Group(_Break())], items))


class _Printer:
    def __init__(self, source_info: bool, name_stack: bool) -> None:
        self.source_info, self.name_stack = source_info, name_stack
        self.names: dict[Var, str] = {}

    def name(self, var: Var) -> str:
        if var not in self.names:
            number, letters = len(self.names), ""
            while number or not letters:
                number, digit = divmod(number, 26)
                letters = chr(ord("a") + digit) + letters
            self.names[var] = letters
        return self.names[var]

    def operand(self, operand: Operand) -> str:
        if isinstance(operand, Literal):
            value = np.asarray(getattr(operand.val, "_value", operand.val))[()]
            return f"{value}:{operand.aval.str_short(True)}"
        return self.name(operand)

    def binders(self, variables: Sequence[Var], used: set[Operand] | None = None) -> _Document:
        names = [self.name(v) if used is None or v in used else "_" for v in variables]
        typed = zip(names, variables, strict=True)
        return _Indent(2, _fill(f"{name}:{var.aval.str_short(True)}" for name, var in typed))

    def parameter(self, value: Any) -> _Document:
        if isinstance(value, ClosedJaxpr):
            return self.jaxpr(value.jaxpr)
        if isinstance(value, Jaxpr):
            return self.jaxpr(value)
        if type(value) is tuple and value and all(isinstance(v, ClosedJaxpr) for v in value):
            items = [[_Break(""), self.jaxpr(v.jaxpr)] for v in value]
            return _Group(["(", _Indent(2, items), _Break(""), ")"])
        return str(value).replace("\n", " ")

    def equation(self, eqn: Equation, used: set[Operand]) -> _Document:
        parts = [self.binders(eqn.outvars, used), " = "] if eqn.outvars else []
        parts.append(eqn.primitive.name)
        keys = [
            k for k, x in eqn.params.items() if x is not None or k not in eqn.primitive.unprinted
        ]
        if keys:
            pairs = [[f"{key}=", self.parameter(eqn.params[key])] for key in sorted(keys)]
            listed = _Indent(2, [_Break(""), _join(_Break(), pairs)])
            parts.append(_Group(["[", listed, _Break(""), "]"]))
        if eqn.invars:
            parts += [" ", _fill(map(self.operand, eqn.invars))]
        if self.name_stack and eqn.scope:
            parts.append(f"  # [{eqn.scope.rstrip('/')}]")
        if self.source_info and eqn.location:
            parts.append(f"  # {describe(eqn.location)}")
        return parts

    def jaxpr(self, jaxpr: Jaxpr) -> _Document:
        used = {v for eqn in jaxpr.eqns for v in eqn.invars}.union(jaxpr.outvars)
        head = ["{ lambda ", self.binders(jaxpr.constvars), "; ", self.binders(jaxpr.invars)]
        body = _join(_Break("; "), [self.equation(eqn, used) for eqn in jaxpr.eqns])
        results = _fill(map(self.operand, jaxpr.outvars), ",")
        tail = [_Break(), "in (", results, ",) }" if len(jaxpr.outvars) == 1 else ") }"]
        return _Group([head, ". let", _Indent(4, [_Break(), body]), _Indent(2, tail)])


def format_jaxpr(jaxpr: Jaxpr, *, source_info: bool = False, name_stack: bool = False) -> str:
    return _render(_Printer(source_info, name_stack).jaxpr(jaxpr))


def format_equation(eqn: Equation) -> str:
    return _render(_Printer(False, False).equation(eqn, set(eqn.outvars)))
