"""Features that spile lacks, but whose names libraries read while they load.

Such a name can be imported, compared with and subclassed. Calling it raises. A module that is
listed here and has no file is made empty.
"""

from __future__ import annotations

import functools
from typing import Any, NoReturn

from spile._impl.base.absent import SEE_DOCS, absent_attribute
from spile._impl.base.source import explain

ABSENT = {
    "": "Ref new_ref",
    "experimental.array_serialization": "",
    "experimental.array_serialization.serialization": (
        "GlobalAsyncCheckpointManager GlobalAsyncCheckpointManagerBase get_tensorstore_spec"
    ),
    "experimental.colocated_python": "",
    "experimental.colocated_python.func": "",
    "experimental.colocated_python.serialization": "DeviceList",
    "experimental.hijax": "AbstractValue AvalMutableQDD AvalQDD MutableHiType",
    "experimental.sparse": "BCOO",
    "extend.ifrt_programs": "ifrt_programs",
    "interpreters.pxla": "",
    "compat._src.literals": "TypedNdArray",
    "compat._src.state.types": "AbstractRef",
}


def has_module(module: str) -> bool:
    return module.partition(".")[2] in ABSENT


def has_name(module: str, name: str) -> bool:
    return name in ABSENT.get(module.partition(".")[2], "").split()


class _Placeholder(type):
    __getattr__ = absent_attribute


@functools.cache
def placeholder(name: str) -> type:
    def refuse(cls: type, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(explain(f"spile lacks {name}.", SEE_DOCS))

    return _Placeholder(name, (), {"__new__": refuse})
