"""The files of the persistent cache, whichever compiler fills them. A bad one is a miss."""

from __future__ import annotations

import contextlib
import os
import threading
import warnings
from typing import Any

from spile._impl.base import container, events
from spile._impl.base.config import settings

_SUFFIX = ".spile-code"
_EVENT = "/jax/compilation_cache/"

_unwritable: set[str] = set()
forget_failures = _unwritable.clear


def is_on() -> bool:
    return bool(settings().compilation_cache_dir and settings().enable_compilation_cache)


def is_worth_keeping(seconds: float) -> bool:
    return seconds >= settings().persistent_cache_min_compile_time_secs


class File:
    def __init__(self, key: str, format: bytes, version: int) -> None:
        self._folder = os.path.expanduser(settings().compilation_cache_dir)
        self.path, self._format = os.path.join(self._folder, key + _SUFFIX), (format, version)

    def read(self) -> tuple[Any, list[bytes]] | None:
        """What `container.pack` was given."""
        events.plain.record(_EVENT + "compile_requests_use_cache")
        try:
            with open(self.path, "rb") as file:
                stored = container.unpack(*self._format, file.read())
        except OSError:
            return None
        except container.FormatError as error:
            warnings.warn(f"Compiling again, since {self.path} is damaged: {error}.", stacklevel=2)
            with contextlib.suppress(OSError):
                os.remove(self.path)
            return None
        with contextlib.suppress(OSError):
            os.utime(self.path)  # It has been used just now.
        events.plain.record(_EVENT + "cache_hits")
        events.plain.record(_EVENT + "cache_hits_original")
        return stored

    def write(self, data: bytes) -> None:
        """Unless it is too small or too large for the options."""
        options = settings()
        limit = options.compilation_cache_max_size
        if len(data) < options.persistent_cache_min_entry_size_bytes or 0 <= limit < len(data):
            return
        draft = f"{self.path}.{os.getpid()}-{threading.get_ident()}.draft"
        try:
            os.makedirs(self._folder, exist_ok=True)
            with open(draft, "wb") as file:
                file.write(data)
            os.replace(draft, self.path)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.remove(draft)
            if self._folder not in _unwritable:
                _unwritable.add(self._folder)
                warnings.warn(f"The compilation cache cannot be written to: {error}", stacklevel=2)
            return
        events.plain.record(_EVENT + "cache_misses")
        if limit >= 0:
            _evict(self._folder, limit)


def _evict(folder: str, limit: int) -> None:
    """Remove the least recently used entries. Other processes may be doing the same."""
    entries = []
    with contextlib.suppress(OSError), os.scandir(folder) as files:
        for file in files:
            with contextlib.suppress(OSError):
                if file.name.endswith(_SUFFIX):
                    entries.append((file.stat().st_mtime_ns, file.stat().st_size, file.path))
    for _, size, path in sorted(entries, reverse=True):
        limit -= size
        if limit < 0:
            with contextlib.suppress(OSError):
                os.remove(path)
