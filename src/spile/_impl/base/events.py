"""Named events, and the functions that listen to them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from spile._impl.base.config import log_compiles
from spile._impl.base.pickling import Constant
from spile._impl.base.source import explain

Listener = Callable[..., None]


class Channel(Constant):
    """Events of one kind. A listener gets the event's name, and then what was recorded with it."""

    def __init__(self) -> None:
        self.listeners: list[Listener] = []

    def record(self, event: str, *values: Any, **details: Any) -> None:
        """Tell every listener of an event."""
        for listener in list(self.listeners):
            listener(event, *values, **details)

    def register(self, callback: Listener) -> None:
        """Call `callback` for each such event from now on."""
        self.listeners.append(callback)

    def unregister(self, callback: Listener) -> None:
        """Stop calling `callback`."""
        if callback not in self.listeners:
            raise ValueError(explain(f"{callback!r} is not listening.", "Register it first."))
        self.listeners.remove(callback)

    @contextlib.contextmanager
    def listening(self, callback: Listener) -> Iterator[None]:
        """Call `callback` for each such event within a block."""
        self.register(callback)
        try:
            yield
        finally:
            with contextlib.suppress(ValueError):
                self.unregister(callback)


COMPILED = "/jax/core/compile/backend_compile_duration"

plain, durations, spans, scalars = (Channel() for _ in range(4))
traces = Channel()  # A jitted function's name, the function, the call, and the seconds taken.


def log(message: str, level: str = "warning") -> None:
    """Write to the logger that programs written for JAX listen to."""
    import logging  # Slow to import, and rarely needed.

    getattr(logging.getLogger("jax"), level)("%s", message)


def record_compilation(name: str, types: Iterable[Any], start: float) -> None:
    """One that began at the time `start` has just ended."""
    end = time.time()
    if log_compiles.value:
        what = f"jit({name}) for ({', '.join(map(str, types))})"
        log(f"Finished spile compilation of {what} in {end - start:.6f} sec")
    durations.record(COMPILED, end - start, fun_name=name)
    spans.record(COMPILED, start, end, fun_name=name)
