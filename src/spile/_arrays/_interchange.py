"""Arrays from buffers, files and other libraries, and what the array API asks of a namespace."""

from __future__ import annotations

from typing import Any

import numpy as np

from spile._arrays._conversion import array, asarray, placed
from spile._arrays._dlpack import to_numpy
from spile._arrays._dtypes import isdtype
from spile._impl.base import dtypes
from spile._impl.base.array_types import DTypeLike
from spile._impl.base.dtypes import DType
from spile._impl.base.placement import devices
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._native import Array, adopt

__array_api_version__ = "2024.12"


def frombuffer(buffer: Any, dtype: DTypeLike = float, count: int = -1, offset: int = 0) -> Array:
    """A vector copied from bytes."""
    return asarray(np.frombuffer(buffer, dtype, count, offset))


def fromstring(string: str, dtype: DTypeLike = float, count: int = -1, *, sep: str) -> Array:
    """A vector read from numbers in text."""
    return asarray(np.fromstring(string, dtype, count, sep=sep))


def fromfile(*args: Any, **kwargs: Any) -> Array:
    """`np.fromfile`, as an array. While tracing, the file is read once."""
    return asarray(np.fromfile(*args, **kwargs))


def fromiter(*args: Any, **kwargs: Any) -> Array:
    """`np.fromiter`, as an array. While tracing, the iterator is consumed once."""
    return asarray(np.fromiter(*args, **kwargs))


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """`np.load`, which gives an array for a file of one array of a dtype that we have."""
    loaded = np.load(file, *args, **kwargs)
    if not isinstance(loaded, np.ndarray):
        return loaded
    loaded = loaded.view(dtypes.bfloat16) if loaded.dtype == "V2" else loaded  # How NumPy saves it.
    return asarray(loaded) if loaded.dtype in dtypes.ALL else loaded


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """Another library's array. If it can, it shares the memory, which must then not be written."""
    host = to_numpy(x)
    aval = get_aval(host)
    shareable = host.dtype == aval.dtype and host.flags.c_contiguous and host.flags.aligned
    if copy is False and not shareable:
        problem = f"Cannot share {host.dtype} data with the strides {host.strides}."
        raise ValueError(explain(problem, "Allow a copy."))
    return placed(adopt(aval, host) if shareable and not copy else array(host), device)


class __array_namespace_info__:
    """The array API's description of this namespace."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> None:
        return None

    def devices(self) -> list[Any]:
        return [None, *devices.local_devices()]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        kinds = {
            "real floating": float,
            "complex floating": complex,
            "integral": int,
            "indexing": int,
        }
        return {name: dtypes.canonicalize(kind) for name, kind in kinds.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        standard = {dtypes.canonicalize(x) for x in dtypes.ALL - dtypes.SHORT_FLOATS}
        return {x.name: x for x in standard if kind is None or isdtype(x, kind)}
