"""The messages that generated code sends to its meter."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from spile._impl.backends.cpu import access
from spile._impl.backends.cpu.abi import Runtime
from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.ssa import SsaValue, int64
from spile._impl.base import dtypes
from spile._impl.base.meters import MESSAGE_LENGTH, Action


class Channel:
    """One site's message, on the stack, and the callback slot that takes it."""

    def __init__(self, b: Builder, runtime: Runtime, slot: int, site: int, total: SsaValue) -> None:
        self._b, self._runtime, self._slot = b, runtime, int64(slot)
        self.site, self.total, self._message = site, total, b.stack(8 * MESSAGE_LENGTH)

    def send(self, action: Action, amount: SsaValue | None) -> list[SsaValue]:
        """With no amount, the message keeps the one that the meter left in it."""
        for k, value in enumerate((int64(int(action)), int64(self.site), amount, self.total)):
            if value is not None:
                address = access.advance(self._b, self._message, dtypes.int64, k)
                self._b.statement(f"store {value}, {address}")
        self._runtime.routine("callback", [self._message], [self._slot])
        return []

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        self.send(Action.ENTER, None)
        yield
        self.send(Action.LEAVE, None)

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        self.send(Action.BEGIN, None)
        yield
        self.send(Action.END, int64(0))
