"""The options with which a plug-in's client starts."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Callable
from typing import Any

from spile._impl.backends.pjrt import abi
from spile._impl.backends.pjrt.plugins import address_of
from spile._impl.base import config
from spile._impl.base.source import explain

_ALLOCATORS = ("default", "platform", "bfc", "cuda_async")


def _allocator(text: str) -> str:
    if text.lower() not in _ALLOCATORS:
        raise ValueError(f"Use one of {', '.join(_ALLOCATORS)}.")
    return text.lower()


# Variables by which users of JAX steer a GPU's memory. Of two for one option, the later wins.
_VARIABLES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": ("preallocate", lambda text: config.as_flag("It", text)),
    "XLA_PYTHON_CLIENT_MEM_FRACTION": ("memory_fraction", float),
    "XLA_CLIENT_MEM_FRACTION": ("memory_fraction", float),
    "XLA_PYTHON_CLIENT_ALLOCATOR": ("allocator", _allocator),
}


def _parse(text: str) -> Any:
    """A bool, an integer, a float, a list of integers in brackets, or else the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with contextlib.suppress(ValueError):
        if text[:1] + text[-1:] in ("[]", "()"):
            return [int(item) for item in text[1:-1].split(",") if item.strip()]
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def client_options(is_gpu: bool) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for variable, (name, read) in _VARIABLES.items():
        if is_gpu and (text := os.environ.get(variable, "").strip()):
            with config.reading(variable):
                options[name] = read(text)
    items = [item.partition(":") for item in config.pjrt_options.value.split(";") if item.strip()]
    options |= {name.strip(): _parse(value.strip()) for name, _, value in items}
    if type(options.get("memory_fraction")) is int:  # A plug-in refuses a value of another type.
        options["memory_fraction"] = float(options["memory_fraction"])
    count = options.get("cpu_device_count", 1)
    if type(count) is not int or not 0 < count <= 1024:  # The plug-in would abort.
        problem = f"The option cpu_device_count is {count!r}."
        raise ValueError(explain(problem, "Give a number from 1 to 1024."))
    return options


def named_values(options: dict[str, Any]) -> Any:
    """An array of `PJRT_NamedValue`, which keeps alive what it points to."""
    values: Any = (abi.struct_type("NamedValue") * len(options))()
    values.kept = []
    for k, (name, value) in enumerate(options.items()):
        label, data, size = name.encode(), b"", 1
        if isinstance(value, str):
            data = value.encode()
            kind, bits, size = "kString", address_of(data), len(data)
        elif isinstance(value, list):
            data = bytes((ctypes.c_int64 * len(value))(*value))
            kind, bits, size = "kInt64List", address_of(data), len(value)
        elif isinstance(value, float):
            kind, bits = "kFloat", ctypes.c_uint32.from_buffer(ctypes.c_float(value)).value
        else:
            kind, bits = "kBool" if isinstance(value, bool) else "kInt64", value
        values.kept += [label, data]
        fields = {"name": address_of(label), "name_size": len(label), "value_size": size}
        values[k] = abi.struct(
            "NamedValue", type=abi.VALUE_TYPES.index(kind), int64_value=bits, **fields
        )
    return values
