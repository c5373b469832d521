"""Functions of pytrees as functions of leaves."""

from spile._impl.api.extension import debug_info, flatten_fun, flatten_fun_nokwargs
from spile._impl.api.shapes import typeof as shaped_abstractify

__all__ = ["debug_info", "flatten_fun", "flatten_fun_nokwargs", "shaped_abstractify"]
