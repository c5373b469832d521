"""The persistent cache of machine code. An entry that cannot be used is a miss."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import json
import os
import threading
import time
import warnings
from collections.abc import Callable

from spile import _native
from spile._impl.backends.code import Code, Facts, Slot
from spile._impl.backends.cpu.target import Target
from spile._impl.base import container, events
from spile._impl.base.config import CACHE_OPTIONS, settings
from spile._impl.base.devices import devices
from spile._impl.base.source import PACKAGE_FOLDER
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.passes.encoding import Decoder, Encoder, Opaque
from spile._impl.passes.primitives import is_small
from spile._impl.trace.core import to_array

_FORMAT, _VERSION, _SUFFIX = b"SPILECOD", 1, ".spile-code"
_EVENT = "/jax/compilation_cache/"
# The options that cannot change the code. Every other is part of the key.
_NOT_IN_KEY = frozenset({*CACHE_OPTIONS, "spile_dump_to", "enable_checks"})

_unwritable: set[str] = set()
forget_failures = _unwritable.clear


@functools.cache
def _compiler_digest() -> str:
    """Of spile's own files and llvmlite's version, so that any change to either is a miss."""
    llvmlite = importlib.util.find_spec("llvmlite")
    assert llvmlite and llvmlite.origin
    paths = [_native.__file__, os.path.join(os.path.dirname(llvmlite.origin), "_version.py")]
    for folder, inner, names in os.walk(PACKAGE_FOLDER):
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        paths += [os.path.join(folder, name) for name in sorted(names) if name.endswith(".py")]
    digest = hashlib.sha256()
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            digest.update(file.readall())
    return digest.hexdigest()


class _Entry:
    """Where a program's code is kept. Its callbacks and large constants come from the trace."""

    def __init__(self, folder: str, closed: ClosedJaxpr, target: Target) -> None:
        self.closed = ClosedJaxpr(closed.jaxpr, [to_array(x) for x in closed.consts])
        encoder = Encoder(keeps_functions=True)
        encoder.jaxpr(closed.jaxpr)
        folded = [
            x._value.tobytes().hex() if is_small(x.aval) else None for x in self.closed.consts
        ]
        options = {k: repr(x) for k, x in vars(settings()).items() if k not in _NOT_IN_KEY}
        topology = ["cpu", repr(target), len(devices())]
        key = json.dumps(
            [_compiler_digest(), sorted(options.items()), topology, encoder.jaxprs, folded]
        )
        self.folder, self.functions = folder, encoder.functions or []
        self.path = os.path.join(folder, hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)

    def read(self) -> Code | None:
        try:
            with open(self.path, "rb") as file:
                content, blobs = container.unpack(_FORMAT, _VERSION, file.read())
        except OSError:
            return None
        except container.FormatError as error:
            warnings.warn(f"Compiling again, since {self.path} is damaged: {error}.", stacklevel=2)
            with contextlib.suppress(OSError):
                os.remove(self.path)
            return None
        with contextlib.suppress(OSError):
            os.utime(self.path)  # It has been used just now.
        decoder, given = Decoder([], blobs), self.closed.consts
        constants = [given[x] if type(x) is int else decoder.array(x) for x in content["constants"]]
        slots = [Slot(self.functions[k], *rest) for k, *rest in decoder.value(content["slots"])]
        text, *objects = blobs[content["first_code"] :]
        return Code(
            objects, text.decode(), constants, slots, Facts(*decoder.value(content["facts"]))
        )

    def pack(self, code: Code) -> bytes | None:
        """None if the code depends on more of this trace than another could supply."""
        encoder = Encoder()
        given = {id(x): k for k, x in enumerate(self.closed.consts)}
        functions = {id(function): k for k, function in enumerate(self.functions)}
        # An object that stands in two places here may be two objects in another trace.
        if len(given) < len(self.closed.consts) or len(functions) < len(self.functions):
            return None
        if any(id(slot.function) not in functions for slot in code.slots):
            return None
        content = {
            "constants": [
                given[id(x)] if id(x) in given else encoder.array(x) for x in code.constants
            ],
            "slots": encoder.value([(functions[id(x.function)], *x[1:]) for x in code.slots]),
            "facts": encoder.value(tuple(code.facts)),
            "first_code": len(encoder.blobs),
        }
        blobs = [*encoder.blobs, code.text.encode(), *code.objects]
        return container.pack(_FORMAT, _VERSION, content, blobs)

    def write(self, data: bytes) -> bool:
        draft = f"{self.path}.{os.getpid()}-{threading.get_ident()}.draft"
        try:
            os.makedirs(self.folder, exist_ok=True)
            with open(draft, "wb") as file:
                file.write(data)
            os.replace(draft, self.path)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.remove(draft)
            if self.folder not in _unwritable:
                _unwritable.add(self.folder)
                warnings.warn(f"The compilation cache cannot be written to: {error}", stacklevel=2)
            return False
        return True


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


def _find_entry(folder: str, closed: ClosedJaxpr, target: Target) -> _Entry | None:
    with contextlib.suppress(Opaque):
        return _Entry(folder, closed, target)
    from spile._impl.passes.pipeline import expand  # A hit does not otherwise need the passes.

    with contextlib.suppress(Opaque):
        return _Entry(folder, expand(closed), target)
    return None


def cached(closed: ClosedJaxpr, target: Target, generate: Callable[[ClosedJaxpr], Code]) -> Code:
    options = settings()
    folder, limit = options.compilation_cache_dir, options.compilation_cache_max_size
    entry = _find_entry(os.path.expanduser(folder), closed, target)
    if entry is None:
        return generate(closed)
    events.plain.record(_EVENT + "compile_requests_use_cache")
    if code := entry.read():
        events.plain.record(_EVENT + "cache_hits")
        events.plain.record(_EVENT + "cache_hits_original")
        return code
    start = time.perf_counter()
    code = generate(entry.closed)
    is_slow = time.perf_counter() - start >= options.persistent_cache_min_compile_time_secs
    data = entry.pack(code) if is_slow else None
    if data is None or len(data) < options.persistent_cache_min_entry_size_bytes:
        return code
    if not 0 <= limit < len(data) and entry.write(data):
        events.plain.record(_EVENT + "cache_misses")
        if limit >= 0:
            _evict(entry.folder, limit)
    return code
