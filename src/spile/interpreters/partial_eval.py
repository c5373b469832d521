"""Running the part of a function that depends only on known values."""

from spile._impl.api.extension import PartialVal, trace_to_jaxpr_nounits

__all__ = ["PartialVal", "trace_to_jaxpr_nounits"]
