"""Pickling spile's functions and constants, and the functions that it wraps for users."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn, Self

from spile._impl.base.source import explain

Function = Callable[..., Any]


def _look_up(module: str | None, qualname: str) -> Any:
    """What a loaded module has under a dotted name, or None."""
    found = sys.modules.get(module or "")
    for name in qualname.split("."):
        found = getattr(found, name, None)
    return found


def is_ours_by_name(x: Any) -> bool:
    """Whether it is a function that one of spile's modules holds under its own name."""
    module, name = getattr(x, "__module__", None), getattr(x, "__qualname__", None)
    is_ours = isinstance(module, str) and module.startswith("spile.")
    return is_ours and isinstance(name, str) and _look_up(module, name) is x


def claim_functions(module: str) -> None:
    """Make a public module the home of the functions in it that a factory made.

    Pickle finds a function by its module and name, and such a function has its factory's module.
    """
    held: Any = vars(sys.modules[module])
    for name, value in held.items():
        if isinstance(value, (FunctionType, Wrapper)):
            if vars(sys.modules[value.__module__]).get(value.__qualname__) is not value:
                value.__name__ = value.__name__ if held.get(value.__name__) is value else name
                value.__module__, value.__qualname__ = module, value.__name__


def _constant(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


class Constant:
    """Known by its identity, so one that a module of spile holds is pickled and copied by name."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: Any) -> Any:
        ours = [name for name in list(sys.modules) if name.partition(".")[0] == "spile"]
        for module in sorted(ours, key=lambda name: ("._" in name, name)):  # Public ones first.
            for name, value in vars(sys.modules[module]).items():
                if value is self:
                    return _constant, (module, name)
        return super().__reduce_ex__(protocol)


class Resource:
    """It frees native memory when it dies, so a copy would free that twice. Copies share it."""

    __slots__ = ()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        problem = "Compiled code, and memory on a device, cannot be pickled."
        raise TypeError(explain(problem, "Pickle the jitted function, or use jax.export."))


class Wrapper:
    """A callable object that is pickled as the function that it decorates would have been.

    After `@jit def f`, the name `f` means the wrapper, so pickle cannot find the function inside
    and must store the name. cloudpickle must not, if `f` is in `__main__`: the process that loads
    it may run another script. A wrapper is not told which of them asks. So it hands over two plain
    functions, named `f._handle` and `f._contents`, and each pickler treats them as it would `f`.
    Stored by name they lead back to the wrapper. Stored by value they bring its state along.
    They are two because the state may refer to the wrapper, which must exist by then.
    """

    __slots__ = ()
    __name__: str
    __qualname__: str

    @classmethod
    def _blank(cls) -> Self:
        return cls.__new__(cls)

    def _state(self) -> Any:
        return {k: x for k, x in vars(self).items() if k not in ("_handle", "_contents")}

    def _restore(self, state: Any) -> None:
        vars(self).update(state)

    def _home(self) -> tuple[str | None, str]:
        """The module and the name under which a decorator would have left it."""
        return self.__module__, getattr(self, "__qualname__", "")

    def _stand_in(self, attribute: str) -> Any:
        module, name = self._home()
        function: Any = lambda: None
        function.__module__, function.__qualname__ = module, f"{name}.{attribute}"
        return function

    _handle = functools.cached_property(lambda self: self._stand_in("_handle"))
    _contents = functools.cached_property(lambda self: self._stand_in("_contents"))

    def __reduce__(self) -> tuple[Any, ...]:
        if _look_up(*self._home()) is not self:
            return self._blank, (), self._state()
        for attribute in ("_handle", "_contents"):  # `functools.wraps` copies those of another.
            if _owner(getattr(self, attribute)) is not self:
                delattr(self, attribute)
        self._contents.state = self._state()
        return _find, (type(self), self._handle), self._contents

    def __setstate__(self, state: Any) -> None:
        if type(state) is not FunctionType:
            self._restore(state)
        elif _owner(state) is not self:
            self._restore(vars(state)["state"])

    def __copy__(self) -> Self:
        new = self._blank()
        new._restore(self._state())
        return new

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        new = memo[id(self)] = self._blank()
        new._restore(copy.deepcopy(self._state(), memo))
        return new


def _owner(stand_in: Function) -> Any:
    """The wrapper whose stand-in this is. One that was stored by value has none."""
    name, _, attribute = stand_in.__qualname__.rpartition(".")
    wrapper = _look_up(stand_in.__module__, name)
    return wrapper if getattr(wrapper, attribute, None) is stand_in else None


def _find(kind: type[Wrapper], handle: Function) -> Any:
    wrapper = _owner(handle)
    return kind._blank() if wrapper is None else wrapper


class Block:
    """`manager(*args)`, for a `with` statement or as a decorator.

    What `contextlib` makes holds a generator, so a function that it decorates cannot be pickled.
    """

    def __init__(
        self, manager: Callable[..., contextlib.AbstractContextManager[None]], *args: Any
    ) -> None:
        self._open = functools.partial(manager, *args)
        self._entered: list[contextlib.AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        manager = self._open()
        manager.__enter__()
        self._entered.append(manager)

    def __exit__(self, *exception: Any) -> bool | None:
        return self._entered.pop().__exit__(*exception)

    def __call__(self, function: Function) -> Function:
        open_block = self._open

        @functools.wraps(function)
        def inside(*args: Any, **kwargs: Any) -> Any:
            with open_block():
                return function(*args, **kwargs)

        return inside
