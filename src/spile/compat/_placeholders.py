"""Features that spile lacks, but whose names libraries read while they load.

Such a name can be imported, compared with and subclassed. Calling it raises.
"""

from __future__ import annotations

import functools
from typing import Any, NoReturn

from spile._impl.base.source import explain

ABSENT = {
    "": "Ref new_ref",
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
