"""Rules for differentiation."""

from spile._impl.trace.basic import instantiate_zeros
from spile._impl.trace.rules import (
    UndefinedPrimal,
    Zero,
    is_undefined_primal,
    primitive_jvps,
    primitive_transposes,
)
from spile._impl.transforms.jvp import JVPTracer

__all__ = [
    "JVPTracer",
    "UndefinedPrimal",
    "Zero",
    "instantiate_zeros",
    "is_undefined_primal",
    "primitive_jvps",
    "primitive_transposes",
]
