"""Transcendental functions of float32 and float64 values, for any power-of-two number of lanes.

A result has the same bits whatever the number of lanes, and whatever is in the other lanes.
NaN, infinities, signed zeros and subnormal numbers are treated as C treats them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.math import (
    error_function,
    exponential,
    logarithmic,
    powers,
    remainder,
    trigonometric,
)
from spile._impl.backends.cpu.math.number import Number
from spile._impl.backends.cpu.math.rare import libm
from spile._impl.backends.cpu.ssa import SsaValue

# Each formula, and a bound on its error in units in the last place, for either dtype.
FORMULAS: dict[str, tuple[Callable[..., Number], float]] = {
    "exp": (exponential.exp, 1.5),
    "exp2": (exponential.exp2, 1.5),
    "expm1": (exponential.expm1, 2),
    "sinh": (exponential.sinh, 2),
    "cosh": (exponential.cosh, 2),
    "tanh": (exponential.tanh, 3),
    "log": (logarithmic.log, 1.5),
    "log1p": (logarithmic.log1p, 1.5),
    "asinh": (logarithmic.asinh, 2),
    "acosh": (logarithmic.acosh, 2.5),
    "atanh": (logarithmic.atanh, 2),
    "pow": (powers.power, 2),
    "cbrt": (powers.cbrt, 1.5),
    "fmod": (remainder.fmod, 0),
    "sin": (trigonometric.sin, 1.6),
    "cos": (trigonometric.cos, 1.6),
    "tan": (trigonometric.tan, 2),
    "asin": (trigonometric.asin, 2),
    "acos": (trigonometric.acos, 1.5),
    "atan": (trigonometric.atan, 2),
    "atan2": (trigonometric.atan2, 2),
    "erf": (error_function.erf, 1.5),
    "erfc": (error_function.erfc, 2.5),
    "erf_inv": (error_function.erf_inv, 2.5),
}


def _emit(name: str, b: Builder, *operands: SsaValue) -> SsaValue:
    numbers = [Number(b, x) for x in operands]
    # The formulas rest on fused multiply-adds. Where those are emulated, libm is faster.
    if not b.target.has_fma and name != "erf_inv":
        return libm(name, *numbers).value
    return FORMULAS[name][0](*numbers).value


FUNCTIONS: dict[str, Callable[..., SsaValue]] = {name: partial(_emit, name) for name in FORMULAS}
