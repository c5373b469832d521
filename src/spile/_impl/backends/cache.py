"""The persistent cache of machine code. An entry that cannot be used is a miss."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import json
import os
import time
from collections.abc import Callable

from spile import _native
from spile._impl.backends import cache_files
from spile._impl.backends.code import Code, Facts, Slot
from spile._impl.backends.cpu.target import Target
from spile._impl.backends.encoding import Decoder, Encoder, Opaque
from spile._impl.base import container
from spile._impl.base.budget import gradient_budget
from spile._impl.base.config import CACHE_OPTIONS, settings
from spile._impl.base.placement.devices import devices
from spile._impl.base.source import PACKAGE_FOLDER
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.passes.primitives import is_small
from spile._impl.trace.core import to_array

_FORMAT, _VERSION = b"SPILECOD", 1
# The options that cannot change the code. Every other is part of the key.
_NOT_IN_KEY = frozenset({*CACHE_OPTIONS, "spile_dump_to", "enable_checks"})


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

    def __init__(self, closed: ClosedJaxpr, target: Target) -> None:
        self.closed = ClosedJaxpr(closed.jaxpr, [to_array(x) for x in closed.consts])
        encoder = Encoder(keeps_functions=True)
        encoder.jaxpr(closed.jaxpr)
        folded = [
            x._value.tobytes().hex() if is_small(x.aval) else None for x in self.closed.consts
        ]
        options = {k: repr(x) for k, x in vars(settings()).items() if k not in _NOT_IN_KEY}
        options["spile_gradient_budget"] = repr(gradient_budget())
        topology = ["cpu", repr(target), len(devices())]
        key = json.dumps(
            [_compiler_digest(), sorted(options.items()), topology, encoder.jaxprs, folded]
        )
        self.functions = encoder.functions or []
        self.file = cache_files.File(hashlib.sha256(key.encode()).hexdigest(), _FORMAT, _VERSION)

    def read(self) -> Code | None:
        if not (stored := self.file.read()):
            return None
        content, blobs = stored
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


def _find_entry(closed: ClosedJaxpr, target: Target) -> _Entry | None:
    with contextlib.suppress(Opaque):
        return _Entry(closed, target)
    from spile._impl.passes.pipeline import expand  # A hit does not otherwise need the passes.

    with contextlib.suppress(Opaque):
        return _Entry(expand(closed), target)
    return None


def cached(closed: ClosedJaxpr, target: Target, generate: Callable[[ClosedJaxpr], Code]) -> Code:
    entry = _find_entry(closed, target)
    if entry is None:
        return generate(closed)
    if code := entry.read():
        return code
    start = time.perf_counter()
    code = generate(entry.closed)
    if cache_files.is_worth_keeping(time.perf_counter() - start) and (data := entry.pack(code)):
        entry.file.write(data)
    return code
