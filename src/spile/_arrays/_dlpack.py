"""DLPack, by way of NumPy. Floats that NumPy does not know cross it as unsigned integers."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from spile._impl.base import dtypes

_UNSIGNED = 1
# DLPack's codes of types.
_FLOAT8S = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz".split()
_CODES = {dtypes.bfloat16: 4} | {np.dtype(f"float8_{x}"): k for k, x in enumerate(_FLOAT8S, 7)}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
# By the name of a capsule, where its struct has that code.
_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _code_in(capsule: Any) -> ctypes.c_uint8:
    name = _name_of(capsule)
    if name not in _OFFSETS:
        raise BufferError(f"A DLPack capsule can be used only once, and this one is {name!r}.")
    return ctypes.c_uint8.from_address(_pointer_of(capsule, name) + _OFFSETS[name])


def to_capsule(host: np.ndarray, max_version: Any = None, **options: Any) -> Any:
    """The protocol before version 1 cannot say that memory is read-only, so it is not told."""
    code = _CODES.get(host.dtype)
    plain = host.view(f"u{host.itemsize}") if code else host
    if max_version is not None and max_version[0] >= 1:
        options["max_version"] = max_version
    else:
        interface = plain.__array_interface__ | {"data": (plain.ctypes.data, False)}
        plain = np.asarray(SimpleNamespace(__array_interface__=interface, owner=plain))
    capsule = plain.__dlpack__(**options)
    if code:
        _code_in(capsule).value = code
    return capsule


def to_numpy(x: Any) -> np.ndarray:
    """A view of another library's array."""
    found = []

    def export(**options: Any) -> Any:
        code = _code_in(capsule := x.__dlpack__(**options))
        if code.value in _DTYPES:
            found.append(_DTYPES[code.value])
            code.value = _UNSIGNED
        return capsule

    source: Any = SimpleNamespace(__dlpack__=export, __dlpack_device__=x.__dlpack_device__)
    host = np.from_dlpack(source)
    return host.view(*found) if found else host
