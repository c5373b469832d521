"""Rules for compilation. A primitive is compiled as a function of other ones."""

from spile._impl.api.extension import lower_fun, register_lowering

__all__ = ["lower_fun", "register_lowering"]
