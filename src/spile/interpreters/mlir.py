"""Rules for compilation. A primitive is compiled as a function of other ones, or as a callback."""

from spile._impl.api.lowering_rules import (
    LoweringRuleContext,
    ModuleContext,
    emit_python_callback,
    lower_fun,
    register_lowering,
)

__all__ = [
    "LoweringRuleContext",
    "ModuleContext",
    "emit_python_callback",
    "lower_fun",
    "register_lowering",
]
