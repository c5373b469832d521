"""What stands for a name that JAX has and spile lacks.

While it loads, a library imports many names that a given program never uses. It subclasses them,
decorates with them and registers rules with them. A placeholder allows all that, and raises when
anything needs its value. It is never equal to a real object, and none is an instance of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from inspect import CO_OPTIMIZED
from opcode import opname
from types import FrameType, GenericAlias
from typing import Any, NoReturn, TypeVar

import numpy as np

from spile._impl.base.absent import SEE_DOCS
from spile._impl.base.source import explain
from spile._loading import asking_frame
from spile._native import Array, flatten

_OPERATORS = "add sub mul matmul truediv floordiv mod pow and xor lshift rshift"
_USES = (
    "bool int float complex index len iter next contains enter exit array jax_array "
    "neg pos abs invert lt le gt ge"
)


def is_placeholder(x: Any) -> bool:
    return isinstance(x, Placeholder) or (isinstance(x, type) and "_lacked_name" in vars(x))


def _package(frame: FrameType) -> str:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return "the program" if package == "__main__" else package


def _refusal(name: str, package: str) -> NotImplementedError:
    fix = f"Use a path of {package} that does without it, or run this under JAX. {SEE_DOCS}"
    return NotImplementedError(explain(f"spile lacks {name}, which {package} asked for.", fix))


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _is_importing(frame: FrameType) -> bool:
    return any(caller.f_code.co_name == "_load_unlocked" for caller in _callers(frame))


def _is_result_dropped(frame: FrameType) -> bool:
    following = (opname[op] for op in frame.f_code.co_code[frame.f_lasti + 2 :: 2])
    return next(op for op in following if op not in ("CACHE", "CALL")) == "POP_TOP"


def _call(name: str, arguments: Any) -> Placeholder:
    """Put off the error of a call that only sets something up, and raise that of any other.

    Such a call is made during an import, or wraps a function, or defines a global. One that is
    made for its effect alone must not pass in silence.
    """
    frame = asking_frame()
    if not _is_importing(frame):
        leaves = flatten(arguments, lambda x: isinstance(x, dict) and x is not arguments[1])[0]
        is_definition = not (frame.f_code.co_flags & CO_OPTIMIZED or _is_result_dropped(frame))
        has_data = any(isinstance(x, (Array, np.ndarray)) for x in leaves)
        if has_data or not (is_definition or any(map(callable, leaves))):
            raise _refusal(name, _package(frame))
    return _Result(name, _package(frame))


class Placeholder:
    """Stands for a function or a value. What is registered with it is never read."""

    def __init__(self, name: str, package: str | None = None) -> None:
        self._lacked_name, self._package = name, package
        self.__name__ = self.__qualname__ = name.rpartition(".")[2]

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _refusal(self._lacked_name, self._package or _package(asking_frame()))

    def __repr__(self) -> str:
        return f"<{self._lacked_name}, which spile lacks>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _call(self._lacked_name, (args, kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_lacked_")):
            raise AttributeError(name)
        return Placeholder(f"{self._lacked_name}.{name}", self._package)

    def __getitem__(self, key: Any) -> Any:
        if not _is_importing(asking_frame()):
            self._refuse()
        return _Result(self._lacked_name, self._package)

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def __eq__(self, other: object) -> bool:
        if isinstance(other, (int, float, str, tuple)):  # JAX's may be just that.
            self._refuse()
        return self is other

    __hash__ = object.__hash__

    def __or__(self, other: Any) -> Any:
        return self  # In an annotation it does no harm, and any other use of it still raises.

    __ror__ = __or__

    def __instancecheck__(self, instance: Any) -> bool:
        return False

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (_class(self._lacked_name, []),)


for _use in [*_USES.split(), *_OPERATORS.split(), *(f"r{x}" for x in _OPERATORS.split())]:
    setattr(Placeholder, f"__{_use}__", Placeholder._refuse)


class _Result(Placeholder):
    """What a call gave whose error was put off. It could have been anything."""

    __eq__ = __instancecheck__ = Placeholder._refuse
    __hash__ = object.__hash__


def _class(name: str, members: list[str]) -> type:
    """A plain class, since a metaclass would clash with those of a subclass's other bases."""

    def __new__(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        if cls is made:
            return _call(name, (args, kwargs))
        following: Any = super(made, cls).__new__  # type: ignore[arg-type]
        return following(cls) if following is object.__new__ else following(cls, *args, **kwargs)

    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if args or kwargs:  # JAX's would have kept them.
            _call(name, (args, kwargs))

    namespace: dict[str, Any] = {member: Placeholder(f"{name}.{member}") for member in members}
    namespace |= {"__new__": __new__, "__init__": __init__}
    namespace["__class_getitem__"] = classmethod(GenericAlias)
    made = _named_class(name, object, namespace)
    return made


def _named_class(name: str, base: type, namespace: dict[str, Any]) -> type:
    module, _, own = name.rpartition(".")
    return type(own, (base,), namespace | {"__module__": module, "_lacked_name": name})


def placeholder(name: str, kind: str, members: list[str]) -> Any:
    """What stands for JAX's object of this dotted name, whose kind the table gives."""
    if kind == "class":
        return _class(name, members)
    if kind == "exception":
        return _named_class(name, Exception, {})
    if kind == "typevar":
        return TypeVar(name.rpartition(".")[2])
    return Any if kind == "annotation" else Placeholder(name)
