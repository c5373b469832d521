"""Features that spile lacks, but whose names libraries read while they load.

Such a name can be imported, compared with and subclassed. Calling it raises.
"""

from __future__ import annotations

import functools
from typing import Any, NoReturn

from spile._impl.base.source import explain

ABSENT = {
    "": "Ref new_ref",
    "numpy": "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz",
    "experimental.checkify": (
        "Error ErrorCategory JaxException Out all_checks automatic_checks check check_error "
        "checkify div_checks float_checks index_checks nan_checks user_checks"
    ),
    "experimental.hijax": "AbstractValue AvalMutableQDD AvalQDD MutableHiType",
    "experimental.layout": "Format",
    "experimental.sparse": "BCOO",
    "_src.literals": "TypedNdArray",
    "_src.state.types": "AbstractRef",
}


@functools.cache
def placeholder(name: str) -> type:
    def refuse(cls: type, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(explain(f"spile lacks {name}.", "See docs/libraries.md."))

    return type(name, (), {"__new__": refuse})
