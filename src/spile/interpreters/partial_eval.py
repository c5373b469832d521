"""Staging a function, and running the part of it that depends only on known values."""

from spile._impl.api.extension import (
    PartialVal,
    dce_jaxpr,
    dce_jaxpr_consts,
    trace_to_jaxpr_dynamic,
    trace_to_jaxpr_nounits,
)
from spile._impl.api.protocol.tables import dce_rules
from spile._impl.trace.staging import StagingTracer as DynamicJaxprTracer

__all__ = [
    "DynamicJaxprTracer",
    "PartialVal",
    "dce_jaxpr",
    "dce_jaxpr_consts",
    "dce_rules",
    "trace_to_jaxpr_dynamic",
    "trace_to_jaxpr_nounits",
]
