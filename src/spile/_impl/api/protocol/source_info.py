"""An equation's line and named scopes, as the objects that JAX keeps them in."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from spile._impl.base.pickling import Block
from spile._impl.base.source import Location, here, line_of
from spile._impl.trace.core import provenance


class Frame(NamedTuple):
    file_name: str
    function_name: str
    line_num: int

    @property
    def start_line(self) -> int:
        return self.line_num


@dataclasses.dataclass(frozen=True)
class Traceback:
    """It has one frame: the innermost that is not spile's."""

    location: tuple[CodeType, int]

    @property
    def frames(self) -> list[Frame]:
        code = self.location[0]
        return [Frame(code.co_filename, code.co_qualname, line_of(self.location))]

    def raw_frames(self) -> tuple[list[CodeType], list[int]]:
        return [self.location[0]], [self.location[1]]

    def __str__(self) -> str:
        return "{0}:{2} ({1})".format(*self.frames[0])


class Scope(NamedTuple):
    name: str


class Transform(NamedTuple):
    name: str


@dataclasses.dataclass(frozen=True)
class NameStack:
    """The enclosing named scopes. A transformation shows around the scope after it."""

    stack: tuple[Scope | Transform, ...] = ()

    def _followed_by(self, *entries: Scope | Transform) -> NameStack:
        return dataclasses.replace(self, stack=self.stack + entries)

    def __add__(self, inner: NameStack) -> NameStack:
        return self._followed_by(*inner.stack)

    def transform(self, transform_name: str) -> NameStack:
        return self._followed_by(Transform(transform_name))

    def extend(self, name: str) -> NameStack:
        return self._followed_by(Scope(name))

    def __str__(self) -> str:
        """As in `outer/jvp(transpose(inner))`."""
        text, depth = "", 0
        for entry in self.stack:
            if type(entry) is Transform:
                text, depth = f"{text}{entry.name}(", depth + 1
            else:
                text, depth = f"{text}{entry.name}{')' * depth}/", 0
        return text + ")" * depth if depth else text[:-1]

    def __len__(self) -> int:
        return len(self.stack)

    def __getitem__(self, part: slice) -> NameStack:
        return dataclasses.replace(self, stack=self.stack[part])


def _parse_scope(scope: str) -> NameStack:
    return NameStack(tuple(map(Scope, scope.split("/")[:-1])))


def _as_scope(name_stack: NameStack) -> str:
    return f"{name_stack}/" if name_stack else ""


@dataclasses.dataclass(frozen=True)
class SourceInfo:
    """Where an equation was made: the Python frames, and the named scopes around it."""

    traceback: Traceback | None
    name_stack: NameStack

    def replace(
        self, *, traceback: Traceback | None = None, name_stack: NameStack | None = None
    ) -> SourceInfo:
        names = self.name_stack if name_stack is None else name_stack
        return SourceInfo(traceback or self.traceback, names)


def to_source_info(location: Location, scope: str) -> SourceInfo:
    return SourceInfo(Traceback(location) if location else None, _parse_scope(scope))


def from_source_info(source_info: SourceInfo | None) -> tuple[Location, str]:
    if source_info is None:
        return None, ""
    traceback = source_info.traceback
    return traceback.location if traceback else None, _as_scope(source_info.name_stack)


def new_source_info() -> SourceInfo:
    """One that names no place."""
    return SourceInfo(None, NameStack())


def current() -> SourceInfo:
    """What an equation would be attributed to, if it were made now."""
    return to_source_info(provenance.location or here(), provenance.scope)


def current_name_stack() -> NameStack:
    """The named scopes that are open."""
    return _parse_scope(provenance.scope)


def new_name_stack(name: str = "") -> NameStack:
    """A stack of one scope, or of none."""
    return NameStack().extend(name) if name else NameStack()


def user_frame(traceback: Traceback | None) -> Frame | None:
    """The user's line."""
    return traceback.frames[0] if traceback else None


def summarize(source_info: SourceInfo, num_frames: int = 1) -> str:
    """As in `train.py:41 (step)`. Only one frame is known."""
    return str(source_info.traceback or "")


@contextlib.contextmanager
def _attributed(location: Location, scope: str | None, is_relative: bool = False) -> Iterator[None]:
    outer = provenance.location, provenance.scope
    provenance.location = location or outer[0]
    provenance.scope = outer[1] if scope is None else outer[1] * is_relative + scope
    try:
        yield
    finally:
        provenance.location, provenance.scope = outer


def user_context(traceback: Traceback | None, *, name_stack: NameStack | None = None) -> Block:
    """Attribute the equations of a block to this line, and to these scopes."""
    location = traceback.location if traceback else None
    return Block(_attributed, location, None if name_stack is None else _as_scope(name_stack))


def set_name_stack(name_stack: NameStack) -> Block:
    """A block that is within these scopes alone."""
    return user_context(None, name_stack=name_stack)


def reset_name_stack() -> Block:
    """A block that is within no scope."""
    return set_name_stack(NameStack())


def extend_name_stack(name: str) -> Block:
    """A block that is within one more scope."""
    return Block(_attributed, None, f"{name}/", True)


def transform_name_stack(name: str) -> Block:
    """A block that is within a transformation, which an equation records as one more scope."""
    return extend_name_stack(f"{name}()")
