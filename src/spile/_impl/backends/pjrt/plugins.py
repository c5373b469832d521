"""Finding plug-ins, loading them, and calling their functions."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import os
import re
import sys
from typing import Any

from spile._impl.backends.pjrt import abi
from spile._impl.base.errors import JaxRuntimeError
from spile._impl.base.pickling import Resource
from spile._impl.base.source import explain

_NAMED_PATHS = "PJRT_NAMES_AND_LIBRARY_PATHS"


@functools.cache
def _installed() -> dict[str, str]:
    """A plug-in's package is never imported, since it would import JAX."""
    found = {}
    for group in ("jax_plugins", "xla_plugins"):
        for entry in importlib.metadata.entry_points(group=group):
            folder, files = entry.module.split("."), entry.dist.files if entry.dist else None
            for file in files or ():
                if file.suffix in (".so", ".dylib") and list(file.parts[:-1]) == folder:
                    name = re.sub(r"^xla_(cuda|rocm)\d*$", r"\1", entry.name.removesuffix("_pjrt"))
                    found[name] = str(file.locate())
    return found


def library_paths() -> dict[str, str]:
    """By the name of the platform."""
    named = [item.partition(":") for item in os.environ.get(_NAMED_PATHS, "").split(",") if item]
    if not all(name and path for name, _, path in named):
        problem = f"{_NAMED_PATHS} is {os.environ[_NAMED_PATHS]!r}."
        raise ValueError(explain(problem, "Write name:path, with commas between plug-ins."))
    return _installed() | {name: path for name, _, path in named}


class PluginError(JaxRuntimeError):
    def __init__(self, message: str, code: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.code = code


class Plugin:
    """A library that stays loaded for good. Python's lock is released during each call."""

    def __init__(self, name: str, path: str) -> None:
        self.name, self.path, self._process = name, path, os.getpid()
        try:
            self._library = ctypes.CDLL(path)
            get_api = self._library.GetPjrtApi
        except (OSError, AttributeError) as error:
            problem = f"The PJRT plug-in {name!r} cannot be loaded: {error}"
            fix = "Install it again, with the libraries that it needs."
            raise RuntimeError(explain(problem, fix)) from None
        get_api.restype = abi.Pointer
        self._read_table(get_api())
        self.call("Plugin_Initialize")

    def _read_table(self, address: int | None) -> None:
        head = abi.struct_type("Api").from_address(address) if address else abi.struct("Api")
        version, table = head.pjrt_api_version, abi.Pointer * len(abi.FUNCTIONS)
        self.version = version.major_version, version.minor_version
        is_whole = head.struct_size >= ctypes.sizeof(head) + ctypes.sizeof(table)
        if self.version[0] != abi.MAJOR or not is_whole:
            problem = (
                f"The PJRT plug-in {self.name!r} has version {'.'.join(map(str, self.version))} of "
                f"the API, with {head.struct_size} bytes of functions. spile was written for "
                f"{abi.MAJOR}.{abi.MINOR}."
            )
            raise RuntimeError(explain(problem, "Install a release of the plug-in nearer to that."))
        entries = table.from_address(ctypes.addressof(head) + ctypes.sizeof(head))
        self._functions = {name: abi.Function(x) for name, x in zip(abi.FUNCTIONS, entries) if x}

    @property
    def is_usable(self) -> bool:
        return self._process == os.getpid()

    def call(self, name: str, /, **fields: Any) -> Any:
        """Returns the struct of arguments, into which the function has written its results."""
        if not self.is_usable:
            problem = f"The PJRT plug-in {self.name!r} has lost its threads in a fork."
            raise RuntimeError(explain(problem, "Start processes by the method 'spawn'."))
        if name not in self._functions:
            raise PluginError(f"UNIMPLEMENTED: {self.name} lacks PJRT_{name}.", "UNIMPLEMENTED")
        args = abi.struct(f"{name}_Args", **fields)
        error = self._functions[name](ctypes.addressof(args))
        if error and name not in ("Error_Destroy", "Error_Message"):  # These two return nothing.
            raise self._consume(error)
        return args

    def _consume(self, error: int) -> PluginError:
        try:
            said = self.call("Error_Message", error=error)
            message = text_at(said.message, said.message_size)
            code = dict(enumerate(abi.ERROR_CODES)).get(
                self.call("Error_GetCode", error=error).code
            )
        finally:
            self.call("Error_Destroy", error=error)
        return PluginError(f"{code}: {message}", code or "UNKNOWN")


class Owned(Resource):
    """An object of the plug-in's that we must destroy. Hold this while `handle` is in use."""

    kind: str  # As in the name of the function that destroys it.
    field: str  # That function's argument.

    def __init__(self, plugin: Plugin, handle: int | None) -> None:
        self.plugin, self.handle = plugin, handle

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self.handle and not is_finalizing() and self.plugin.is_usable:
            self.plugin.call(f"{self.kind}_Destroy", **{self.field: self.handle})


class Event(Owned):
    kind, field = "Event", "event"

    def wait(self) -> None:
        if self.handle:
            self.plugin.call("Event_Await", event=self.handle)

    def is_ready(self) -> bool:
        return not self.handle or self.plugin.call("Event_IsReady", event=self.handle).is_ready


def text_at(address: int | None, size: int) -> str:
    return bytes_at(address, size).decode(errors="replace")


def bytes_at(address: int | None, size: int) -> bytes:
    return bytes((ctypes.c_char * size).from_address(address)) if address else b""


def address_of(data: bytes) -> int | None:
    return ctypes.cast(ctypes.c_char_p(data), abi.Pointer).value


def pointers_at(address: int | None, count: int) -> list[int]:
    return list((abi.Pointer * count).from_address(address)) if address else []
