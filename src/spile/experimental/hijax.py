"""Enough for libraries to load that can use hijax, which spile lacks.

What they register is unused.
"""

from typing import Any

from spile._impl.trace.basic import instantiate_zeros
from spile._impl.trace.core import Primitive as HiPrimitive
from spile._impl.trace.rules import Zero, is_undefined_primal

__all__ = ["HiPrimitive", "Zero", "instantiate_zeros", "is_undefined_primal"]


def register_hitype(*args: Any) -> None:
    pass


class control_flow_allowed_effects:
    add_type = staticmethod(register_hitype)


aval_method, aval_property = staticmethod, property
