"""Rules for `vmap`. An operand without a batch axis has the axis None."""

from spile._impl.api.extension import axis_primitive_batchers, primitive_batchers
from spile._impl.trace.rules import fancy_primitive_batchers

__all__ = ["axis_primitive_batchers", "fancy_primitive_batchers", "primitive_batchers"]

not_mapped = None
