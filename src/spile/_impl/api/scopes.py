"""Names for parts of a program, which its equations carry."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from spile._impl.api.arguments import Function, wraps
from spile._impl.base.pickling import Block
from spile._impl.base.source import explain
from spile._impl.trace.core import provenance
from spile._impl.transforms.tracing import function_name


def named_scope(name: str) -> Block:
    """Label what a block, or a decorated function, adds to the program that is being traced."""
    if not isinstance(name, str):
        raise TypeError(explain("named_scope name argument must be a string.", "Use str(...)."))
    return Block(_scope, name)


@contextlib.contextmanager
def _scope(name: str) -> Iterator[None]:
    outer = provenance.scope
    provenance.scope = f"{outer}{name}/"
    try:
        yield
    finally:
        provenance.scope = outer


def named_call(fun: Function, *, name: str | None = None) -> Function:
    """`fun` inside a `named_scope`, by default of its own name."""
    return wraps(named_scope(function_name(fun) if name is None else name)(fun), fun)
