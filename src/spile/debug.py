"""Looking at values inside compiled code."""

from spile._impl.api.callbacks import debug_callback as callback
from spile._impl.api.callbacks import debug_print as print
from spile._impl.api.debugger import breakpoint

__all__ = ["breakpoint", "callback", "print"]
