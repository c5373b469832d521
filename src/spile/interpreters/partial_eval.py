"""Running the part of a function that depends only on known values."""

from spile._impl.api.extension import (
    PartialVal,
    dce_jaxpr,
    trace_to_jaxpr_dynamic,
    trace_to_jaxpr_nounits,
)

__all__ = ["PartialVal", "dce_jaxpr", "trace_to_jaxpr_dynamic", "trace_to_jaxpr_nounits"]
