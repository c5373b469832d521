"""Looking at values inside compiled code."""

from spile._impl.api.host.debug import debug_callback as callback
from spile._impl.api.host.debug import debug_log as log
from spile._impl.api.host.debug import debug_print as print
from spile._impl.api.host.debugger import breakpoint
from spile._impl.api.placement.sharding_picture import visualize_array_sharding, visualize_sharding

__all__ = [
    "breakpoint",
    "callback",
    "log",
    "print",
    "visualize_array_sharding",
    "visualize_sharding",
]
